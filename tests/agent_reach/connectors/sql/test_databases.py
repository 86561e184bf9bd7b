"""The SQL connector against SQLite, PostgreSQL and MariaDB."""

import asyncio
import re
from decimal import Decimal
from urllib.parse import urlsplit

import asyncmy
import psycopg
import pytest

from agent_reach.common import exact_json
from agent_reach.common.failure import Cause, Code, Effect
from agent_reach.connectors.base import Credential
from agent_reach.connectors.sql.values import Base64
from tests.support.balancer import Balancer
from tests.support.budgets import needs_memory
from tests.support.connectors import until
from tests.support.databases import ENDLESS_ROWS, Database
from tests.support.processes import free_port
from tests.support.servers import PASSWORD, USER, running_mariadb, running_pgbouncer, running_postgresql

SERVERS = ["postgresql", "mysql"]
SLOW = {
    "sqlite": f"select count(*) from ({ENDLESS_ROWS['sqlite']})",
    "postgresql": "select pg_sleep(600)",
    "mysql": "select sleep(600)",
}
SLEEPERS = {
    "postgresql": "select pid as id from pg_stat_activity where wait_event = 'PgSleep'",
    "mysql": "select id from information_schema.processlist where state = 'User sleep'",
}


@pytest.fixture(scope="module")
def urls(tmp_path_factory):
    path = tmp_path_factory.mktemp("sql") / "a shop #1?.db"
    path.touch()
    with running_postgresql() as postgresql, running_mariadb() as mariadb:
        yield {"sqlite": f"sqlite:///{path}", "postgresql": postgresql.url, "mysql": mariadb.url}


@pytest.fixture(params=["sqlite", *SERVERS])
async def db(request, urls):
    async with Database(urls[request.param]) as database:
        await database.change("drop table if exists orders")
        await database.change("create table orders (id bigint primary key, customer varchar(200))")
        await database.change("insert into orders values (1, 'Ann'), (2, 'Bob')")
        yield database


def only(*dialects):
    return pytest.mark.parametrize("db", dialects, indirect=True)


@pytest.mark.parametrize(
    "name", ['O\'Brien "x"', "'; drop table orders; --", "\\' or 1=1 #", "../$(id) --x :id ? %s 张😀"]
)
async def test_text_stays_a_value(db, name):
    added = await db.change("insert into orders values (:id, :name)", id=9007199254740993, name=name)
    assert added == {"rows_affected": 1}
    rows = await db.query("select id, customer from orders where customer = :name", name=name)
    assert rows == [{"id": 9007199254740993, "customer": name}]


@only("postgresql")
async def test_postgresql_values_arrive_exactly(db):
    rows = await db.query("""select 1234567890123456.70::numeric(20, 2) as amount,
        timestamp '2027-01-02 03:04:05.678' as at, timestamptz '2027-01-02 03:04:05+02' as zoned,
        uuid 'a0eebc999c0b4ef8bb6d6bb9bd380a11' as id, bytea '\\x00ff' as raw, date '2027-01-02' as day,
        interval '1 month 2 hours' as span, 0.1::real as ratio, 'NaN'::numeric as nan, true as yes, null as nothing,
        '{"n": 0.12345678901234567890}'::jsonb as doc, array[[1.50, null]] as grid, array['a,"b'] as words,
        int4range(1, 5) as range, timestamp 'infinity' as never""")
    assert exact_json.dumps(rows[0]) == (
        '{"amount":1234567890123456.70,"at":"2027-01-02T03:04:05.678","zoned":"2027-01-02T01:04:05+00:00",'
        '"id":"a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11","raw":{"size":2,"base64":"AP8="},"day":"2027-01-02",'
        '"span":"P1MT2H","ratio":0.1,"nan":"NaN","yes":true,"nothing":null,"doc":{"n":0.12345678901234567890},'
        '"grid":[[1.50,null]],"words":["a,\\"b"],"range":"[1,5)","never":"infinity"}'
    )


