"""Commands that run the whole stack: `reach dev`, which applies the catalog at each save, and the one for tests."""

import contextlib
import signal
import sys
import time
from collections.abc import Callable, Container, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import grpc
import typer
from msgspec.structs import replace

from agent_reach.cli.commands.options import Variables
from agent_reach.cli.dev.session import Session, announcing
from agent_reach.common import exact_json
from agent_reach.common.defaults import usual_catalog
from agent_reach.common.problems import CatalogError
from agent_reach.validation.files import CatalogFiles, files_at

if TYPE_CHECKING:
    from agent_reach.cli.dev.stack import DevStack


POLL_INTERVAL = 0.15


def dev(
    catalog: Annotated[
        Path | None, typer.Argument(help="A catalog file, or a folder of them.", show_default="catalog.yaml")
    ] = None,
    agent: Annotated[list[str] | None, typer.Option(help="Start only this agent's sidecar. May be repeated.")] = None,
    variables: Variables = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="New agents get the free ports from here up.")] = 7400,
    control_plane_port: Annotated[int, typer.Option(min=0, max=65535, help="Or the next that is free.")] = 7410,
    mcp: Annotated[bool, typer.Option("--mcp", help="Serve MCP over HTTP too.")] = False,
    mcp_port: Annotated[int, typer.Option(min=0, max=65535, help="With --mcp, the free ports from here up.")] = 7450,
    webhook_port: Annotated[int, typer.Option(min=0, max=65535, help="Or the next that is free.")] = 7420,
    console_port: Annotated[int, typer.Option(min=0, max=65535, help="Or the next that is free.")] = 7430,
    portal_port: Annotated[int, typer.Option(min=0, max=65535, help="Or the next that is free.")] = 7440,
    state_dir: Annotated[Path, typer.Option(help="Holds limits, audit, keys, ports and logs.")] = Path(".reach/dev"),
) -> None:
    """Run everything on this machine, with a sidecar for each agent, and reload the catalog when it is saved."""
    from agent_reach.cli.dev.stack import DevStack  # no other command should wait for the Redis client to load

    path = catalog or usual_catalog()
    saves = Saves(path, *([variables] if variables else []))
    read = partial(CatalogFiles, path, variables=variables, on_include=saves.watch)
    files = read() if catalog or path.exists() else None
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    stack = DevStack(
        state_dir,
        agents=agent or (),
        port=port,
        control_plane_port=control_plane_port,
        mcp_port=mcp_port if mcp else None,
        webhook_port=webhook_port,
        console_port=console_port,
        portal_port=portal_port,
    )
    with contextlib.suppress(KeyboardInterrupt), announcing() as announce, stack:
        if stack.redis_server:
            typer.echo(f"State is kept in {state_dir}, by {stack.redis_server}.")
        else:
            typer.echo("State is in memory, and ends with this command. To keep it, put redis-server 7+ on PATH.")
        typer.echo(f"Logs: {stack.logs.folder}")
        typer.echo(f"Control plane: {stack.control_plane}")
        typer.echo(f"Webhooks: http://{stack.webhooks}/hooks/<connector>")
        typer.echo(f"Portal for end users: {stack.portal}")
        typer.echo(f"Console: {stack.sign_in_link()} (works once; `reach console` prints another)")
        session = Session(stack.control_plane, stack.token, {}, str(catalog or ""), str(variables or ""))
        apply = partial(_apply, stack, lambda: announce(replace(session, sidecars=stack.sidecars)), set())
        if files:
            apply(files)
        else:
            announce(session)
            typer.echo(f"There is no {path} here yet. Sidecars start when it is saved: try `reach init`.")
        typer.echo(f"Ready, and watching {path}. In this folder `reach` needs no token or address. Ctrl-C stops it.")
        while True:
            time.sleep(POLL_INTERVAL)
            stack.check()
            if saves.poll():
                _reload(apply, read)


