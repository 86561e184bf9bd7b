"""Fills in templates. Every value is escaped, and no template or filter marks one as safe."""

from collections.abc import Mapping
from typing import Any

import jinja2
from starlette.responses import HTMLResponse

from agent_reach.core.audit.record import CUT
from control_plane.features.console.view import formats, words

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= formats.FILTERS
_templates.globals |= {"words": words, "link": formats.link, "cut": CUT}


def compile_templates() -> None:
    for name in _templates.list_templates():
        _templates.get_template(name)


def render(template: str, values: Mapping[str, Any], status: int = 200) -> HTMLResponse:
    return HTMLResponse(_templates.get_template(template).render(values), status)
