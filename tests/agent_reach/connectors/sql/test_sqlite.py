"""What is particular to SQLite: its numbers, its file, and quick queries that run on the event loop."""

import asyncio
import sqlite3
from contextlib import closing
from decimal import Decimal

import pytest

from agent_reach.common.failure import Code
from tests.support.databases import ENDLESS_ROWS, Database


@pytest.fixture
async def db(tmp_path):
    (tmp_path / "shop.db").touch()
    async with Database(f"sqlite:///{tmp_path}/shop.db") as database:
        await database.change("create table orders as select 1 as id union select 2")
        yield database


async def test_sqlite_values_arrive_exactly_or_are_refused(db):
    rows = await db.query("select :n as n, x'00ff' as raw, 1e999 as endless", n=Decimal("0.1"))
    assert rows == [{"n": Decimal("0.1"), "raw": {"size": 2, "base64": "AP8="}, "endless": "Infinity"}]
    for number in (Decimal("1234567890123456.71"), 2**63):
        assert (await db.fails("select :n", params={"n": number})).code == Code.INVALID_PARAMS


async def test_a_replaced_sqlite_file_is_read_afresh(tmp_path):
    async with Database(f"sqlite:///{tmp_path}/live.db") as db:
        for version in (1, 2):
            with closing(sqlite3.connect(tmp_path / "next.db")) as built:
                built.execute(f"create table release as select {version} as version")
            (tmp_path / "next.db").replace(tmp_path / "live.db")
            assert await db.query("select version from release") == [{"version": version}]


async def test_a_query_that_used_to_be_quick_never_holds_up_other_calls(db):
    counting = f"{ENDLESS_ROWS['sqlite']} where i % 1000 = 1 and i <= :most limit :rows"
    for _ in range(20):
        assert await db.query(counting, most=1, rows=1) == [{"i": 1}]
    endless = asyncio.create_task(db.query(counting, most=1, rows=2))
    await asyncio.sleep(0)
    assert await db.query("select 1 as one") == [{"one": 1}]
    assert endless.cancel()


async def test_a_query_that_used_to_be_quick_returns_each_row_once(db):
    counting = f"{ENDLESS_ROWS['sqlite']} limit :rows"
    for rows in [1] * 20 + [9000]:
        assert await db.query(counting, rows=rows) == [{"i": i + 1} for i in range(rows)]


async def test_a_query_that_used_to_be_quick_waits_for_a_lock_while_other_work_goes_on(db):
    with closing(sqlite3.connect(db.url.removeprefix("sqlite:///"))) as writer:
        for _ in range(2):
            for _ in range(20):
                await db.query("select count(*) as n from orders")
            writer.execute("begin exclusive")
            asyncio.get_running_loop().call_later(0.05, writer.rollback)
            assert await db.query("select count(*) as n from orders") == [{"n": 2}]
