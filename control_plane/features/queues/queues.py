"""Named queues that deliver at least once.

- A message is stored once for each id, and a group reads messages in the order in which they were stored.
- A member calls `settle` to join, and again at least every `LEASE` seconds. What it holds when it leaves or falls
  silent goes to the others, before anything newer.
- After `MAX_FAILURES` failed deliveries a message becomes a dead letter, for a person to retry or discard.
- Whatever a group misses is reported by `gap` on its next delivery.
- A queue keeps less than its retention asks for if its share of Redis's memory is smaller.
- Every call may be repeated after a lost reply, on any replica.
- Redis sees only ids and labels, as digests. Messages, positions, groups' descriptions and faults are encrypted.
"""

import base64
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from functools import lru_cache
from typing import Any

from redis.asyncio import Redis

from agent_reach.common import exact_json
from agent_reach.common.background import wait_for_event
from agent_reach.common.built_ins import mailbox_of
from control_plane.features.memory.memory import Memory
from control_plane.features.memory.shares import MESSAGES_PART, QUEUES, Account, Demand, account_of_queue
from control_plane.features.queues.messages import (
    MAILBOX_RETENTION,
    DeadLetter,
    Delivery,
    Fault,
    Member,
    Message,
    Retention,
    queue_of,
)
from control_plane.features.registry.version import Version
from control_plane.state.bus import Bus
from control_plane.state.redis import NoRoomError, RedisReplicas, load_script, server_time
from control_plane.state.seal import Seal

LEASE = 5.0
MAX_FAILURES = 5
MAX_DEAD_LETTERS = 1000
MAX_DEAD_BYTES = 64 * 2**20
MAX_REASON_LENGTH = 500
MIN_IDS_KEPT = 100_000
IDS_ALWAYS_KEPT = 100  # however small the share, so that an append can be repeated
ID_BYTES = 160
MESSAGE_BYTES = 32  # what Redis takes for a message, beside its labels and data
_EVERYTHING = Retention(2**40, 2**40, 2**30)
_SEALED_LINE = b"sealed:"
_KEY_LOST = "It is encrypted under a key that was lost."

_is_cursor = re.compile(r"\d{1,15}-\d{1,15}", re.ASCII).fullmatch


