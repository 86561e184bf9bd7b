"""A made-up history: ten agents that each call twenty capabilities, in runs of ten calls.

Half of it lies in the last day and half in the month before. One call in twenty fails.
"""

import json
import random
import time
from pathlib import Path

from agent_reach.core.audit.record import Record

AGENTS = [f"agent-{number}" for number in range(10)]
CAPABILITIES = [f"{system}.op{number}" for system in ("tickets", "orders", "crm", "stock") for number in range(5)]
CATALOG = {
    "connectors": {"none": {"http": {"base_url": "http://127.0.0.1:9"}, "rate_limit": "6000000/min"}},
    "capabilities": {name: {"kind": "query", "connector": "none", "description": name} for name in CAPABILITIES},
    "agents": {agent: {"allow": [{"capability": "*"}]} for agent in AGENTS},
}
TICKET = json.dumps(json.loads((Path(__file__).parents[1] / "calls/ticket.json").read_text()), separators=(",", ":"))
DAY = 86_400_000_000
BATCH = 100

_FAILURES = [("STATUS_ERROR", "UPSTREAM_ERROR"), ("STATUS_ERROR", "INVALID_PARAMS"), ("STATUS_DENIED", "RATE_LIMITED")]


def fill(store, count):
    chance, now = random.Random(1), time.time_ns() // 1000
    for first in range(0, count, BATCH):
        records = [_record(number, now - _age(number / count), chance) for number in range(first, first + BATCH)]
        store.append(chance.choice(AGENTS), str(first), records)
    while store.fold():
        pass


def _age(share):
    return int(DAY * (30 - 58 * share if share < 0.5 else 2 - 2 * share))


def _record(number, time_us, chance):
    status, code = chance.choice(_FAILURES) if chance.random() < 0.05 else ("STATUS_OK", "")
    latency = int(chance.lognormvariate(10, 1))
    return Record(
        time_us=time_us,
        run_id=f"run-{number // 10}",
        capability=chance.choice(CAPABILITIES),
        status=status,
        code=code,
        cost_micros=2000,
        latency_us=latency,
        trace_id=f"{number:032x}",
        params=f'{{"id":{chance.randrange(100_000)}}}',
        context=f'{{"user":"user-{number // 10 % 5000}"}}',
        details='{"message":"id: expected an integer, got null."}' if code else "",
        call_id=f"{number:016x}",
        kind="query",
        catalog_version=1,
        grants="*",
        recipe="0123abcd",
        attempts=1,
        upstream_us=latency,
        shown="" if code else TICKET[:256],
        shown_bytes=len(TICKET),
    )
