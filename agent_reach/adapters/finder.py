"""Answers `reach_find`: a search by intent, one capability's parameters, or the contents of a group."""

from collections.abc import Awaitable, Callable

import msgspec

from agent_reach.common.discovery import FIND_ROOM, MAX_TOP_K, Listed, Listing, Resolution, in_detail, in_one_line
from agent_reach.common.failure import invalid_params

SHOWN = 15  # candidates, which several intents share
MAX_INTENTS, MAX_SCHEMAS = 4, 10  # in one request
SCHEMA_ROOM = 6_000  # bytes, which the capabilities that are asked for by name share
_LEAST_ROOM = 600  # bytes, which hold the names and types of a usual capability's parameters


class Find(msgspec.Struct, forbid_unknown_fields=True):
    """A model may send null or an empty text for what it does not use."""

    intent: str | None = None
    limit: int | None = None
    capability: str | None = None
    parameter: str | None = None
    group: str | None = None
    offset: int | None = None


async def answer(
    find: Find, resolve: Callable[..., Awaitable[Resolution]], capabilities: Callable[..., Awaitable[Listing]]
) -> str:
    """The two functions are a client's, for the caller's run. Raises `Failure` and `ReachError`."""
    if names := (find.capability or "").replace(",", " ").replace(";", " ").split():
        if len(names) > MAX_SCHEMAS:
            raise invalid_params(f"capability: expected at most {MAX_SCHEMAS} names.")
        listed = [(await capabilities(capability=name)).capabilities[0] for name in names]
        return "\n".join(_schema(each, find.parameter or "", SCHEMA_ROOM // len(names)) for each in listed)
    if intents := [each.strip() for each in (find.intent or "").split(";", MAX_INTENTS - 1) if each.strip()]:
        limit = min(max(find.limit or SHOWN // len(intents), 1), MAX_TOP_K)
        room = max(FIND_ROOM * limit // SHOWN, _LEAST_ROOM)
        texts = {each: (await resolve(each, top_k=limit)).within(room) for each in intents}
        return "\n".join(f"## {each[:60]}\n{text}" if len(texts) > 1 else text for each, text in texts.items())
    if find.group is None:
        raise invalid_params("Give an intent, a capability or a group.")
    if not 0 <= (find.offset or 0) < 2**32:
        raise invalid_params("offset: expected one that an earlier answer gave.")
    return _group(await capabilities(group=find.group, offset=find.offset or 0))


def _schema(listed: Listed, parameter: str, room: int) -> str:
    try:
        text, is_whole = in_detail(listed, room, parameter)
    except KeyError as error:
        raise invalid_params(f"parameter: there is no such name. Use one of: {', '.join(error.args[0])}.") from None
    return text if is_whole else f'{text}\nShortened. Add `parameter`, such as "a" or "a.b", for all of one.'


def _group(listing: Listing) -> str:
    lines = [f"Capabilities: {listing.count}."]
    if listing.subgroups:
        lines.append(f"Groups: {', '.join(f'{name} ({size})' for name, size in listing.subgroups)}")
    lines += map(in_one_line, listing.capabilities)
    if listing.next_offset:
        lines.append(f"There are more: ask again with offset {listing.next_offset}.")
    return "\n".join(lines)
