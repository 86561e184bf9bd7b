"""The first page: what needs a person, and how calls have gone."""

from starlette.responses import Response

from control_plane.features.console.view.activity import activity_of
from control_plane.features.console.view.health import health_of, paused
from control_plane.features.console.view.visit import Visit


async def overview(visit: Visit) -> Response:
    health, activity = await health_of(visit), await activity_of(visit)
    pauses = [(pause, paused(pause)) for pause in health.pauses]
    return await visit.show("overview.html", health=health, activity=activity, pauses=pauses)
