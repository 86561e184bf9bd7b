"""Prints what one version offers its users, as lists of facts in JSON. It runs under that version's interpreter.

Standard input holds dotted Python names to describe. A later version keeps a promise by keeping its fact.
"""

import argparse
import inspect
import json
import pkgutil
import sys
from importlib.metadata import distribution
from typing import get_args
from unittest import mock

from typer.core import TyperGroup

PACKAGE = distribution("agent-reach-sidecar")


class ParserFound(BaseException):
    pass


def parser_of(program):
    """Runs the program up to the moment at which it would read its command line."""

    def stop(parser, *arguments, **options):
        raise ParserFound(parser)

    with mock.patch.object(argparse.ArgumentParser, "parse_args", stop), mock.patch.object(TyperGroup, "main", stop):
        try:
            program.load()()
        except ParserFound as found:
            return found.args[0]


def server_options(name, parser):
    for option in parser._actions:
        for flag in option.option_strings:
            yield f"{name} {flag}" + ("" if option.nargs == 0 else " VALUE")
            yield f"{name} REACH_{option.dest.upper()}"


def command_options(name, command):
    yield name
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for count in range(sum(each.required for each in arguments), len(arguments) + 1):
        yield f"{name} takes {count} arguments"
    for option in (each for each in command.params if each not in arguments):
        choices = [each for each in get_args(option.type_descriptor.annotation) if isinstance(each, str)]
        for flag in option.opts + option.secondary_opts:
            yield f"{name} {flag}" + ("" if option.is_flag else " VALUE")
            yield from (f"{name} {flag} {choice}" for choice in choices)
            yield from [f"{name} {flag} may be repeated"] * option.multiple
            yield from [f"{name} {flag} may be left out"] * (not option.required)
        yield from [f"{name} {option.envvar}"] * bool(option.envvar)
    for word, subcommand in getattr(command, "commands", {}).items():
        yield from command_options(f"{name} {word}", subcommand)


def options():
    for program in PACKAGE.entry_points.select(group="console_scripts"):
        parser = parser_of(program)
        yield from (command_options if isinstance(parser, TyperGroup) else server_options)(program.name, parser)


def python_names(name, value):
    """The name, those of its public members, and those of their parameters."""
    yield name
    if inspect.isfunction(value):
        yield from (f"{name}.{each}" for each in inspect.signature(value).parameters)
    elif inspect.isclass(value) and value.__module__.startswith("agent_reach"):
        yield from python_names(name, value.__init__)
        for member in {*dir(value), *inspect.get_annotations(value)}:
            if not member.startswith("_"):
                found = getattr(value, member, None)
                yield from python_names(f"{name}.{member}", found if inspect.isfunction(found) else None)
    elif inspect.ismodule(value):
        for member, found in vars(value).items():
            if getattr(found, "__module__", "") == value.__name__ and not member.startswith("_"):
                yield from python_names(f"{name}.{member}", found)


def python(names):
    for name in names:
        try:
            value = pkgutil.resolve_name(name)
        except (ImportError, AttributeError):
            continue
        yield from python_names(name, value)


if __name__ == "__main__":
    facts = {"options": options(), "python": python(json.load(sys.stdin))}
    print(json.dumps({kind: sorted(set(each)) for kind, each in facts.items()}))
