"""A declared argument list. A value is never split, never names the program, and never becomes an option.

Nor does it name a file as `@file`, which curl, compilers and many other programs replace with that file's content.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import TypeAlias

from agent_reach.common.exact_json import Json, as_text, preview
from agent_reach.common.failure import invalid_params
from agent_reach.common.problems import mistake
from agent_reach.templates import ABSENT, Scope, Text

Word: TypeAlias = str | int

_FILE_REFERENCE = re.compile(r"(?:-\w|(?:[^\s=@]*=){1,2})?@(.+)", re.DOTALL)  # also -d@file and --form=name=@file
# Interpreters, and the option whose value is their program.
_SCRIPT_OPTIONS = [
    (re.compile(r"(ba|da|z|k|a|fi)?sh|python[\d.]*"), re.compile(r"-[A-Za-z]*c")),
    (re.compile(r"node|perl|ruby"), re.compile(r"-[A-Za-z]*e|--eval")),
]


@dataclass(frozen=True)
class _Argument:
    text: Text
    follows_dashes: bool  # the argument comes after `--`, with nothing but values in between

    def has_values(self, scope: Scope) -> bool:
        return all(placeholder.look_up(scope) not in (ABSENT, None, []) for placeholder in self.text.placeholders)

    def render(self, scope: Scope, cwd: str) -> list[str]:
        value: Json = self.text.whole.look_up(scope) if self.text.whole else None
        if value == []:
            raise invalid_params(f"{self.text.source}: at least one value is required.")
        words = list(map(as_text, value)) if isinstance(value, list) else [self.text.render(scope)]
        for word in words:
            if "\0" in word:
                raise invalid_params(f"{self.text.source}: an argument cannot hold a NUL character.")
            if word.startswith("-") and not (self.follows_dashes or self.text.source.startswith("-")):
                raise invalid_params(f"{self.text.source}: {preview(word)} would be read as an option, for its '-'.")
            if "@" not in self.text.source and _names_file(word, cwd):
                raise invalid_params(f"{self.text.source}: {preview(word)} could be read as a file, for its '@'.")
        return words


class Arguments:
    """A nested list is a group, which is left out whole if one of its values is absent. Other values are required."""

    def __init__(self, argv: Sequence[Word | Sequence[Word]], cwd: str | None = None) -> None:
        if not argv or not isinstance(argv[0], str) or Text(argv[0]).placeholders:
            raise mistake("The first item is the program, and cannot hold a placeholder.", "argv")
        self._cwd = cwd or ""
        self._groups: list[tuple[bool, list[_Argument]]] = []
        earlier: list[str] = []
        follows_dashes = False
        for index, item in enumerate(argv):
            is_optional = not isinstance(item, (str, int))
            group = []
            for word in map(str, [item] if isinstance(item, (str, int)) else item):
                text = Text(word)
                if text.placeholders:
                    _check_place(word, earlier, index)
                else:
                    follows_dashes = word == "--"
                group.append(_Argument(text, follows_dashes))
                earlier.append(word)
            # A `--` that may be left out protects nothing after its own group.
            follows_dashes &= not (is_optional and any(argument.text.source == "--" for argument in group))
            self._groups.append((is_optional, group))

    def render(self, scope: Scope) -> list[str]:
        return [
            word
            for is_optional, group in self._groups
            if not is_optional or all(argument.has_values(scope) for argument in group)
            for argument in group
            for word in argument.render(scope, self._cwd)
        ]


def _names_file(word: str, cwd: str) -> bool:
    """`@ada` and `@scope/package` are ordinary text, as long as no file has that name."""
    if not (found := _FILE_REFERENCE.match(word)):
        return False
    for name in (found[1], found[1].partition(";")[0].strip('"')):
        with suppress(OSError, RuntimeError):  # the name is too long, or its `~user` is nobody
            if (path := cwd / Path(name).expanduser()).exists() and not path.is_dir():
                return True
    return False


def _check_place(word: str, earlier: list[str], index: int) -> None:
    if word.startswith("-") and not re.match(r"-[^-{]|--[^{]+=", word):
        raise mistake("A value cannot name an option. Write --option={name}.", "argv", index)
    for interpreter, option in _SCRIPT_OPTIONS:
        if option.fullmatch(earlier[-1]) and any(interpreter.fullmatch(PurePath(name).name) for name in earlier[-3:]):
            message = "A value here would run as code. Put it after the script: [sh, -c, 'echo \"$1\"', sh, '{name}']."
            raise mistake(message, "argv", index)
