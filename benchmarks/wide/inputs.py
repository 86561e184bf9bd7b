"""Seeded replies and catalogs of any size."""

import csv
import io
import random
import sqlite3
from contextlib import closing

from agent_reach.common import exact_json
from agent_reach.connectors.http import xml_values

_WORDS = """invoice parcel refund supplier contract warehouse payroll shipment customer account ledger review quota
    delivery licence incident schedule approval forecast discount 订单 仓库 Prüfung envío""".split()  # noqa: SIM905
_ORDER_BYTES = 400
ORDER_SCHEMA = {
    "type": "object",
    "properties": {
        "id": {"type": "integer"},
        "total": {"type": "number"},
        "note": {"type": "string"},
        "lines": {"type": "array", "items": {"type": "object", "properties": {"sku": {"type": "string"}}}},
    },
    "required": ["id"],
}


def _words(chance, count):
    return " ".join(chance.choices(_WORDS, k=count))


def orders(size):
    """Records that take about `size` bytes as JSON."""
    chance = random.Random(size)
    return [
        {
            "id": number,
            "status": chance.choice(["open", "paid", "shipped"]),
            "total": chance.randrange(10**6) / 100,
            "placed_at": f"2026-{chance.randint(1, 12):02}-{chance.randint(1, 28):02}T09:30:00Z",
            "customer": {"name": _words(chance, 2), "email": f"buyer{chance.randrange(10**6)}@example.com"},
            "lines": [{"sku": f"A-{chance.randrange(10**5)}", "count": n} for n in range(chance.randint(1, 5))],
            "note": _words(chance, 16),
        }
        for number in range(size // _ORDER_BYTES)
    ]


def write_replies(folder, size):
    """Writes the same records as JSON, XML, text and a table, each of about `size` bytes. Returns their number."""
    records = orders(size)
    (folder / f"{size}.json").write_bytes(exact_json.encode({"orders": records}))
    (folder / f"{size}.xml").write_text(xml_values.write({"all": {"orders": records[: len(records) * 4 // 5]}}, {}))
    rows = [[str(value) for value in record.values()][1:] for record in records]
    csv.writer(text := io.StringIO()).writerows(rows)
    (folder / f"{size}.text").write_text(text.getvalue())
    with closing(sqlite3.connect(folder / "orders.db")) as database, database:
        database.execute(f"create table orders{size} (status, total, placed_at, customer, lines, note)")
        database.executemany(f"insert into orders{size} values (?, ?, ?, ?, ?, ?)", rows)
    return len(records)


def grown(catalog, capabilities):
    """`catalog` with that many more capabilities, and a grant for each ten."""
    chance, model = random.Random(capabilities), catalog["capabilities"]["tickets.get"]
    more = {
        f"team{number // 10}.report{number}": model
        | {
            "description": f"Read the {_words(chance, 8)}.",
            "input": {
                "type": "object",
                "properties": {"id": {"type": "integer"}, f"filter_{number}": {"type": "string"}},
                "required": ["id"],
            },
        }
        for number in range(capabilities)
    }
    grants = [{"capability": f"team{n}.*", "params": {"id": {"maximum": 10**9 + n}}} for n in range(capabilities // 10)]
    agent = catalog["agents"]["bench"]
    return catalog | {
        "capabilities": catalog["capabilities"] | more,
        "agents": {"bench": agent | {"allow": agent["allow"] + grants}},
    }