@only("mysql")
async def test_mariadb_values_arrive_exactly(db):
    await db.change("""create or replace table kinds (amount decimal(20, 2), at datetime(3), id uuid, raw blob,
        day date, span time, ratio float, flags bit(3), big bigint unsigned)""")
    await db.change(
        "insert into kinds values (:amount, :at, :id, x'00ff', '2027-01-02', '-26:00:01', 1.1, b'101', :big)",
        amount=Decimal("1234567890123456.70"),
        at="2027-01-02T03:04:05.678",
        id="a0eebc999c0b4ef8bb6d6bb9bd380a11",
        big=2**64 - 1,
    )
    assert exact_json.dumps(await db.query("select * from kinds")) == (
        '[{"amount":1234567890123456.70,"at":"2027-01-02T03:04:05.678000","id":"a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",'
        '"raw":{"size":2,"base64":"AP8="},"day":"2027-01-02","span":"-26:00:01","ratio":1.1,"flags":5,'
        '"big":18446744073709551615}]'
    )


@only("mysql")
async def test_a_mariadb_float_keeps_the_digits_that_tell_it_from_the_next(db):
    assert await db.query("select cast(16777216 as float) as n") == [{"n": 16777216}]


@only(*SERVERS)
async def test_long_numbers_are_bound_exactly(db):
    for number in (Decimal("1234567890123456.71"), 10**30, -(2**63) - 1):
        assert await db.query("select :n as n", n=number) == [{"n": number}]


@only("postgresql")
async def test_a_string_takes_the_type_that_its_place_needs(db):
    statement = "select date '2027-01-02' > :day as later, cast(:doc as jsonb) -> 'a' as a"
    assert await db.query(statement, day="2026-12-31", doc={"a": [1]}) == [{"later": True, "a": [1]}]


async def test_an_absent_parameter_is_null(db):
    request = {"statement": "select id from orders where :name is null or customer = :name order by id"}
    assert await db.call(request, absent=["name"]) == [{"id": 1}, {"id": 2}]
    assert await db.call(request, {"name": "Bob"}) == [{"id": 2}]


@pytest.mark.parametrize(
    ("test", "ids", "found"),
    [("in (:ids)", [2, 3], [2]), ("NOT IN :ids", [2], [1]), ("in (:ids)", [], []), ("not in (:ids)", [], [1, 2])],
)
async def test_a_list_is_bound_member_by_member(db, test, ids, found):
    rows = await db.query(f"select id from orders where id {test} order by id", ids=ids)
    assert [row["id"] for row in rows] == found


async def test_a_query_cannot_write(db):
    failure = await db.fails("delete from orders")
    assert "read" in failure.message.lower() and failure.effect is Effect.NONE
    assert await db.change("update orders set customer = 'Ann'") == {"rows_affected": 2}


async def assert_refused_as_a_query(db, *statements):
    for statement in statements:
        failure = await db.fails(statement)
        assert "read" in failure.message.lower() and failure.effect is Effect.NONE, statement
    assert await db.query("select id from orders order by id") == [{"id": 1}, {"id": 2}]
    assert await db.change("delete from orders") == {"rows_affected": 2}


@only("mysql")
async def test_a_mysql_query_cannot_write_by_ending_its_transaction(db):
    await assert_refused_as_a_query(
        db,
        "truncate orders",
        "drop table orders",
        "/*!100000 set statement tx_read_only = 0 for */ truncate orders",
        "/*! create table copied as */ select * from orders",
        "create user intruder",
        "flush status",
        "select * from orders into outfile 'orders.txt'",
        "select * from orders /*! into outfile 'orders.txt' */",
    )


async def define(db, routine):
    """The connector takes no statement with a semicolon in it."""
    login = {"user": USER, "password": PASSWORD.encode(), "database": "test"}
    async with await asyncmy.connect(host="127.0.0.1", port=urlsplit(db.url).port, **login) as connection:
        await connection.query(f"create or replace {routine}")


