"""Gets a service's descriptors from a file or by reflection, and keeps what a sidecar needs of them."""

import asyncio
from collections.abc import Collection, Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from typing import TypeAlias

import grpc
from google.protobuf import any_pb2, duration_pb2, empty_pb2, field_mask_pb2, struct_pb2, timestamp_pb2, wrappers_pb2
from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorProto, FileDescriptorSet
from google.protobuf.message import DecodeError
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest, ServerReflectionResponse

from agent_reach.cli.importers.server import IMPORT_TIMEOUT, WANTS_TOKEN, read_file
from agent_reach.common.failure import Failure
from agent_reach.connectors.base import Credential
from agent_reach.connectors.exchange import reason_of
from agent_reach.connectors.grpc.channel import Channel
from agent_reach.connectors.grpc.connector import signed
from agent_reach.connectors.grpc.messages import ANY
from agent_reach.connectors.grpc.spec import GrpcSettings

MAX_FILES = 2000

Files: TypeAlias = dict[str, FileDescriptorProto]

_MAKE_A_SET = "protoc --include_imports --include_source_info -o api.binpb FILE.proto"
_WELL_KNOWN = (any_pb2, duration_pb2, empty_pb2, field_mask_pb2, struct_pb2, timestamp_pb2, wrappers_pb2)
_VERSIONS = ("v1", "v1alpha")  # of reflection, whose messages are the same


def read_descriptor_set(path: str) -> Files:
    try:
        files = FileDescriptorSet.FromString(read_file(path)).file
    except DecodeError:
        files = FileDescriptorSet().file
    if not any(file.name for file in files):
        raise ValueError(f"{path} is not a descriptor set. Make one with: {_MAKE_A_SET}")
    return {file.name: file for file in files}


def reflect(settings: GrpcSettings, credential: Credential | None) -> tuple[Files, list[str]]:
    """The server's files, and the names of the services that it serves. Raises `ValueError`, with the fix."""
    try:
        headers = {name.lower(): str(value) for name, value in settings.headers.items()}
        return asyncio.run(_reflect(settings, signed(headers, credential)))
    except Failure as failure:
        raise ValueError(failure.message) from None
    except OSError as error:
        advice = "Check that the URL has https:// for TLS and http:// for none, and see --ca-file."
        raise ValueError(f"The server could not be reached: {reason_of(error)}. {advice}") from None
    except grpc.aio.AioRpcError as error:
        is_refusal = error.code() in (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED)
        advice = f" {WANTS_TOKEN}" if is_refusal else ""
        raise ValueError(f"The server's reflection answered {error.code().name}: {error.details()}.{advice}") from None


async def _reflect(settings: GrpcSettings, metadata: grpc.aio.Metadata) -> tuple[Files, list[str]]:
    channel = await Channel.open(settings)
    try:
        for version in _VERSIONS:
            try:
                return await _Reflection(channel, version, metadata).read()
            except grpc.aio.AioRpcError as error:
                if error.code() is not grpc.StatusCode.UNIMPLEMENTED:
                    raise
    finally:
        await channel.close()
    raise ValueError(f"The server has no reflection. Import a descriptor set with --base-url. Make one: {_MAKE_A_SET}")


