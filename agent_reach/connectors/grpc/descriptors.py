"""A connector's descriptors. They stand in the catalog, so a sidecar needs neither a file nor reflection."""

import base64
import gzip
import io
import zlib

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorSet, MethodDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError

from agent_reach.common.problems import mistake, suggest

MAX_DESCRIPTOR_BYTES = 16 * 2**20


def packed(files: FileDescriptorSet) -> str:
    return base64.encodebytes(gzip.compress(files.SerializeToString(deterministic=True), mtime=0)).decode()


def streams(method: MethodDescriptorProto) -> bool:
    return method.client_streaming or method.server_streaming


class Descriptors:
    """Raises `ValueError` for text that `packed` did not make. Each file must follow those that it imports."""

    def __init__(self, text: str) -> None:
        self.pool = DescriptorPool()
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(base64.b64decode(text))).read(MAX_DESCRIPTOR_BYTES)
            files = FileDescriptorSet.FromString(data).file
            for file in files:
                self.pool.Add(file)
        except (ValueError, OSError, EOFError, zlib.error, DecodeError, TypeError) as error:
            message = f"These descriptors cannot be read ({error}). Print them again with `reach import grpc`."
            raise mistake(message, "descriptors") from None
        self._methods = {
            f"{file.package}.{service.name}/{method.name}".removeprefix("."): method
            for file in files
            for service in file.service
            for method in service.method
        }

    def unary_method(self, name: str) -> MethodDescriptor:
        if name not in self._methods:
            raise mistake(f"The descriptors have no method {name!r}. {suggest(name, self._methods)}", "method")
        if streams(self._methods[name]):
            raise mistake(f"{name} streams, and only a unary method can be called.", "method")
        return self.pool.FindMethodByName(name.replace("/", "."))