@only("mysql")
@pytest.mark.parametrize(
    "body",
    [
        "truncate orders",
        "start transaction; insert into orders values (3, 'Cy'); commit",
        "start transaction read write; insert into orders values (3, 'Cy'); commit",
        "set session transaction read write; commit; insert into orders values (3, 'Cy')",
        "set statement tx_read_only = 0 for truncate orders",
    ],
)
async def test_a_mysql_procedure_cannot_write_for_a_query(db, body):
    await define(db, f"procedure tamper() begin {body}; end")
    await assert_refused_as_a_query(db, "call tamper()", "call tamper()")
    await db.change("call tamper()")


@only("mysql")
async def test_a_mysql_procedure_can_read_for_a_query_and_leaves_no_setting_behind(db):
    await define(db, "procedure listing() begin select id from orders where id = 1; set session tx_read_only = 0; end")
    for _ in range(2):
        assert await db.query("call listing()") == [{"id": 1}]
        assert await db.query("select @@tx_read_only as is_on") == [{"is_on": 1}]


@only("postgresql")
async def test_a_postgresql_query_cannot_do_what_a_read_only_transaction_allows(db):
    await assert_refused_as_a_query(
        db, "copy orders to '/dev/null'", "reindex table orders", "analyze orders", "prepare kept as select 1"
    )


@only("sqlite")
async def test_a_sqlite_query_cannot_turn_read_only_off(db):
    await assert_refused_as_a_query(db, "explain pragma query_only = 0", "with t as (select 1) delete from orders")


async def test_a_query_can_be_any_statement_that_reads(db):
    others = {
        "sqlite": ["explain query plan select * from orders", "values (1)"],
        "postgresql": ["table orders", "(select 1) union (select 2)", "show timezone", "explain analyze select 1"],
        "mysql": ["describe orders", "show tables", "analyze select 1", "select /*! sql_no_cache */ 'into outfile'"],
    }
    for statement in ["/* a note */ WITH t as (select 1 as n) select n from t", *others[db.dialect]]:
        assert await db.query(statement)


async def test_a_refused_action_had_no_effect_and_the_connection_goes_on(db):
    failure = await db.fails("insert into orders values (3, 'Cy'), (1, 'Twin')", kind="action")
    assert (failure.code, failure.effect, failure.retryable) == (Code.UPSTREAM_ERROR, Effect.NONE, False)
    assert await db.query("select count(*) as n from orders") == [{"n": 2}]


@only("sqlite", "postgresql")
async def test_a_refused_commit_had_no_effect(db):
    await db.change("create table lines (id bigint references orders deferrable initially deferred)")
    assert (await db.fails("insert into lines values (9)", kind="action")).effect is Effect.NONE
    assert await db.query("select * from lines") == []
    await db.change("drop table lines")


@only("mysql")
async def test_a_failure_that_a_rollback_cannot_undo_is_unknown(db):
    await db.change("create or replace table legacy (id int primary key) engine = MyISAM")
    assert (await db.fails("insert into legacy values (1), (1)", kind="action")).effect is Effect.UNKNOWN
    assert await db.query("select id from legacy") == [{"id": 1}]


async def test_the_row_cap_stops_an_endless_result(db):
    assert len(await db.query(f"{ENDLESS_ROWS[db.dialect]} limit 10000")) == 10_000
    for ending in ("", " limit 10001", " limit 9000000000"):
        assert (await db.fails(ENDLESS_ROWS[db.dialect] + ending)).code == Code.TOO_LARGE
    assert await db.query("select 1 as n") == [{"n": 1}]


async def test_a_result_past_the_byte_limit_is_refused(db):
    async with Database(db.url, max_bytes=1000) as small:
        assert "max_bytes" in (await small.fails("select :text as t", params={"text": "x" * 2_000_000})).message


