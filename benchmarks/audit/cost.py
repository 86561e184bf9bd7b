"""The CPU time that audit takes for one plain call, in the sidecar and in the control plane, on SQLite."""

import tempfile
import time
from pathlib import Path

import msgspec

from agent_reach.core.audit.record import Record
from agent_reach.core.policy.grants import Snapshot
from benchmarks.audit.history import AGENTS, CAPABILITIES, CATALOG, TICKET
from control_plane.features.audit.database import open_database
from control_plane.features.audit.store import AuditStore
from sidecar.features.audit.records import record_of
from sidecar.pipeline.call import AttemptNote, Call, Request, Result
from sidecar.pipeline.drafts import Drafts

BATCH, BATCHES = 1000, 100


class NoUpstreams:
    def get(self, *connector):
        return None


def finished(plan, number):
    call = Call(Request(plan.name, {"id": number}), plan=plan, cost=2000, admitted=True, catalog_version=1)
    call.attempts.append(AttemptNote(plan.name, "ok", 0.001, call.started))
    return call


def main():
    plan = Drafts(Snapshot(1, AGENTS[0], CATALOG), []).plan(CAPABILITIES[0], NoUpstreams())
    result, decoder = Result(None, data_json=TICKET.encode()), msgspec.json.Decoder(list[Record])
    sidecar, control_plane = [], []
    with tempfile.TemporaryDirectory() as folder:
        store = AuditStore(open_database("", Path(folder)))
        store.database.migrate()
        for number in range(BATCHES):
            calls = [finished(plan, each) for each in range(BATCH)]
            started = time.process_time()
            batch = msgspec.json.encode([record_of(call, result) for call in calls])
            sent = time.process_time()
            store.append(AGENTS[0], str(number), decoder.decode(batch))
            sidecar.append(sent - started)
            control_plane.append(time.process_time() - sent)
        size = sum(path.stat().st_size for path in Path(folder).iterdir()) / (BATCH * BATCHES)
    for name, times in [("sidecar", sidecar), ("control plane", control_plane)]:
        print(f"{name}: {sum(times) / BATCHES / BATCH * 1e6:.1f} µs a call")
    print(f"a record: {len(batch) // BATCH} bytes sent, {size:.0f} bytes stored")


main()
