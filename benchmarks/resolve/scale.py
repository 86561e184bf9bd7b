"""Speed and memory at 100 and at 10,000 capabilities, and what indexing does to calls."""

import itertools
import statistics
import threading
import time
from pathlib import Path

from benchmarks.resolve import datasets
from tests.support.processes import eventually

SETS = ("bfcl-live", "metatool", "seal-tools", "acebench-zh")
SIZE, QUERIES = 10_000, 300
PING = {"name": "bench.ping", "description": "Check the service.", "input_schema": {}}
MARKER = {"name": "zebra.count", "description": "Count the zebras at the waterhole.", "input_schema": {}}


def run(rig, options):
    sets = [datasets.load(options.data, name) for name in SETS]
    tools = _many([tool for dataset in sets for tool in dataset.tools])
    intents = list(
        dict.fromkeys(each.query for row in zip(*(s.queries for s in sets[:3]), strict=False) for each in row)
    )
    rig.stack.apply(rig.catalog([PING, *tools[:99]]))
    rig.wait_until_embedded()
    with rig.sidecar() as (sidecar, asker):
        client = rig.stack.client(sidecar)
        client.call(PING["name"]).unwrap()
        print(f"100 capabilities, before any Resolve: {memory_of(sidecar)}")
        asker.wait_for_vectors()
        print(f"100 capabilities: {_speeds(asker, intents[-QUERIES:])}; {memory_of(sidecar)}", flush=True)

        with Pinger(client) as idle:
            time.sleep(1)
        catalog = rig.catalog([PING, MARKER, *tools[: SIZE - 2]])
        with Pinger(client) as applying:
            started = time.perf_counter()
            rig.stack.apply(catalog)
        with Pinger(client) as indexing:
            applied = time.perf_counter()
            eventually(lambda: MARKER["name"] in str(asker.answer("count the zebras").candidates[:1]))
            searchable = time.perf_counter()
        print(f"{SIZE:,}: searchable {searchable - started:.2f} s after the apply was sent", end="")
        print(f", of which {searchable - applied:.2f} s after the sidecar had the snapshot")
        for phase, pinger in {"when idle": idle, "during the apply": applying, "while indexing": indexing}.items():
            print(f"calls {phase}: {spread(pinger.seconds)}", flush=True)

        rig.wait_until_embedded()
        asker.wait_for_vectors()
        print(f"{SIZE:,} capabilities: {_speeds(asker, intents[:QUERIES])}; {memory_of(sidecar)}")


def _many(tools):
    """The real tools, and then the same again under other names."""
    distinct = {tool["name"]: tool for tool in tools}.values()
    copies = (tool | {"name": f"v{number}.{tool['name']}"} for number in itertools.count(2) for tool in distinct)
    return list(itertools.islice(itertools.chain(distinct, copies), SIZE))


def _speeds(asker, intents):
    uncached, cached = ([timed(asker.answer, intent) for intent in intents] for _ in range(2))
    return f"uncached {spread(uncached)}; cached {spread(cached)}"


def timed(function, *arguments):
    started = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started


def spread(seconds):
    cuts = statistics.quantiles(seconds, n=20, method="inclusive")
    return f"p50 {cuts[9] * 1000:.2f} ms, p95 {cuts[18] * 1000:.2f} ms, max {max(seconds) * 1000:.0f} ms"


def memory_of(sidecar):
    status = dict(line.split(":", 1) for line in Path(f"/proc/{sidecar.pid}/status").read_text().splitlines())
    now, peak = (int(status[field].split()[0]) * 1024 / 1e6 for field in ("VmRSS", "VmHWM"))
    return f"sidecar {now:.0f} MB (peak {peak:.0f})"


class Pinger(threading.Thread):
    """Makes a call every 10 ms."""

    def __init__(self, client):
        super().__init__()
        self.seconds, self._client, self._done = [], client, threading.Event()

    def run(self):
        while not self._done.wait(0.01):
            self.seconds.append(timed(lambda: self._client.call(PING["name"]).unwrap()))

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self._done.set()
        self.join()