@only("sqlite", "postgresql")
async def test_an_action_whose_result_is_too_large_is_rolled_back(db):
    failure = await db.failure({"statement": "delete from orders returning id", "max_rows": 1}, kind="action")
    assert (failure.code, failure.effect) == (Code.TOO_LARGE, Effect.NONE)
    assert await db.change("delete from orders returning id") == [{"id": 1}, {"id": 2}]


async def test_two_columns_with_one_name_are_not_merged(db):
    assert "two columns named 'id'" in (await db.fails("select a.id, b.id from orders a, orders b")).message


async def test_a_time_out_frees_the_only_connection(db):
    async with Database(db.url, max_connections=1) as single:
        await single.query("select 1")
        failure = await single.fails(SLOW[db.dialect], kind="action", timeout=0.3)
        assert failure.effect is (Effect.UNKNOWN if db.dialect == "mysql" else Effect.NONE)
        assert await single.query("select 1 as n") == [{"n": 1}]


@only(*SERVERS)
async def test_a_cancelled_statement_stops_on_the_server(db):
    call = asyncio.create_task(db.call({"statement": SLOW[db.dialect]}, timeout=600))
    await until(lambda: db.query(SLEEPERS[db.dialect]))
    call.cancel()

    async def none_sleeps():
        return not await db.query(SLEEPERS[db.dialect])

    await until(none_sleeps)


@only("postgresql")
async def test_a_connection_lost_during_the_commit_is_unknown(db):
    await db.change("""create or replace function linger() returns trigger language plpgsql
        as $$ begin perform pg_sleep(600); return null; end $$""")
    await db.change("""create constraint trigger slow after delete on orders deferrable initially deferred
        for each row execute function linger()""")
    call = asyncio.create_task(db.fails("delete from orders", kind="action"))
    await db.end_connection((await until(lambda: db.query(SLEEPERS["postgresql"])))[0]["id"])
    assert (await call).effect is Effect.UNKNOWN


@only("mysql")
async def test_a_connection_lost_during_a_mysql_action_is_unknown(db):
    call = asyncio.create_task(db.fails("update orders set customer = sleep(600)", kind="action"))
    await db.end_connection((await until(lambda: db.query(SLEEPERS["mysql"])))[0]["id"])
    assert (await call).effect is Effect.UNKNOWN


@only(*SERVERS)
async def test_a_connection_is_kept_and_replaced_once_the_server_has_ended_it(db):
    which = f"select {'connection_id' if db.dialect == 'mysql' else 'pg_backend_pid'}() as id"
    first = await db.query(which)
    assert await db.query(which) == first
    async with Database(db.url) as admin:
        await admin.end_connection(first[0]["id"])
        await asyncio.sleep(0.2)
    assert await db.query(which) != first


@pytest.mark.parametrize(("db", "is_silent"), [("mysql", False), ("postgresql", True)], indirect=["db"])
async def test_an_action_succeeds_after_a_balancer_has_dropped_the_idle_connections(db, is_silent):
    async with Balancer(db.url, is_silent) as balancer, Database(balancer.url) as behind:
        await asyncio.gather(behind.query("select 1"), behind.query("select 1"))
        await balancer.idle()
        balancer.forget()
        request = {"statement": "delete from orders"}
        assert await behind.call(request, kind="action", timeout=20) == {"rows_affected": 2}


@only(*SERVERS)
async def test_a_connection_that_was_lost_before_the_statement_proves_that_nothing_happened(db, monkeypatch):
    monkeypatch.setattr("agent_reach.connectors.keeping.FRESH_FOR", 600, raising=False)
    async with Balancer(db.url) as balancer, Database(balancer.url) as behind:
        await behind.query("select 1")
        balancer.forget()
        assert (await behind.fails("delete from orders", kind="action")).effect is Effect.NONE


