"""The audit log for people: a search's filters as they are typed, a run's tree, and records as safe text and CSV."""

import csv
import io
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime

from agent_reach.catalog.scalars import Duration
from agent_reach.common.built_ins import RUN
from agent_reach.common.exact_json import Json, JsonObject, as_text
from agent_reach.common.problems import suggest
from agent_reach.v1.sidecar_pb2 import Status

COLUMNS = (
    *("time", "agent", "run_id", "capability", "status", "code", "cost", "latency_ms"),
    *("params", "given", "context", "policy", "shown", "tokens_saved", "attempts", "details"),
    *("id", "kind", "nested", "trace_id", "call_id", "parent_id"),
)
OUTCOME_COLUMNS = {"outcome": "state", "outcome_code": "code", "changed": "changed", "decided_by": "by"}
_STATUSES = [name.removeprefix("STATUS_") for name, number in Status.items() if number]
_FORMULA_STARTS = tuple("=+-@＝＋－＠")

# Controls, line separators, surrogates, and what Unicode allows to be drawn as nothing (Default_Ignorable_Code_Point).
_INVISIBLE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u2028-\u202e\u2060-\u206f"
    r"\u3164\ud800-\udfff\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffb\U00013430-\U0001343f\U0001bca0-\U0001bca3"
    r"\U0001d173-\U0001d17a\U000e0000-\U000e0fff]"
)


def microseconds(instant: str) -> int:
    """An age or a time, as microseconds since the epoch. Zero if `instant` is empty."""
    if not instant:
        return 0
    try:
        seconds = time.time() - Duration(instant).seconds
    except ValueError:
        try:
            moment = datetime.fromisoformat(instant)
        except ValueError:
            raise ValueError(f"{instant!r} is neither an age such as 2h nor a time such as 2027-01-31T09:00.") from None
        seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return max(1, round(seconds * 1e6))


def status_name(word: str) -> str:
    name = word.upper().removeprefix("STATUS_")
    if word and name not in _STATUSES:
        raise ValueError(f"{word!r} is not a status. {suggest(name, _STATUSES)}")
    return f"STATUS_{name}" if word else ""


def branches(depths: Sequence[int]) -> list[list[str]]:
    """For each row of a tree, depth first, the piece of line at each level: through, fork, last or none."""
    rows = []
    goes_on: list[bool] = []  # for each level, whether a later row hangs from the same parent
    for depth in reversed(depths):
        *above, own = [*goes_on, *[False] * (depth + 1)][: depth + 1]
        rows.append(["through" if each else "none" for each in above] + ["fork" if own else "last"])
        goes_on = [*above, True]
    return rows[::-1]


def script_in(record: JsonObject) -> list[str]:
    """A script's code, with the numbers of its lines. Empty for any other call."""
    code = record["params"].get("code") if record["capability"] == RUN else None
    lines = code.rstrip().replace("\r\n", "\n").expandtabs(4).split("\n") if isinstance(code, str) else []
    return [f"{number:>{len(str(len(lines)))}}  {line}" for number, line in enumerate(lines, 1)]


def csv_lines(records: Iterable[JsonObject]) -> Iterator[bytes]:
    """The records as CSV in UTF-8, with the byte order mark that Excel needs."""
    yield _line([*COLUMNS, *OUTCOME_COLUMNS]).encode("utf-8-sig")
    for record in records:
        cells = [record[column] for column in COLUMNS] + [record["outcome"][key] for key in OUTCOME_COLUMNS.values()]
        yield _line(map(_cell, cells)).encode()


def _cell(value: Json) -> str:
    text = as_text(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) or text.startswith(("\t", "\r", "\n")) else text


def _line(cells: Iterable[str]) -> str:
    line = io.StringIO()
    csv.writer(line, quoting=csv.QUOTE_ALL).writerow(cells)
    return line.getvalue()


def plain(text: str) -> str:
    """The text with each character that cannot be seen spelled out, as JSON would escape it."""
    return _INVISIBLE.sub(_escape, text)


def _escape(character: re.Match[str]) -> str:
    code_units = character[0].encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
    return "".join(f"\\u{unit}" for unit in code_units)
