"""Reads a server's options, each also `REACH_<OPTION>`, into a dataclass of `Annotated[type, "help"]` fields.

The `reach` command uses typer. The servers do not, because it costs megabytes that a sidecar would carry for life.
"""

import argparse
import os
import sys
from dataclasses import MISSING, Field, fields
from functools import partial
from types import UnionType
from typing import Annotated, Any, TypeVar, get_args, get_origin

import msgspec

SettingsT = TypeVar("SettingsT")


class _ShowVersion(argparse.Action):
    """argparse's own action needs the version at every start, and finding it means searching the installed packages."""

    def __call__(self, parser: argparse.ArgumentParser, *ignored: Any, **also_ignored: Any) -> None:
        from importlib.metadata import version

        sys.stdout.write(f"{parser.prog} {version('agent-reach-sidecar')}\n")
        parser.exit()


def read_settings(program: str, settings_type: type[SettingsT]) -> SettingsT:
    """Exits with a message if an option is wrong."""
    epilog = "Every option is also an environment variable: --state-dir is REACH_STATE_DIR."
    parser = argparse.ArgumentParser(program, description=settings_type.__doc__, epilog=epilog, allow_abbrev=False)
    parser.add_argument("--version", action=_ShowVersion, nargs=0, default=argparse.SUPPRESS, help="Show the version.")
    options = fields(settings_type)  # type: ignore[arg-type]
    for option in options:
        _declare(parser, option)
    values = vars(parser.parse_args())
    for option in options:
        variable = f"REACH_{option.name.upper()}"
        if option.name not in values and (text := os.environ.get(variable)):
            try:
                values[option.name] = _parse(option, text)
            except argparse.ArgumentTypeError as error:
                parser.error(f"{variable}: {error}")
        if option.name not in values and option.default is MISSING:
            parser.error(f"give {_flag(option)}, or set {variable}")
    return settings_type(**values)


def _declare(parser: argparse.ArgumentParser, option: Field[Any]) -> None:
    kind, summary = _type_of(option), get_args(option.type)[1]
    if option.default not in (MISSING, None, "", False):
        summary += f" Default: {option.default}"
    behaviour: dict[str, Any] = {"action": "store_true"}
    if kind is not bool:
        action = "extend" if get_origin(kind) is list else "store"
        behaviour = {"action": action, "type": partial(_parse, option), "metavar": "VALUE"}
    parser.add_argument(_flag(option), help=summary, default=argparse.SUPPRESS, **behaviour)


def _parse(option: Field[Any], text: str) -> Any:
    if option.name.endswith("listen") and (port := text.removeprefix(":")).isdecimal():
        return f"127.0.0.1:{port}"
    kind = _type_of(option)
    try:
        value = text.split() if get_origin(kind) is list else text
        return msgspec.convert(value, kind, strict=False, dec_hook=lambda custom, text: custom(text))
    except msgspec.ValidationError as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not valid. {error}") from None


def _type_of(option: Field[Any]) -> Any:
    kind, _, *constraints = get_args(option.type)
    kind = get_args(kind)[0] if isinstance(kind, UnionType) else kind
    return Annotated[kind, *constraints] if constraints else kind


def _flag(option: Field[Any]) -> str:
    return "--" + option.name.replace("_", "-")
