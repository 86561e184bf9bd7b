"""Lays out bar charts and a run's tree. Places are percentages, so that a drawing fits any width with no script."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from agent_reach.core.audit.display import branches
from agent_reach.v1.audit_pb2 import CallReport, Figures
from control_plane.features.console.view.formats import moment

MAX_INDENT = 10

_MINUTE = 60 * 10**6
_HOUR, _DAY = 60 * _MINUTE, 1440 * _MINUTE
_TICK_SPACINGS = (15 * _MINUTE, _HOUR, 6 * _HOUR, _DAY, 2 * _DAY, 7 * _DAY, 28 * _DAY)
_MAX_TICKS = 5


class Series(NamedTuple):
    label: str
    tone: str
    value: Callable[[Figures], int]


class Block(NamedTuple):
    tone: str
    y: float
    height: float


class Bar(NamedTuple):
    x: float
    title: str
    blocks: list[Block]


class Chart(NamedTuple):
    series: Sequence[Series]
    slot: float  # the width that each bar has
    bars: list[Bar]
    levels: list[tuple[float, str]]  # each line's y and label
    ticks: list[tuple[float, str]]  # each time's x and label


def bar_chart(report: CallReport, series: Sequence[Series], spell: Callable[[int], str]) -> Chart:
    """A bar for each step of the report, with the series stacked from the first up."""
    columns = [[each.value(step) for each in series] for step in report.series]
    top, slot, bars = 2 * _round_up(max(map(sum, columns)) / 2), 100 / len(columns), []
    for place, (step, values) in enumerate(zip(report.series, columns, strict=True)):
        y, blocks = 100.0, []
        for each, value in zip(series, values, strict=True):
            if value:
                height = max(100 * value / top, 0.8)  # so that one failure among thousands shows
                y -= height
                blocks.append(Block(each.tone, round(y, 2), round(height, 2)))
        lines = (f"{each.label}: {spell(value)}" for each, value in zip(series, values, strict=True))
        bars.append(Bar(place * slot, "\n".join([f"{moment(step.start_us):%-d %b, %H:%M} UTC", *lines]), blocks))
    return Chart(series, slot, bars, [(0, spell(top)), (50, spell(top // 2)), (100, "0")], _ticks(report))


def _round_up(value: float) -> int:
    """Rounds up to a whole number that is easy to read off an axis."""
    magnitude: int = 10 ** math.floor(math.log10(max(value, 1)))
    return next(
        size for factor in (10, 15, 20, 25, 30, 40, 50, 75, 100) if (size := factor * magnitude // 10) >= max(value, 1)
    )


def _ticks(report: CallReport) -> list[tuple[float, str]]:
    since, length = report.series[0].start_us, len(report.series) * report.step_us
    spacing = next((each for each in _TICK_SPACINGS if length / each <= _MAX_TICKS), _TICK_SPACINGS[-1])
    return [
        (100 * (at - since) / length, format(moment(at), "%H:%M" if at % _DAY else "%-d %b"))
        for at in range(since + -since % spacing, since + length, spacing)
    ]


def indents(depths: Sequence[int]) -> list[list[str]]:
    """The `branches` of a tree whose roots have no line."""
    return [pieces[1:] for pieces in branches([min(depth, MAX_INDENT) for depth in depths])]