@only(*SERVERS)
async def test_a_connection_serves_only_the_credential_that_opened_it(db):
    db.credential = Credential("basic", "wrong-password", USER)
    failure = await db.fails("select 1", kind="action")
    assert (failure.cause, failure.effect) == (Cause.CREDENTIAL, Effect.NONE)
    assert "wrong-password" not in failure.message


@pytest.mark.parametrize(
    "url", ["sqlite:///{folder}/no.db", "postgresql://127.0.0.1:{port}/x", "mysql://127.0.0.1:{port}"]
)
async def test_an_absent_database_is_unreachable(url, tmp_path):
    async with Database(url.format(folder=tmp_path, port=free_port())) as absent:
        failure = await absent.fails("select 1", kind="action")
    assert (failure.cause, failure.effect) == (Cause.TRANSIENT, Effect.NONE)
    assert not list(tmp_path.iterdir())


@only("postgresql")
async def test_a_value_larger_than_the_sockets_buffer_is_sent_whole(db):
    assert await db.query("select length(:text) as n", text="x" * 20_000_000) == [{"n": 20_000_000}]


async def test_a_large_result_is_read_only_when_there_is_memory(db):
    statement = "with recursive n(i) as (select 1 union all select i + 1 from n where i < 900) select :text as t from n"
    assert len(await needs_memory(lambda: db.call({"statement": statement}, {"text": "x" * 9000}))) == 900


@only("postgresql")
@pytest.mark.parametrize(
    ("expression", "value", "result"),
    [
        ("array(select id from orders where id = any(:x))", [2, 3], [2]),
        ("array(select id from orders where id = any(:x))", [], []),
        ("array(select id from orders where customer <> all(:x))", ["Ann", 'a,"b\\'], [2]),
        (":x::text[]", ["NULL", None, "{", 'a,"b\\', ""], ["NULL", None, "{", 'a,"b\\', ""]),
        (":x::numeric[]", [[Decimal("1.50")], [2]], [[Decimal("1.50")], [2]]),
        ("array(select unnest(:x))", [1, 2**40], [1, 2**40]),
        ("array(select unnest(:x))", ["a"], ["a"]),
        ("'glad'::mood = any(:x)", ["sad", "glad"], True),
        (":x::jsonb", [1, {"a": "b"}], [1, {"a": "b"}]),
        (":x::document::jsonb", [1], [1]),
        (":x::jsonb[]", [{"a": 1}], [{"a": 1}]),
        ("'1234'::varchar = :x", 1234, True),
        ("true = :x", 1, True),
        ("jsonb '7' = :x", 7, True),
        ("bytea '\\x00ff' = :x", Base64("AP8="), True),
        ("decode(:x, 'base64') = '\\x00ff'", Base64("AP8="), True),
        ("timestamp '2027-01-02 16:00' = :x", "2027-01-03T00:00:00+08:00", True),
        (":x::text", "2027-01-03T00:00:00+08:00", "2027-01-03T00:00:00+08:00"),
    ],
)
async def test_a_value_is_spelled_for_the_type_that_its_place_needs(db, expression, value, result):
    if not await db.query("select 1 as n from pg_type where typname = 'mood'"):
        await db.change("create type mood as enum ('sad', 'glad')")
        await db.change("create domain document as jsonb")
    assert await db.query(f"select {expression} as x", x=value) == [{"x": result}]


@only("postgresql")
async def test_a_type_that_no_spelling_fits_is_reported_and_changes_nothing(db):
    failure = await db.fails("delete from orders where id = :x or customer = id", params={"x": 1}, kind="action")
    assert ("operator does not exist" in failure.message, failure.effect) == (True, Effect.NONE)
    assert await db.change("delete from orders where id = any(:ids)", ids=[1]) == {"rows_affected": 1}


