"""`reach-sidecar`."""

import contextlib
import os
import sys

from agent_reach.runtime.process import host
from sidecar.app.assembly import serving
from sidecar.app.settings import Settings

# Read by libraries as they load. Huge pages and a pool of BLAS threads would cost memory that nothing here uses.
# The HTTP client's allocator would also keep the buffers of large replies long after their use.
_FRUGAL = {
    "MIMALLOC_ALLOW_THP": "0",
    "MIMALLOC_PURGE_DELAY": "10",
    "NUMPY_MADVISE_HUGEPAGE": "0",
    "OPENBLAS_NUM_THREADS": "1",
}


def tune_process() -> None:
    os.environ.update(_FRUGAL)
    if sys.platform == "linux":
        # gRPC's and the HTTP client's threads would otherwise interrupt the event loop to hand it each single message.
        with contextlib.suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def main() -> None:
    tune_process()
    host("reach-sidecar", Settings, serving)
