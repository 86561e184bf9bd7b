"""Which query to try first: one that needs no parameter and no privilege, and shows that the credential works."""

import re

from agent_reach.catalog.model import Capability

_ABOUT_THE_CALLER = re.compile(
    r"(/(api|rest|v?\d[\w.-]*))*/(users?/(@?me|current|self)|user|me|myself|self|whoami|account|profile|auth\.test)/?"
)
_PRIVILEGED = re.compile(r"admin|sudo|superuser|enterprise|internal|debug|audit", re.IGNORECASE)
# An importer takes every GET for a query, and some of them act.
_MAY_ACT = re.compile(
    r"log.?(out|off|in\b)|sign.?out|revoke|delete|remove|reset|refresh|restart|reload|shutdown|clear|flush|send|"
    r"start|stop|trigger|export|download|watch|stream",
    re.IGNORECASE,
)


def may_act(name: str, query: Capability) -> bool:
    return bool(_MAY_ACT.search(f"{name.partition('.')[2] or name} {query.request.get('path', '')}"))


def difficulty(name: str, query: Capability) -> tuple[int, ...]:
    """A key to sort by, with the likeliest to work for any user first."""
    path = str(query.request.get("path", ""))
    return (
        may_act(name, query),
        bool(_PRIVILEGED.search(" ".join([name.partition(".")[2], path, *query.tags, query.description]))),
        len(query.input.get("required", ())),
        query.deprecated,
        not _ABOUT_THE_CALLER.fullmatch(path),
        path.rstrip("/").count("/"),
        len(query.parameters),
    )
