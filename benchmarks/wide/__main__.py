"""Times the features through each interface, at the usual size and at ten times that."""

import argparse
import os
import tempfile
from pathlib import Path

import uvloop

from benchmarks.calls.rig import Rig
from benchmarks.wide import catalogs, contention, crowds, memory, payloads, refusals

PARTS = {
    "payloads": payloads,
    "crowds": crowds,
    "contention": contention,
    "memory": memory,
    "catalogs": catalogs,
    "refusals": refusals,
}


async def run(part, folder):
    async with Rig(folder) as rig:
        await rig.start_upstream()
        await part.measure(rig)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all by default")
names = parser.parse_args().parts or PARTS
if unknown := [name for name in names if name not in PARTS]:
    parser.error(f"unknown part {', '.join(unknown)}; there are {', '.join(PARTS)}")
cores = os.sched_getaffinity(0)
for name in names:
    with tempfile.TemporaryDirectory(prefix="reach-bench-") as scratch:
        uvloop.run(run(PARTS[name], Path(scratch)))
    os.sched_setaffinity(0, cores)  # a rig keeps to one
print("growth: from the usual size to ten times that, so 10x is in step with the input.")
print("CPU: ms in the sidecar and the control plane. others: ms that another client's plain calls took, at 10x.")
