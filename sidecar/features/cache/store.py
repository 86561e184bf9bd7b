"""Results kept in memory, bounded in bytes. Each is held encoded, so that no reader can change it for the next."""

import dataclasses
import hashlib
import time
from collections.abc import Hashable
from typing import NamedTuple

from cachetools import TLRUCache

from agent_reach.common import exact_json
from agent_reach.runtime.memory import decoded
from sidecar.pipeline.call import Call, Result

LARGEST_SHARE = 4  # one result takes at most a quarter, so that it cannot push out all the rest
_OVERHEAD = 800  # bytes that Python spends on an entry, its key and its bookkeeping


class Kept(NamedTuple):
    data: bytes
    rest: Result  # without its data
    time: float  # on the monotonic clock
    lifetime: float
    mark: int  # its owner's

    @classmethod
    def of(cls, result: Result, lifetime: float, mark: int = 0) -> "Kept":
        rest = dataclasses.replace(result, data=None, reply=None, encoding=None)
        return cls(result.encoded(), rest, time.monotonic(), lifetime, mark)

    async def result(self, what: str) -> Result:
        """A copy, whose summary says what it is and how old."""
        data = await decoded(self.data, exact_json.loads)
        note = f"{what}, {time.monotonic() - self.time:.0f} s old."
        summary = f"{note} {self.rest.summary}".rstrip()
        return dataclasses.replace(self.rest, data=data, summary=summary)


class Store:
    def __init__(self, max_bytes: int) -> None:
        self._largest = max_bytes // LARGEST_SHARE
        self._entries: TLRUCache[Hashable, Kept] = TLRUCache(
            max_bytes, lambda _, kept, now: now + kept.lifetime, getsizeof=_size
        )

    def get(self, key: Hashable) -> Kept | None:
        return self._entries.get(key)

    def put(self, key: Hashable, kept: Kept) -> None:
        self.drop(key)
        if _size(kept) <= self._largest:
            self._entries[key] = kept

    def drop(self, key: Hashable) -> None:
        self._entries.pop(key, None)


def key_of(call: Call) -> Hashable:
    """The same for the same parameters and end user, until the catalog changes anything that bears on the result."""
    assert call.plan is not None
    credential_hash = call.plan.upstream and call.plan.upstream.delivered.spec_hash
    question = exact_json.canonical([call.params, call.request.context, call.user_key, credential_hash])
    # A standing is never used again once its plan is replaced, even if the catalog is rolled back.
    return call.plan.standing, call.request.all_pages, hashlib.sha256(question).digest()


def _size(kept: Kept) -> int:
    return len(kept.data) + _OVERHEAD
