"""One request to an A2A agent. The SDK speaks the protocol, and our HTTP client carries it.

That client never retries or follows a redirect, bounds the reply, and knows whether a request may have arrived.
"""

import base64
import json
from collections.abc import Iterable
from decimal import Decimal

import httpx
from a2a.client import ClientConfig, ClientFactory
from a2a.client.card_resolver import parse_agent_card
from a2a.helpers.proto_helpers import new_data_part, new_text_part
from a2a.types import a2a_pb2 as pb
from a2a.utils import errors
from google.protobuf.json_format import MessageToDict

from agent_reach.common import exact_json
from agent_reach.common.exact_json import Json, JsonObject, as_text
from agent_reach.common.failure import Code, Effect, Failure, invalid_params
from agent_reach.connectors.a2a.connector import A2aConnector, inexact_number
from agent_reach.connectors.base import Attempt
from agent_reach.connectors.exchange import reported, too_large
from agent_reach.connectors.http.client import NeverSentError, NoReplyError
from agent_reach.connectors.http.signing import signer_for
from agent_reach.core.limits import footprint
from agent_reach.replies.reply import Reply
from agent_reach.replies.values import unlabelled_value
from agent_reach.runtime.memory import reserve_to_decode

__all__ = ["Request", "parse_agent_card"]

_TURNED_AWAY = (
    errors.ContentTypeNotSupportedError,
    errors.ExtensionSupportRequiredError,
    errors.InvalidParamsError,
    errors.InvalidRequestError,
    errors.JSONParseError,
    errors.MethodNotFoundError,
    errors.TaskNotCancelableError,
    errors.TaskNotFoundError,
    errors.UnsupportedOperationError,
    errors.VersionNotSupportedError,
)


class Request(httpx.AsyncBaseTransport):
    def __init__(self, connector: A2aConnector, attempt: Attempt, is_action: bool) -> None:
        self._connector, self._attempt, self._is_action = connector, attempt, is_action
        self._reply: Reply | None = None

    async def make(self, operation: str, fields: JsonObject) -> Reply:
        try:
            answer = await self._ask(operation, fields)
        except Failure:
            raise
        except Exception as error:  # the SDK has no one error for a reply that it cannot read
            if self._reply is None:
                raise invalid_params(f"A2A cannot carry this message ({type(error).__name__}).") from None
            if self._reply.status >= 300:
                return self._reply
            effect = Effect.NONE if isinstance(error, _TURNED_AWAY) else Effect.UNKNOWN
            said = str(error) if isinstance(error, errors.A2AError) else "its reply is not A2A"
            raise reported(self._connector.name, said, effect) from None
        if self._reply and inexact_number(self._reply.body) is not None:
            message = f"{self._connector.name} answered with a number that A2A would round, so its reply is withheld."
            raise Failure(Code.SCHEMA_UNSAFE, message, "Tell the operator.", effect=Effect.APPLIED)
        return Reply(_result_of(answer))

    async def _ask(self, operation: str, fields: JsonObject) -> pb.Task | pb.Message:
        settings = self._connector.settings
        interface = pb.AgentInterface(
            url=settings.url,
            protocol_binding=settings.binding,
            protocol_version=settings.version,
            tenant=settings.tenant,
        )
        http = httpx.AsyncClient(transport=self, trust_env=False)
        config = ClientConfig(streaming=False, httpx_client=http, supported_protocol_bindings=[settings.binding])
        client = ClientFactory(config).create(pb.AgentCard(supported_interfaces=[interface]))
        task = as_text(fields.get("task", ""))
        if (
            settings.binding != "JSONRPC"
            and operation != "send"
            and not task.replace("-", "").replace("_", "").isalnum()
        ):
            raise invalid_params("A task's id, which goes in a URL, is letters, digits, '_' and '-'.")
        if operation == "get":
            return await client.get_task(pb.GetTaskRequest(id=task, history_length=0))
        if operation == "cancel":
            return await client.cancel_task(pb.CancelTaskRequest(id=task))
        conversation = as_text(fields.get("conversation", ""))
        message = pb.Message(message_id=fields["id"], role=pb.ROLE_USER, task_id=task, context_id=conversation)
        if "text" in fields:
            message.parts.append(new_text_part(as_text(fields["text"])))
        if "data" in fields:
            message.parts.append(new_data_part(json.loads(exact_json.encode(fields["data"]))))
        # A task that is continued would be returned at once with the question that has just been answered.
        options = pb.SendMessageConfiguration(return_immediately=not task, history_length=0)
        [event] = [e async for e in client.send_message(pb.SendMessageRequest(message=message, configuration=options))]
        return event.task if event.HasField("task") else event.message

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        connector, attempt, url = self._connector, self._attempt, str(request.url)
        headers = {name: value for name, value in request.headers.items() if name.startswith(("a2a-", "content-type"))}
        if attempt.traceparent:
            headers["traceparent"] = attempt.traceparent
        if attempt.credential:
            url = signer_for(attempt.credential).sign(url, headers)
        try:
            received = await connector.client.exchange(
                request.method, url, headers, request.content, attempt.timeout, fresh=self._is_action
            )
        except NeverSentError as error:
            raise connector.unreachable(str(error)) from None
        except NoReplyError as error:
            raise connector.interrupted(str(error)) from None
        if len(received.data) > connector.settings.max_reply_bytes:
            raise too_large(f"{connector.name} sent over {connector.settings.max_reply_bytes:,} bytes", Effect.UNKNOWN)
        await reserve_to_decode(received.data, footprint.of_json_closely, copies=2)  # the SDK decodes it too
        self._reply = Reply(
            unlabelled_value(received.data), received.status, {"retry-after": received.header("retry-after")}
        )
        return httpx.Response(received.status, content=received.data)


def _result_of(answer: pb.Task | pb.Message) -> JsonObject:
    if isinstance(answer, pb.Message):
        state, task, parts = "completed", answer.task_id, list(answer.parts)
    else:
        state, task = pb.TaskState.Name(answer.status.state).removeprefix("TASK_STATE_").lower(), answer.id
        parts = [*(part for artifact in answer.artifacts for part in artifact.parts), *answer.status.message.parts]
    result = {
        "state": state,
        "text": "\n".join(part.text for part in parts if part.text),
        "data": [_numbers_restored(MessageToDict(part.data)) for part in parts if part.HasField("data")],
        "files": list(_files_in(parts)),
        "task": task,
        "conversation": answer.context_id,
    }
    return {key: value for key, value in result.items() if value}


def _files_in(parts: Iterable[pb.Part]) -> Iterable[JsonObject]:
    for part in parts:
        if part.url or part.HasField("raw"):
            content = {"url": part.url} if part.url else {"base64": base64.b64encode(part.raw).decode()}
            yield {"name": part.filename, "type": part.media_type, **content}


def _numbers_restored(value: Json) -> Json:
    """A2A turns 3 into 3.0."""

    def number(text: str) -> int | Decimal:
        return int(text[:-2]) if text.endswith(".0") else Decimal(text)

    return json.loads(json.dumps(value), parse_float=number)
