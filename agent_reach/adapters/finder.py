"""Answers `reach_find`: a search by intent, one capability's parameters, or the contents of a group."""

from collections.abc import Awaitable, Callable

import msgspec

from agent_reach.common.discovery import FIND_ROOM, Listed, Listing, Resolution, in_detail, in_one_line
from agent_reach.common.failure import invalid_params

SHOWN = 15  # candidates, which several intents share
MAX_INTENTS = 4
SCHEMA_ROOM = 6_000  # bytes, for a capability that is asked for by name


class Find(msgspec.Struct, forbid_unknown_fields=True):
    """A model may send null or an empty text for what it does not use."""

    intent: str | None = None
    capability: str | None = None
    parameter: str | None = None
    group: str | None = None
    offset: int | None = None


async def answer(
    find: Find, resolve: Callable[..., Awaitable[Resolution]], capabilities: Callable[..., Awaitable[Listing]]
) -> str:
    """The two functions are a client's, for the caller's run. Raises `Failure` and `ReachError`."""
    if find.capability:
        listing = await capabilities(capability=find.capability)
        return _schema(listing.capabilities[0], find.parameter or "")
    if intents := [each.strip() for each in (find.intent or "").split(";", MAX_INTENTS - 1) if each.strip()]:
        answers = [await resolve(each, top_k=SHOWN // len(intents)) for each in intents]
        return "\n\n".join(_matches(each, found, len(intents)) for each, found in zip(intents, answers, strict=True))
    if find.group is None:
        raise invalid_params("Give an intent, a capability or a group.")
    if not 0 <= (find.offset or 0) < 2**32:
        raise invalid_params("offset: expected one that an earlier answer gave.")
    return _group(await capabilities(group=find.group, offset=find.offset or 0))


def _matches(intent: str, found: Resolution, sharing: int) -> str:
    text = found.within(FIND_ROOM // sharing)
    return text if sharing == 1 else f"## {intent[:60]}\n{text}"


def _schema(listed: Listed, parameter: str) -> str:
    try:
        text, is_whole = in_detail(listed, SCHEMA_ROOM, parameter)
    except KeyError as error:
        raise invalid_params(f"parameter: there is no such name. Use one of: {', '.join(error.args[0])}.") from None
    return text if is_whole else f'{text}\nShortened. Add `parameter`, such as "a" or "a.b", for all of one.'


def _group(listing: Listing) -> str:
    lines = [f"{listing.count} capabilities."]
    if listing.subgroups:
        lines.append(f"Groups: {', '.join(f'{name} ({size})' for name, size in listing.subgroups)}")
    lines += map(in_one_line, listing.capabilities)
    if listing.next_offset:
        lines.append(f"There are more: ask again with offset {listing.next_offset}.")
    return "\n".join(lines)
