"""Redis, a control plane with the default model, and sidecars, each a real process."""

import queue
import tempfile
from contextlib import contextmanager
from pathlib import Path

import msgspec
import redis

from agent_reach.runtime.embedding.loading import DEFAULT_MODEL
from agent_reach.v1 import sidecar_pb2 as pb
from agent_reach.v1.sidecar_pb2_grpc import SidecarStub
from tests.support.processes import eventually
from tests.support.stack import Stack
from tests.support.upstream import Upstream

AGENT = "bench"
EMBEDDING_PATIENCE = 1800


class Rig:
    def __init__(self, stack, upstream):
        self.stack, self.url = stack, upstream.url

    def catalog(self, tools):
        request = {"method": "GET", "path": "/"}
        capabilities = {
            tool["name"]: {"kind": "query", "connector": "api", "request": request}
            | {"description": tool["description"], "input": tool["input_schema"]}
            for tool in tools
        }
        return {
            "connectors": {"api": {"http": {"base_url": self.url}}},
            "capabilities": capabilities,
            "agents": {AGENT: {"allow": [{"capability": "*"}]}},
        }

    def wait_until_embedded(self):
        def embedded():
            return any(note.startswith("Embedded") for note in self.stack.status().notes)

        eventually(embedded, "the catalog's vectors", EMBEDDING_PATIENCE)

    @contextmanager
    def sidecar(self):
        sidecar = self.stack.start_sidecar(AGENT)
        with sidecar.channel() as channel:
            yield sidecar, Asker(channel)
        sidecar.stop()


class Asker:
    """One `Resolve` stream, with one request at a time."""

    def __init__(self, channel):
        self._requests = queue.SimpleQueue()
        self._answers = SidecarStub(channel).Resolve(iter(self._requests.get, None))

    def answer(self, intent, min_confidence=None, top_k=0):
        self._requests.put(pb.ResolveRequest(intent=intent, min_confidence=min_confidence, top_k=top_k))
        answer = next(self._answers)
        if answer.HasField("error"):
            raise RuntimeError(answer.error.message)
        return answer

    def names(self, queries, min_confidence=None, top_k=0):
        return [[c.capability for c in self.answer(each.query, min_confidence, top_k).candidates] for each in queries]

    def wait_for_vectors(self):
        eventually(lambda: "embedded" not in (note := self.answer("ready", 0).note) and "so far" not in note, "vectors")


@contextmanager
def running(vectors: Path | None, model=DEFAULT_MODEL):
    """`vectors` is a file that keeps the catalog's vectors from one run to the next."""
    with (
        tempfile.TemporaryDirectory() as folder,
        Upstream() as upstream,
        Stack(Path(folder), env={"REACH_EMBEDDING_MODEL": model}) as stack,
        redis.Redis.from_url(stack.redis.url) as store,
    ):
        if vectors and vectors.exists():
            for key, fields in msgspec.msgpack.decode(vectors.read_bytes()).items():
                store.hset(key, mapping=fields)
        yield Rig(stack, upstream)
        if vectors:
            kept = {key: store.hgetall(key) for key in store.keys("reach:{resolve}:vectors:*")}
            vectors.write_bytes(msgspec.msgpack.encode(kept))
