"""Command lines in which every option is also an environment variable, `REACH_<OPTION>`."""

from collections.abc import Callable
from typing import Any

import typer

from agent_reach.catalog.scalars import Duration


def run_command(app: typer.Typer, extend: Callable[[Any], None] = lambda command: None) -> None:
    """`extend` may add options to each command."""
    command = typer.main.get_command(app)
    _add_variables(command, extend)
    command()


def _add_variables(command: Any, extend: Callable[[Any], None]) -> None:
    extend(command)
    for option in command.params:
        if option.param_type_name == "option" and "completion" not in option.name and option.envvar is None:
            option.envvar = "REACH_" + max(option.opts, key=len).removeprefix("--").replace("-", "_").upper()
    for subcommand in getattr(command, "commands", {}).values():
        _add_variables(subcommand, extend)


def duration_option(summary: str) -> Any:
    def parse(value: object) -> Duration:
        try:
            return Duration(str(value))
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None

    return typer.Option(help=summary, parser=parse, metavar="DURATION")
