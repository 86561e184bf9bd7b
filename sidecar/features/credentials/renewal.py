"""Recovers from an expired credential with one more attempt, and gets each end user's own.

- An exchanged credential is kept under the whole context and the token that it came from, so it serves nobody else.
  An account's token is kept under its verified user, or else under the whole context.
- A call with no end user never falls back on a shared credential.
"""

from collections.abc import Awaitable, Callable, Hashable

import msgspec
from cachetools import TLRUCache

from agent_reach.common.background import Background
from agent_reach.common.exact_json import digest
from agent_reach.common.failure import Cause, Code, Effect, Failure
from agent_reach.connectors.base import Credential
from agent_reach.connectors.credentials import MAX_SECRET_LENGTH, Delivery, fingerprint
from agent_reach.runtime.singleflight import SingleFlight
from agent_reach.v1 import accounts_pb2, accounts_pb2_grpc, credentials_pb2, credentials_pb2_grpc
from sidecar.link.link import Link
from sidecar.pipeline.call import Call, Handler, Result
from sidecar.pipeline.plan import Plan
from sidecar.pipeline.upstreams import Upstream

EXCHANGED_BYTES = 8 * 2**20
OBTAIN_TIMEOUT = 30.0
_OVERHEAD = 600  # bytes that Python spends on an entry


class Credentials:
    def __init__(self, link: Link, background: Background) -> None:
        self._link = link
        self._stub = credentials_pb2_grpc.CredentialsStub(link.channel)
        self._accounts = accounts_pb2_grpc.AccountsStub(link.channel)
        self._single_flight = SingleFlight[Delivery](background)
        self._personal: TLRUCache[Hashable, Delivery] = TLRUCache(
            EXCHANGED_BYTES, lambda _, delivery, now: now + delivery.lifetime, getsizeof=_size
        )

    def stage(self, plan: Plan, inner: Handler) -> Handler:
        upstream = plan.upstream
        if upstream is None or not upstream.spec.credential:
            return inner

        async def handle(call: Call) -> Result:
            # A shared credential is left for the moment of sending, as it may be renewed while the call waits its turn.
            call.credential = None
            used = upstream.delivered.credential
            if used is None:
                used = call.credential = await self.obtain(upstream, call)
            try:
                return await inner(call)
            except Failure as failure:
                if failure.cause is not Cause.CREDENTIAL or call.refreshed_credential:
                    raise
                call.credential = await self._successor(upstream, call, used, failure)
                if call.credential == used or not _may_send_again(plan, failure):
                    raise
            call.notes["credential_refreshed"] = call.refreshed_credential = True
            return await inner(call)

        return handle

    async def _successor(self, upstream: Upstream, call: Call, used: Credential, rejection: Failure) -> Credential:
        """The credential to try next, or else `used`, with the reason added to the `rejection`."""
        try:
            return await self.obtain(upstream, call, used)
        except Failure as failure:
            if failure.code == Code.AUTHORIZATION_REQUIRED and rejection.effect is Effect.NONE:
                failure.reply = rejection.reply
                raise
            rejection.message += f" {failure.message}"
            if rejection.effect is Effect.NONE:
                rejection.code, rejection.suggestion = failure.code, failure.suggestion
                rejection.retryable = failure.retryable
            return used

    async def obtain(self, upstream: Upstream, call: Call, rejected: Credential | None = None) -> Credential:
        pushed = upstream.delivered
        if pushed.passed:
            return _passed(upstream, pushed.passed, call, rejected)
        if pushed.per_user and pushed.account:
            delivery = await self._from_account(upstream, call, rejected)
        elif pushed.per_user:
            delivery = await self._for_user(upstream, call, rejected)
        elif pushed.credential and pushed.credential != rejected:
            delivery = pushed
        elif pushed.problem and not pushed.transient:
            delivery = pushed  # the cure will be pushed
        else:
            mark = fingerprint(rejected.secret) if rejected else ""
            delivery = await self._single_flight.join((upstream, mark), lambda: self._ask(upstream, rejected=mark))
        if delivery.credential is None:
            raise delivery.failure(upstream.name)
        return delivery.credential

    async def _for_user(self, upstream: Upstream, call: Call, rejected: Credential | None) -> Delivery:
        # Refs, keys and approvals are told apart by context, so two users must not share one.
        if not (call.request.user_token and call.request.context.get("user")):
            message = f"{upstream.name} acts for an end user, so a call needs both `user_token` and `context.user`."
            raise Failure(Code.NOT_ALLOWED, message, "Nothing was sent. The agent's code must pass them.")
        if len(call.request.user_token) > MAX_SECRET_LENGTH:
            raise Failure(Code.TOO_LARGE, f"A user token is at most {MAX_SECRET_LENGTH:,} characters.")
        key = digest(
            [upstream.digest, upstream.delivered.spec_hash, dict(call.request.context), call.request.user_token]
        )
        return await self._kept_or_asked(key, rejected, lambda: self._ask(upstream, user_token=call.request.user_token))

    async def _from_account(self, upstream: Upstream, call: Call, rejected: Credential | None) -> Delivery:
        pushed, context = upstream.delivered, call.request.context
        if call.user is None and pushed.account == "verified_user":
            message = f"{upstream.name} uses each end user's own account, and this agent has no identity provider."
            raise Failure(Code.NOT_ALLOWED, message, "Nothing was sent. Tell the operator.")
        if not context.get("user"):
            message = f"{upstream.name} uses each end user's own account, so a call needs `context.user`."
            raise Failure(Code.NOT_ALLOWED, message, "Nothing was sent. The agent's code must pass it.")

        async def ask() -> Delivery:
            mark = fingerprint(rejected.secret) if rejected else ""
            request = accounts_pb2.ObtainAccountRequest(
                connector=upstream.digest, rejected=mark, holder=holder_of(call)
            )
            return await _delivery(self._link.retry(self._accounts.Obtain, request, timeout=lambda: OBTAIN_TIMEOUT))

        owner = call.user.id if call.user else frozenset(context.items())
        return await self._kept_or_asked((upstream.digest, pushed.spec_hash, pushed.revision, owner), rejected, ask)

    async def _kept_or_asked(
        self, key: Hashable, rejected: Credential | None, ask: Callable[[], Awaitable[Delivery]]
    ) -> Delivery:
        if (kept := self._personal.get(key)) and kept.credential != rejected:
            return kept
        self._personal.pop(key, None)

        async def ask_and_keep() -> Delivery:
            delivery = await ask()
            if delivery.credential:
                self._personal[key] = delivery
            return delivery

        return await self._single_flight.join((key, rejected), ask_and_keep)

    async def _ask(self, upstream: Upstream, *, rejected: str = "", user_token: str = "") -> Delivery:
        request = credentials_pb2.ObtainRequest(connector=upstream.digest, rejected=rejected, user_token=user_token)
        return await _delivery(self._link.call(self._stub.Obtain, request, OBTAIN_TIMEOUT))


