"""Keeps an agent's claims and outcomes within its share of Redis.

With no room, a new claim is refused and a large outcome is stored without its data. No claim is ever dropped.
"""

from collections.abc import Sequence
from typing import Any, cast

from redis.asyncio import Redis

from agent_reach.core.actions.outcomes import without_data
from control_plane.features.actions import keyspace
from control_plane.features.actions.claims import Sender, Write
from control_plane.features.memory.ledger import LARGE_OUTCOME
from control_plane.features.memory.memory import Memory
from control_plane.features.memory.shares import Account
from control_plane.state.redis import NoRoomError, load_script
from control_plane.state.seal import Seal

NO_ROOM = 6  # write.lua's verdict on a claim that `admitted` has given no due time
CLAIM_BYTES = 1024  # what Redis takes for a claim, beside its record and its outcome
EVICTED_AT_A_TIME = 8 * 2**20
_SMALL = LARGE_OUTCOME - 64  # an outcome of this size is still not large once it is encrypted


class Charges:
    def __init__(self, redis: Redis, seal: Seal, memory: Memory) -> None:
        self._redis, self._seal, self._memory = redis, seal, memory
        self._evict = load_script(redis, __file__, "evict.lua")

    async def fitted(self, agent: str, outcome: bytes) -> bytes:
        """The outcome to store: whole if evicting older outcomes makes room, and otherwise without its data."""
        if len(outcome) <= _SMALL or await self._memory.make_room(Account("outcomes", agent), len(outcome)):
            return outcome
        return _shortened(outcome)

    def admitted(self, agent: str, write: Write, *, under_way: bool) -> Write:
        """The write to make. A claim that has no room becomes a look-up of an earlier, identical claim.

        Raises `NoRoomError` for any other write, if even the overdraft is used up.
        """
        size = len(write.token) + sum(len(each) for each in write.arguments if isinstance(each, bytes))
        if write.kind == "settle":
            entry, outcome = cast(tuple[bytes, bytes], write.arguments[2:])
            self._memory.admit(agent, size - (len(outcome) if len(outcome) > LARGE_OUTCOME else 0), under_way=True)
            self._memory.add_backlog(agent, len(entry))
        if write.kind != "claim" or not write.id:
            return write
        try:
            self._memory.admit(agent, size + CLAIM_BYTES, under_way=under_way)
        except NoRoomError:
            return write._replace(arguments=("", write.arguments[1], "", ""))
        return write

    def charge(self, sender: Sender, writes: Sequence[Write]) -> None:
        keys = [keyspace.sender(sender.name)] if sender.name else []
        for write in writes:
            if write.id and write.kind != "probe":
                keys += keyspace.claim(write.id), keyspace.duplicates(write.fingerprint)
        self._memory.charge(Account("records", sender.agent), *keys)

    def charge_settlement(self, agent: str, action_id: str) -> None:
        self._memory.charge(Account("records", agent), keyspace.settlements(action_id))

    async def evict(self, account: Account, size: int) -> None:
        if not (keys := await self._memory.ledger.oldest(account, min(size, EVICTED_AT_A_TIME))):
            return
        async with self._redis.pipeline(transaction=False) as reads:
            for key in keys:
                reads.hmget(key, ["token", "outcome"])
            claims: Any = await reads.execute()
        arguments: list[bytes] = []
        for token, sealed in claims:
            arguments += token or b"", self._seal.encrypt(_shortened(self._seal.decrypt(sealed or b"")))
        await self._evict(keys, arguments)
        self._memory.charge(account, *keys)


def _shortened(outcome: bytes) -> bytes:
    short = without_data(outcome)
    return short if len(short) <= _SMALL else b""
