"""A data set is a folder with `tools.jsonl` (name, description, input_schema) and `queries.jsonl` (query, relevant)."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from agent_reach.cli.commands.evaluate import LabelledQuery, read_queries


@dataclass
class Dataset:
    name: str
    tools: list[dict]
    queries: list[LabelledQuery]


def load(folder: Path, name: str) -> Dataset:
    tools = [json.loads(line, object_hook=_valid) for line in (folder / name / "tools.jsonl").read_bytes().splitlines()]
    tools = [tool | {"name": _legal(tool["name"])} for tool in tools]
    return Dataset(name, tools, labelled(folder / name / "queries.jsonl"))


def labelled(file: Path) -> list[LabelledQuery]:
    return [LabelledQuery(each.query, [_legal(name) for name in each.relevant]) for each in read_queries(file)]


def _valid(schema):
    """A few schemas give `examples` as text, which JSON Schema does not allow."""
    return schema | {"examples": [schema["examples"]]} if isinstance(schema.get("examples"), str) else schema


def _legal(name):
    return re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)
