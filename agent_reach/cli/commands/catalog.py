"""Commands that check and change the catalog."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from agent_reach.cli.commands.control import ControlPlane, control
from agent_reach.cli.commands.options import CapabilityName, CatalogPath, Variables, as_in_dev
from agent_reach.cli.commands.output import AsJson, record_of, show
from agent_reach.common.problems import CatalogError, problems_in
from agent_reach.core.audit.display import plain
from agent_reach.v1 import registry_pb2 as pb
from agent_reach.v1.registry_pb2_grpc import RegistryStub
from agent_reach.validation.files import CatalogFiles

Paths = Annotated[list[Path], typer.Argument(metavar="PATH...", help="Catalog files, or folders of them.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the difference, and store nothing.")]


def validate(paths: Paths, variables: Variables = None) -> None:
    """Check a catalog, offline."""
    files = CatalogFiles(*paths, variables=variables)
    files.validated()
    counts = {name: len(entries) for name, entries in files.document.items() if entries or name != "identity_providers"}
    typer.echo("Valid. " + ", ".join(f"{name}: {count}" for name, count in counts.items()))


def apply(
    paths: Paths,
    part: Annotated[str, typer.Option(help="The part to replace: `default`, or a team token's own.")] = "",
    base_version: Annotated[int, typer.Option(min=0, help="Refuse if the part has changed since this version.")] = 0,
    variables: Variables = None,
    dry_run: DryRun = False,
    control_plane: ControlPlane = None,
    as_json: AsJson = False,
) -> None:
    """Replace one part of the catalog, all or nothing."""
    files = CatalogFiles(*paths, variables=variables)
    request = files.apply_request()
    request.part, request.dry_run, request.base_version = part, dry_run, base_version
    with control(control_plane, RegistryStub) as registry:
        change = registry.Apply(request)
    if change.problems:
        raise files.located(problems_in(change))
    _report(change, dry_run, as_json)


def remove_part(
    part: str, dry_run: DryRun = False, control_plane: ControlPlane = None, as_json: AsJson = False
) -> None:
    """Remove one part of the catalog."""
    with control(control_plane, RegistryStub) as registry:
        _report(registry.Apply(pb.ApplyRequest(part=part, document_json="{}", dry_run=dry_run)), dry_run, as_json)


def rollback_catalog(
    version: Annotated[int, typer.Argument(min=0, help="By default, the one before.", show_default=False)] = 0,
    dry_run: DryRun = False,
    control_plane: ControlPlane = None,
    as_json: AsJson = False,
) -> None:
    """Go back to an earlier version of the catalog."""
    with control(control_plane, RegistryStub) as registry:
        _report(registry.Rollback(pb.RollbackRequest(version=version, dry_run=dry_run)), dry_run, as_json)


def versions(control_plane: ControlPlane = None, as_json: AsJson = False) -> None:
    """List the catalog's versions."""
    with control(control_plane, RegistryStub) as registry:
        kept = registry.ListVersions(pb.ListVersionsRequest()).versions
    show(map(record_of, kept), ("version", "time", "author", "change"), as_json, empty="No catalog was applied yet.")


def schema() -> None:
    """Print the catalog format's JSON Schema, for editors."""
    from agent_reach.validation.editor_schema import editor_schema

    typer.echo(json.dumps(editor_schema(), indent=2))


def _report(change: pb.CatalogChange, dry_run: bool, as_json: bool) -> None:
    if change.problems:
        raise CatalogError(*problems_in(change))
    if as_json:
        show([record_of(change)], (), as_json)
        return
    for difference in change.differences:
        before, after = difference.before_json, difference.after_json
        line = f"~ {difference.place}: {before} -> {after}"
        if not (before and after):
            value = before or after
            line = f"{'+' if after else '-'} {difference.place}" + (f": {value}" if len(value) <= 200 else "")
        typer.echo(plain(line))
    for warning in change.warnings:
        typer.echo(f"Warning: {warning}", err=True)
    if dry_run or not change.differences:
        typer.echo(f"{'Dry run' if dry_run else 'No difference'}: the catalog is at version {change.version}.")
    else:
        typer.echo(f"Applied as version {change.version}.")


def check(
    capability: CapabilityName,
    catalog: CatalogPath = None,
    variables: Variables = None,
    live: Annotated[bool, typer.Option("--live", help="Call the real upstream. An action takes effect.")] = False,
    as_json: AsJson = False,
) -> None:
    """Test a capability from its example calls, against a stand-in upstream. Exits with 1 if a check fails."""
    from agent_reach.cli.check.trials import run_check  # no other command should wait for the Redis client to load

    failed, (path, variables) = False, as_in_dev(catalog, variables)
    for finding in run_check(CatalogFiles(path, variables=variables), capability, live):
        failed |= not finding.passed
        if as_json:
            show([asdict(finding)], (), as_json)
        else:
            typer.echo(plain(f"{'ok  ' if finding.passed else 'FAIL'}  {finding.check}: {finding.detail}"))
    raise typer.Exit(failed)
