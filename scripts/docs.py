"""Rewrites the parts of the manual that state what the code states. A comment in a page says what to print.

    <!-- keys capability.paging -->         the catalog keys at that place, with their defaults and docstrings
    <!-- keys capability cost quotas -->    only those keys
    <!-- commands -->, <!-- options -->     what `--help` says
    16 MiB<!-- gate.MAX_RESULT_BYTES -->    that constant, in the unit that is written

A table runs up to `<!-- end -->`. Before a constant's name, any folder or module on its path tells it from namesakes.
"""

import argparse
import dataclasses
import importlib
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from functools import cache, reduce
from pathlib import Path
from typing import Any, get_args

import msgspec

from agent_reach.catalog.credentials import CredentialSpec
from agent_reach.catalog.identity import IdentityProvider
from agent_reach.catalog.model import Agent, Capability, ConnectorSpec
from agent_reach.catalog.scalars import Scalar
from agent_reach.cli.main import COMMANDS, build_command
from agent_reach.connectors.registry import connector_kinds, connector_type
from agent_reach.validation.editor_schema import descriptions, nested_specs
from agent_reach.validation.events import REQUESTS
from agent_reach.validation.overrides import Selector
from control_plane.app.settings import Settings as ControlPlaneSettings
from sidecar.app.settings import Settings as SidecarSettings

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = ("agent_reach", "sidecar", "control_plane")
SERVERS = {"reach-sidecar": SidecarSettings, "reach-control-plane": ControlPlaneSettings}
UNITS = {"KiB": 2**10, "MiB": 2**20, "ms": 0.001, "s": 1, "minute": 60, "hour": 3600, "day": 86400}
UNITS_IN_NAMES = {"_MS": UNITS["ms"], "_mb": UNITS["MiB"]}
SHARED_BY_COMMANDS = 5  # an option that this many commands take in the same sense is listed once

