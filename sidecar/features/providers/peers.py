"""The built-ins for messages and shared state. The control plane decides who may write to whom, and read what."""

import secrets
from typing import Any

from agent_reach.catalog.model import Capability
from agent_reach.common import exact_json
from agent_reach.common.built_ins import GET_STATE, MESSAGES, PUT_STATE, SEND
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.common.failure import Effect, Failure, invalid_params
from agent_reach.common.providers import result_of
from agent_reach.core.results.redaction import REDACTED
from agent_reach.v1 import peers_pb2 as pb
from agent_reach.v1.peers_pb2_grpc import PeersStub
from agent_reach.v1.provide_pb2 import Answer
from sidecar.features.handles import Handles
from sidecar.link.link import Link
from sidecar.pipeline.call import Call, Result, Unfinished
from sidecar.pipeline.plan import BuiltIn

HANDLE = "request"


def _text(description: str) -> JsonObject:
    return {"type": "string", "maxLength": 256, "description": description}


def _taking(*required: str, **properties: JsonObject) -> JsonObject:
    return {"type": "object", "properties": properties, "required": list(required)}


_KINDS = {"enum": ["request", "response", "notify", "broadcast"]}
_SEND = Capability(
    kind="action",
    description="Send a message to another agent. A request waits for its response, and returns it.",
    input=_taking(
        "kind",
        kind=_KINDS,
        to=_text("An agent's name. For a broadcast, a pattern such as sales-*."),
        task=_text("What it is about."),
        payload={},
        dependencies={"type": "array", "items": _text("A message or task that it builds on."), "maxItems": 100},
        source=_text("Where the payload came from."),
        in_reply_to=_text("For a response, the request's id."),
    ),
)
_MESSAGES = Capability(
    kind="subscription",
    description="The messages that other agents send to this one.",
    input=_taking(kind=_KINDS, task=_text("What they are about."), **{"from": _text("Their sender.")}),
)
_ENTRY = {"key": _text("The entry's name."), "owner": _text("The agent that began the run, if it is not known.")}
_GET = Capability(
    kind="query",
    description="Read a value that the agents working on this run share, and its version.",
    input=_taking("key", **_ENTRY),
)
_VERSION = {"type": "integer", "minimum": 0, "maximum": 2**53, "description": "As it was read. 0 for a new key."}
_PUT = Capability(
    kind="action",
    description="Change a value that the agents working on this run share, unless another has changed it first.",
    input=_taking("key", "value", "version", **_ENTRY, value={}, version=_VERSION),
)


class Peers:
    def __init__(self, link: Link, handles: Handles) -> None:
        self._link, self._handles, self._stub = link, handles, PeersStub(link.channel)
        handles.followers[HANDLE] = self._wait
        self.built_ins = [
            BuiltIn(SEND, _SEND, self._send),
            BuiltIn(MESSAGES, _MESSAGES, self._send),  # a subscription's handler is never called
            BuiltIn(GET_STATE, _GET, self._get),
            BuiltIn(PUT_STATE, _PUT, self._put),
        ]

    async def _wait(self, call: Call, handle: str) -> Result:
        return await self._response(call, handle.removeprefix(f"{HANDLE}-"))

    async def _send(self, call: Call) -> Result:
        kind = call.params["kind"]
        needed = {"response": "in_reply_to", "broadcast": "kind"}.get(kind, "to")
        if not call.params.get(needed):
            raise invalid_params(f"{needed}: a {kind} needs it.")
        envelope = {
            **call.params,
            "run_id": call.request.run_id,
            "context": call.request.context,
            "traceparent": call.as_parent,
        }
        letter = pb.Letter(id=secrets.token_hex(16), envelope_json=exact_json.dumps(envelope))
        call.notes["message_id"] = letter.id
        sent = await self._write(call, self._stub.Send, letter)
        if kind != "request":
            return Result(sent)
        try:
            return await self._response(call, letter.id)
        except Failure:
            return _no_response(letter.id)

    async def _response(self, call: Call, request: str) -> Result:
        async def look() -> Result | None:
            wait = pb.ResponseWait(id=request, context=call.request.context, wait_ms=max(int(call.time_left * 1000), 0))
            answer = await self._link.retry(self._stub.AwaitResponse, wait)
            return None if answer.kind == Answer.KIND_RUNNING else Result(result_of(SEND, answer))

        return await look() or await self._handles.wait(call, look) or _no_response(request)

    async def _get(self, call: Call) -> Result:
        return Result(result_of(GET_STATE, await self._link.retry(self._stub.GetState, _entry_of(call))))

    async def _put(self, call: Call) -> Result:
        entry = _entry_of(call)
        entry.value_json, entry.version = exact_json.dumps(call.params["value"]), int(call.params["version"])
        if call.plan and call.plan.agent.redact and REDACTED in entry.value_json:
            raise invalid_params(f"value: {REDACTED} would replace what is hidden from this agent. Use another key.")
        entry.write_id = secrets.token_hex(16)
        return Result(await self._write(call, self._stub.PutState, entry))

    async def _write(self, call: Call, method: Any, request: Any) -> Json:
        call.send_action()  # so that a failure of the link is an unknown outcome
        answer: Answer = await self._link.retry(method, request)
        call.action.move(Effect.APPLIED if answer.kind == Answer.KIND_RESULT else Effect.NONE)
        return result_of(call.request.capability, answer)


def _entry_of(call: Call) -> pb.StateEntry:
    if not call.request.run_id:
        raise invalid_params("State is kept for a run, and this call has no run id. The agent's code must set one.")
    owner = call.params.get("owner", call.request.lineage.owner if call.request.lineage else "")
    return pb.StateEntry(owner=owner, run_id=call.request.run_id, context=call.request.context, key=call.params["key"])


def _no_response(request: str) -> Unfinished:
    message = "The request was sent, and no response has come yet."
    return Unfinished.of(message, "Do not send it again.", f"{HANDLE}-{request}", progress=None)
