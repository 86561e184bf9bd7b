"""The notes in which a sidecar tells the control plane of a run. They name each value by a digest."""

import hashlib
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import NamedTuple

from agent_reach.common.exact_json import Json, digest
from agent_reach.core.untrusted.calls import Sent
from agent_reach.core.untrusted.marks import Mark
from agent_reach.core.untrusted.values import MAX_VALUE_LENGTH, exact, loose, scalars_in
from agent_reach.v1 import untrusted_pb2 as pb

MAX_NOTED_VALUES = 5000  # of one result or call
DIGEST_BYTES = 8


class Run(NamedTuple):
    name: str
    is_named: bool = True  # otherwise it stands for several, so that no value becomes trusted in it
    scope: str = ""  # of the context. Marks hold under every context, but one end user's trust is not another's.

    @classmethod
    def of(cls, run_id: str, context: Mapping[str, str]) -> "Run":
        """Calls with no run id that have one context may all be one conversation."""
        return cls(digest([run_id or dict(context)]), bool(run_id), digest(dict(context)))

    def note(self, marks: Iterable[Mark] = ()) -> pb.HistoryNote:
        listed = [pb.RunMark(kind=kind, name=name) for kind, name in marks]
        return pb.HistoryNote(run=self.name, is_brief=not self.is_named, marks=listed)

    def digest_of(self, value: Json) -> bytes:
        return _digest(b"trusted", self.scope + exact(value))


def add_trusted(note: pb.HistoryNote, run: Run, fields: Json) -> None:
    """A truth value says nothing of where it came from, so only a person can make one trusted."""
    values = (each for each in scalars_in(fields) if not isinstance(each, bool))
    short = dict.fromkeys(each for each in values if not isinstance(each, str) or len(each) <= MAX_VALUE_LENGTH)
    note.trusted.extend(run.digest_of(each) + _digest(b"sent", loose(each)) for each in islice(short, MAX_NOTED_VALUES))


def add_sent(note: pb.HistoryNote, sent: Sent, *, is_action: bool) -> None:
    lasting, passing = (sent.whole, sent.words - sent.whole) if is_action else (set(), sent.whole | sent.words)
    note.overflows = max(len(lasting), len(passing)) > MAX_NOTED_VALUES
    if not note.overflows:
        note.stored.extend(_digest(b"sent", each) for each in lasting)
        note.sent.extend(_digest(b"sent", each) for each in passing)


def _digest(purpose: bytes, text: str) -> bytes:
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=DIGEST_BYTES, person=purpose).digest()
