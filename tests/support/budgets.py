"""Calls that find the memory for replies taken."""

from contextlib import contextmanager

import pytest

from agent_reach.common.failure import Code, Failure
from agent_reach.core.limits.memory import Budget, Hold, held


class Impatient(Hold):
    def timeout(self):
        return 0


@contextmanager
def holding(budget):
    """As the sidecar does around each call."""
    token = held.set(hold := Impatient(budget=budget))
    try:
        yield hold
    finally:
        held.reset(token)
        hold.release()


async def needs_memory(call):
    """Checks that `call` is refused while others hold all memory. Returns its result once they have let go."""
    budget = Budget(2**24)
    other = Hold(budget=budget)
    assert budget.take(other, budget.size)
    assert budget.take(other, 2 * budget.largest)
    with holding(budget), pytest.raises(Failure) as raised:
        await call()
    assert raised.value.code == Code.OVERLOADED
    other.release()
    with holding(budget):
        result = await call()
    assert (budget.used, budget.overdraft) == (0, 0)
    return result