def _reload(apply: Callable[[CatalogFiles], None], read: Callable[[], CatalogFiles]) -> None:
    try:
        apply(read())
    except (CatalogError, grpc.RpcError) as error:
        reason = error.details() if isinstance(error, grpc.RpcError) else error
        typer.echo(f"{reason}\nNot applied: the running catalog stays.", err=True)


def _apply(stack: "DevStack", announce: Callable[[], None], mentioned: set[str], files: CatalogFiles) -> None:
    """Warnings are repeated at each save. A note on ports is given once, and `mentioned` holds those given."""
    known = set(stack.sidecars)
    change = stack.apply(files)
    announce()
    for agent, address in stack.sidecars.items():
        if agent not in known:
            typer.echo(f"Sidecar of {agent}: {address}")
            if agent in stack.mcp_endpoints:
                typer.echo(f"MCP endpoint of {agent}: http://{stack.mcp_endpoints[agent]}/mcp")
    notes = [f"Warning: {warning}" for warning in change.warnings]
    disabled = {item for sidecar in stack.status().sidecars for item in sidecar.disabled.items()}
    notes += [f"Warning: {name} is disabled: {why}" for name, why in sorted(disabled)]
    notes += [note for note in _notes_on_ports(stack, files.document["agents"]) if note not in mentioned]
    mentioned.update(notes)
    if not stack.sidecars:
        notes.append("The catalog has no agents, so no sidecar runs. Add one under `agents:`.")
    for note in notes:
        stack.logs.show(note)
    typer.echo(f"Serving catalog version {change.version}.")


def _notes_on_ports(stack: "DevStack", in_catalog: Container[str]) -> Iterator[str]:
    for agent, address in stack.sidecars.items():
        if agent not in in_catalog:
            yield f"The catalog no longer has {agent}, so calls to {address} are refused."
    if note := stack.ports.note_on_default([at for agent, at in stack.sidecars.items() if agent in in_catalog]):
        yield note


class Saves:
    """Notices that files were saved. Polling also sees through symbolic links, mounts and replaced folders."""

    def __init__(self, *paths: Path) -> None:
        self._paths = set(paths)
        self._reported = self._seen = self._look(paths)

    def watch(self, path: Path) -> None:
        """Adds a path. How it stands now is not a change."""
        if path not in self._paths:
            self._paths.add(path)
            stamps = self._look([path])
            self._reported, self._seen = stamps | self._reported, stamps | self._seen

    def poll(self) -> bool:
        """True once for each change, when it has stood still for two polls, so that no half-written file is read."""
        before, self._seen = self._seen, self._look(self._paths)
        if self._seen != before or self._seen == self._reported:
            return False
        self._reported = self._seen
        return True

    def _look(self, paths: Iterable[Path]) -> dict[Path, tuple[int, int, int]]:
        stamps = {}
        for path in paths:
            for file in files_at(path):
                with contextlib.suppress(OSError):
                    status = file.stat()
                    stamps[file] = status.st_ino, status.st_size, status.st_ctime_ns
        return stamps


def fixture(catalog: Path, values: Path, folder: Path) -> None:
    """Run a stack on free ports, print one line of JSON about it, and stop when stdin has a line or ends.

    This is the process behind `agent_reach.testing.stack`, which an SDK of another release may run.
    """
    from agent_reach.cli.dev.stack import DevStack  # no other command should wait for the Redis client to load

    try:
        files = CatalogFiles(catalog, variables=values)
        with DevStack(folder) as stack:
            stack.apply(files)
            started = {"sidecars": stack.sidecars, "control_plane": stack.control_plane, "token": stack.token}
            typer.echo(exact_json.encode(started))
            sys.stdin.readline()
    except CatalogError as error:
        typer.echo(exact_json.encode({"problems": error.problems}))
    except (ValueError, OSError) as error:
        typer.echo(exact_json.encode({"error": str(error)}))
