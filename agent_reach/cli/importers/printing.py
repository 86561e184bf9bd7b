"""Prints a draft as readable YAML, which the catalog's loader reads back as exactly the same values."""

import re
import textwrap
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import yaml

from agent_reach.catalog.variables import substitute
from agent_reach.cli.importers.draft import Draft
from agent_reach.common.exact_json import Json
from agent_reach.common.problems import Place, Problem

_WIDTH = 116


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_number(self, number: Decimal) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:" + ("int" if _is_whole(str(number)) else "float"), str(number))

    def represent_text(self, text: str) -> yaml.ScalarNode:
        # JSON can spell half of a surrogate pair, and UTF-8 cannot.
        style = "|" if text.endswith("\n") else None
        return self.represent_scalar("tag:yaml.org,2002:str", text.encode(errors="replace").decode(), style)


_is_whole = re.compile(r"-?\d+").fullmatch
_Dumper.add_representer(Decimal, _Dumper.represent_number)
_Dumper.add_representer(str, _Dumper.represent_text)
# The loader reads `1e+5` as a number, though PyYAML does not: it is quoted as text and bare as a number.
_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"-?\d+(\.\d+)?[eE][-+]?\d+$"), list("-0123456789"))


def catalog_text(draft: Draft) -> str:
    blocks = [_comment(draft.heading)] if draft.heading else []
    for section in ("credentials", "connectors", "capabilities"):
        if entries := list(_entries(draft, section)):
            blocks.append(f"{section}:\n" + textwrap.indent("\n".join(entries), "  "))
    return "\n".join(blocks)


def _entries(draft: Draft, section: str) -> Iterator[str]:
    for name, entry in getattr(draft, section).items():
        literal = {key: _literal(value, (section, name, key)) for key, value in entry.items()}
        text = yaml.dump(
            {name: literal}, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=None, width=_WIDTH
        )
        yield _comment(draft.comments.get((section, name), "")) + text


def _comment(text: str) -> str:
    printable = "".join(character if character.isprintable() else " " for character in text)
    return "".join(f"# {line}\n" for line in textwrap.wrap(printable, _WIDTH))


def _literal(value: Json, place: Place) -> Json:
    """The value, spelled so that the loader finds no variable in it."""
    problems: list[Problem] = []
    return value if substitute(value, {}, problems, place) == value and not problems else _escaped(value)


def _escaped(value: Json) -> Json:
    if isinstance(value, dict):
        return {key: _escaped(member) for key, member in value.items()}
    if isinstance(value, list):
        return [_escaped(member) for member in value]
    return value.replace("${", "$${") if isinstance(value, str) else value
