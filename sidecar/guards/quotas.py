"""Counts a call's amount toward its quotas: once, however many attempts it takes, and not if it took no effect."""

from agent_reach.common.failure import Effect, Failure
from sidecar.limits.ledger import Ledger
from sidecar.pipeline.call import Call, Handler, Result
from sidecar.pipeline.plan import Plan


class Quotas:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def stage(self, plan: Plan, inner: Handler) -> Handler:
        async def handle(call: Call) -> Result:
            needs = plan.quota_needs(call.params, call.request.run_id, call.request.context)
            if not needs:
                return await inner(call)
            lease_id, used = self._ledger.new_lease_id(), False
            try:
                await self._ledger.reserve(lease_id, needs, call)
                result = await inner(call)
                used = True
                return result
            except Failure as failure:
                used = plan.capability.is_action and failure.effect is not Effect.NONE
                raise
            finally:
                self._ledger.release(lease_id, needs, used=used or call.action.may_have_happened)

        return handle if plan.quotas else inner
