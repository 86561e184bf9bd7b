"""Calls that find the memory for replies taken."""

from contextlib import contextmanager

import pytest

from agent_reach.common.failure import Code, Failure
from agent_reach.runtime.memory import MemoryPool, Reservation, current_reservation


class Impatient(Reservation):
    def timeout(self):
        return 0


@contextmanager
def holding(pool):
    """As the sidecar does around each call."""
    token = current_reservation.set(reservation := Impatient(pool=pool))
    try:
        yield reservation
    finally:
        current_reservation.reset(token)
        reservation.release()


async def needs_memory(call):
    """Checks that `call` is refused while others hold all memory. Returns its result once they have let go."""
    pool = MemoryPool(2**24)
    other = Reservation(pool=pool)
    assert pool.take(other, pool.size)
    assert pool.take(other, 2 * pool.largest)
    with holding(pool), pytest.raises(Failure) as raised:
        await call()
    assert raised.value.code == Code.OVERLOADED
    other.release()
    with holding(pool):
        result = await call()
    assert (pool.used, pool.overdraft) == (0, 0)
    return result
