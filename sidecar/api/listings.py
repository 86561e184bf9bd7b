"""Answers the `List` RPC."""

import asyncio
import contextlib
import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping

from agent_reach.common import exact_json
from agent_reach.common.built_ins import CANCEL, FETCH, RUN, WAIT, WAIT_FOR_APPROVAL
from agent_reach.common.discovery import MAX_WAIT
from agent_reach.common.failure import Failure, no_catalog
from agent_reach.common.wire import error_of
from agent_reach.core.policy.approvals import may_need_approval
from agent_reach.core.results.allowlist import result_shape
from agent_reach.core.search.groups import browse
from agent_reach.runtime.offload import in_background, paced
from agent_reach.v1 import sidecar_pb2 as pb
from sidecar.features.providers.tasks import task_of
from sidecar.features.resolve.resolver import Resolver
from sidecar.link.link import Link
from sidecar.pipeline.plan import Plan
from sidecar.pipeline.table import Table

MAX_GROUPS = 20


class Listings:
    def __init__(self, link: Link, table: Table, resolver: Resolver) -> None:
        self._link, self._table, self._resolver = link, table, resolver
        self._changed = asyncio.Event()
        self._ending = False
        table.listeners.append(self._wake)

    async def answer(self, request: pb.ListRequest) -> pb.Listing:
        changed, listing = self._changed, await self._now(request)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(MAX_WAIT):
                while request.changed_from and listing.revision == request.changed_from and not self._ending:
                    await changed.wait()
                    changed, listing = self._changed, await self._now(request)
        return listing

    def end_waits(self) -> None:
        self._ending = True
        self._wake()

    def _wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def _now(self, request: pb.ListRequest) -> pb.Listing:
        try:
            if trouble := self._link.trouble:
                raise trouble()
            if not self._table.version:
                raise no_catalog()
            if request.capability:
                listing = pb.Listing(capabilities=[self._listed(self._table.look_up(request.capability))], count=1)
            elif request.HasField("group"):
                listing = await self._group(request.group, request.offset)
            else:
                listing = await self._all(request.at_most)
        except Failure as failure:
            return pb.Listing(error=error_of(failure))
        listing.revision = hashlib.sha256(listing.SerializeToString(deterministic=True)).hexdigest()[:16]
        return listing

    async def _group(self, group: str, offset: int) -> pb.Listing:
        plans = self._table.plans
        offered = {n: p.capability for n, p in sorted(plans.items()) if _is_offered(p) and not p.capability.deprecated}
        page = await in_background(browse, offered, group, offset)
        listed = [self._listed(plans[name]) for name in page.names]
        return pb.Listing(capabilities=listed, count=page.count, subgroups=page.subgroups, next_offset=page.next_offset)

    async def _all(self, at_most: int) -> pb.Listing:
        plans = self._table.plans
        follow_ups = [plans[name] for name in dict.fromkeys(_follow_ups(plans)) if name in plans and plans[name].direct]
        offered = [plan for _, plan in sorted(plans.items()) if _is_offered(plan) and plan not in follow_ups]
        groups = Counter(plan.name.partition(".")[0] for plan in offered if "." in plan.name)
        too_many = 0 < at_most < len(offered)
        return pb.Listing(
            capabilities=() if too_many else [self._listed(plan) async for plan in paced(offered)],
            pinned=[self._listed(plan) for plan in offered if too_many and plan.capability.pinned],
            follow_ups=map(self._listed, follow_ups),
            count=len(offered),
            has_actions=any(self._may_act(plan) for plan in offered),
            groups=sorted(group for group, _ in groups.most_common(MAX_GROUPS)),
        )

    def _may_act(self, plan: Plan) -> bool:
        """A script can change something only if its agent can."""
        if plan.name != RUN:
            return plan.capability.is_action
        return any(each.capability.is_action and each.direct for each in self._table.plans.values() if each is not plan)

    def _listed(self, plan: Plan) -> pb.Listed:
        capability, described = plan.capability, self._resolver.describe(plan)
        return pb.Listed(
            capability=plan.name,
            description=f"Deprecated. {described.description}" if capability.deprecated else described.description,
            input_schema_json=exact_json.dumps(described.input_schema),
            output_schema_json=exact_json.dumps(shape) if (shape := result_shape(capability)) else "",
            kind=capability.kind if plan.name != RUN or self._may_act(plan) else "query",
            idempotent=capability.idempotent or not capability.is_action,
        )


def _is_offered(plan: Plan) -> bool:
    if plan.built_in and not any(grant in plan.agent.allow for grant in plan.grants):
        return False
    return plan.direct and plan.handler is not None


def _asks_for_consent(plan: Plan) -> bool:
    return bool(plan.upstream and plan.upstream.delivered.per_user and plan.upstream.delivered.account)


def _follow_ups(plans: Mapping[str, Plan]) -> Iterator[str]:
    yield FETCH
    if any(may_need_approval(plan.agent, plan.capability, plan.grants) for plan in plans.values()):
        yield WAIT_FOR_APPROVAL
    if any(plan.capability.job or _asks_for_consent(plan) for plan in plans.values()):
        yield WAIT
    if any(task_of(plan) is not None for plan in plans.values()):
        yield from (WAIT, CANCEL)
