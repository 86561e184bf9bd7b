"""`${NAME}` and `${NAME:-default}`, so that staging and production share one catalog. `$${` is a literal `${`."""

import io
import re
from collections.abc import Mapping
from pathlib import Path

from agent_reach.catalog.documents import Document
from agent_reach.common.exact_json import Json, as_text
from agent_reach.common.problems import CatalogError, Place, Problem

_VARIABLE = re.compile(r"\$\$\{|\$\{(\w+)(?::-([^}]*))?(\}|\Z)")  # an unclosed one is scanned only once
_PROSE_AND_SCHEMAS = {"description", "input", "output"}


def read_variables(path: Path) -> Mapping[str, Json]:
    """A YAML or JSON map, or under any other suffix, `NAME=value` lines."""
    if path.suffix.lower() in (".yaml", ".yml", ".json"):
        values = Document(str(path), path.read_bytes()).value or {}
        if not isinstance(values, dict):
            raise CatalogError(Problem((), "Expected a map of names to values: NAME: value", f"{path}:1"))
        return values

    from dotenv.parser import parse_stream

    values = {}
    for line in parse_stream(io.StringIO(path.read_text(encoding="utf-8-sig"))):
        if line.error or (line.key and line.value is None):
            message = "Expected NAME=value. If this file is YAML, end its name in .yaml."
            raise CatalogError(Problem((), message, f"{path}:{line.original.line}"))
        if line.key in values:
            raise CatalogError(Problem((), f"{line.key} is set twice. Remove one.", f"{path}:{line.original.line}"))
        if line.key:
            values[line.key] = line.value
    return values


def substitute(value: Json, variables: Mapping[str, Json], problems: list[Problem], place: Place = ()) -> Json:
    """A copy of a catalog document with its variables filled in. Unset ones are added to `problems`."""
    if _is_verbatim(place):
        return value
    if isinstance(value, dict):
        return {key: substitute(member, variables, problems, (*place, key)) for key, member in value.items()}
    if isinstance(value, list):
        return [substitute(member, variables, problems, (*place, index)) for index, member in enumerate(value)]
    if not isinstance(value, str) or "${" not in value:
        return value

    def look_up(match: re.Match[str]) -> Json:
        name, default, closed = match.groups()
        if not closed:
            return match[0] if name else "${"
        if variables.get(name) is None and default is None:
            fix = f"Set it in the --vars file, or write ${{{name}:-default}}."
            problems.append(Problem(place, f"The variable {name} is not set. {fix}"))
        return default if variables.get(name) in (None, "") and default is not None else variables.get(name)

    if whole := _VARIABLE.fullmatch(value):
        return look_up(whole)
    return _VARIABLE.sub(lambda match: as_text(look_up(match)), value)


def _is_verbatim(place: Place) -> bool:
    if len(place) == 5:
        return place[0] == "agents" and place[4] == "params"
    return len(place) == 3 and place[2] in _PROSE_AND_SCHEMAS
