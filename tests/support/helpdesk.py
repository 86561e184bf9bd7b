"""A small shop whose support agent has a bad day, which leaves something on every page of the console."""

import asyncio
import hmac
import json
import secrets
from pathlib import Path

import httpx
import msgspec
from aiohttp import web

from agent_reach.catalog.documents import Document
from agent_reach.runtime.tokens import Role
from agent_reach.v1.audit_pb2 import AuditBatch
from agent_reach.v1.audit_pb2_grpc import AuditStub
from tests.support.processes import eventually

ENV = {"HOOK_SECRET": "a secret for the shop's webhook"}
RUN = "chat-5127"
CUSTOMER = {"user": "customer-88"}
REFUND = {"order": "A-1042", "amount": 240, "reason": "The parcel was lost."}

_ANSWERS = {
    "/orders": (200, {"order": "A-1042", "status": "shipped", "total": 240}),
    "/parcels": (503, {"error": "Tracking is down."}),
    "/reservations": (200, {}),
    "/bookings": (422, {"error": "No courier is free."}),
    "/releases": (409, {"error": "The warehouse is being counted."}),
    "/emails": (502, {}),
}


def catalog(upstream):
    text = Path(__file__).with_suffix(".yaml").read_text().replace("${UPSTREAM}", upstream.url)
    return Document("helpdesk.yaml", text.encode()).value


def bad_day(stack, upstream):
    """Returns the agent's client."""
    for path, answer in _ANSWERS.items():
        upstream.on(path, _slowly(*answer))
    stack.apply(catalog(upstream))
    client = stack.client("support")
    chat, order = client.run(RUN, context=CUSTOMER), {"order": "A-1042"}
    chat.call("orders.get", order)
    chat.resolve("find out where the parcel is")
    for capability in ("parcels.track", "orders.replace", "customers.email"):
        chat.call(capability, order)
    chat.call("orders.refund", REFUND)
    client.resolve("change a password")
    spoil_event(stack, client, {"order": "A-0977", "condition": "damaged"})
    stack.audit(9, run_id=RUN)
    eventually(lambda: len(stack.notices()) >= 4, "a full inbox")
    return client


def spoil_event(stack, client, data):
    body = json.dumps(data).encode()
    signature = hmac.digest(ENV["HOOK_SECRET"].encode(), body, "sha256").hex()
    hook = f"{stack.control_plane.hooks}/shop-hooks"
    httpx.post(hook, content=body, headers={"x-signature": signature}).raise_for_status()
    for _ in range(5):  # each stream that ends with the event unacknowledged is a failed delivery
        events = client.subscribe("orders.returned")
        next(events)
        events.close()


def remember(stack, records):
    """Adds made-up records to the support agent's history."""
    batch = AuditBatch(id=secrets.token_hex(8), records=msgspec.json.encode(records))
    stack.rpc(AuditStub, "Append", batch, token=stack.token(Role.AGENT, "support"))


def _slowly(status, body):
    async def answer(request):
        await asyncio.sleep(0.05)
        return web.json_response(body, status=status)

    return answer
