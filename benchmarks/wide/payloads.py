"""Large replies and parameters, and the same calls through each interface."""

import uuid
from functools import partial

from agent_reach.validation.files import CatalogFiles
from benchmarks.calls.reach import deploy, usual_catalog
from benchmarks.calls.report import print_table
from benchmarks.connectors.catalogs import write_json
from benchmarks.wide.inputs import ORDER_SCHEMA, orders, write_replies
from benchmarks.wide.interfaces import interfaces, text_of
from benchmarks.wide.timing import WORDS_ONLY, Timer, plain_call, print_growth
from tests.support.processes import free_port

REPLY_SIZES = (10**6, 10**7)
PARAMETER_SIZES = (10**5, 10**6)
_ORDERS = {"type": "object", "properties": {"orders": {"type": "array", "items": ORDER_SCHEMA}}}
_SCREENS = {
    "allowlist": {"result": {"fields": ["orders.id", "orders.total", "orders.customer.name", "orders.note"]}},
    "redaction": {"result": {"redact": {"fields": ["email"], "patterns": [r"\d{3}-\d{2}-\d{4}"]}}},
    "schema": {"output": _ORDERS},
}


def _catalog(rig):
    def file(kind):
        request = {"path": f"/{{id}}.{kind}", "reply": kind}
        return {"kind": "query", "connector": "tickets", "description": "Read.", "input": by_id, "request": request}

    catalog = CatalogFiles(usual_catalog(rig)).document
    by_id = catalog["capabilities"]["tickets.get"]["input"]
    catalog["connectors"]["orders"] = {"sql": {"url": f"sqlite:///{rig.folder}/orders.db", "max_rows": 100_000}}
    catalog["agents"]["bench"]["allow"].append({"connector": "orders"})
    catalog["capabilities"] |= {kind: file(kind) for kind in ("json", "xml", "text")}
    catalog["capabilities"] |= {name: file("json") | screen for name, screen in _SCREENS.items()}
    for size in REPLY_SIZES:
        request = {"statement": f"select * from orders{size}"}
        catalog["capabilities"][f"rows{size}"] = file("json") | {"connector": "orders", "request": request}
    for kind in ("query", "action"):
        catalog["capabilities"][f"send.{kind}"] = catalog["capabilities"]["tickets.close"] | {
            "kind": kind,
            "input": {"type": "object", "properties": by_id["properties"] | _ORDERS["properties"]},
            "request": {"method": "POST", "path": "/tickets/{id}", "json": {"orders": "{orders}"}},
        }
    return write_json(rig, "payloads.json", catalog)


async def measure(rig):
    counts = {size: write_replies(rig.folder, size) for size in REPLY_SIZES}
    mcp_port = free_port()
    deployment = await deploy(rig, catalog=_catalog(rig), env=WORDS_ONLY, sidecar_options=["--mcp-listen", mcp_port])
    timer, client = Timer(deployment), deployment.client

    async def reply(name, size, **options):
        outcome = await client.call(name.format(size=size), {"id": size}, timeout=60, **options)
        whole = len(text_of(outcome.message)) > size * 0.8
        if not (whole if options.get("full") else outcome.truncated and outcome.ref):
            raise RuntimeError(f"{name} is neither whole nor kept under a ref: {outcome.summary}")
        return outcome.ref

    async def fetch(ref, size):
        last = counts[size] - 1
        if (await client.fetch(ref, f"orders[?id == `{last}`].id")).unwrap() != [last]:
            raise RuntimeError("the fetch did not find the last record")

    async def send(kind, records):
        text_of((await client.call(f"send.{kind}", {"id": 1, "orders": records})).message)

    replies = {
        "JSON": partial(reply, "json"),
        "JSON, full": partial(reply, "json", full=True),
        "JSON, in a run": lambda size: reply("json", size, run_id=f"run-{uuid.uuid4()}"),
        "JSON, allowlist": partial(reply, "allowlist"),
        "JSON, redaction": partial(reply, "redaction"),
        "JSON, output schema": partial(reply, "schema"),
        "XML": partial(reply, "xml"),
        "text": partial(reply, "text"),
        "SQL rows": partial(reply, "rows{size}"),
    }
    await plain_call(client)
    rows = {name: [await timer.both(partial(work, size)) for size in REPLY_SIZES] for name, work in replies.items()}
    rows["reach.fetch"] = [await timer.both(partial(fetch, await reply("json", size), size)) for size in REPLY_SIZES]
    print_growth("a reply of 1 and 10 MB", rows)

    sent = [[{key: order[key] for key in ("id", "total", "note")} for order in orders(2 * n)] for n in PARAMETER_SIZES]
    rows = {kind: [await timer.both(partial(send, kind, each)) for each in sent] for kind in ("query", "action")}
    print_growth("parameters of 0.1 and 1 MB", rows)
    await _through_each(interfaces(rig, deployment, mcp_port), timer)


async def _through_each(ways, timer):
    calls = {
        "query": ("tickets.get", {"id": 1}),
        "action": ("tickets.close", {"id": 1}),
        "1 MB reply": ("json", {"id": REPLY_SIZES[0]}),
        "10 MB reply": ("json", {"id": REPLY_SIZES[1]}),
        "100 kB sent": ("send.query", {"id": 1, "orders": [{"id": n, "note": "x" * 80} for n in range(1000)]}),
    }
    for call in ways.values():
        await call(*calls["query"])  # which opens its connection
    costs = {way: [await timer.alone(partial(call, *each)) for each in calls.values()] for way, call in ways.items()}
    rows = [(way, *map(_beside, row, costs["stream"])) for way, row in costs.items()]
    print_table(["ms, and x the stream", *calls], rows)


def _beside(cost, base):
    return f"{cost.ms:,.1f} ({cost.ms / base.ms:.1f}x)"
