"""Reads the data sets.

One of tools is a folder with `tools.jsonl` (name, description, input_schema) and `queries.jsonl` (query, relevant). One
of an API is `openapi/NAME.*` with `intents/NAME.jsonl`, where `relevant` lists operations as `METHOD /path`. The
intents beside this file are model-written and model-labelled. Each set is used if its API's document is in the folder.
"""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from agent_reach.cli.commands.evaluate import LabelledQuery, read_queries
from benchmarks.imports import imported, parsed

OWN_INTENTS = Path(__file__).with_name("intents")


@dataclass
class Dataset:
    name: str
    tools: list[dict]
    queries: list[LabelledQuery]


def load(folder: Path, name: str) -> Dataset:
    tools = [json.loads(line, object_hook=_valid) for line in (folder / name / "tools.jsonl").read_bytes().splitlines()]
    tools = [tool | {"name": _legal(tool["name"])} for tool in tools]
    return Dataset(name, tools, labelled(folder / name / "queries.jsonl"))


@dataclass
class Api:
    name: str
    catalog: dict
    queries: list[LabelledQuery]


def api_names(folder: Path, intents: Path) -> list[str]:
    return [file.stem for file in sorted(intents.glob("*.jsonl")) if any(folder.glob(f"openapi/{file.stem}.*"))]


def load_api(folder: Path, intents: Path, name: str, url="http://127.0.0.1") -> Api:
    catalog = parsed(imported(next(folder.glob(f"openapi/{name}.*")), url))
    requests = {each: capability["request"] for each, capability in catalog["capabilities"].items()}
    names = {_route(f"{request['method']} {request['path']}"): each for each, request in requests.items()}
    queries = read_queries(intents / f"{name}.jsonl")
    return Api(name, catalog, [LabelledQuery(q.query, [names[_route(each)] for each in q.relevant]) for q in queries])


def _route(operation):
    return re.sub(r"\{[^}]*\}", "{}", operation)


def labelled(file: Path) -> list[LabelledQuery]:
    return [LabelledQuery(each.query, [_legal(name) for name in each.relevant]) for each in read_queries(file)]


def _valid(schema):
    """A few schemas give `examples` as text, which JSON Schema does not allow."""
    return schema | {"examples": [schema["examples"]]} if isinstance(schema.get("examples"), str) else schema


def _legal(name):
    return re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)
