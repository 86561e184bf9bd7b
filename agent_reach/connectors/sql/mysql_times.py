"""Instants to and from MySQL, which spells them in the session's time zone and never says the offset.

The session keeps the server's zone, since NOW(), DATE() and DATETIME columns all depend on it. Only the server knows
that zone's rules, so it is asked.
"""

from collections.abc import Awaitable, Callable, Collection
from datetime import UTC, datetime, timedelta, timezone
from typing import Any, TypeAlias

from agent_reach.common.failure import Code, Failure

# Runs a statement, and returns its only row.
Ask: TypeAlias = Callable[[str], Awaitable[tuple[Any, ...]]]

_EPOCH = datetime(1970, 1, 1)  # noqa: DTZ001, as the server's own times are
_DAY = 86_400
_AT_ONCE = 1000


async def with_offsets(times: Collection[datetime], ask: Ask) -> dict[datetime, datetime]:
    """Each local time with its offset. One that occurs twice, as clocks go back, is left out: nothing says which."""
    seconds = {time: (time - _EPOCH) // timedelta(seconds=1) for time in times}
    around = {time: [(second // _DAY + days) * _DAY for days in (-1, 0, 1, 2)] for time, second in seconds.items()}
    offsets = await _offsets_at({each for samples in around.values() for each in samples}, ask)
    possible = {time: {offsets[each] for each in samples if each in offsets} for time, samples in around.items()}
    doubtful = {time: options for time, options in possible.items() if len(options) > 1}
    offsets = await _offsets_at({seconds[time] - each for time, options in doubtful.items() for each in options}, ask)
    for time, options in doubtful.items():
        possible[time] = {each for each in options if offsets.get(seconds[time] - each) == each}
    return {
        time: time.replace(tzinfo=timezone(timedelta(seconds=options.pop())))
        for time, options in possible.items()
        if len(options) == 1
    }


async def as_local(instant: datetime, ask: Ask, *, to_store: bool = False) -> str:
    """Beyond the range of TIMESTAMP the server knows no offset, and today's stands in. Raises `Failure`."""
    second = int(instant.timestamp())
    offset = (await _offsets_at({second}, ask)).get(second)
    is_known = offset is not None
    if offset is None:
        (offset,) = await ask("select timestampdiff(second, utc_timestamp(), now())")
    try:
        local = instant.astimezone(UTC).replace(tzinfo=None) + timedelta(seconds=offset)
    except OverflowError:  # 9999-12-31 often stands for "never", and 0001-01-01 for "always"
        local = instant.replace(tzinfo=None)
    if to_store and is_known and not await with_offsets([local], ask):
        message = f"{instant.isoformat()} cannot be stored exactly: in the database's time zone, {local} occurs twice."
        raise Failure(Code.UPSTREAM_ERROR, message, "Tell the operator.")
    return local.isoformat(" ")


async def _offsets_at(instants: set[int], ask: Ask) -> dict[int, int]:
    """In seconds, by Unix time."""
    waiting, offsets = list(instants), dict[int, int]()
    for start in range(0, len(waiting), _AT_ONCE):
        some = waiting[start : start + _AT_ONCE]
        row = await ask("select " + ", ".join(f"timestampdiff(second, '1970-01-01', from_unixtime({n}))" for n in some))
        offsets |= {second: local - second for second, local in zip(some, row, strict=True) if local is not None}
    return offsets
