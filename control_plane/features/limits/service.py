"""The `Limits` service. A sidecar names the limits that it wants, and their sizes come from this side's catalog."""

from dataclasses import replace
from itertools import chain

import grpc

from agent_reach.common.clock import rfc3339
from agent_reach.common.failure import Failure
from agent_reach.common.problems import suggest
from agent_reach.core.limits.account import MAX_STRETCHED_LIFE
from agent_reach.core.limits.rules import Limit, budgets_of, limits_of, quotas_of
from agent_reach.core.providers import run_budgets
from agent_reach.runtime.tokens import READERS, Identity, Role
from agent_reach.v1 import limits_pb2 as pb
from control_plane.features.limits.counters import Counters, Refused, Request, Want, period_end, redis_keys
from control_plane.features.memory.memory import MEMBER_BYTES, Memory
from control_plane.features.memory.shares import Account
from control_plane.features.registry.registry import Registry
from control_plane.state.redis import NoRoomError
from control_plane.state.rpc import Refusal, allow

MAX_ID_LENGTH = 64


class LimitService:
    def __init__(self, counters: Counters, registry: Registry, memory: Memory) -> None:
        self._counters, self._registry, self._memory = counters, registry, memory

    @allow(Role.AGENT)
    async def lease(self, request: pb.LeaseRequest, caller: Identity) -> pb.LeaseReply:
        # With its agent in a lease's id, one agent cannot settle another's.
        if request.settlements:
            await self._counters.settle([(s.key, f"{caller.name}/{s.lease_id}", s.used) for s in request.settlements])
        asks = [request, *request.others]
        limits = {name: self._limits_of(caller.name, name) for name in {ask.capability for ask in asks if ask.wants}}
        checked = [_checked(caller.name, ask, limits[ask.capability]) if ask.wants else None for ask in asks]
        replies, admitted = [pb.LeaseReply() for _ in asks], {}
        for place, each in enumerate(checked):
            try:
                if each:
                    await self._admit(caller.name, each)
                    admitted[place] = each
            except NoRoomError as error:
                replies[place].no_room = str(error)
        verdicts = await self._counters.lease_each(list(admitted.values()))
        for (place, each), verdict in zip(admitted.items(), verdicts, strict=True):
            replies[place] = _reply(verdict, each.life_ms)
            self._memory.charge(Account("records", caller.name), *chain(*map(redis_keys, _charged(each))))
        replies[0].others.extend(replies[1:])
        return replies[0]

    async def _admit(self, agent: str, request: Request) -> None:
        """Raises `NoRoomError` if the agent has no memory left, unless the request's counters exist already."""
        if charged := _charged(request):
            named = [redis_keys(want.key)[0] for want in request.wants if want.key != want.limit.stem]
            await self._memory.admit_to(agent, len(charged) * MEMBER_BYTES, named)

    def _limits_of(self, agent: str, capability: str) -> list[Limit]:
        version = self._registry.current
        grants = version.grants(agent, capability)
        if not grants:
            return []
        quotas = quotas_of(agent, capability, version.catalog.capabilities[capability], grants)
        limits = limits_of(version.catalog, agent, capability, grants) + [quota.limit for quota in quotas]
        limits += run_budgets(version.catalog, {agent, *version.senders_to(agent)})
        return limits

    @allow(Role.AGENT)
    async def get_spent(self, request: pb.GetSpentRequest, caller: Identity) -> pb.Spent:
        version = self._registry.current
        agent = version.catalog.agents.get(caller.name)
        limits = list(budgets_of(caller.name, agent)) if agent else []
        limits += run_budgets(version.catalog, {caller.name, *version.senders_to(caller.name)} if agent else ())
        for name in set(request.capabilities):
            if grants := version.grants(caller.name, name):
                limits += (
                    quota.limit for quota in quotas_of(caller.name, name, version.catalog.capabilities[name], grants)
                )
        kept = (limit for limit in limits if not limit.per or request.context.get(limit.per))
        keys = {key for limit in kept if (key := limit.key(request.run_id, request.context))}
        return pb.Spent(micros={key: (await self._counters.totals(key))[0] for key in keys})

    @allow(*READERS)
    async def get_budgets(self, request: pb.GetBudgetsRequest, caller: Identity) -> pb.BudgetReport:
        agents = self._registry.current.catalog.agents
        if request.agent and request.agent not in agents:
            message = f"No agent is named {request.agent!r}. {suggest(request.agent, agents)}"
            raise Refusal(message, grpc.StatusCode.NOT_FOUND)
        now = await self._counters.now()
        report = pb.BudgetReport()
        for agent in [request.agent] if request.agent else sorted(agents):
            for limit in budgets_of(agent, agents[agent]):
                if limit.per and not request.context.get(limit.per):
                    continue
                if key := limit.key(request.run_id, request.context):
                    spent, reserved = await self._counters.totals(key)
                    report.budgets.add(
                        agent=agent,
                        budget=limit.label,
                        limit_micros=limit.size,
                        spent_micros=spent,
                        reserved_micros=reserved,
                        resets=rfc3339(period_end(limit.period, now)) if limit.period else "",
                    )
        return report


def _checked(agent: str, ask: pb.LeaseRequest, limits: list[Limit]) -> Request | None:
    """The request for a lease, or None unless `ask` wants only `limits`, and each of them once."""
    try:
        by_key = {limit.key(ask.run_id, ask.context): limit for limit in limits}
        wants = [Want(_lowered(by_key.pop(want.key), want), want.key, want.amount, want.demand) for want in ask.wants]
    except (Failure, KeyError):
        return None
    if not all(want.amount for want in wants) or len(ask.lease_id) > MAX_ID_LENGTH:
        return None
    return Request(
        f"{agent}/{ask.lease_id}", wants, max(1, ask.calls), min(ask.life_ms, int(MAX_STRETCHED_LIFE * 1000))
    )


def _lowered(limit: Limit, want: pb.Want) -> Limit:
    return replace(limit, size=min(limit.size, want.at_most)) if limit.by_run and want.HasField("at_most") else limit


def _charged(request: Request) -> list[str]:
    """The counters that can grow. A rate that is for no one end user holds no more leases than its size."""
    return [want.key for want in request.wants if want.limit.kind != "rate" or want.limit.per]


def _reply(verdict: list[int] | Refused, life_ms: int) -> pb.LeaseReply:
    if isinstance(verdict, Refused):
        return pb.LeaseReply(refused_key=verdict.key, retry_after_ms=verdict.wait_ms, is_next=verdict.is_next)
    return pb.LeaseReply(granted=verdict, life_ms=life_ms)
