"""What `reach init` writes, and what it says to do next."""

import shlex
import sqlite3
from collections.abc import Sequence
from contextlib import ExitStack, closing
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from agent_reach.catalog.credentials import CredentialSpec
from agent_reach.catalog.model import Capability
from agent_reach.catalog.spec import parse
from agent_reach.cli.importers.draft import Draft
from agent_reach.cli.importers.printing import catalog_text
from agent_reach.cli.starter.imports import with_command
from agent_reach.common import exact_json
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.core.preflight.first_call import difficulty

_CHOICES = """\
# This file holds your choices. The API's operations are in the included file, which `reach import again` replaces.
include: [{file}]

# To change what was imported, write overrides, such as:
#   overrides:
#     - capability: "{name}.*"
#       result: {{redact: {{fields: [email]}}}}
{overrides}
agents:
  assistant:
    # Once a run has read what an outsider could have written, a person is asked before an action goes anywhere that
    # the user did not name. Give calls a run id and a `user_request`, or every action asks.
    after_untrusted: approve
    allow:
      # A pattern grants queries only. Grant each action by name, once you have checked it.
      - capability: "{name}.*"
      - capability: reach.run   # scripts, which can make only the calls granted here
"""
_USER_NAME = """\
  - credential: "{credential}"
    basic: {{username: ""}}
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


def imported(draft: Draft, name: str, arguments: Sequence[str]) -> Project:
    """`arguments` are those with which `reach import` makes the same draft."""
    queries = {key: entry for key, entry in draft.capabilities.items() if entry["kind"] == "query"}
    actions = len(draft.capabilities) - len(queries)
    notes = [
        *draft.notes,
        f"The agent `assistant` may use the queries ({len(queries)}), and none of the actions ({actions}).",
        "An action that you grant may wait for a person, in case a result has steered it: see "
        "`after_untrusted` in catalog.yaml.",
        f"Calls go to {', '.join(dict.fromkeys(map(_address, draft.connectors.values())))}.",
    ]
    overrides = ""
    for credential in dict.fromkeys(entry.get("credential") for entry in draft.connectors.values()):
        spec = parse(CredentialSpec, draft.credentials[credential]) if credential else None
        if spec and (source := spec.sources["secret"]):
            notes.append(f"Set {source.env} to the API's secret where `reach dev` runs{_how_it_is_sent(spec)}.")
            notes += [f"Set {each.named.value.env} there too, to the API's {each.named.name}." for each in spec.also]
            overrides += _USER_NAME.format(credential=credential) if spec.basic else ""
    easiest = sorted(queries, key=lambda key: difficulty(key, parse(Capability, queries[key])))[:1]
    commands = [f"reach call {key} {shlex.quote(exact_json.dumps(_sample(queries[key])))}" for key in easiest]
    file = f"{name}-import.yaml"
    choices = _CHOICES.format(name=name, file=file, overrides=overrides and f"overrides:\n{overrides}")
    written = {"catalog.yaml": choices.encode(), file: with_command(arguments, catalog_text(draft))}
    return Project(written, notes, [each.removesuffix(" '{}'") for each in commands])


def _address(connector: JsonObject) -> str:
    return str(connector["grpc"]["url"] if "grpc" in connector else connector["http"]["base_url"])


def _how_it_is_sent(spec: CredentialSpec) -> str:
    if spec.basic:
        return ", and fill in its user name in catalog.yaml"
    if not spec.header or spec.header.name.lower() != "authorization":
        return ""
    if spec.header.prefix:
        return f". It is sent as `Authorization: {spec.header.prefix}SECRET`"
    return ". It is the whole Authorization header, so start it with a word such as `Bearer` if the API needs one"


def _sample(capability: JsonObject) -> JsonObject:
    schema = capability.get("input", {})
    return {key: _sample_value(schema["properties"][key]) for key in schema.get("required", ())}


def _sample_value(schema: JsonObject) -> Json:
    return next(iter(schema.get("enum") or schema.get("examples") or [_SAMPLES.get(str(schema.get("type")), "...")]))