TABLE = re.compile(r"^<!-- (keys|commands|options) ?(.*?) -->\n(.*?)^<!-- end -->", re.MULTILINE | re.DOTALL)
FIGURE = re.compile(rf"\d[\d,.]*(?: ({'|'.join(UNITS)})s?)?<!-- ([\w.]+) -->")


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Leaves out a column that is empty throughout."""
    columns = [column for column in zip(header, *rows, strict=True) if any(column[1:])]
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in zip(*columns, strict=True)]
    return f"| {lines[0]} |\n{'|---' * len(columns)}|\n" + "".join(f"| {line} |\n" for line in lines[1:])


def anchor(heading: str) -> str:
    return re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")


# Catalog keys


@cache
def sections() -> dict[str, type[msgspec.Struct]]:
    """Where a `keys` comment may start."""
    found: dict[str, Any] = {"credential": CredentialSpec, "connector": ConnectorSpec}
    found |= {"capability": Capability, "agent": Agent, "override": Selector, "identity_provider": IdentityProvider}
    for kind in connector_kinds().keys() - {"provider"}:  # which no file can declare
        found |= {kind: connector_type(kind).Settings, f"{kind}-request": connector_type(kind).Request}
    return found | {f"{kind}-subscription": request for kind, request in REQUESTS.items()}


def keys_of(spec: type[msgspec.Struct]) -> dict[str, msgspec.structs.FieldInfo]:
    unwritten = ("kind", "settings") if spec is ConnectorSpec else ()  # a file has one key for both: `http: {...}`
    return {field.encode_name: field for field in msgspec.structs.fields(spec) if field.name not in unwritten}


def spec_at(place: str) -> type[msgspec.Struct]:
    section, *keys = place.split(".")
    return reduce(lambda spec, key: nested_specs(keys_of(spec)[key].type)[0], keys, sections()[section])


def default_of(field: msgspec.structs.FieldInfo) -> str:
    if field.required:
        return "Required"
    value = field.default_factory() if field.default is msgspec.NODEFAULT else field.default
    value = value.source if isinstance(value, Scalar) else value
    if not value or isinstance(value, msgspec.Struct):
        return ""
    if field.name.endswith("_bytes"):
        return in_unit(value, "MiB")
    return f"`{value if isinstance(value, str) else msgspec.json.encode(value).decode()}`"


class KeyTables:
    """A spec with a table of its own is linked to. Any other is spelled out in the first row that holds it."""

    def __init__(self, pages: dict[Path, str]) -> None:
        self._homes: dict[type, tuple[Path, str]] = {}
        self._printed: set[tuple[type, str]] = set()
        for page, text in pages.items():
            for found in TABLE.finditer(text):
                if found[1] == "keys":
                    heading = re.findall(r"^##+ (.*)", text[: found.start()], re.MULTILINE) or [text[2:].split("\n")[0]]
                    self._homes.setdefault(spec_at(found[2].split()[0]), (page, heading[-1]))

    def render(self, page: Path, place: str, *chosen: str) -> str:
        return table(("Key", "Default", "Meaning"), list(self._rows(page, spec_at(place), chosen, "", set())))

    def missing(self) -> list[str]:
        """The keys that no table has printed."""
        specs = {nested for spec in sections().values() for nested in nested_specs(spec)}
        return sorted(f"{s.__name__}.{key}" for s in specs for key in keys_of(s) if (s, key) not in self._printed)

    def _rows(self, page: Path, spec: Any, chosen: Sequence[str], prefix: str, seen: set[type]) -> Iterator[list[str]]:
        fields, meanings = keys_of(spec), descriptions(spec)
        for key in chosen or fields:
            if key not in meanings:
                sys.exit(f"Give the key {spec.__name__}.{key} a docstring, on the line after it.")
            self._printed.add((spec, key))
            row = [f"`{prefix}{key}`", default_of(fields[key]), meanings[key]]
            inner = next(iter(nested_specs(fields[key].type)), None)
            if inner in self._homes:
                home, heading = self._homes[inner]
                row[2] += f" See [{heading}]({os.path.relpath(home, page.parent) * (home != page)}#{anchor(heading)})."
            yield row
            if inner and inner not in self._homes and inner not in seen:
                seen.add(inner)
                step = {dict: ".*", tuple: "[]"}.get(getattr(fields[key].type, "__origin__", None), "")
                yield from self._rows(page, inner, (), f"{prefix}{key}{step}.", seen)


# Commands and options


def runnable(command: Any, name: str) -> Iterator[tuple[str, Any]]:
    subcommands = getattr(command, "commands", {})
    if not subcommands or command.invoke_without_command:
        yield name, command
    for word, subcommand in subcommands.items():
        yield from runnable(subcommand, f"{name} {word}")


@cache
def commands() -> dict[str, dict[str, Any]]:
    built = build_command().commands
    return {
        heading: dict(found for name, *_ in group for found in runnable(built[name], f"reach {name}"))
        for heading, group in COMMANDS.items()
    }


def command_tables(before: str) -> str:
    """Keeps the last column, whose links to the manual's pages are written by hand."""
    links = dict(re.findall(r"^\| \[`(.*?)`\].* \| (.*) \|$", before, re.MULTILINE))

    def row(name: str, command: Any) -> list[str]:
        return [f"[`{name}`](options.md#{anchor(name)})", command.get_short_help_str(200), links.get(name, "")]

    return "".join(
        f"### {heading}\n\n{table(('Command', 'What it does', 'See'), [row(*pair) for pair in group.items()])}\n"
        for heading, group in commands().items()
    )


def option_row(name: str, default: Any, required: bool, meaning: str | None) -> tuple[str, str, str]:
    is_shown = not required and default not in (None, "", (), []) and default is not False
    # Help is plain text, in which Markdown would take <name> for a tag and a pair of stars for emphasis.
    meaning = re.sub(r"`.*?`|([<*])", lambda found: f"\\{found[1]}" if found[1] else found[0], meaning or "")
    return f"`{name}`", "Required" if required else f"`{default}`" if is_shown else "", meaning


def setting_row(field: dataclasses.Field[Any]) -> tuple[str, str, str]:
    name = f"--{field.name.replace('_', '-')}"
    return option_row(name, field.default, field.default is dataclasses.MISSING, get_args(field.type)[1])


def parameter_row(parameter: Any) -> tuple[str, str, str]:
    is_option = parameter.param_type_name == "option"
    name = "`, `".join(parameter.opts) if is_option else parameter.name.upper()
    return option_row(name, parameter.default, parameter.required, parameter.help)


