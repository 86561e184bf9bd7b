"""Checks that upstreams take a call's end user. It comes before all that can answer without the upstream.

`context.user` is the agent's own word. Where a connector exchanges each end user's token, the token is the proof:

- A call gets nothing that is stored unless the authorization server accepts its token.
- What a call stores is marked with its end user, and is withheld from any other, whatever context that one names.

An identity provider's check comes before this one, in `sidecar.pipeline.users`. It says who the user is, and this one
still asks whether the upstream takes them.
"""

import asyncio
from collections.abc import Awaitable, Iterator

from agent_reach.common.failure import Cause, Failure
from agent_reach.common.user_ids import id_in
from agent_reach.connectors.credentials import fingerprint
from agent_reach.core.policy.end_users import end_user_of, is_vouched_for, key_owner_of, voucher_in
from sidecar.features.credentials.renewal import Credentials
from sidecar.pipeline.call import Call, Handler, Result
from sidecar.pipeline.plan import Plan
from sidecar.pipeline.table import Table


class EndUsers:
    def __init__(self, table: Table, credentials: Credentials) -> None:
        self._table, self._credentials = table, credentials

    def stage(self, plan: Plan, inner: Handler) -> Handler:
        capability, upstream = plan.capability, plan.upstream
        calls_others = bool(capability.steps or capability.job or (capability.is_action and capability.fallback))
        if not (calls_others or (upstream and upstream.spec.credential)):
            return inner

        async def checked(call: Call) -> Result:
            if capability.fallback and not capability.is_action:
                await self._check_unless_down(call, plan)
            else:
                await self.check(call, plan.name, stand_ins=calls_others)
            return await inner(call)

        def handle(call: Call) -> Awaitable[Result]:
            # The kind of a credential is pushed apart from the plan, and can change under it.
            return checked(call) if calls_others or (upstream and upstream.delivered.per_user) else inner(call)

        return handle

    async def check(self, call: Call, *capabilities: str, access_label: str = "", stand_ins: bool = False) -> None:
        """Raises `Failure` unless the call may act for an end user wherever the capabilities do.

        `access_label` is that of something stored that the call is about to read. With `stand_ins`, a token is also
        tried for their fallbacks and variants, whose results may be stored as theirs.
        """
        # A step's was checked as its workflow began, and may have no token.
        if is_vouched_for(call.end_user) or call.compensations is not None:
            return
        names = [*capabilities, voucher_in(access_label)]
        for plan in self._acting_for_users(names):
            await self._prove(call, plan)
        if stand_ins and (call.request.user_token or call.request.credentials) and not call.end_user:
            await self._offer_to_fallbacks(call, names)

    def acts_for_users(self, capability: str) -> bool:
        return any(self._acting_for_users([capability]))

    async def _offer_to_fallbacks(self, call: Call, names: list[str]) -> None:
        """Only what may stand in acts for an end user, so a call that has no proof goes on as nobody's."""
        for plan in self._acting_for_users(names, stand_ins=True):
            try:
                return await self._prove(call, plan)
            except Failure as failure:
                if failure.retryable:  # the token may be accepted later on, for a result that is then nobody's
                    raise
        return None

    async def _check_unless_down(self, call: Call, plan: Plan) -> None:
        """While no token can be exchanged, a query may still fall back. Its last good result is kept by token."""
        try:
            async with asyncio.timeout(call.remaining / 3):
                await self.check(call, plan.name)
        except TimeoutError:
            return
        except Failure as failure:
            if failure.cause is not Cause.TRANSIENT:
                raise

    async def _prove(self, call: Call, plan: Plan) -> None:
        assert plan.upstream is not None
        credential, request = await self._credentials.obtain(plan.upstream, call), call.request
        if call.user:
            user_id, key_owner = call.user.id, ""
        elif plan.upstream.delivered.account:
            return  # the account was found by the agent's word, which vouches for no token
        elif plan.upstream.delivered.passed:  # nobody has accepted it, so what it claims counts for nothing
            user_id, key_owner = fingerprint(credential.secret), ""
        else:
            user_id, key_owner = id_in(request.user_token), key_owner_of(request.user_token, request.context)
        end_user = end_user_of(user_id, plan.name)
        each: Call | None = call
        while each:  # a fallback's result becomes its parent's
            if not is_vouched_for(each.end_user):
                each.end_user = end_user
            each.key_owner, each = each.key_owner or key_owner, each.parent

    def _acting_for_users(self, names: list[str], *, stand_ins: bool = False) -> Iterator[Plan]:
        """Those that use each end user's own credential, among the capabilities and all that they call."""
        waiting, seen = list(names), set()
        while waiting:
            if (name := waiting.pop()) in seen or (plan := self._table.plans.get(name)) is None:
                continue
            seen.add(name)
            capability = plan.capability
            if plan.upstream and plan.upstream.delivered.per_user:
                yield plan
            waiting += [step.capability for step in capability.steps]
            waiting += [capability.job.follower.capability] if capability.job else []
            if stand_ins:
                waiting += [link.capability or "" for link in capability.fallback]
                waiting += [variant.capability or "" for variant in capability.variants]
