"""The sidecar's peak memory under large replies, large parameters and a stream that is not read."""

import asyncio
import os
import random
import signal
import time
from collections import Counter

from agent_reach.common.exact_json import dumps, encode
from agent_reach.common.wire import MAX_MESSAGE_BYTES, MESSAGE_SIZE_HEADER
from agent_reach.v1 import sidecar_pb2 as pb
from agent_reach.v1.sidecar_pb2_grpc import SidecarStub
from agent_reach.validation.files import CatalogFiles
from benchmarks.calls.reach import deploy
from benchmarks.calls.report import print_table
from benchmarks.connectors.catalogs import write_json
from benchmarks.wide.inputs import orders, write_replies
from benchmarks.wide.timing import WORDS_ONLY, plain_call
from tests.support.events import HOOKS, SECRET, Sender
from tests.support.memory import cap_memory, memory
from tests.support.processes import free_port

MB = 10**6
_HOOKS_ADDRESS = f"127.0.0.1:{free_port()}"
_MOST_BYTES = 4000 * MB  # so that a sidecar which keeps no bound cannot take the machine down


def _write(folder):
    def array(name, size, member):
        members, chance = [], random.Random(0)
        while size > 0:
            members.append(member(chance))
            size -= len(members[-1]) + 1
        (folder / name).write_text(f"[{','.join(members)}]")

    write_replies(folder, MB)
    (folder / "orders.json").write_bytes(encode({"orders": orders(15 * MB)}))
    array("prices.json", 15 * MB, lambda chance: f"{chance.random() * 100:.2f}")
    array("decimals.json", 15 * MB, lambda chance: f"{chance.random():.6f}")
    array("series.json", MB, lambda chance: f"{chance.random() * 1000:.3f}")
    (folder / "text.json").write_bytes(encode("x" * MB))
    array("nested.json", 15 * MB, lambda _: "[[[[]]]]")


def _catalog(rig):
    catalog = CatalogFiles(rig.render("catalog.yaml")).document
    query = catalog["capabilities"]["tickets.get"]
    any_input = {"type": "object", "additionalProperties": True, "properties": {"id": {}, "name": {}, "rows": {}}}
    file = query | {"input": any_input, "request": {"path": "/{name}"}}
    catalog["connectors"]["orders"] = {"sql": {"url": f"sqlite:///{rig.folder}/orders.db"}}
    catalog["connectors"]["hooks"] = HOOKS
    catalog["agents"]["bench"]["allow"] += [{"connector": "orders"}, {"capability": "news"}]
    catalog["capabilities"] |= {
        "file": file,
        "cached": file | {"cache": {"ttl": "1h"}},
        "news": {"kind": "subscription", "connector": "hooks", "description": "News."},
        "redacted": file | {"result": {"redact": {"fields": ["email"]}}},
        "xml": file | {"request": {"path": "/{name}", "reply": "xml"}},
        "rows": file | {"connector": "orders", "request": {"statement": f"select * from orders{MB}"}},
        "send": file | {"request": {"method": "POST", "path": "/tickets/1", "json": {"rows": "{rows}"}}},
    }
    return write_json(rig, "memory.json", catalog)


def _at_once(count, capability, options=(), **params):
    async def run(client):
        calls = (client.call(capability, {"id": 1, **params}, timeout=120, **dict(options)) for _ in range(count))
        return Counter(outcome.error.code if outcome.error else "OK" for outcome in await asyncio.gather(*calls))

    return run


def _unread(count, name):
    async def run(client):
        stream = SidecarStub(client.connection.channel).Reach(metadata=[(MESSAGE_SIZE_HEADER, str(MAX_MESSAGE_BYTES))])
        params = dumps({"id": 1, "name": name})
        calls = [pb.Call(id=id, capability="file", params_json=params, full=True) for id in range(count)]
        await stream.write(pb.ReachRequest(calls=calls))
        await asyncio.sleep(12)
        outcomes = Counter({f"another client's {code}": n for code, n in (await _SERIES(client)).items()})
        while outcomes.total() <= count:
            outcomes.update(outcome.error.code or "OK" for outcome in (await stream.read()).outcomes)
        stream.cancel()
        return outcomes

    return run


def _unread_events(streams):
    async def run(client):
        with Sender(_HOOKS_ADDRESS) as hooks:
            hooks.emit("hooks", *({"n": number, "text": "x" * MB} for number in range(12)))
        stub = SidecarStub(client.connection.channel)
        opened = [stub.Subscribe() for _ in range(streams)]
        for number, stream in enumerate(opened):
            await stream.write(pb.SubscribeRequest(capability="news", consumer=str(number)))
        await asyncio.sleep(10)
        for stream in opened:
            stream.cancel()
        return Counter()

    return run


_SERIES = _at_once(1, "file", name="series.json")
_CASES = {
    "50 replies of 1 MB, records": _at_once(50, "file", name=f"{MB}.json"),
    "50 replies of 1 MB, decimals": _at_once(50, "file", name="series.json"),
    "300 replies of 1 MB, records": _at_once(300, "file", name=f"{MB}.json"),
    "2,000 replies of 1 MB, text": _at_once(2000, "file", name="text.json"),
    "15 MB of two-place decimals": _at_once(1, "file", name="prices.json"),
    "15 MB of six-place decimals": _at_once(1, "file", name="decimals.json"),
    "4 of those at once": _at_once(4, "file", name="decimals.json"),
    "8 replies of 15 MB, redacted": _at_once(8, "redacted", name="orders.json"),
    "15 MB of empty arrays": _at_once(1, "file", name="nested.json"),
    "50 replies of 1 MB, XML": _at_once(50, "xml", name=f"{MB}.xml"),
    "300 cached results of 1 MB": _at_once(300, "cached", name=f"{MB}.json"),
    "200 SQL results of 1 MB": _at_once(200, "rows"),
    "100 calls with 1 MB of parameters": _at_once(100, "send", rows=orders(MB * 9 // 10)),
    "600 whole results of 1 MB, unread": _unread(600, "text.json"),
    "200 subscribers to 1 MB events, unread": _unread_events(200),
}


async def measure(rig):
    _write(rig.folder)
    catalog, rows = _catalog(rig), []
    hooks = {"HOOK_SECRET": SECRET, "REACH_WEBHOOK_LISTEN": _HOOKS_ADDRESS}
    for name, case in _CASES.items():
        deployment = await deploy(rig, catalog=catalog, env=WORDS_ONLY | hooks)
        await plain_call(deployment.client)
        cap_memory(sidecar := deployment.pids[0], _MOST_BYTES)
        idle, started = memory(sidecar, "VmHWM"), time.perf_counter()
        outcomes = await case(deployment.client)
        seconds, said = time.perf_counter() - started, ", ".join(f"{n} {code}" for code, n in outcomes.items())
        rows.append((name, f"{idle / MB:.0f}", f"{memory(sidecar, 'VmHWM') / MB:.0f}", f"{seconds:.1f}", said))
        await deployment.client.close()
        for pid in deployment.pids:
            os.kill(pid, signal.SIGKILL)  # so that the next case has the core and the port
    print_table(["a fresh sidecar, given", "idle MB", "peak MB", "seconds", "outcomes"], rows)
