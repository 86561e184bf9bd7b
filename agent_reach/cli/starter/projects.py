"""What `reach init` writes, and what it says to do next."""

import shlex
import sqlite3
from contextlib import ExitStack, closing
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from agent_reach.catalog.credentials import CredentialSpec
from agent_reach.catalog.spec import parse
from agent_reach.cli.importers.draft import Draft
from agent_reach.cli.importers.printing import catalog_text
from agent_reach.common import exact_json
from agent_reach.common.exact_json import Json, JsonObject

_AGENT = """
agents:
  assistant:
    allow:
      # A pattern grants queries only. Grant each action by name, once you have checked it.
      - capability: "{name}.*"
"""
_SAMPLES: dict[str, Json] = {"integer": 1, "number": 1, "boolean": True, "array": [], "object": {}}


class Project(NamedTuple):
    files: dict[str, bytes]
    notes: list[str]
    commands: list[str]  # to try, while `reach dev` runs

    def write(self) -> None:
        """Writes every file or none, and never over one that exists."""
        with ExitStack() as undo:
            for name, content in self.files.items():
                try:
                    with Path(name).open("xb") as file:
                        undo.callback(Path(name).unlink)
                        file.write(content)
                except FileExistsError:
                    raise ValueError(f"{name} exists already, so nothing was written.") from None
            undo.pop_all()


def example() -> Project:
    here = files(__package__)
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript((here / "notes.sql").read_text())
        notes = database.serialize()
    return Project(
        {"catalog.yaml": (here / "catalog.yaml").read_bytes(), "notes.db": notes},
        ["The agent `assistant` may search the notes and add to them, but not delete one."],
        [
            "reach call notes.search",
            """reach call notes.add '{"topic": "ideas", "text": "It works"}'""",
            """reach explain notes.delete '{"id": 1}'""",
        ],
    )


def imported(draft: Draft, name: str) -> Project:
    queries = {key: entry for key, entry in draft.capabilities.items() if entry["kind"] == "query"}
    actions = len(draft.capabilities) - len(queries)
    notes = [
        *draft.notes,
        f"The agent `assistant` may use the queries ({len(queries)}), and none of the actions ({actions}).",
        f"Calls go to {', '.join(dict.fromkeys(entry['http']['base_url'] for entry in draft.connectors.values()))}.",
    ]
    for credential in dict.fromkeys(entry.get("credential") for entry in draft.connectors.values()):
        spec = parse(CredentialSpec, draft.credentials[credential]) if credential else None
        if spec and (source := spec.sources["secret"]):
            also = ", and fill in its user name in catalog.yaml" if spec.basic else ""
            notes.append(f"Set {source.env} to the API's secret where `reach dev` runs{also}.")
    easiest = sorted(queries, key=lambda key: len(_sample(queries[key])))[:1]
    commands = [f"reach call {key} {shlex.quote(exact_json.dumps(_sample(queries[key])))}" for key in easiest]
    text = catalog_text(draft) + _AGENT.format(name=name)
    return Project({"catalog.yaml": text.encode()}, notes, [each.removesuffix(" '{}'") for each in commands])


def _sample(capability: JsonObject) -> JsonObject:
    schema = capability.get("input", {})
    return {key: _SAMPLES.get(str(schema["properties"][key].get("type")), "...") for key in schema.get("required", ())}
