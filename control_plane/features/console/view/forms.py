"""What follows a form: it is acted on once however often it is pressed, and the next page says what came of it.

Both are kept in Redis, so that any replica can answer, and are encrypted under a secret that only the browser holds.
Neither is in an address, where Back or a bookmark would bring it up after it had stopped being true.
"""

import hashlib
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import msgspec
from redis.asyncio import Redis

from agent_reach.common.exact_json import digest
from control_plane.features.console.view.words import Tone
from control_plane.state.seal import Seal

FORM_KEPT = 30  # seconds
NOTE = "note:"  # starts the name of each card's note


class Feedback(msgspec.Struct):
    text: str
    tone: Tone = "good"
    place: str = ""  # where on the page it belongs; empty for the top
    notes: dict[str, str] = {}  # typed and not yet used, by field


class Answer(msgspec.Struct):
    """Where a form leads."""

    location: str
    feedback: Feedback | None = None
    session: str = ""  # the secret of a sign-in that it opened


class Forms:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis

    async def once(self, secret: str, form: Mapping[str, str], act: Callable[[], Awaitable[Answer]]) -> Answer:
        """A browser drops the answer to the first tap of two, so the second waits for that answer and is given it."""
        if not form.get("page_id"):
            return await act()
        (key, seal), pressed = _slot("answer", secret), digest(dict(form))
        async with self._redis.lock(
            f"{key}:{seal.name(pressed, '')}", timeout=FORM_KEPT, sleep=0.02, raise_on_release_error=False
        ):
            stored: Any = await self._redis.get(key)
            if stored:
                last_pressed, answer = msgspec.json.decode(seal.decrypt(stored), type=tuple[str, Answer])
                if last_pressed == pressed:
                    return answer
            answer = await act()
            await self._redis.set(key, seal.encrypt(msgspec.json.encode((pressed, answer))), ex=FORM_KEPT)
            return answer

    async def leave(self, secret: str, feedback: Feedback) -> None:
        key, seal = _slot("feedback", secret)
        await self._redis.set(key, seal.encrypt(msgspec.json.encode(feedback)), ex=FORM_KEPT)

    async def take(self, secret: str) -> Feedback | None:
        key, seal = _slot("feedback", secret)
        stored: Any = await self._redis.getdel(key)
        return msgspec.json.decode(seal.decrypt(stored), type=Feedback) if stored else None


def notes_in(form: Mapping[str, str]) -> dict[str, str]:
    return {name: note for name, note in form.items() if name.startswith(NOTE)}


def own_address(address: str) -> str:
    """An address that a form names, made relative so that it stays on this site."""
    return "/" + address.lstrip("/\\").removesuffix("?")


def _slot(kind: str, secret: str) -> tuple[str, Seal]:
    seal = Seal(hashlib.sha256(secret.encode()).digest())
    return f"reach:{{console}}:{kind}:{seal.name(kind, '')}", seal
