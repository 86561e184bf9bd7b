"""How much of each of an agent's budgets is used."""

import asyncio
from collections.abc import Mapping
from typing import NamedTuple

from agent_reach.catalog.model import Agent
from agent_reach.common import exact_json
from agent_reach.core.audit.outcomes import ANY
from agent_reach.core.limits.rules import Limit, budgets_of
from agent_reach.v1.audit_pb2 import AuditQuery
from agent_reach.v1.limits_pb2 import BudgetUse, GetBudgetsRequest
from control_plane.features.audit.search import PAGE_SIZE
from control_plane.features.console.view.grants import spelled
from control_plane.features.console.view.visit import Visit

USERS_SHOWN = 10


class Use(NamedTuple):
    whose: str  # an end user, or empty for the agent as a whole
    used: int
    limit: int
    resets: str

    @property
    def left(self) -> int:
        return max(0, self.limit - self.used)


class Budget(NamedTuple):
    label: str
    per: str | None
    uses: list[Use]  # the fullest first


async def budgets_for(visit: Visit, name: str, agent: Agent, *, with_users: bool = False) -> list[Budget]:
    """Redis knows an end user only by a digest, so the names come from the agent's newest calls, or from `?user=`."""
    limits = [limit for limit in budgets_of(name, agent) if not limit.by_run]
    contexts: list[Mapping[str, str]] = []
    if with_users and any(limit.per for limit in limits):
        if user := visit.query("user"):
            contexts = [{limit.per: user for limit in limits if limit.per}]
        else:
            newest = await visit.call("Audit.Browse", AuditQuery(agent=name, outcome=ANY, limit=PAGE_SIZE))
            contexts = [exact_json.loads(record)["context"] for record in newest.records_json]
    return [await _budget(visit, name, limit, contexts) for limit in limits]


async def _budget(visit: Visit, agent: str, limit: Limit, contexts: list[Mapping[str, str]]) -> Budget:
    async def use_of(whose: str) -> list[Use]:
        request = GetBudgetsRequest(agent=agent, context={limit.per: whose} if limit.per else {})
        found: list[BudgetUse] = (await visit.call("Limits.GetBudgets", request)).budgets
        return [
            Use(whose, each.spent_micros + each.reserved_micros, each.limit_micros, each.resets)
            for each in found
            if each.budget == limit.label
        ]

    users = {str(context[limit.per]) for context in contexts if context.get(limit.per)} if limit.per else {""}
    uses = [use for found in await asyncio.gather(*map(use_of, users)) for use in found]
    label = spelled(limit.label.removeprefix("The budget of "))
    return Budget(label, limit.per, sorted(uses, key=lambda use: (-use.used, use.whose))[:USERS_SHOWN])
