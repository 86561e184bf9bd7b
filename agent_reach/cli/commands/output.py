"""Prints records, as a table or as JSON lines. What callers wrote stays text, and cannot steer a terminal."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated

import typer
from google.protobuf.message import Message

from agent_reach.common import exact_json
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.core.audit.display import plain

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON record a line.")]


def show(
    records: Iterable[JsonObject], columns: Sequence[str], as_json: bool, *, empty: str = "Nothing to show."
) -> None:
    """As JSON, every field. As a table, only `columns`."""
    if as_json:
        for record in records:
            typer.echo(plain(exact_json.dumps(record)))
        return
    rows = [[plain(exact_json.as_text(record[column])) or "-" for column in columns] for record in records]
    if not rows:
        typer.echo(empty)
        return
    rows.insert(0, [column.upper().replace("_", " ") for column in columns])
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    for row in rows:
        typer.echo("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def record_of(message: Message) -> JsonObject:
    """A message with every field, with numbers as numbers, and with each `x_json` field decoded as `x`."""
    record = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.name.endswith("_json"):
            record[field.name.removesuffix("_json")] = exact_json.loads(value or "null")
        elif field.enum_type:
            record[field.name] = field.enum_type.values_by_number[value].name
        else:
            record[field.name] = (
                None if field.has_presence and not message.HasField(field.name) else _plain_value(value)
            )
    return record


def _plain_value(value: Json) -> Json:
    if isinstance(value, Message):
        return record_of(value)
    if isinstance(value, Mapping):
        return {key: _plain_value(member) for key, member in value.items()}
    return value if isinstance(value, (str, int, float)) else [_plain_value(item) for item in value]


def duration(microseconds: float) -> str:
    return f"{microseconds / 1000:.1f} ms" if microseconds < 1e6 else f"{microseconds / 1e6:,.2f} s"