async def test_a_file_is_stored_as_its_bytes(db):
    file = {"size": 2, "base64": "AP8="}
    await db.change("drop table if exists blobs")
    await db.change(f"create table blobs (data {'bytea' if db.dialect == 'postgresql' else 'blob'})")
    await db.change("insert into blobs values (:file)", file=file)
    assert await db.query("select data from blobs") == [{"data": file}]


@pytest.fixture
async def in_zone(db):
    """A connector to a MariaDB whose own time zone is the one given."""
    await db.change("create or replace table events (id int, at timestamp(3) null, plain datetime, note text)")
    await db.change("create or replace procedure set_zone(zone text) set global time_zone = zone")

    async def connected(zone):
        await db.change("call set_zone(:zone)", zone=zone)
        return Database(db.url)

    yield connected
    await db.change("call set_zone('SYSTEM')")


@only("mysql")
async def test_a_mariadb_timestamp_keeps_its_instant_both_ways(in_zone):
    async with await in_zone("+08:00") as east:
        at = "2027-01-02T16:00:00.250Z"
        await east.change("insert into events values (1, :at, '2027-01-03', :note)", at=at, note="2020-01-01T00:00Z")
        assert await east.query("select at, plain, date(at) as day, note from events where at = :at", at=at) == [
            {
                "at": "2027-01-03T00:00:00.250000+08:00",
                "plain": "2027-01-03T00:00:00",
                "day": "2027-01-03",
                "note": "2020-01-01T00:00Z",
            }
        ]
        assert await east.query("select id from events where at > :at", at="2027-01-02T12:00:00-05:00") == []
        assert await east.ad_hoc("select at from events") == [{"at": "2027-01-03T00:00:00.250000+08:00"}]


@only("mysql")
async def test_a_value_that_is_also_stored_as_text_is_converted_only_where_a_time_is_needed(in_zone):
    async with await in_zone("+08:00") as east:
        at = "2027-01-02T16:00:00Z"
        await east.change("insert into events (note, at, plain) values (:at, :at, :at)", at=at)
        assert await east.query("select note, at, plain from events where at = :at and note = :at", at=at) == [
            {"note": at, "at": "2027-01-03T00:00:00+08:00", "plain": "2027-01-03T00:00:00"}
        ]


@only("postgresql")
async def test_nothing_leaks_to_the_other_clients_of_a_pgbouncer(db):
    state = """select current_setting('intervalstyle'), current_setting('statement_timeout'),
        current_setting('app.tenant', true), (select count(*) from pg_locks where locktype = 'advisory')"""
    with running_pgbouncer(db.url) as pool:
        other = await psycopg.AsyncConnection.connect(pool.url, user=USER, password=PASSWORD, autocommit=True)

        async def as_it_was():
            return await (await other.execute(state, prepare=False)).fetchone() == ("postgres", "0", None, 0)

        async with other, Database(pool.url) as pooled:
            assert await pooled.query("select interval '2 hours' as i where 1 = any(:n)", n=[1]) == [{"i": "PT2H"}]
            await pooled.change("delete from orders")
            assert await as_it_was()
            await pooled.ad_hoc("select set_config('app.tenant', 'a', false), pg_advisory_lock(1)")
            await until(as_it_was)
            await other.execute("set intervalstyle = sql_standard")
            assert await pooled.query("select interval '2 hours' as i") == [{"i": "PT2H"}]


async def test_a_model_writes_its_own_select(db):
    sql = "select a.id, b.id, count(*) as n, ':x ?' as mark from orders a, orders b group by 1, 2 order by 1 desc, 2"
    rows = await db.ad_hoc(f"-- pairs\n{sql} limit 2; -- done")
    assert [list(row.values()) for row in rows] == [[2, 1, 1, ":x ?"], [2, 2, 1, ":x ?"]]
    assert list(rows[0]) == ["id", "id_2", "n", "mark"]
    assert await db.ad_hoc("with none_ as (select id from orders where id < 0) select * from none_") == []
    assert await db.ad_hoc("explain select 1")


