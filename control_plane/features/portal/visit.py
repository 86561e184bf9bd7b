"""One request by an end user, and the rendering of its page.

Templates escape every value, and no template marks one as safe.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from control_plane.features.portal.links import Person
from control_plane.state.templates import templates_of

_templates = templates_of(__package__)


@dataclass(frozen=True)
class Visit:
    url: str  # of the portal
    request: Request
    browser: str = ""  # a secret that only this browser has
    person: Person | None = None  # who has signed in
    form: Mapping[str, str] | None = None  # None unless one of the portal's own pages has posted it

    def show(self, template: str, status: int = 200, **values: Any) -> Response:
        return HTMLResponse(_templates.get_template(template).render(values, visit=self), status)

    def say(self, title: str, text: str, status: int = 200, links: Mapping[str, str] | None = None) -> Response:
        """A page of one message. `links` has a path within the portal for each label."""
        return self.show("message.html", status, title=title, text=text, links=links or {})
