"""gRPC servers on loopback: library.proto's, which does as a test says, and a real etcd."""

import functools
import re
import subprocess
import sysconfig
import tempfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory
from grpc_reflection.v1alpha import reflection

from tests.support.processes import Process, free_port
from tests.support.tools import tool, tool_folder

SERVICE = "library.v1.Library"


@functools.cache
def library_descriptors():
    here, protoc = Path(__file__).parent, [tool_folder("protoc") / "bin/python", "-m", "grpc_tools.protoc"]
    with tempfile.NamedTemporaryFile() as out:
        options = ["--include_imports", "--include_source_info", f"-o{out.name}"]
        subprocess.run(
            [*protoc, f"-I{here}", f"-I{sysconfig.get_path('purelib')}", *options, "library.proto"], check=True
        )
        return out.read()


class Library(grpc.GenericRpcHandler):
    """Each method answers with `answer(request, context)`, which by default is the request."""

    def __init__(self, tls=None, port=0):
        self.seen = []  # each request, with its metadata
        self.answer = lambda request, context: request
        self.pool = descriptor_pool.DescriptorPool()
        for file in descriptor_pb2.FileDescriptorSet.FromString(library_descriptors()).file:
            self.pool.Add(file)
        self._server = grpc.server(ThreadPoolExecutor(4), [self])
        reflection.enable_server_reflection([SERVICE, reflection.SERVICE_NAME], self._server, self.pool)
        if tls:
            key, certificate, authority = ((tls / name).read_bytes() for name in ("tls.key", "tls.crt", "ca.crt"))
            mutual = grpc.ssl_server_credentials([(key, certificate)], authority, require_client_auth=True)
            self.port = self._server.add_secure_port(f"127.0.0.1:{port}", mutual)
        else:
            self.port = self._server.add_insecure_port(f"127.0.0.1:{port}")
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"

    def message(self, name, **fields):
        return message_factory.GetMessageClass(self.pool.FindMessageTypeByName(f"library.v1.{name}"))(**fields)

    def service(self, details):
        if not details.method.startswith(f"/{SERVICE}/"):
            return None
        kind = self.pool.FindMethodByName(details.method[1:].replace("/", ".")).input_type

        def handle(data, context):
            request = message_factory.GetMessageClass(kind).FromString(data)
            self.seen.append((request, dict(context.invocation_metadata())))
            answer = self.answer(request, context)
            return answer if isinstance(answer, bytes) else answer.SerializeToString()

        return grpc.unary_unary_rpc_method_handler(handle)

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *exception):
        self.stop().wait()

    def stop(self):
        return self._server.stop(0)


@contextmanager
def running_etcd(folder):
    port, peer = free_port(), f"http://127.0.0.1:{free_port()}"
    url = f"http://127.0.0.1:{port}"
    options = {"data-dir": folder / "etcd", "initial-cluster": f"default={peer}"}
    options |= {"listen-client-urls": url, "advertise-client-urls": url}
    options |= {"listen-peer-urls": peer, "initial-advertise-peer-urls": peer}
    etcd = Process([tool("etcd"), *(f"--{name}={value}" for name, value in options.items())], folder / "etcd.log", port)
    try:
        etcd.start()
        yield url
    finally:
        etcd.kill()


def etcd_descriptors():
    """etcd ships no .proto file and has no reflection, but its program holds each file's descriptor, gzipped."""
    program, found = Path(tool("etcd")).read_bytes(), descriptor_pb2.FileDescriptorSet()
    for header in re.finditer(rb"\x1f\x8b\x08\x00\x00\x00\x00\x00\x02\xff", program):
        with suppress(zlib.error, message.DecodeError):
            data = zlib.decompressobj(31).decompress(program[header.start() : header.start() + 2**16])
            file = descriptor_pb2.FileDescriptorProto.FromString(data)
            if file.name in ("rpc.proto", "kv.proto", "auth.proto"):
                found.file.append(file)
    return found.SerializeToString()
