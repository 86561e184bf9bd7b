"""Verifies a call's end user, for an agent that has an identity provider. It comes before every stage and interface.

- A token is verified here, against keys that the control plane pushes, so that goes on while the control plane is away.
- A verdict is kept until the token expires, or the provider or its keys change.
- Work that may outlast its token is given a delegation, which the control plane takes in the token's place.
"""

import asyncio
import importlib
import time
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec
from cachetools import LRUCache
from msgspec.structs import replace

from agent_reach.catalog.identity import IdentityProvider
from agent_reach.catalog.spec import parse
from agent_reach.common.background import Background
from agent_reach.common.built_ins import FETCH
from agent_reach.common.failure import Code, Failure, unavailable
from agent_reach.core.policy.end_users import (
    DELEGATION,
    LATE_WORK,
    TRUST_TOPIC,
    Trust,
    User,
    check_token,
    token_expired,
)
from agent_reach.runtime.singleflight import SingleFlight
from agent_reach.v1 import users_pb2, users_pb2_grpc
from sidecar.link.link import Link
from sidecar.pipeline.call import Call, Request
from sidecar.pipeline.plan import Plan
from sidecar.pipeline.table import Table

if TYPE_CHECKING:
    from agent_reach.core.policy.user_tokens import Verifier

VERIFIED_BYTES = 16 * 2**20
CALL_DELEGATION = 3600 + LATE_WORK  # the longest call
WORKFLOW_DELEGATION = 2**31  # as long as the provider allows
_OVERHEAD = 700  # bytes that Python spends on an entry


class Users:
    def __init__(self, link: Link, table: Table, background: Background) -> None:
        self._link, self._table = link, table
        self._stub = users_pb2_grpc.UsersStub(link.channel)
        self._single_flight = SingleFlight[User](background)
        self._trust = Trust("", {}, [])
        self._verifier: Verifier | None = None
        self._known = _no_users()
        link.on(TRUST_TOPIC, self._receive)

    async def identify(self, call: Call) -> None:
        """Sets the call's user and fills its context, if the agent has a provider. Raises `Failure`."""
        if not self._table.agent_entry.identity_provider:
            return
        request = call.request
        user = await self._verified(request)
        if (context := user.filled(request.context)) is not request.context:
            call.request = replace(request, context=context)
        call.user, call.end_user = user, user.id

    async def outlast(self, call: Call, plan: Plan) -> None:
        """Gives a call a delegation if it may have to prove its user to the control plane after the token expires."""
        assert call.user is not None
        if call.user.expires < time.time() + call.remaining + LATE_WORK and _may_prove_user(plan):
            with suppress(Failure, TimeoutError):  # it can still do all that needs no control plane
                async with asyncio.timeout(call.remaining / 3):
                    call.user = await self.delegated(call.user, CALL_DELEGATION)

    async def delegated(self, user: User, seconds: int) -> User:
        """The same user, with a proof that lasts `seconds` longer if the provider allows that. Raises `Failure`."""
        return await self._remembered(user.proof, seconds)

    async def _verified(self, request: Request) -> User:
        if self._trust.name != self._table.agent_entry.identity_provider:
            raise unavailable("The sidecar has not been told of this agent's identity provider yet.")
        proof = request.user_token or (request.lineage.delegation if request.lineage else "")
        if (user := self._known.get((proof, 0))) is None:
            try:
                async with asyncio.timeout(request.timeout or None):
                    user = await self._remembered(proof, 0)
            except TimeoutError:
                raise unavailable("The end user's token could not be verified in time.") from None
        if user.expires <= time.time():
            raise token_expired()
        return user

    async def _remembered(self, proof: str, delegate_seconds: int) -> User:
        known, key = self._known, (proof, delegate_seconds)  # a verdict goes with the keys under which it was begun
        if (user := known.get(key)) is None:
            check_token(proof)
            if not (delegate_seconds or proof.startswith(DELEGATION)):
                user = await self._verify_here(proof)
            user = known[key] = user or await self._single_flight.join(key, lambda: self._ask(*key))
        return user

    async def _verify_here(self, token: str) -> User | None:
        """None if no key that this sidecar knows has signed it."""
        if self._verifier is None:  # PyJWT takes a while to load
            await asyncio.to_thread(importlib.import_module, "agent_reach.core.policy.user_tokens")
        from agent_reach.core.policy.user_tokens import UnknownKeyError, Verifier

        self._verifier = self._verifier or Verifier(parse(IdentityProvider, self._trust.entry), self._trust.keys or ())
        with suppress(UnknownKeyError):
            return self._verifier.verify(token)
        return None

    async def _ask(self, proof: str, delegate_seconds: int) -> User:
        request = users_pb2.VerifyUserRequest(proof=proof, delegate_seconds=delegate_seconds)
        reply = await self._link.retry(self._stub.Verify, request)
        if reply.HasField("error"):
            error = reply.error
            raise Failure(Code(error.code), error.message, error.suggestion, retryable=error.retryable)
        return msgspec.json.decode(reply.user_json, type=User)

    def _receive(self, pushed: bytes) -> None:
        trust = msgspec.json.decode(pushed, type=Trust)
        if trust.keys is None and trust.entry == self._trust.entry:  # a replica that has not reached the issuer yet
            trust.keys = self._trust.keys
        if trust != self._trust:
            self._trust, self._verifier, self._known = trust, None, _no_users()


def _may_prove_user(plan: Plan) -> bool:
    """One that has no connector is a workflow or a built-in, and can make other calls long after it began."""
    upstream = plan.upstream
    if upstream is None or plan.capability.job:
        return plan.name != FETCH
    return upstream.delivered.per_user or upstream.spec.kind == "provider"


def _no_users() -> LRUCache[tuple[str, int], User]:
    return LRUCache(VERIFIED_BYTES, getsizeof=lambda user: _OVERHEAD + 2 * len(user.proof))
