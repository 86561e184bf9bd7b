"""The audit log: searching and exporting it, one call's story, and a run's call graph."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import aclosing
from itertools import islice

from starlette.responses import Response, StreamingResponse

from agent_reach.common import exact_json
from agent_reach.core.audit.display import csv_lines, microseconds
from agent_reach.v1.audit_pb2 import AuditQuery, AuditRecordId, CallTree, TraceRequest
from control_plane.features.console.view.charts import indents
from control_plane.features.console.view.visit import Visit
from control_plane.state.rpc import Refusal

TIMELINE_ROWS = 100


async def history(visit: Visit) -> Response:
    query = search_in(visit.request.query_params)
    query.cursor = visit.query("cursor")
    found = await visit.call("Audit.Browse", query)
    page = await visit.show(
        "calls.html", found=found, query=query, agents=sorted(visit.backend.registry.current.catalog.agents)
    )
    if found.next_cursor and not found.records_json:  # one request searches only so far, so the browser asks again
        page.headers["refresh"] = f"0; url={visit.here(cursor=found.next_cursor)}"
    return page


async def export(visit: Visit) -> Response:
    pages = visit.backend.services.stream("Audit.Search", search_in(visit.request.query_params), visit.operator)
    first = await anext(pages, None)  # read now, while a refusal can still be shown as a page

    async def chunks() -> AsyncIterator[bytes]:
        async with aclosing(pages):
            yield await asyncio.to_thread(_csv, first.records_json if first else (), skipped=0)
            async for page in pages:
                visit.backend.authenticator.check(visit.operator)
                yield await asyncio.to_thread(_csv, page.records_json, skipped=1)

    headers = {"content-disposition": 'attachment; filename="calls.csv"'}
    return StreamingResponse(chunks(), headers=headers, media_type="text/csv")


async def call(visit: Visit) -> Response:
    found = await visit.call("Audit.GetRecord", AuditRecordId(id=visit.number("id", 0)))
    return await visit.show("call.html", call=exact_json.loads(found.record_json))


async def run(visit: Visit) -> Response:
    came_from = visit.number("call", 0)
    tree = await visit.call("Audit.Trace", TraceRequest(id=visit.query("id"), record_id=came_from))
    rows = list(zip(tree.nodes, indents([node.depth for node in tree.nodes]), strict=True))
    place = await asyncio.to_thread(_place_of, came_from, tree) if came_from else 0
    return await visit.show("run.html", tree=tree, rows=visit.page_of(rows, TIMELINE_ROWS, place))


def _place_of(record_id: int, tree: CallTree) -> int:
    ids = (exact_json.loads(node.record_json)["id"] for node in tree.nodes)
    return next((place for place, each in enumerate(ids) if each == record_id), 0)


def search_in(address: Mapping[str, str]) -> AuditQuery:
    """The search that an address's query asks for. The list and its export both go by this."""
    given = defaultdict(str, {name: value.strip() for name, value in address.items()})
    try:
        since, until = microseconds(given["since"]), microseconds(given["until"])
    except ValueError as error:
        raise Refusal(str(error)) from None
    return AuditQuery(
        agent=given["agent"],
        capability=given["capability"],
        run_id=given["run"],
        text=given["text"],
        outcome=given["result"],
        direct=bool(given["direct"]),
        since_us=since,
        until_us=until,
    )


def _csv(records: Sequence[str], *, skipped: int) -> bytes:
    """The records as CSV, without the first `skipped` lines. The first line is the header."""
    return b"".join(islice(csv_lines(map(exact_json.loads, records)), skipped, None))
