"""`reach`."""

import sys

import typer

from agent_reach.cli.commands import (
    actions,
    audit,
    calls,
    catalog,
    check,
    console,
    credentials,
    dev,
    doctor,
    evaluate,
    events,
    explain,
    fixture,
    fleet,
    imports,
    inbox,
    init,
    inject,
    mcp,
    replay,
    report,
    resolve,
    tokens,
    trace,
    workflows,
)
from agent_reach.cli.commands.control import add_tls_options
from agent_reach.cli.commands.options import run_command

app = typer.Typer(
    help="Agent-Reach: governed calls from AI agents to real systems. Every option is also REACH_<OPTION>.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
app.add_typer(init.app)
app.add_typer(dev.app)
app.add_typer(fixture.app)
app.add_typer(doctor.app)
app.add_typer(calls.app)
app.add_typer(explain.app)
app.add_typer(mcp.app)
app.add_typer(events.app)
app.add_typer(resolve.app)
app.add_typer(evaluate.app)
app.add_typer(catalog.app)
app.add_typer(check.app)
app.add_typer(fleet.app)
app.add_typer(audit.app)
app.add_typer(trace.app)
app.add_typer(replay.app)
app.add_typer(report.app)
app.add_typer(inbox.app)
app.add_typer(console.app)
app.add_typer(actions.app)
app.add_typer(workflows.app, name="workflows")
app.add_typer(tokens.app)
app.add_typer(inject.app)
app.add_typer(imports.app, name="import")
app.add_typer(credentials.app, name="credentials")


def main() -> None:
    try:
        run_command(app, add_tls_options)
    except (ValueError, OSError) as error:  # how commands, and the library, report bad input
        sys.exit(str(error))
