"""Serves gRPC methods behind the token check, and translates errors once.

A service is a plain class with a snake_case method for each RPC, taking the request and the caller's `Identity`. A
method that does not name its roles with `@allow` stops the start, so that no RPC can be left open by mistake. Whatever
an operator does that the read-only role may not is taken for a change. It is audited, and Redis's
replicas confirm it before the operator is told that it is done.
"""

import asyncio
import logging
import re
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager
from typing import Any, Protocol, TypeVar

import grpc
from google.protobuf.message_factory import GetMessageClass
from redis.exceptions import RedisError

from agent_reach.runtime.server import Server
from agent_reach.runtime.tokens import Identity, Role
from control_plane.state.redis import NoRoomError, NotReplicatedError, RedisReplicas

MethodT = TypeVar("MethodT", bound=Callable[..., Any])

UNCONFIRMED = (
    "The change is in force, but no Redis replica has confirmed it, so a failover could lose it. "
    "Check it again once `reach status` shows no problem."
)

log = logging.getLogger(__name__)

_HANDLERS: dict[tuple[bool, bool], Any] = {
    (False, False): grpc.unary_unary_rpc_method_handler,
    (False, True): grpc.unary_stream_rpc_method_handler,
    (True, False): grpc.stream_unary_rpc_method_handler,
    (True, True): grpc.stream_stream_rpc_method_handler,
}


class Refusal(Exception):
    """Ends an RPC with a status, and a message for the caller."""

    def __init__(self, message: str, code: grpc.StatusCode = grpc.StatusCode.INVALID_ARGUMENT) -> None:
        super().__init__(message)
        self.code = code


def allow(*roles: Role) -> Callable[[MethodT], MethodT]:
    def mark(method: MethodT) -> MethodT:
        method.roles = roles  # type: ignore[attr-defined]
        return method

    return mark


class TokenChecks(Protocol):
    """Both checks raise `ValueError` with the reason for a refusal."""

    async def identify(self, token: str) -> Identity: ...

    def check(self, identity: Identity) -> None: ...


class Services:
    def __init__(self, server: Server, authenticator: TokenChecks, replicas: RedisReplicas) -> None:
        self.names: list[str] = []
        self._server = server
        self._authenticator = authenticator
        self._replicas = replicas
        self._methods: dict[str, Any] = {}
        # Given the operator, the method's name, the request, and the reply or the error.
        self.on_change: list[Callable[[Identity, str, Any, Any], Awaitable[None]]] = []

    def add(self, stubs: Any, name: str, service: object) -> None:
        """Serves the service `name` of the generated module `stubs`."""
        descriptor = stubs.DESCRIPTOR.services_by_name[name]
        handlers = {}
        for rpc in descriptor.methods:
            method = getattr(service, re.sub(r"(?<!^)(?=[A-Z])", "_", rpc.name).lower())
            if not getattr(method, "roles", None):
                raise TypeError(f"{name}.{rpc.name} names no roles with @allow")
            self._methods[f"{name}.{rpc.name}"] = method
            handlers[rpc.name] = _HANDLERS[rpc.client_streaming, rpc.server_streaming](
                self._guarded(f"{name}.{rpc.name}", rpc.server_streaming),
                GetMessageClass(rpc.input_type).FromString,
                GetMessageClass(rpc.output_type).SerializeToString,
            )
        self._server.grpc.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(descriptor.full_name, handlers)]
        )
        self.names.append(descriptor.full_name)

    async def call(self, name: str, request: Any, caller: Identity) -> Any:
        """Runs a method, such as "Pauses.Pause", for any interface. Raises `Refusal`."""
        method = self._methods[name]
        if caller.role is Role.AGENT or Role.READ_ONLY in method.roles:
            return await _permitted(method, caller)(request, caller)
        return await asyncio.shield(self._change(name, request, caller))  # a caller who leaves still leaves a record

    def stream(self, name: str, request: Any, caller: Identity) -> AsyncGenerator[Any, None]:
        """Like `call`, for a method that streams its replies. Such a method changes nothing for an operator."""
        return _permitted(self._methods[name], caller)(request, caller)  # type: ignore[no-any-return]

    async def record(self, caller: Identity, name: str, request: Any, outcome: Any) -> None:
        for listener in self.on_change:
            await listener(caller, name, request, outcome)

    async def _change(self, name: str, request: Any, caller: Identity) -> Any:
        outcome: Any = None
        is_confirmed = True
        try:
            async with self._replicas.confirming():
                outcome = await _permitted(self._methods[name], caller)(request, caller)
        except Exception as error:
            is_confirmed, outcome = False, error if outcome is None else outcome
        await self.record(caller, name, request, outcome)
        if isinstance(outcome, Exception):
            raise outcome
        if not (is_confirmed or getattr(request, "dry_run", False) or getattr(outcome, "problems", None)):
            if not hasattr(outcome, "warnings"):
                raise Refusal(UNCONFIRMED, grpc.StatusCode.ABORTED)
            outcome.warnings.append(UNCONFIRMED)
        return outcome

    def _guarded(self, name: str, streams: bool) -> Any:
        async def handle(request: Any, context: Any) -> Any:
            async with _translated(context):
                caller = await self._identify(context)
                if not streams:
                    return await self.call(name, request, caller)
                async with aclosing(self.stream(name, request, caller)) as replies:
                    async for reply in replies:
                        self._recheck(caller)
                        await context.write(reply)
                return None

        return handle

    async def _identify(self, context: Any) -> Identity:
        scheme, _, token = dict(context.invocation_metadata()).get("authorization", "").partition(" ")
        try:
            if scheme.lower() != "bearer":
                raise ValueError("Send a token, in the header `authorization: Bearer <token>`.")
            return await self._authenticator.identify(token.strip())
        except ValueError as error:
            raise Refusal(str(error), grpc.StatusCode.UNAUTHENTICATED) from None
        except ReviewUnavailableError as error:
            raise Refusal(str(error), grpc.StatusCode.UNAVAILABLE) from None

    def _recheck(self, caller: Identity) -> None:
        try:
            self._authenticator.check(caller)
        except ValueError as error:
            raise Refusal(str(error), grpc.StatusCode.UNAUTHENTICATED) from None


def _permitted(method: Any, caller: Identity) -> Any:
    if caller.role not in method.roles:
        message = f"This needs a token with the role {' or '.join(method.roles)}, not {caller.role}."
        raise Refusal(message, grpc.StatusCode.PERMISSION_DENIED)
    return method


@asynccontextmanager
async def _translated(context: Any) -> AsyncIterator[None]:
    try:
        yield
    except Refusal as refusal:
        await context.abort(refusal.code, str(refusal))
    except NoRoomError as error:
        await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, str(error))
    except NotReplicatedError as error:
        await context.abort(grpc.StatusCode.UNAVAILABLE, str(error))
    except RedisError as error:
        log.debug("Redis failed: %s", error)
        await context.abort(
            grpc.StatusCode.UNAVAILABLE, f"The control plane cannot use Redis ({type(error).__name__})."
        )
    except Exception:
        if context.done():
            return  # the caller went away in mid-write
        log.exception("An RPC failed")
        # gRPC would send the exception's own text, which may hold anything.
        await context.abort(grpc.StatusCode.INTERNAL, "The control plane failed. Its log has the cause.")


class ReviewUnavailableError(Exception):
    """A token could not be checked. It may well be good, so its holder must not take this for a refusal."""