class _Reflection:
    def __init__(self, channel: Channel, version: str, metadata: grpc.aio.Metadata) -> None:
        self._metadata = metadata
        self._method = channel.aio.stream_stream(
            f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo",
            ServerReflectionRequest.SerializeToString,
            ServerReflectionResponse.FromString,
        )

    async def read(self) -> tuple[Files, list[str]]:
        listings = await self._ask([ServerReflectionRequest(list_services="*")])
        services = [each.name for listing in listings for each in listing.list_services_response.service]
        files: Files = {}
        asked: set[str] = set()
        requests = [ServerReflectionRequest(file_containing_symbol=service) for service in services]
        while requests and len(files) < MAX_FILES:
            # A file that the server lacks is often needed only for options, so that is not yet an error.
            for response in await self._ask(requests):
                sent = response.file_descriptor_response.file_descriptor_proto
                files |= {file.name: file for file in map(FileDescriptorProto.FromString, sent)}
            wanted = {name for file in files.values() for name in file.dependency} - files.keys() - asked
            asked |= wanted
            requests = [ServerReflectionRequest(file_by_filename=name) for name in sorted(wanted)]
        return files, services

    async def _ask(self, requests: list[ServerReflectionRequest]) -> list[ServerReflectionResponse]:
        return [each async for each in self._method(iter(requests), timeout=IMPORT_TIMEOUT, metadata=self._metadata)]


def messages_in(file: FileDescriptorProto) -> Iterator[tuple[str, tuple[int, ...], DescriptorProto]]:
    """Each message at any depth, with its full name and its path in the file's source info."""
    waiting: list[tuple[str, tuple[int, ...], DescriptorProto]] = [
        (file.package, (file.MESSAGE_TYPE_FIELD_NUMBER, at), each) for at, each in enumerate(file.message_type)
    ]
    for scope, path, message in waiting:
        name = full_name(scope, message.name)
        yield name, path, message
        nested = enumerate(message.nested_type)
        waiting += [(name, (*path, message.NESTED_TYPE_FIELD_NUMBER, at), each) for at, each in nested]


def full_name(scope: str, name: str) -> str:
    return f"{scope}.{name}" if scope else name


def needed(files: Files, roots: Collection[str]) -> FileDescriptorSet:
    """The `roots` and the files whose types they use, each after those that it uses, and without their comments.

    Imports are worked out from the types, because servers often misname or lack a file that only defines options.
    """
    usual = (FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb) for module in _WELL_KNOWN)
    given, files = files, {file.name: file for file in usual} | files
    homes = {kind: name for name, file in files.items() for kind in _defined_in(file)}
    imports = _imports(files, homes, roots)
    if homes[ANY] in imports:  # which may hold any message of the service's own
        packages = {files[name].package for name in roots}
        imports = _imports(files, homes, [name for name, file in given.items() if file.package in packages])
    try:
        order = list(TopologicalSorter(imports).static_order())
    except CycleError:
        raise ValueError("The descriptors' files use each other's types in a circle.") from None
    return FileDescriptorSet(file=[_bare(files[name], imports[name]) for name in order])


def _imports(files: Files, homes: dict[str, str], roots: Iterable[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for name in (waiting := sorted(roots)):
        if name not in found:
            used = {kind.removeprefix(".") for kind in _used_in(files[name]) if kind}
            if missing := sorted(used - homes.keys()):
                raise ValueError(f"{name} uses {missing[0]}, which the descriptors lack. Make them with: {_MAKE_A_SET}")
            found[name] = sorted({homes[kind] for kind in used} - {name})
            waiting += found[name]
    return found


def _defined_in(file: FileDescriptorProto) -> Iterator[str]:
    yield from (full_name(file.package, enum.name) for enum in file.enum_type)
    for name, _, message in messages_in(file):
        yield name
        yield from (f"{name}.{enum.name}" for enum in message.enum_type)


def _used_in(file: FileDescriptorProto) -> Iterator[str]:
    yield from (field.type_name for _, _, message in messages_in(file) for field in message.field)
    for method in (method for service in file.service for method in service.method):
        yield from (method.input_type, method.output_type)


def _bare(file: FileDescriptorProto, imports: list[str]) -> FileDescriptorProto:
    bare = FileDescriptorProto()
    bare.CopyFrom(file)
    for part in ("source_code_info", "extension", "dependency", "public_dependency", "weak_dependency"):
        bare.ClearField(part)
    for _, _, message in messages_in(bare):
        message.ClearField("extension")
    bare.dependency.extend(imports)
    bare.DiscardUnknownFields()
    return bare
