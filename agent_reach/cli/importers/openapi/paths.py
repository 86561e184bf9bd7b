"""An operation's path, in each spelling that generators use, and which of its values are several segments long."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from agent_reach.cli.importers.openapi.source import text
from agent_reach.common.exact_json import JsonObject

VARIABLE = re.compile(r"\{((?:[^{}]|\{\d[\d,]*\})+)\}")

# RFC 6570 has {+name} and {name*}, AWS {name+}, Google {name=a/*}, and web frameworks {*name} and {name:rule}.
_DECORATED = re.compile(r"(?P<before>\+|\*{1,2})?(?P<name>[^=:]+?)(?P<after>[+*])?(?:=(?P<glob>.+)|:(?P<rule>.+))?")
_MARKS = ("allowReserved", "x-multi-segment", "x-ms-skip-url-encoding", "x-google-allow-reserved")
_EXCLUDED = re.compile(r"\[\^[^\]]*\]|\(\?<?![^)]*\)|\A/(?=.*/[a-z]*\Z)|(?<=\$)/[a-z]*\Z")  # or a /pattern/'s quotes
_RESOURCE_NAME = re.compile(r"(?<![\w/])[a-zA-Z]+/(\{\w+\}|\*|\[[A-Z_]+\])")  # as in "Format: projects/{project}"


@dataclass(frozen=True)
class Variable:
    name: str
    spans_segments: bool = False
    pattern: str = ""


def template_of(path: str, in_path: Collection[str], in_query: Collection[str]) -> str:
    """The path with every variable in braces, and without the query parameters that are declared apart from it."""
    path = re.sub(r"\{[?&][^{}]*\}", "", path.partition("#")[0])  # a fragment only tells operations apart
    path, _, query = path.partition("?")
    path = re.sub(r"(?<=/):(\w+)", lambda found: f"{{{found[1]}}}" if found[1] in in_path else found[0], path)
    kept = [pair for pair in query.split("&") if pair and not ("{" in pair and pair.partition("=")[0] in in_query)]
    return f"{path}?{'&'.join(kept)}" if kept else path


def variable_of(spelling: str, declared: Collection[str]) -> Variable:
    """`spelling` is what stands between the braces."""
    if not (found := _DECORATED.fullmatch(spelling)):
        return Variable(spelling)
    name, glob = spelling if spelling in declared else found["name"], found["glob"] or "*"
    if glob != "*":
        segments = [{"*": "[^/]+", "**": ".+"}.get(each) or re.escape(each) for each in glob.split("/")]
        return Variable(name, True, f"^{'/'.join(segments)}$")
    return Variable(name, bool(found["before"] or found["after"]) or found["rule"] in ("path", ".*", ".+"))


def spans_segments(parameter: JsonObject, schema: JsonObject) -> bool:
    """Whether a slash in the value is one of the path's own. Most APIs that allow a slash want it encoded."""
    if any(each.get(mark) is True for mark in _MARKS for each in (parameter, schema)) or schema.get("format") == "path":
        return True
    pattern, description = text(schema.get("pattern")), text(parameter.get("description") or schema.get("description"))
    if re.search("encoded|encoding|%2F", description, re.IGNORECASE) or "arn:" in pattern:
        return False
    is_resource = parameter.get("name") in ("name", "parent", "resource") and _RESOURCE_NAME.search(description)
    return "/" in _EXCLUDED.sub("", pattern) or bool(is_resource)
