"""Claims in Redis. The rules are in write.lua."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import msgspec
from redis.asyncio import Redis

from agent_reach.core.actions.attempts import attempt_of
from control_plane.features.actions import keyspace
from control_plane.features.actions.settlements import SETTLEMENTS_KEPT, Settlements
from control_plane.state.redis import RedisReplicas, load_script, server_time

RETENTION = 24 * 3600
# If the caller never got an action's outcome, an identical call within this time gets that outcome.
UNACKNOWLEDGED_FOR = 3600
LAPSE_GRACE = 2.0  # how long past its due time a claim waits for a settlement that is on its way
PAGE = 1000
DUPLICATES_SEARCHED = 100  # only the newest duplicates are searched

Effect: TypeAlias = Literal["applied", "none", "unknown"]
Timing: TypeAlias = Literal["prompt", "late", "concluded"]


class ClaimMetadata(msgspec.Struct, array_like=True):
    """What a claim was taken with. write.lua reads `keyless`, which must stay first."""

    keyless: bool
    agent: str
    fingerprint: str
    approvals: Sequence[str]
    sealed_key: bytes
    run: str = ""  # a keyed digest; empty for a call with no run


class Write(NamedTuple):
    kind: Literal["probe", "claim", "settle", "told"]  # as write.lua names them; "told" acknowledges an outcome
    number: int  # zero for a write that is harmless to repeat
    id: str
    token: str
    fingerprint: str
    approvals: Sequence[str] = ()
    arguments: tuple[str | int | bytes, ...] = ("", "", "", "")


class Sender(NamedTuple):
    name: str = ""
    answered: int = 0
    position: int = 0
    agent: str = ""


class Written(NamedTuple):
    position: int
    writes_lost: bool
    verdicts: list[tuple[int, str]]


@dataclass(frozen=True)
class StoredClaim:
    id: str
    state: Literal["running", "unknown", "done"]
    age: float  # seconds in that state
    token: str
    metadata: ClaimMetadata
    sealed_entry: bytes  # the audit entry, which is kept until the claim is done
    sealed_outcome: bytes

    @property
    def attempt(self) -> str:
        return attempt_of(self.id, self.token)

    def settlement(self, effect: Effect, entry: bytes = b"", sealed_outcome: bytes = b"") -> Write:
        """The write by which someone other than its holder settles the claim. Repeating it is harmless."""
        arguments = (effect, "concluded", entry, sealed_outcome)
        return Write("settle", 0, self.id, self.token, self.metadata.fingerprint, self.metadata.approvals, arguments)


_NOBODY = Sender()


class Claims:
    def __init__(self, redis: Redis, replicas: RedisReplicas | None = None) -> None:
        self.seen = 0  # the highest position that Redis has acknowledged to this replica
        self.replica = ""  # tells this replica's `seen` from the others'
        self.settlements = Settlements(redis)
        self._redis = redis
        self._write = load_script(redis, __file__, "write.lua", replicas)
        self._acknowledge_loss = load_script(redis, __file__, "acknowledge_loss.lua")
        self._mark = load_script(redis, __file__, "mark.lua")

    async def write(self, writes: Sequence[Write], sender: Sender = _NOBODY, *, settled_by: str = "") -> Written:
        """Makes the writes in order. An empty batch only checks that Redis has lost no earlier write."""
        keys = [keyspace.POSITIONS, keyspace.sender(sender.name), keyspace.RUNNING, keyspace.UNKNOWN, keyspace.JOURNAL]
        keys += (keyspace.REPORTERS, keyspace.CHECKS)
        arguments: list[Any] = [
            self.seen,
            sender.answered,
            sender.position,
            RETENTION * 1000,
            UNACKNOWLEDGED_FOR * 1000,
        ]
        arguments += (sender.agent, self.replica, SETTLEMENTS_KEPT * 1000, settled_by)
        for kind, number, action_id, token, fingerprint, approvals, own in writes:
            keys += (keyspace.claim(action_id), keyspace.duplicates(fingerprint), keyspace.settlements(action_id))
            keys += map(keyspace.approval, approvals)
            arguments += (kind, number, action_id, token, len(approvals), *own)
        while not (reply := await self._write(keys, arguments)):  # Redis is new, and some replica has yet to check it
            await asyncio.sleep(0.05)
        position, lost, *rest = reply
        self.seen = max(self.seen, position)
        return Written(position, bool(lost), list(zip(rest[::2], map(bytes.decode, rest[1::2]), strict=True)))

    async def approvers(self, write: Write) -> list[str]:
        """Who gave the approvals that a claim has used."""
        names: Any = [await self._redis.hget(keyspace.approval(slot), "decided_by") for slot in write.approvals]
        return [name.decode() for name in dict.fromkeys(names) if name]

    async def reporters(self) -> set[str]:
        """The agents whose actions are refused because one of their sidecars says that Redis lost writes."""
        agents: Any = await self._redis.smembers(keyspace.REPORTERS)
        return set(map(bytes.decode, agents))

    async def acknowledge_loss(self) -> bool:
        """Whether a loss was waiting to be acknowledged."""
        await self.write([])
        return bool(await self._acknowledge_loss([keyspace.POSITIONS, keyspace.REPORTERS], []))

    async def read(self, *ids: str) -> list[StoredClaim]:
        """The claims with these ids, without those that do not exist."""
        now = await server_time(self._redis)
        async with self._redis.pipeline(transaction=False) as pipeline:
            for action_id in ids:
                pipeline.hgetall(keyspace.claim(action_id))
            found = await pipeline.execute()
        return [_held(action_id, fields, now) for action_id, fields in zip(ids, found, strict=True) if fields]

    async def duplicates(self, fingerprint: str) -> list[StoredClaim]:
        return await self.read(*await duplicates_in(self._redis, keyspace.duplicates(fingerprint)))

    async def mark(self, name: str, value: str, replacing: str) -> str:
        """The value that stood in the way, or nothing if the mark was set."""
        standing: bytes = await self._mark([keyspace.mark(name)], [value, replacing, RETENTION])
        return standing.decode()

    async def unsettled(self) -> list[StoredClaim]:
        """The oldest unknown claims, then the running ones."""
        unknown: Any = await self._redis.zrange(keyspace.UNKNOWN, 0, PAGE - 1)
        running: Any = await self._redis.zrange(keyspace.RUNNING, 0, PAGE - 1)
        claims = await self.read(*dict.fromkeys(map(bytes.decode, unknown + running)))
        return [held for held in claims if held.state != "done"]

    async def lapse_overdue(self) -> None:
        """Records as unknown the claims whose holders have said nothing."""
        before = int((await server_time(self._redis) - LAPSE_GRACE) * 1000)
        overdue: Any = await self._redis.zrangebyscore(keyspace.RUNNING, "-inf", before, 0, PAGE)
        if overdue:
            claims = await self.read(*map(bytes.decode, overdue))
            await self.write([held.settlement("unknown") for held in claims if held.state == "unknown"])


async def duplicates_in(redis: Redis, key: str) -> list[str]:
    """The ids of the claims that block an identical call: open claims, then unacknowledged ones, newest first."""
    ids: Any = await redis.zrevrangebyscore(key, "+inf", await server_time(redis) * 1000, 0, DUPLICATES_SEARCHED)
    return [each.decode() for each in ids]


def _held(action_id: str, fields: dict[bytes, bytes], now: float) -> StoredClaim:
    state: Any = fields[b"state"].decode()
    since, due = int(fields[b"since"]) / 1000, int(fields[b"due"]) / 1000
    if state == "running" and now > due:
        state, since = "unknown", due
    return StoredClaim(
        action_id,
        state,
        max(0.0, now - since),
        fields[b"token"].decode(),
        msgspec.json.decode(fields[b"terms"], type=ClaimMetadata),
        fields[b"entry"],
        fields.get(b"outcome", b""),
    )
