"""`reach`: its commands, grouped by task as `reach --help` shows them."""

import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer

from agent_reach.cli.commands import (
    accounts,
    audit,
    calls,
    catalog,
    credentials,
    dev,
    diagnose,
    evaluate,
    events,
    fleet,
    imports,
    inbox,
    replay,
    report,
    resolve,
    tokens,
    trace,
)
from agent_reach.cli.commands.control import add_tls_options

# By heading: each command's name, its function or its subcommands, and a summary that fits one line of 80 columns.
COMMANDS: dict[str, list[tuple[str, Callable[..., None] | typer.Typer, str]]] = {
    "Get started": [
        ("init", imports.init, "Write a first catalog of tools and agents."),
        ("dev", dev.dev, "Run everything on this machine, and apply each save."),
        ("doctor", diagnose.doctor, "Find what keeps calls from working, and how to fix it."),
    ],
    "Act as an agent": [
        ("call", calls.call, "Call a capability, which is a tool in the catalog."),
        ("resolve", resolve.resolve, "Find the capabilities that fit a request in plain words."),
        ("explain", diagnose.explain, "Say why a call would be allowed or denied."),
        ("subscribe", events.subscribe, "Print a subscription's events as they arrive."),
        ("mcp", calls.mcp, "Serve the agent's capabilities to an MCP client."),
    ],
    "Write and test the catalog": [
        ("validate", catalog.validate, "Check catalog files for mistakes, offline."),
        ("check", catalog.check, "Test one capability against a stand-in for its API."),
        ("replay", replay.replay, "Show how an edit would change recorded calls."),
        ("schema", catalog.schema, "Print the catalog's JSON Schema, for editors."),
        ("import", imports.importers, "Make a catalog from OpenAPI, an MCP server or A2A."),
    ],
    "Deploy": [
        ("apply", catalog.apply, "Send catalog files to the control plane."),
        ("versions", catalog.versions, "List the versions of the catalog."),
        ("rollback-catalog", catalog.rollback_catalog, "Go back to an earlier version of the catalog."),
        ("remove-part", catalog.remove_part, "Remove one named part of the catalog."),
        ("inject", fleet.inject, "Add the sidecar to Kubernetes manifests."),
    ],
    "See what agents do": [
        ("status", fleet.status, "Show the connected sidecars, and any problems."),
        ("audit", audit.audit, "Search or export the record of calls."),
        ("trace", trace.trace, "Draw the calls of one run as a tree."),
        ("report", report.report, "Sum up recent calls, and suggest catalog changes."),
        ("budget", fleet.budget, "Show what each budget has spent."),
        ("console", tokens.console, "Print a sign-in link for the web console."),
    ],
    "Step in": [
        ("inbox", inbox.inbox, "List everything that waits for a person."),
        ("pause", fleet.pause, "Stop an agent, a connector, a capability or all actions."),
        ("resume", fleet.resume, "Lift a pause."),
        ("approvals", inbox.approvals, "Approve or deny the calls that wait for approval."),
        ("actions", inbox.actions, "List and settle actions whose outcome is unknown."),
        ("workflows", inbox.workflows, "List, retry or close unfinished workflows."),
        ("dead-letters", events.dead_letters, "List, retry or discard undelivered events."),
    ],
    "Manage access": [
        ("token", tokens.token, "Make a token for an agent or an operator."),
        ("revoke-token", tokens.revoke_token, "Revoke one token, or all of an agent's or operator's."),
        ("credentials", credentials.credentials, "List or replace the secrets that connectors use."),
        ("accounts", accounts.accounts, "List, connect or disconnect people's accounts."),
    ],
    "Help agents find the right capability": [
        ("care", resolve.care, "Show unanswered requests and confusable capabilities."),
        ("eval", evaluate.evaluate, "Score the search against requests that you labelled."),
        ("learned", resolve.learned, "Show what the search has learned from use."),
        ("unlearn", resolve.unlearn, "Make the search forget what it has learned."),
    ],
}

app = typer.Typer(
    help="Agent-Reach: governed calls from AI agents to real systems.\n\nNew here? Run `reach init`, then `reach dev`.",
    epilog="`reach COMMAND --help` lists a command's options. Each is also an environment variable: "
    "--control-plane is REACH_CONTROL_PLANE.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
for heading, commands in COMMANDS.items():
    for name, command, summary in commands:
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name, short_help=summary, rich_help_panel=heading)
        else:
            app.command(name, short_help=summary, rich_help_panel=heading)(command)
app.command(hidden=True)(dev.fixture)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"reach {version('agent-reach-sidecar')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version and exit.", is_eager=True, callback=_print_version)
    ] = False,
) -> None: ...


def build_command() -> Any:
    """The parser as it runs: with the TLS options, and with a variable `REACH_<OPTION>` for each command's options."""
    root: Any = typer.main.get_command(app)
    waiting = list(root.commands.values())
    while waiting:
        command = waiting.pop()
        waiting += getattr(command, "commands", {}).values()
        add_tls_options(command)
        for option in command.params:
            if option.param_type_name == "option" and option.envvar is None:
                option.envvar = "REACH_" + max(option.opts, key=len).removeprefix("--").replace("-", "_").upper()
    return root


def main() -> None:
    try:
        build_command()()
    except (ValueError, OSError) as error:  # how commands, and the library, report bad input
        sys.exit(str(error))