def holder_of(call: Call) -> accounts_pb2.AccountHolder:
    return accounts_pb2.AccountHolder(proof=call.user.proof if call.user else "", context=call.request.context)


async def _delivery(reply: Awaitable[credentials_pb2.Obtained | accounts_pb2.ObtainedAccount]) -> Delivery:
    try:
        return msgspec.json.decode((await reply).delivery_json, type=Delivery)
    except Failure:
        return Delivery(problem="the control plane, which renews it, is unavailable", transient=True)


def _passed(upstream: Upstream, form: Credential, call: Call, rejected: Credential | None) -> Credential:
    name, advice = str(upstream.spec.credential), "Nothing was changed. The agent's code must pass"
    token = call.request.credentials.get(name, "").strip()
    if not (token and call.request.context.get("user")):
        message = f"{upstream.name} acts for an end user, so a call needs `context.user`, and {name} in `credentials`."
        raise Failure(Code.NOT_ALLOWED, message, f"{advice} them.")
    if len(token) > MAX_SECRET_LENGTH or not (token.isascii() and token.isprintable()):
        message = f"The token passed for {name} must be at most {MAX_SECRET_LENGTH:,} printable ASCII characters."
        raise Failure(Code.NOT_ALLOWED, message, f"{advice} a valid one.")
    if rejected:
        raise Failure(Code.NOT_ALLOWED, f"It refused the token that was passed for {name}.", f"{advice} a valid one.")
    return msgspec.structs.replace(form, secret=token)


def _may_send_again(plan: Plan, failure: Failure) -> bool:
    """A capability can class any reply as an expired credential. That alone proves nothing of an action's effect."""
    if not plan.capability.is_action:
        return True
    refused = failure.reply is None or failure.reply.status == 401 or failure.effect_is_declared
    return failure.effect is Effect.NONE and (refused or plan.capability.idempotent)


def _size(delivery: Delivery) -> int:
    return _OVERHEAD + (len(delivery.credential.secret) if delivery.credential else 0)
