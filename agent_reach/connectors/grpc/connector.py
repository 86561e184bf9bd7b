"""The gRPC connector: unary methods, on one shared channel.

A credential goes with each request and not with the channel, so all end users share that channel.
"""

import re
import time
from collections.abc import Iterable, Mapping
from typing import Any

import grpc
from google.protobuf import json_format
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from agent_reach.catalog.model import Capability
from agent_reach.common.exact_json import Json
from agent_reach.common.failure import Code, Effect, Failure, invalid_params
from agent_reach.common.problems import mistake, suggest
from agent_reach.connectors.base import Attempt, Connector, Credential, Send
from agent_reach.connectors.exchange import Exchange
from agent_reach.connectors.grpc.channel import Channel
from agent_reach.connectors.grpc.descriptors import Descriptors
from agent_reach.connectors.grpc.messages import is_well_known, members_in, serialized, value_of
from agent_reach.connectors.grpc.spec import GrpcRequest, GrpcSettings
from agent_reach.connectors.grpc.statuses import failure_of
from agent_reach.connectors.http.fields import Headers
from agent_reach.connectors.http.signing import signer_for
from agent_reach.connectors.http.spec import HttpRequest
from agent_reach.connectors.keeping import Shared
from agent_reach.connectors.masking import masked
from agent_reach.core.limits.footprint import Footprint
from agent_reach.replies.reply import Reply
from agent_reach.runtime.memory import reserve_to_decode
from agent_reach.runtime.offload import offload_if_large
from agent_reach.templates import ABSENT, compile_value

_is_metadata_name = re.compile(r"(?!grpc-)[a-z0-9_.-]+(?<!-bin)").fullmatch
_MEMBER_BYTES = 48  # that each member of a decoded object takes
_DENSITY = 8  # about how many bytes of JSON one byte of protobuf stands for


class GrpcConnector(Connector[GrpcSettings, GrpcRequest]):
    Settings = GrpcSettings
    Request = GrpcRequest

    def __init__(self, name: str, settings: GrpcSettings) -> None:
        super().__init__(name, settings)
        _check_names(settings.headers)
        self._descriptors = Descriptors(settings.descriptors)
        self._channel = Shared(lambda _: Channel.open(settings), Channel.ping)

    def prepare(self, capability: Capability, request: GrpcRequest) -> Send:
        method = self._descriptors.unary_method(request.method)
        _check_fields(method, request)
        _check_names(request.headers)
        fixed = {name.lower(): str(value) for name, value in self.settings.headers.items()}
        headers, render = Headers(fixed, HttpRequest(headers=request.headers)), compile_value(request.message)
        key_header = (capability.idempotency_header or "").lower()

        async def send(attempt: Attempt) -> Reply:
            value = render(attempt.scope)
            data = serialized(method.input_type, {} if value is ABSENT else value)
            ours = {"traceparent": attempt.traceparent, key_header: attempt.idempotency_key}
            metadata = headers.render(attempt.scope) | {name: text for name, text in ours.items() if name and text}
            data, heard = await self._call(request.method, data, signed(metadata, attempt.credential), attempt)
            return Reply(await self._read(method, data), headers=heard)

        return masked(send)

    async def _call(
        self, method: str, data: bytes, metadata: grpc.aio.Metadata, attempt: Attempt
    ) -> tuple[bytes, dict[str, str]]:
        deadline = time.monotonic() + attempt.timeout
        async with Exchange(self, attempt) as exchange, self._channel.use(None) as channel:
            exchange.may_have_effect = True
            call = channel.call(method, data, deadline - time.monotonic(), metadata)
            try:
                return await call, _as_headers(await call.initial_metadata(), await call.trailing_metadata())
            except grpc.aio.AioRpcError as error:
                raise self._failure(error, attempt) from None

    def _failure(self, error: grpc.aio.AioRpcError, attempt: Attempt) -> Failure:
        trailers, message = error.trailing_metadata() or grpc.aio.Metadata(), error.details() or ""
        if attempt.credential:  # before the message is cut short, after which a secret in it could not be found
            message = signer_for(attempt.credential, attempt.recent_credentials).mask_text(message, is_error=True)
        details = trailers.get("grpc-status-details-bin")
        headers = _as_headers(error.initial_metadata(), trailers)
        return failure_of(
            self.name, error.code().name, message, details if isinstance(details, bytes) else b"", headers
        )

    async def _read(self, method: MethodDescriptor, data: bytes) -> Json:
        try:
            message = GetMessageClass(method.output_type).FromString(data)
            await reserve_to_decode(
                data, lambda _: Footprint(_MEMBER_BYTES * members_in(message), 2 * len(data)), unsolicited=True
            )
            return await offload_if_large(_DENSITY * len(data), lambda: value_of(message))
        except Failure as failure:
            failure.effect = Effect.APPLIED
            raise
        except (DecodeError, ValueError, RecursionError, json_format.Error):
            words = f"{self.name} succeeded, but its reply is not a valid {method.output_type.full_name}."
            advice = "Tell the operator to import the service again."
            raise Failure(Code.UPSTREAM_ERROR, words, advice, effect=Effect.APPLIED) from None

    async def close(self) -> None:
        await self._channel.close()


def signed(headers: Mapping[str, str], credential: Credential | None) -> grpc.aio.Metadata:
    """The headers and the credential as metadata. Raises `Failure` for what metadata cannot hold."""
    for name, text in headers.items():
        if not _fits(text):
            raise invalid_params(f"{name}: this is sent as gRPC metadata, which holds only printable ASCII.")
    metadata = dict(headers)
    if credential:
        query = signer_for(credential).sign("", metadata)
        if query or not all(_is_metadata_name(k) and _fits(v) for k, v in metadata.items()):
            message = "The connector's credential cannot be sent over gRPC, which takes a header of printable ASCII."
            raise Failure(Code.UNAVAILABLE, message, "Tell the operator. Nothing was sent.", never_left=True)
    return grpc.aio.Metadata(*metadata.items())


def _fits(text: str) -> bool:
    return text.isascii() and text.isprintable()


def _as_headers(*parts: Iterable[tuple[str, Any]] | None) -> dict[str, str]:
    return {name: value for part in parts for name, value in part or () if isinstance(value, str)}


def _check_names(headers: Iterable[str]) -> None:
    for name in headers:
        if not _is_metadata_name(name.lower()):
            message = "A name in metadata has letters, digits, '_', '.' and '-', with no first grpc- or last -bin."
            raise mistake(message, "headers", name)


def _check_fields(method: MethodDescriptor, request: GrpcRequest) -> None:
    kind = method.input_type
    if isinstance(request.message, dict) and not is_well_known(kind):
        for name in request.message:
            if name not in kind.fields_by_name:
                message = f"{kind.full_name} has no field {name!r}. {suggest(name, list(kind.fields_by_name))}"
                raise mistake(message, "message", name)
