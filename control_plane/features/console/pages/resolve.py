"""What an agent would find for a request, and what agents have asked for in vain."""

from starlette.responses import Response

import agent_reach.core.search.ranker  # noqa: F401  (loaded by the first request, it would hold up leases)
from agent_reach.v1.resolve_pb2 import ResolveAsRequest
from agent_reach.v1.sidecar_pb2 import ResolveRequest
from control_plane.features.console.view.visit import Visit


async def resolve(visit: Visit) -> Response:
    agents = sorted(visit.core.registry.current.catalog.agents)
    agent, intent = visit.query("agent", agents[0] if agents else ""), visit.query("intent")
    answer = near_misses = None
    if intent:
        request = ResolveAsRequest(agent=agent, request=ResolveRequest(intent=intent))
        answer = await visit.call("CatalogCare.ResolveAs", request)
        if not answer.candidates:
            request.request.min_confidence, request.request.top_k = 0, 3
            near_misses = (await visit.call("CatalogCare.ResolveAs", request)).candidates
    coverage = await visit.core.resolver.coverage.of(agent, 30) if agent in agents else None
    return await visit.show(
        "resolve.html", agents=agents, agent=agent, intent=intent, answer=answer, near=near_misses, coverage=coverage
    )
