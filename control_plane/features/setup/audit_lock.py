"""Finds replicas that keep the audit in different databases, where each would show its part as the whole.

Replicas hold one lock in Redis together, in the name of their database. A replica that takes over a volume, as in an
upgrade, has its predecessor's name, and the lock of one that has gone lapses within seconds.
"""

import asyncio
import fcntl
import secrets
import time
from pathlib import Path

from redis.asyncio import Redis

from control_plane.state.leader import HOLD, RENEWAL, lock_script

LOCK = "reach:{meta}:audit-database"
SPLIT = (
    "Another control plane replica keeps the audit in another database, so each would show only its own part of it. "
    "Give every replica the same --audit-url. To run as it is, give --accept-risk split-audit."
)


class AuditLock:
    def __init__(self, redis: Redis, audit_url: str, state_dir: Path) -> None:
        self._hold = lock_script(redis)
        self.is_shared = bool(audit_url)  # whether other replicas can reach this database
        self._database = "postgresql" if audit_url else _name_of_sqlite(state_dir)

    async def hold(self) -> bool:
        """Takes or renews the lock. False while a replica with another database holds it."""
        return bool(await self._hold([LOCK], [self._database, int(HOLD * 1000)]))

    async def acquire(self) -> bool:
        """Waits for as long as the lock can outlive its holder."""
        give_up = time.monotonic() + HOLD + RENEWAL
        while not await self.hold():
            if time.monotonic() > give_up:
                return False
            await asyncio.sleep(0.1)
        return True


def _name_of_sqlite(state_dir: Path) -> str:
    """A name for the SQLite database, which is made up once and kept beside it."""
    with (state_dir / "audit.id").open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        if not (name := file.read()):
            file.write(name := secrets.token_hex(8))
        return name
