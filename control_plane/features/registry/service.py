"""The `Registry` service, and the snapshots that sidecars are pushed."""

from collections.abc import Awaitable
from contextlib import suppress
from pathlib import Path

import grpc
import msgspec
from redis.exceptions import RedisError

from agent_reach.catalog.documents import MAX_DEPTH
from agent_reach.catalog.origins import Origins
from agent_reach.common import exact_json
from agent_reach.common.clock import rfc3339
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.common.problems import CatalogError
from agent_reach.core.policy.grants import Snapshot
from agent_reach.runtime.offload import in_background
from agent_reach.runtime.tokens import READERS, Identity, Role
from agent_reach.templates import ABSENT
from agent_reach.v1 import registry_pb2 as pb
from agent_reach.validation.entries import NAME
from agent_reach.validation.files import CatalogFiles
from agent_reach.validation.teams import confine
from control_plane.features.inbox.inbox import Inbox
from control_plane.features.registry import faults
from control_plane.features.registry.registry import DEFAULT_PART, Change, Registry
from control_plane.state.rpc import Refusal, allow


def snapshot_for(registry: Registry, agent: str) -> bytes | None:
    version = registry.current
    return exact_json.encode(Snapshot(version.number, agent, version.slice_for(agent))) if version.number else None


async def report_restored(inbox: Inbox, version: int) -> None:
    message = (
        f"Redis came back without catalog version {version}. Replicas have written back the catalog, pauses and "
        "revocations that they held. What was spent, stored outcomes, approvals and events may be lost."
    )
    await inbox.post("redis", "catalog lost", message)


async def apply_files(registry: Registry, path: Path, variables: Path | None) -> None:
    """Applies `--catalog`. Raises `CatalogError`, with each problem's place in the files."""
    files = CatalogFiles(path, variables=variables)
    try:
        await registry.apply(DEFAULT_PART, files.document, "--catalog")
    except CatalogError as error:
        raise files.located(error.problems) from None
    await registry.keep_origins(DEFAULT_PART, files.document, files.origins())


class RegistryService:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    @allow(Role.ADMIN, Role.TEAM)
    async def apply(self, request: pb.ApplyRequest, caller: Identity) -> pb.CatalogChange:
        part = request.part or (caller.team.part if caller.team else DEFAULT_PART)
        if caller.team and part != caller.team.part:
            raise Refusal(f"This token may change only the part {caller.team.part}.", grpc.StatusCode.PERMISSION_DENIED)
        if not NAME.fullmatch(part):
            raise Refusal("A part's name is letters, digits, '_', '-' and inner dots.")
        document, origins = await in_background(lambda: (_document_in(request), _origins_in(request)))

        async def change() -> Change:
            if caller.team:
                await in_background(confine, caller.team, document)
            made = await self._registry.apply(
                part, document, caller.name, based_on=request.base_version, dry_run=request.dry_run
            )
            if not request.dry_run:
                with suppress(RedisError):  # the change is in force, and must be reported so
                    await self._registry.keep_origins(part, document, _own(origins, document))
            return made

        return await self._report(change())

    @allow(Role.ADMIN)
    async def rollback(self, request: pb.RollbackRequest, caller: Identity) -> pb.CatalogChange:
        return await self._report(self._registry.rollback(request.version, caller.name, dry_run=request.dry_run))

    @allow(*READERS, Role.TEAM)
    async def list_versions(self, request: pb.ListVersionsRequest, caller: Identity) -> pb.CatalogVersions:
        return pb.CatalogVersions(
            versions=[
                pb.CatalogVersion(version=kept.number, time=rfc3339(kept.time), author=kept.author, change=kept.change)
                for kept in await self._registry.store.history()
            ]
        )

    async def _report(self, changing: Awaitable[Change]) -> pb.CatalogChange:
        try:
            change = await changing
        except CatalogError as error:
            problems = [
                pb.CatalogProblem(place_json=exact_json.dumps(problem.place), message=problem.message)
                for problem in error.problems
            ]
            return pb.CatalogChange(version=self._registry.current.number, problems=problems)
        await in_background(change.proposed.prepare, ())  # for the advisers
        warnings = await in_background(faults.described, change.proposed)
        warnings += [warning for advise in self._registry.advisers for warning in advise(change.proposed)]
        return pb.CatalogChange(
            version=change.number,
            differences=[
                pb.Difference(place=place, before_json=_json(before), after_json=_json(after))
                for place, before, after in change.differences
            ],
            warnings=warnings,
        )


def _document_in(request: pb.ApplyRequest) -> JsonObject:
    try:
        document = exact_json.loads(request.document_json)
    except ValueError as error:
        raise Refusal(f"document_json is not valid JSON: {error}") from None
    if not isinstance(document, dict) or exact_json.deeper_than(document, MAX_DEPTH):
        raise Refusal(f"document_json must be an object, nested at most {MAX_DEPTH} deep.")
    return document


def _origins_in(request: pb.ApplyRequest) -> Origins:
    try:
        return msgspec.json.decode(request.origins_json or "{}", type=Origins)
    except msgspec.DecodeError as error:
        raise Refusal(f"origins_json is not valid: {error}") from None


def _own(origins: Origins, document: JsonObject) -> Origins:
    """One part has no say in what is told of another's entries."""
    return {
        section: {name: found for name, found in entries.items() if name in document.get(section, ())}
        for section, entries in origins.items()
    }


def _json(value: Json) -> str:
    return "" if value is ABSENT else exact_json.dumps(value)