class Queues:
    def __init__(
        self,
        redis: Redis,
        replicas: RedisReplicas | None,
        bus: Bus,
        seal: Callable[[], Awaitable[Seal]],
        memory: Memory,
    ) -> None:
        # Given the queue, the member, and whether its group is held up for lack of room among the dead letters.
        self.on_dead_letter: list[Callable[[str, Member, bool], Awaitable[None]]] = []
        self._redis, self._seal, self._memory = redis, seal, memory
        self._bus = bus
        self._append = load_script(redis, __file__, "append.lua", replicas)
        self._consume = load_script(redis, __file__, "consume.lua")
        self._decide = load_script(redis, __file__, "decide.lua")
        memory.evictors |= dict.fromkeys(QUEUES, self._shrink)

    async def append(
        self, queue: str, messages: Sequence[Message], keep: Retention, *, position: bytes = b"", gap: bool = False
    ) -> int:
        """Returns how many messages were new. The writer's `position` is stored with them, and a `gap` before them.

        Raises `NoRoomError` while Redis is full, or if one message is larger than the queue's room.
        """
        if self._memory.shares.is_full:
            raise self._memory.refusal()
        account, limits = account_of_queue(queue), self._limits(queue, keep)
        if any(len(each.data) > self._capacity(queue)[0] for each in messages):
            raise NoRoomError("The message is larger than its queue's share of the control plane's Redis.")
        self._memory.expect(account, sum(len(each.data) for each in messages))
        close = (await self._seal()).encrypt_marked
        fields = [field for data, id, labels in messages for field in (id and _word(id), _words(labels), close(data))]
        position = close(position)
        keys = _keys(queue, "stream", "meta", "seen")
        added: int = await self._append(keys, [*limits, position, int(gap), *fields])
        self._memory.charge(account, *keys)
        if added:
            await self._bus.try_signal(queue)
        return added

    async def position(self, queue: str) -> bytes:
        stored: Any = await self._redis.hget(_keys(queue, "meta")[0], "position")
        return (await self._seal()).decrypt_marked(stored or b"")

    async def settle(
        self, queue: str, member: Member, acks: Collection[str] = (), faults: Sequence[Fault] = (), leave: bool = False
    ) -> None:
        """Any member may acknowledge what its group was given. `leave` gives back the rest, with no failure counted."""
        seal = await self._seal()
        fields: list[object] = []
        for cursor, reason, final in faults:
            text = " ".join(reason[:MAX_REASON_LENGTH].split()).encode()
            fields += cursor, line_of(seal, text), MAX_FAILURES if final else 1
        about, cursors = line_of(seal, exact_json.encode(member.about)), " ".join(filter(_is_cursor, acks))
        await self._run("settle", queue, member, about, member.start, int(leave), cursors, *fields)

    async def take(self, queue: str, member: Member, turn: int, count: int, wait: float = 0.0) -> list[Delivery]:
        """Up to `count` messages, waiting for the first. Increase `turn` after receiving some, and only then."""
        give_up = time.monotonic() + wait
        with self._bus.watching(queue) as woken:
            while True:
                unfinished, taken = await self._run("take", queue, member, turn, count, *map(_words, member.wanted))
                if taken or not (unfinished or time.monotonic() < give_up):
                    return await self._opened(queue, member, taken)
                if not unfinished:
                    await wait_for_event(woken, give_up - time.monotonic())

    async def search(
        self, queue: str, wanted: Sequence[Collection[str]], after: str, wait: float
    ) -> tuple[list[Delivery], str]:
        """Messages past a cursor that have the labels, and the cursor to go on from. No group is involved."""
        choices, give_up = [set(_words(labels).encode().split()) for labels in wanted], time.monotonic() + wait
        found: list[Delivery] = []
        seal = await self._seal()
        with self._bus.watching(queue) as woken:
            while not found and time.monotonic() < give_up:
                entries: Any = await self._redis.xrange(_keys(queue, "stream")[0], f"({after}", count=32)
                for cursor, fields in entries:
                    after, (labels, _, data) = cursor.decode(), fields[b"m"].partition(b"\n")
                    if all(each.intersection(labels.split()) for each in choices) and (
                        data := seal.decrypt_marked(data)
                    ):
                        found.append(Delivery(after, data, 0, False))
                if not entries:
                    await wait_for_event(woken, give_up - time.monotonic())
        return found, after

    async def cursor_before(self, seconds: float) -> str:
        """The cursor just before the messages of the last `seconds`."""
        return f"{max(int((await server_time(self._redis) - seconds) * 1000), 0)}-0"

    async def dead_letter_keys(self, queue: str) -> list[str]:
        keys: Any = await self._redis.hkeys(_keys(queue, "dead")[0])
        return sorted((key.decode() for key in keys), key=lambda key: int(key.rpartition("-")[2]))

    async def dead_letters(self, queue: str) -> AsyncIterator[DeadLetter]:
        seal = await self._seal()
        for key in await self.dead_letter_keys(queue):
            stored: Any = await self._redis.hget(_keys(queue, "dead")[0], key)
            if stored:
                milliseconds, about, reason, data = stored.split(b"\n", 3)
                about, reason = exact_json.loads(_text_of(seal, about) or "{}"), _text_of(seal, reason)
                yield DeadLetter(key, int(milliseconds) / 1000, about, reason, seal.decrypt_marked(data))

    async def decide(self, queue: str, key: str, *, retry: bool) -> bool:
        """Discards a dead letter, or delivers it again to its own group. False if it is gone already."""
        group, cursor = key.split(" ")
        keys = _keys(queue, "meta", "dead", f"group:{group}", f"ready:{group}")
        found = await self._decide(keys, [key, cursor, int(retry)])
        self._memory.charge(account_of_queue(queue), *_keys(queue, "dead"))
        await self._bus.try_signal(queue)
        return bool(found)

    async def _shrink(self, account: Account, _: int) -> None:
        """Trims a queue whose share has fallen since it was last appended to."""
        keys = _keys(account.owner, "stream", "meta", "seen")
        await self._append(keys, [*self._limits(account.owner, _EVERYTHING), "", 0])
        self._memory.charge(account, *keys)

    def _limits(self, queue: str, keep: Retention) -> list[int]:
        """The most messages, their bytes, their age in ms, and the most ids."""
        for_messages, for_ids = self._capacity(queue)
        return [
            min(keep.max_count, for_ids // MESSAGE_BYTES),
            min(keep.max_bytes, for_messages),
            max(int(keep.seconds * 1000), 1),
            min(max(keep.max_count, MIN_IDS_KEPT), max(for_ids // ID_BYTES, IDS_ALWAYS_KEPT)),
        ]

    def _capacity(self, queue: str) -> tuple[int, int]:
        """The bytes that the queue's messages may take, and those that its ids and dead letters may each take."""
        share = self._memory.shares.of(account_of_queue(queue))
        return int(share * MESSAGES_PART), int(share * (1 - MESSAGES_PART) / 2)

    async def _opened(self, queue: str, member: Member, taken: list[Any]) -> list[Delivery]:
        seal = await self._seal()
        opened = [
            Delivery(at.decode(), seal.decrypt_marked(data), failed, bool(gap)) for at, data, failed, gap in taken
        ]
        if unreadable := [Fault(each.cursor, _KEY_LOST, final=True) for each in opened if not each.data]:
            await self.settle(queue, member, faults=unreadable)
        return [each for each in opened if each.data]

    async def _run(self, operation: str, queue: str, member: Member, *arguments: object) -> tuple[bool, list[Any]]:
        dead_bytes = min(MAX_DEAD_BYTES, self._capacity(queue)[1])
        common = [operation, member.group, member.name, int(LEASE * 1000), MAX_FAILURES, MAX_DEAD_LETTERS, dead_bytes]
        freed, dead_lettered, stalled, unfinished, deliveries = await self._consume(
            [*_keys(queue, "stream", "meta", "dead"), *keys_of_group(queue, member.group)], [*common, *arguments]
        )
        if dead_lettered:
            self._memory.charge(account_of_queue(queue), *_keys(queue, "dead"))
        if freed:
            await self._bus.try_signal(queue)
        for listener in self.on_dead_letter if dead_lettered or stalled else ():
            await listener(queue, member, bool(stalled))
        return bool(unfinished), deliveries


@lru_cache(maxsize=1)
def demand_of(version: Version) -> Demand:
    """The memory that a catalog's subscriptions and mailboxes ask for, and how many agents share the rest."""
    catalog = version.catalog
    kept = {
        name: capability.events.keep.megabytes * 2**20
        for name, capability in catalog.capabilities.items()
        if capability.kind == "subscription"
    }
    if any(agent.writes_to for agent in catalog.agents.values()):
        kept |= dict.fromkeys(map(mailbox_of, catalog.agents), MAILBOX_RETENTION.max_bytes)
    queues = {account_of_queue(queue_of(name)): int(size / MESSAGES_PART) for name, size in kept.items()}
    return Demand(len(catalog.agents), queues)


def keys_of_group(queue: str, group: str) -> list[str]:
    """What a group keeps, which is charged to its reader and not to the queue."""
    return _keys(queue, *(f"{part}:{group}" for part in ("group", "held", "ready", "members")))


def line_of(seal: Seal, content: bytes) -> bytes:
    """The content, encrypted and with no line break, because line breaks separate the fields of a dead letter."""
    if seal.writes_format_1() and not is_sealed_line(content):
        return content
    return _SEALED_LINE + base64.b64encode(seal.encrypt(content))


def is_sealed_line(line: bytes) -> bool:
    return line.startswith(_SEALED_LINE)


def _text_of(seal: Seal, line: bytes) -> str:
    """The text of a line, which is in the clear if a script wrote it."""
    if is_sealed_line(line):
        line = seal.decrypt(base64.b64decode(line.removeprefix(_SEALED_LINE)))
    return line.decode()


def _keys(queue: str, *parts: str) -> list[str]:
    return [f"reach:{{queue:{queue}}}:{part}" for part in parts]


def _word(text: str) -> str:
    """A digest of the text, which has a fixed length and no space."""
    return exact_json.digest(text)


def _words(texts: Collection[str]) -> str:
    return " ".join(map(_word, texts))