def option_tables() -> str:
    def section(heading: str, text: str, rows: Sequence[Sequence[str]]) -> str:
        return f"## {heading}\n\n{text}\n\n" + (table(("Option", "Default", "Meaning"), rows) + "\n" if rows else "")

    parts = []
    for program, settings in SERVERS.items():
        rows = [setting_row(field) for field in dataclasses.fields(settings)]
        parts.append(section(f"`{program}`", settings.__doc__ or "", rows))

    every = {name: command for group in commands().values() for name, command in group.items()}
    own = {name: [parameter_row(p) for p in command.params if not p.hidden] for name, command in every.items()}
    used = [row for rows in own.values() for row in rows]
    shared = [row for row in dict.fromkeys(used) if used.count(row) >= SHARED_BY_COMMANDS and row[0].startswith("`-")]
    parts.append(section("Shared options", "Many `reach` commands take these options.", shared))
    for name, command in every.items():
        also = ", ".join(row[0] for row in own[name] if row in shared)
        text = (command.help or "") + (f"\n\nShared options: {also}." if also else "")
        parts.append(section(f"`{name}`", text, [row for row in own[name] if row not in shared]))
    return "".join(parts)


# Figures


@cache
def sources() -> dict[tuple[str, ...], str]:
    files = [file for package in PACKAGES for file in (ROOT / package).rglob("*.py")]
    return {file.relative_to(ROOT).with_suffix("").parts: file.read_text() for file in files}


def value_of(reference: str) -> float:
    found = re.fullmatch(r"((?:[a-z]\w*\.)*)(_?[A-Z]\w*)((?:\.\w+)*)", reference)
    if not found:
        sys.exit(f"{reference} is not the name of a constant.")
    within, name, attributes = set(found[1].split(".")[:-1]), found[2], found[3].split(".")[1:]
    definition = re.compile(rf"^(?:class {name}\b|(?:\w+, )*{name}(?:, \w+)* = )", re.MULTILINE)
    paths = [path for path, text in sources().items() if within <= set(path) and name in text]
    modules = [".".join(path) for path in paths if definition.search(sources()[path])]
    if len(modules) != 1:
        sys.exit(f"The manual prints {reference}, which must be in one module. It is in: {modules}")
    value: Any = reduce(getattr, [name, *attributes], importlib.import_module(modules[0]))
    scale = next((scale for suffix, scale in UNITS_IN_NAMES.items() if reference.endswith(suffix)), 1)
    return value.total_seconds() if isinstance(value, timedelta) else value * scale


def in_unit(value: float, unit: str | None) -> str:
    number = f"{value / UNITS.get(unit or '', 1):,.3f}".rstrip("0").rstrip(".")
    is_plural = unit in ("minute", "hour", "day") and number != "1"
    return f"{number} {unit}{'s' * is_plural}" if unit else number


def generate(pages: dict[Path, str]) -> dict[Path, str]:
    keys = KeyTables(pages)

    def rewritten(page: Path) -> str:
        def fill(found: re.Match[str]) -> str:
            kind, arguments, before = found.groups()
            if kind == "keys":
                return f"<!-- keys {arguments} -->\n{keys.render(page, *arguments.split())}<!-- end -->"
            return f"<!-- {kind} -->\n{command_tables(before) if kind == 'commands' else option_tables()}<!-- end -->"

        text = TABLE.sub(fill, pages[page])
        return FIGURE.sub(lambda found: f"{in_unit(value_of(found[2]), found[1])}<!-- {found[2]} -->", text)

    wanted = {page: rewritten(page) for page in pages}
    if missing := keys.missing():
        sys.exit(f"These catalog keys are in no table of the manual: {', '.join(missing)}. Add a `keys` comment.")
    return wanted


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--check", action="store_true", help="change nothing, and fail if a page is out of date")
    check = parser.parse_args().check

    pages = {page: page.read_text() for page in sorted(ROOT.glob("docs/reference/*.md"))}
    stale = {page: text for page, text in generate(pages).items() if text != pages[page]}
    if check and stale:
        sys.exit(f"Out of date in docs/reference: {', '.join(page.name for page in stale)}. Run `make docs`.")
    for page, text in stale.items():
        page.write_text(text)


if __name__ == "__main__":
    main()
