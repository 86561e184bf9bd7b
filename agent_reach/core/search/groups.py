"""Arranges capabilities in a tree of groups that a model can browse, such as `gitea/repos/issues`."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from agent_reach.catalog.model import Capability
from agent_reach.common.failure import invalid_params
from agent_reach.common.spelling import did_you_mean

LISTED_WHOLE = 30  # a group of up to this many capabilities is not divided
GROUPS_IN_A_LINE = 4  # a page has room for `LISTED_WHOLE` lines

_PLACEHOLDER = re.compile(r"\{[^}]*\}")
_BOILERPLATE = re.compile(r"apis?|rest|v\d+\w*|[\d.-]*", re.IGNORECASE)


def resources(capability: Capability) -> list[str]:
    """The fixed segments of an HTTP request's path, without versions: `repos` and `issues`."""
    path = capability.request.get("path") if "method" in capability.request else None
    segments = _PLACEHOLDER.sub("", path).split("/") if isinstance(path, str) else []
    return [segment for each in segments if not _BOILERPLATE.fullmatch(segment := each.removesuffix(".json"))]


def group_of(name: str, capability: Capability) -> str:
    """What its name begins with, and beneath that its path, or else its first tag."""
    prefixes = name.split(".")[:-1]
    beneath = resources(capability) or capability.tags[:1]
    return "/".join(dict.fromkeys(each.lower() for each in (*prefixes, *beneath)))


@dataclass(frozen=True, slots=True)
class Page:
    subgroups: dict[str, int]  # each one's number of capabilities
    names: list[str]
    count: int  # of the capabilities in the whole group
    next_offset: int  # zero on the last page


def browse(capabilities: Mapping[str, Capability], group: str, offset: int) -> Page:
    """One page of a group, which may also be a tag. The empty group holds everything. Raises `Failure`."""
    group = group.lower().strip("/.* ")
    groups = {name: group_of(name, capability) for name, capability in capabilities.items()}
    within = f"{group}/" if group else ""
    members = [name for name, each in groups.items() if f"{each}/".startswith(within)]
    if group and not members:
        return _page({}, _labelled(capabilities, groups, group), offset)
    if len(members) <= LISTED_WHOLE:
        return _page({}, members, offset)
    beneath = {name: groups[name][len(within) :].partition("/")[0] for name in members}
    sizes = Counter(filter(None, beneath.values()))
    if list(sizes.values()) == [len(members)]:
        return browse(capabilities, within + next(iter(sizes)), offset)
    subgroups = {within + each: size for each, size in sorted(sizes.items()) if size > 1}
    return _page(subgroups, [name for name in members if sizes[beneath[name]] <= 1], offset)


def _labelled(capabilities: Mapping[str, Capability], groups: Mapping[str, str], label: str) -> list[str]:
    """Those with this tag, or with these steps anywhere in their group."""
    names = [
        name
        for name, capability in capabilities.items()
        if f"/{label}/" in f"/{groups[name]}/" or label in map(str.lower, capability.tags)
    ]
    if not names:
        hint = did_you_mean(label, set(groups.values())) or 'The group "/" holds all the others.'
        raise invalid_params(f"group: none has this name. {hint}")
    return names


def _page(subgroups: dict[str, int], names: list[str], offset: int) -> Page:
    shown = dict(list(subgroups.items())[offset : offset + LISTED_WHOLE * GROUPS_IN_A_LINE])
    start = max(offset - len(subgroups), 0)
    listed = names[start : start + LISTED_WHOLE - len(shown) // GROUPS_IN_A_LINE]
    end = offset + len(shown) + len(listed)
    return Page(shown, listed, sum(subgroups.values()) + len(names), end if end < len(subgroups) + len(names) else 0)
