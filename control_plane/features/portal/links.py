"""Links that an agent passes to one person, and that work once and briefly.

- Opening a link uses nothing up, since chat and mail programs open links too. The first browser that acts on it claims
  it, and it then opens in no other.
- An agent has one link for each person and subject, however often it asks.
- Redis holds a link encrypted, so reading Redis opens none.
"""

import hmac
import secrets
import time

import msgspec
from msgspec.structs import replace
from redis.asyncio import Redis

from agent_reach.common.background import wait_for_event
from agent_reach.common.exact_json import digest
from control_plane.features.memory.memory import Memory
from control_plane.features.vault.vault import Vault
from control_plane.state.bus import POLL_INTERVAL, Bus

LIFETIME = 600
TIME_TO_OPEN = 60  # a link with less than this left is not offered again


class Person(msgspec.Struct, frozen=True):
    id: str
    name: str  # for people to read
    provider: str = ""  # the identity provider at which they prove who they are; with none, holding the link is enough


class Link(msgspec.Struct, frozen=True):
    id: str
    secret: str
    agent: str  # empty for an operator's link
    kind: str
    person: Person
    subject: str
    expires: float
    browser: str = ""  # that has claimed it
    outcome: str = ""  # empty while it is pending


class Links:
    def __init__(self, url: str, redis: Redis, bus: Bus, vault: Vault, memory: Memory) -> None:
        self.url = url  # of the portal, and empty if none is served
        self._redis, self._bus, self._vault, self._memory = redis, bus, vault, memory

    def url_of(self, link: Link) -> str:
        return f"{self.url}/link/{link.id}{link.secret}"

    async def offer(self, agent: str, kind: str, person: Person, subject: str, lifetime: float = LIFETIME) -> Link:
        """Raises `NoRoomError` if the agent has used up its share of Redis."""
        link_id = (await self._vault.seal("portal")).name(agent, digest([kind, person.id, subject]))
        while True:
            stored, link = await self._read(link_id)
            if link and not (link.browser or link.outcome) and link.expires - time.time() > TIME_TO_OPEN:
                return link
            link = Link(link_id, secrets.token_hex(12), agent, kind, person, subject, time.time() + lifetime)
            if await self._write(stored, link):
                return link

    async def opened(self, code: str, browser: str) -> Link | None:
        """The pending link whose URL ends in `code`, unless another browser has claimed it."""
        code = code.rstrip(".,;:!)")  # a chat program may take the end of a sentence for a part of the link
        _, link = await self._read(code[: len(code) // 2])
        is_open = link and not link.outcome and link.browser in ("", browser)
        return (
            link if link and is_open and hmac.compare_digest((link.id + link.secret).encode(), code.encode()) else None
        )

    async def claim(self, link: Link, browser: str, at_least: float = LIFETIME) -> Link | None:
        """Keeps the link for one browser, which has `at_least` so long to finish. None if another came first."""
        while True:
            stored, current = await self._read(link.id)
            if current is None or current.secret != link.secret or current.outcome:
                return None
            if current.browser:
                return current if current.browser == browser else None
            claimed = replace(current, browser=browser, expires=max(current.expires, time.time() + at_least))
            if await self._write(stored, claimed):
                return claimed

    async def settle(self, link_id: str, outcome: str) -> None:
        """Ends a pending link, and tells those who wait for it."""
        while True:
            stored, link = await self._read(link_id)
            if link is None or link.outcome or await self._write(stored, replace(link, outcome=outcome)):
                return await self._bus.try_signal(_key(link_id))

    async def wait(self, link_id: str, seconds: float) -> Link | None:
        """The link, once it is settled or the time is up. None if it has expired."""
        deadline = time.monotonic() + seconds
        with self._bus.watching(_key(link_id)) as settled:
            while True:
                _, link = await self._read(link_id)
                if link is None or link.outcome or time.monotonic() >= deadline:
                    return link
                await wait_for_event(settled, min(deadline - time.monotonic(), POLL_INTERVAL))

    async def _read(self, link_id: str) -> tuple[bytes, Link | None]:
        stored = await self._redis.get(_key(link_id))
        if not isinstance(stored, bytes):
            return b"", None
        content = (await self._vault.seal("portal")).decrypt(stored)
        link = msgspec.json.decode(content, type=Link) if content else None
        return stored, link if link and time.time() < link.expires else None

    async def _write(self, stored: bytes, link: Link) -> bool:
        """False if Redis has come to hold something other than `stored`."""
        key, sealed = _key(link.id), (await self._vault.seal("portal")).encrypt(msgspec.json.encode(link))
        async with self._memory.reserving(link.agent, len(sealed), key):
            return await self._vault.cipher.swap(key, None, stored, sealed, expires=link.expires)


def _key(link_id: str) -> str:
    return f"reach:{{portal}}:link:{link_id}"
