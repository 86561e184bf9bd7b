"""Stopping calls in an incident, and letting them go on."""

from starlette.responses import Response

from agent_reach.v1.registry_pb2 import Stop
from control_plane.features.console.view.forms import Answer
from control_plane.features.console.view.visit import Visit


async def pauses(visit: Visit) -> Response:
    return await visit.show("pauses.html", catalog=visit.backend.registry.current.catalog)


async def change(visit: Visit) -> Answer:
    scope, name, reason = (visit.form.get(field, "").strip() for field in ("scope", "name", "reason"))
    stop = Stop(scope=scope, name=name, reason=reason)
    if "resume" in visit.form:
        return Answer(visit.back, await visit.change("Pauses.Resume", stop, f"Resumed {name or 'all actions'}."))
    return Answer(
        visit.back, await visit.change("Pauses.Pause", stop, "Paused. Calls are refused until it is resumed.")
    )
