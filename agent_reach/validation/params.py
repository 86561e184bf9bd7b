"""Finds mistakes in `clean`, `hints`, `mapping`, `example_calls` and `guarded`."""

from collections.abc import Iterator
from itertools import takewhile

from agent_reach.catalog.model import Capability, Catalog
from agent_reach.catalog.paths import ANY_KEY, Path
from agent_reach.common.failure import Failure
from agent_reach.common.params.shapes import Shape
from agent_reach.common.params.validation import Parameters
from agent_reach.common.problems import Problem, mistake, problems_of, suggest
from agent_reach.core.params.intake import Intake
from agent_reach.core.params.mapping import Inbound, entries_of
from agent_reach.core.params.variants import forms_of
from agent_reach.templates import placeholders_in


def check_parameter_options(catalog: Catalog) -> Iterator[Problem]:
    yield from _check_guarded(catalog)
    for name, capability in catalog.capabilities.items():
        if not (capability.clean or capability.hints or capability.mapping or capability.example_calls):
            continue
        try:
            Parameters(capability.input)
        except ValueError:
            continue  # reported where it stands
        try:
            _check(capability)
        except ValueError as error:
            yield from problems_of(error, "capabilities", name)


def _check_guarded(catalog: Catalog) -> Iterator[Problem]:
    """A name that is no parameter would guard nothing, and let every call through."""
    for name, capability in catalog.capabilities.items():
        if capability.guarded is None or capability.takes_any_name:
            continue
        place = ("capabilities", name, "guarded")
        if capability.kind == "subscription":
            yield Problem(place, "A subscription sends nothing to guard. Remove 'guarded'.")
        for position, path in enumerate(capability.guarded):
            if advice := _why_no_parameter(capability, path.keys):
                yield Problem((*place, position), f"{path} is not a parameter in 'input'. {advice}")


def _why_no_parameter(capability: Capability, path: Path) -> str:
    """Below an object that declares no members, any name may be right."""
    if path[0] in capability.parameters and not path[1:]:
        return ""
    try:
        Parameters(capability.input)
    except ValueError:
        return ""  # reported where it stands
    shape = Shape(capability.input, [capability.input])
    for depth, key in enumerate(takewhile(ANY_KEY.__ne__, path)):
        if depth and not shape.members:
            break
        if (deeper := shape.at([key])) is None:
            return suggest(key, shape.members) or "Remove it."
        shape = deeper
    return ""


def _check(capability: Capability) -> None:
    intake = Intake(capability)
    if capability.mapping:
        check_mapping(capability)
    for position, example in enumerate(capability.example_calls):
        try:
            intake.checked(example.params)
        except Failure as failure:
            if example.fails != failure.code:
                raise mistake(failure.message, "example_calls", position, "params") from None


def check_mapping(capability: Capability) -> None:
    """Raises `CatalogError`, with places counted from the capability."""
    if capability.connector is None or capability.kind == "subscription":
        raise mistake("Only a query or action with a 'connector' is mapped.", "mapping")
    Inbound(capability)
    _check_placeholders(capability)


def _check_placeholders(capability: Capability) -> None:
    """A placeholder that reads nothing leaves its key out, which would widen the request."""
    used = [(place, each.name) for place, form in forms_of(capability) for each in placeholders_in(form.request)]
    for entry in entries_of(capability):
        for place, name in used:
            path = tuple(name.split("."))
            if path[: len(entry.path)] != entry.path:
                continue
            if entry.spec.send_as:
                sent = ".".join((*entry.path[:-1], entry.spec.send_as))
                raise mistake(f"{{{name}}} is renamed by 'mapping'. Write {{{sent}}}.", *place, "request")
            if entry.parts and (part := ".".join(path[len(entry.path) :])) and part not in entry.parts.names:
                raise mistake(f"{{{name}}} has no value. {suggest(part, entry.parts.names)}", *place, "request")
