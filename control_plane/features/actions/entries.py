"""An audit record while it is kept in Redis, encrypted."""

import time
from types import SimpleNamespace
from typing import Any, Self

import msgspec

from agent_reach.common import exact_json
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.core.audit.record import SEQUEL, Record
from control_plane.features.audit.readable import readable
from control_plane.state.rpc import Refusal
from control_plane.state.seal import Seal

_record_decoder = msgspec.json.Decoder(Record)

MAX_NOTE_LENGTH = 1000
NOT_APPLIED = "NOT_APPLIED"  # the code in the audit record of an action that turned out to have had no effect


class Entry(msgspec.Struct, array_like=True):
    agent: str
    record: Record

    @classmethod
    def sent_by(cls, agent: str, record: bytes) -> Self:
        try:
            return cls(agent, _record_decoder.decode(record))
        except ValueError as error:
            raise Refusal(f"The record is malformed: {error}") from None

    @classmethod
    def decode(cls, stored: bytes, seal: Seal) -> Self | None:
        """None if nothing is stored, or if the entry's encryption key is lost."""
        encoded = seal.decrypt_marked(stored)
        return msgspec.json.decode(encoded, type=cls) if encoded else None

    @classmethod
    def blank(cls, agent: str) -> Self:
        """Stands in for an entry whose encryption key is lost."""
        return cls(agent, Record(0, "", "", "", "", 0, 0, "", "{}", "", ""))

    def encode(self, seal: Seal) -> bytes:
        return seal.encrypt_marked(msgspec.json.encode(self))

    def readable(self) -> JsonObject:
        row: Any = SimpleNamespace(agent=self.agent, **msgspec.structs.asdict(self.record))
        return readable(row)

    def sequel(self, status: str, code: str, **details: Json) -> "Entry":
        """A record of what was decided about this call, just now. The call's cost stays with its own record."""
        record = msgspec.structs.replace(
            self.record,
            time_us=time.time_ns() // 1000,
            status=status,
            code=code,
            cost_micros=0,
            latency_us=0,
            details=exact_json.dumps(details),
            kind=SEQUEL,
            attempts=0,
            upstream_us=0,
        )
        return Entry(self.agent, record)
