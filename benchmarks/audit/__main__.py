"""Times searches and reports over a large record, through a real control plane, while leases are asked for."""

import argparse
import secrets
import statistics
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import quote

from agent_reach.common.wire import bearer
from agent_reach.core.limits.rules import limits_of
from agent_reach.runtime.tokens import Role
from agent_reach.v1.limits_pb2 import LeaseRequest, Want
from agent_reach.v1.limits_pb2_grpc import LimitsStub
from agent_reach.validation.catalog import validate
from benchmarks.audit.history import AGENTS, CAPABILITIES, CATALOG, fill
from benchmarks.audit.pages import PAGES
from benchmarks.audit.questions import QUESTIONS
from control_plane.features.audit.database import open_database
from control_plane.features.audit.store import AuditStore
from tests.support.console import ConsoleStack
from tests.support.servers import PASSWORD, USER, running_postgresql

TARGET_MS = 300


def measure(database, count, repeats):
    """Returns the slowest question's median, in milliseconds."""
    with ExitStack() as cleanup:
        folder, url = Path(cleanup.enter_context(tempfile.TemporaryDirectory())), ""
        if database == "postgresql":
            url = cleanup.enter_context(running_postgresql()).url
            url = url.replace("//", f"//{USER}:{quote(PASSWORD, safe='')}@")
        size = _load(url, folder / "control-plane", count)
        print(f"\n{database}: {count:,} records, {size / count:.0f} bytes each", flush=True)
        stack = cleanup.enter_context(ConsoleStack(folder, env={"REACH_AUDIT_URL": url}))
        stack.apply(CATALOG)
        with _leasing(stack, "at rest"):
            time.sleep(2)
        medians = []
        for questions in (QUESTIONS, PAGES):
            with _leasing(stack, "meanwhile"):
                medians += [_time(stack, name, question, repeats) for name, question in questions.items()]
        return max(medians)


def _load(url, folder, count):
    """Returns the size on disk."""
    folder.mkdir()
    store = AuditStore(open_database(url, folder))
    store.database.migrate()
    fill(store, count)
    with store.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        if not url:
            return (folder / "audit.db").stat().st_size
        connection.exec_driver_sql("VACUUM ANALYZE")  # as autovacuum would have, over a month
        return connection.exec_driver_sql("SELECT pg_database_size(current_database())").scalar()


def _time(stack, name, question, repeats):
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        answer = question(stack)
        times.append((time.perf_counter() - started) * 1000)
    median = statistics.median(times)
    print(f"  {name:64} median {median:5.0f} ms, slowest {max(times):5.0f} ms, {len(answer):4} items", flush=True)
    return median


@contextmanager
def _leasing(stack, when):
    agent, capability, catalog = AGENTS[0], CAPABILITIES[0], validate(CATALOG)
    (limit,) = limits_of(catalog, agent, capability, catalog.agents[agent].allow)
    want, token = Want(key=limit.key("", {}), amount=1, demand=1), bearer(stack.token(Role.AGENT, agent))
    times, done = [], threading.Event()

    def lease(stub):
        while not done.wait(0.01):
            request = LeaseRequest(lease_id=secrets.token_hex(8), wants=[want], capability=capability, life_ms=100)
            started = time.perf_counter()
            reply = stub.Lease(request, metadata=token)
            times.append((time.perf_counter() - started) * 1000 if reply.granted else float("inf"))

    with stack.control_plane.channel() as channel:
        thread = threading.Thread(target=lease, args=[LimitsStub(channel)])
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
    p50, p99 = statistics.median(times), statistics.quantiles(times, n=100, method="inclusive")[-1]
    print(f"  {len(times)} leases {when}: p50 {p50:.1f} ms, p99 {p99:.1f} ms, slowest {max(times):.1f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--database", choices=["sqlite", "postgresql"], help="By default, both.")
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    databases = [options.database] if options.database else ["sqlite", "postgresql"]
    slowest = max(measure(database, options.records, options.repeats) for database in databases)
    print(f"\nThe slowest median is {slowest:.0f} ms, and the target is {TARGET_MS} ms.")
    raise SystemExit(slowest >= TARGET_MS)


main()