WRITES = {
    "sqlite": ["with x as (select 1) delete from orders", "explain pragma query_only = 0", "vacuum into 'copy.db'"],
    "postgresql": [
        "with gone as (delete from orders returning id) select * from gone",
        "select * into copied from orders",
        "explain analyze delete from orders",
        "select set_config('transaction_read_only', 'off', true), wipe()",
        "select * from orders for update",
        "select pg_catalog.pg_terminate_backend /**/ (0)",
        "select 1) x, (select 2",
        "do $$ begin delete from orders; end $$",
    ],
    "mysql": [
        "select 1e0into outfile 'copy'",
        "select 1 /*!50000 , 2 */",
        "select 'a\\' into dumpfile \"copy\" -- '",
        "set statement tx_read_only = 0 for delete from orders",
    ],
}
WIPE = {
    "postgresql": "create or replace function wipe() returns int as 'delete from orders returning 1' language sql",
    "mysql": "create or replace function wipe() returns int return nextval(numbers)",
}


async def test_a_models_statement_cannot_write(db):
    if db.dialect == "mysql":
        await db.change("create or replace sequence numbers")
    if db.dialect in WIPE:
        await db.change(WIPE[db.dialect])
    common = [
        "delete from orders",
        "select 1; delete from orders",
        "commit",
        "set x = 1",
        "call p()",
        "attach 'a' as a",
    ]
    for sql in [*common, "select wipe()", *WRITES[db.dialect]]:
        assert (await db.ad_hoc_fails(sql)).effect is Effect.NONE, sql
    assert len(await db.query("select id from orders")) == 2


@only("mysql")
async def test_a_models_statement_leaves_nothing_in_the_session(db):
    await db.ad_hoc("select @mine := 1 as a, get_lock('mine', 0) as b")
    assert await db.query("select @mine as mine, get_lock('mine', 30) as got") == [{"mine": None, "got": 1}]


async def test_a_models_statement_keeps_to_the_limits(db):
    wide = "hex(zeroblob(400000))" if db.dialect == "sqlite" else "repeat('x', 800000)"
    async with Database(db.url, max_rows=300, max_bytes=100_000) as small:
        for sql, limit in [(ENDLESS_ROWS[db.dialect], "max_rows"), (f"select {wide} as x", "max_bytes")]:
            failure = await small.ad_hoc_fails(sql)
            assert (failure.code, limit in failure.message, "LIMIT" in failure.suggestion) == (Code.TOO_LARGE, 1, 1)
        assert "time ran out" in (await small.ad_hoc_fails(SLOW[db.dialect], timeout=0.3)).message
    if db.dialect in SLEEPERS:

        async def stopped():
            return not await db.query(SLEEPERS[db.dialect])

        await until(stopped)


async def test_an_error_names_what_the_statement_could_have_used(db):
    assert "orders has: id, customer." in (await db.ad_hoc_fails("select client from orders")).message
    assert "orders" in (await db.ad_hoc_fails("select * from purchases")).message.partition("The tables are:")[2]
    assert "reach_row" not in (await db.ad_hoc_fails("select * from orders where")).message


async def test_tables_are_described_with_their_keys(db):
    await db.change("create table parts (id int primary key, owner bigint, foreign key (owner) references orders(id))")
    try:
        described = await db.call({"describe": "{tables}"}, {"tables": "PART*, orders"})
        everything = await db.call({"describe": "{tables}"}, absent=["tables"])
        missing = await db.failure({"describe": "order"})
    finally:
        await db.change("drop table parts")
    assert described["dialect"] == db.dialect
    assert list(described["tables"]) == ["orders", "parts"]
    assert re.fullmatch(r"id int\S* key, owner bigint\S* -> orders\(id\)", described["tables"]["parts"])
    assert described["tables"].items() <= everything["tables"].items()
    assert "Did you mean 'orders'" in missing.message
