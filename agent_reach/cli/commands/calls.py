"""Commands that make calls as the agent, through its sidecar."""

import asyncio
import shlex
import signal
from typing import Annotated

import typer

from agent_reach import Client
from agent_reach.catalog.scalars import Duration
from agent_reach.cli.commands.options import (
    CapabilityName,
    Context,
    Params,
    RunBudget,
    RunId,
    Sidecar,
    UserRequest,
    UserToken,
    duration_option,
    pairs,
)
from agent_reach.cli.commands.output import AsJson, record_of, show
from agent_reach.common import exact_json
from agent_reach.common.built_ins import FETCH
from agent_reach.common.failure import Code
from agent_reach.core.audit.display import plain
from agent_reach.mcp import check_installed

_HINTS: dict[str, str] = {
    Code.NOT_ALLOWED: "`reach explain` says why.",
    Code.UNAVAILABLE: "`reach doctor` looks for the cause.",
}


def call(
    capability: CapabilityName,
    params: Params = "{}",
    sidecar: Sidecar = None,
    run_id: RunId = "",
    run_budget: RunBudget = "",
    user_request: UserRequest = "",
    context: Context = None,
    user_token: UserToken = "",
    idempotency_key: Annotated[str, typer.Option(help="Names an action, so that it runs once.")] = "",
    timeout: Annotated[Duration | None, duration_option("How long the call may take.")] = None,
    max_tokens: Annotated[int, typer.Option(min=0, help="The most tokens that the result may take.")] = 0,
    full: Annotated[bool, typer.Option("--full", help="Return the whole result.")] = False,
    as_json: AsJson = False,
) -> None:
    """Call a capability. Exits with 1 if the call fails."""
    with Client(sidecar) as client:
        outcome = client.call(
            capability,
            params,
            run_id=run_id,
            run_budget=run_budget,
            user_request=user_request,
            context=pairs(context),
            user_token=user_token,
            idempotency_key=idempotency_key,
            timeout=timeout.seconds if timeout else 0,
            max_tokens=max_tokens,
            full=full,
        )
    if as_json:
        show([record_of(outcome.message)], (), as_json)
    elif error := outcome.error:
        typer.echo(plain(f"{error.code}: {error.message} {error.suggestion}"), err=True)
        if outcome.data is not None:
            typer.echo(plain(outcome.data_json), err=True)
        if hint := _HINTS.get(error.code):
            typer.echo(hint, err=True)
    else:
        if outcome.summary:
            typer.echo(plain(outcome.summary), err=True)
        typer.echo(plain(exact_json.dumps(outcome.data)))
    if outcome.truncated and outcome.ref and not as_json:
        # A ref holds only under the context of the call that got it.
        again = [*(["--sidecar", sidecar] if sidecar else []), *(f"--context={pair}" for pair in context or ())]
        fetch = shlex.join(["reach", "call", FETCH, exact_json.dumps({"ref": outcome.ref}), *again])
        typer.echo(plain(f"This is a part. For more, add a path or an offset to: {fetch}"), err=True)
    raise typer.Exit(0 if outcome.ok else 1)


def mcp(
    sidecar: Sidecar = None,
    run_id: Annotated[str, typer.Option(help="The task or conversation of every call.")] = "",
    run_budget: RunBudget = "",
    context: Context = None,
    user_token: UserToken = "",
) -> None:
    """Serve a sidecar's capabilities to an MCP client, on standard input and output."""
    check_installed()
    from agent_reach.mcp.stdio import serve

    signal.signal(signal.SIGINT, signal.SIG_DFL)  # nothing else stops the thread that reads standard input
    asyncio.run(
        serve(
            sidecar, {"run_id": run_id, "run_budget": run_budget, "context": pairs(context), "user_token": user_token}
        )
    )
