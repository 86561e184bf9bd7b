"""A Gitea and a PostgreSQL that hold what a small company's would. The content is generated from a fixed seed."""

import base64
import random
import struct
import time
import zlib
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, timedelta

import psycopg

from tests.support.gitea import Gitea, running_gitea
from tests.support.servers import PASSWORD, USER, running_postgresql

WIDGETS = "/repos/acme/widgets"
READER, READER_PASSWORD = "analyst", "reads-only"

_PARTS = ["checkout", "search", "export", "upload", "sign-in", "billing", "dashboard", "sync", "invoice", "profile"]
_FAULTS = ["times out", "shows stale data", "drops the last row", "returns a 500", "ignores the locale", "is slow"]
_SCHEMA = f"""
create table customers (id integer primary key, name text not null, country text not null, joined date not null);
create table products (id integer primary key, name text not null, price numeric(10, 2) not null);
create table orders (
    id integer primary key, customer_id integer not null references customers,
    product_id integer not null references products, placed date not null, status text not null,
    total numeric(10, 2) not null
);
create role {READER} login password '{READER_PASSWORD}';
grant select on all tables in schema public to {READER};
"""


@dataclass
class World:
    gitea: Gitea
    database_url: str
    database: psycopg.Connection

    def get(self, path, **params):
        return self.gitea.api.get(path, params=params).raise_for_status().json()

    def post(self, path, **body):
        return self.gitea.api.post(path, json=body).raise_for_status().json()

    def issues(self, **params):
        """Every page of the issues of acme/widgets."""
        found = []
        while page := self.get(f"{WIDGETS}/issues", type="issues", limit=50, page=len(found) // 50 + 1, **params):
            found += page
            if len(page) < 50:
                break
        return found

    def wait_until_settled(self):
        """After a commit Gitea checks the pull requests again, and refuses to merge one until it has."""
        time.sleep(1)
        for pull in self.get(f"{WIDGETS}/pulls"):
            while not self.get(f"{WIDGETS}/pulls/{pull['number']}")["mergeable"]:
                time.sleep(0.1)

    def file(self, path):
        return self.gitea.api.get(f"{WIDGETS}/raw/{path}").raise_for_status().content

    def rows(self, statement):
        return self.database.execute(statement).fetchall()


@contextmanager
def running_world():
    with (
        running_gitea() as gitea,
        running_postgresql() as postgresql,
        psycopg.connect(postgresql.url, user=USER, password=PASSWORD, autocommit=True) as database,
    ):
        world = World(gitea, postgresql.url, database)
        _fill_database(database, random.Random(1))
        _fill_issues(world, random.Random(2))
        _fill_repository(world, random.Random(3))
        yield world


def settings_file():
    rng = random.Random(4)
    lines = [f"{rng.choice(_PARTS).upper().replace('-', '_')}_OPTION_{n} = {rng.randrange(9999)}" for n in range(3000)]
    lines[2393] = "MAX_UPLOAD_MB = 25"
    return "\n".join(lines) + "\n"


def _fill_database(database, rng):
    database.execute(_SCHEMA)
    kinds = ["Bakery", "Motors", "Labs", "Foods", "Studio", "Freight"]
    places = ["North", "South", "Harbour", "Valley", "Summit", "River", "Forest", "Metro", "Coastal", "Prairie"]
    names = [f"{place} {kind}" for place in places for kind in kinds]
    first = date(2026, 1, 1)
    tables = {
        "customers": [(n, name, rng.choice(["DE", "US", "JP"]), first) for n, name in enumerate(names, 1)],
        "products": [(n, f"{part} kit", rng.randrange(5, 200)) for n, part in enumerate(_PARTS, 1)],
        "orders": [
            (
                n,
                rng.randint(1, len(names)),
                rng.randint(1, len(_PARTS)),
                first + timedelta(rng.randrange(365)),
                "disputed" if n % 250 == 0 else rng.choice(["paid", "paid", "paid", "refunded"]),
                rng.randrange(500, 90_000) / 100,
            )
            for n in range(1, 1018)
        ],
    }
    for table, rows in tables.items():
        with database.cursor().copy(f"copy {table} from stdin") as copy:
            for row in rows:
                copy.write_row(row)


def _fill_issues(world, rng):
    names = ["bug", "feature", "docs", "performance", "stale"]
    labels = {name: world.post(f"{WIDGETS}/labels", name=name, color="#cc3300")["id"] for name in names}
    kinds = ["bug"] * 135 + ["feature"] * 28 + ["docs"] * 11 + ["stale"] * 12
    rng.shuffle(kinds)
    for kind in kinds:
        part, fault = rng.choice(_PARTS), rng.choice(_FAULTS)
        body = f"Since the last release the {part} page {fault}.\n\n1. Open {part}.\n2. Press Save.\n\nIt should not."
        also = [labels["performance"]] if fault == "is slow" else []
        world.post(f"{WIDGETS}/issues", title=f"The {part} page {fault}", body=body, labels=[labels[kind], *also])
    for name, system in {"web": "Firefox", "mobile": "Android", "desktop": "Windows"}.items():
        world.post("/user/repos", name=name, private=True)
        world.post(f"/repos/acme/{name}/issues", title="Flaky login test", body=f"It fails one run in ten on {system}.")


def _fill_repository(world, rng):
    def commit(path, content, **branch):
        world.post(f"{WIDGETS}/contents/{path}", content=base64.b64encode(content).decode(), **branch)

    commit("config/settings.py", settings_file().encode())
    commit("docs/logo.png", _png(rng))
    for branch, title in {"typo": "Fix a typo in the guide", "theme": "Add a dark theme", "ci": "Cache CI"}.items():
        commit(f"{branch}.txt", title.encode(), branch="main", new_branch=branch)
        world.post(f"{WIDGETS}/pulls", title=title, head=branch, base="main")
    for tag in ["v1.0.0", "v1.1.0", "v1.2.0"]:
        release = world.post(f"{WIDGETS}/releases", tag_name=tag, name=tag, body="Fixes and speed.")
        assets = {
            "widgets.tar.gz": rng.randbytes(30_000),
            "checksums.txt": f"{rng.randbytes(32).hex()}  widgets.tar.gz\n".encode(),
        }
        for name, content in assets.items():
            path = f"{WIDGETS}/releases/{release['id']}/assets"
            world.gitea.api.post(path, files={"attachment": (name, content)}).raise_for_status()


def _png(rng, side=64):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    rows = b"".join(b"\0" + rng.randbytes(3 * side) for _ in range(side))
    header = struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
