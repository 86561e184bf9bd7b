"""Writes audit records and their tallies. Every method blocks, and so is called from a thread."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import groupby

import msgspec
import sqlalchemy as sa

from agent_reach.core.audit.record import Record
from agent_reach.core.audit.secrets import CatalogSecrets
from control_plane.features.audit.database import Database, storable
from control_plane.features.audit.tables import batches, calls, tallies, unfolded
from control_plane.features.audit.tally import MINUTE, STEPS, Tally, by_minute, kept_since

PRUNED_AT_ONCE = 2000
FOLDED_AT_ONCE = 500

_COLUMNS = ("agent", *Record.__struct_fields__)
_KEY = tallies.primary_key.columns


class AuditStore:
    def __init__(self, database: Database, clock: Callable[[], float] = time.time) -> None:
        self.database, self.engine = database, database.engine
        self.is_known: Callable[[str], bool] = lambda capability: True
        self.secrets: Callable[[], CatalogSecrets] = lambda: CatalogSecrets({})
        self.retention_us = 0  # zero keeps every record
        self._clock = clock
        self._new_batch = database.insert(batches).on_conflict_do_nothing().returning(batches.c.id)
        upsert = database.insert(tallies)
        sums = {"admitted": upsert.excluded.admitted, "tally": upsert.excluded.tally}
        self._put_tally = upsert.on_conflict_do_update(index_elements=_KEY, set_=sums)

    @property
    def now_us(self) -> int:
        return int(self._clock() * 1e6)

    @property
    def kept_since_us(self) -> int:
        return max(0, self.now_us - self.retention_us) if self.retention_us else 0

    def append(self, agent: str, batch_id: str, records: Sequence[Record]) -> None:
        """Stores a batch, unless it is stored already."""
        agent, secrets = storable(agent), self.secrets()
        for record in records:
            if record.context or not record.kind:
                secrets.mask(record)
            if "\0" in record.run_id or "\0" in record.capability or "\0" in record.code:
                record.run_id, record.capability = storable(record.run_id), storable(record.capability)
                record.code = storable(record.code)
        rows = [(agent, *fields) for fields in map(msgspec.structs.astuple, records)]
        sums = [(agent, *key, tally.encode()) for key, tally in by_minute(records, self.is_known).items()]
        batch = {"id": f"{agent}/{storable(batch_id)}", "time_us": self.now_us}
        with self.engine.begin() as connection:
            if connection.execute(self._new_batch, batch).first():
                self.database.load(connection, calls, _COLUMNS, rows)
                connection.execute(unfolded.insert(), {"tallies": msgspec.msgpack.encode(sums)})

    def fold(self) -> bool:
        """Adds batches' tallies to those of each step, and says whether more are waiting.

        Done for many batches at once, this costs a small batch next to nothing, and writers share no row.
        """
        with self.engine.begin() as connection:
            self.database.take_turn(connection)
            some = unfolded.c.id.in_(sa.select(unfolded.c.id).limit(FOLDED_AT_ONCE))
            taken = connection.execute(unfolded.delete().where(some).returning(unfolded.c.tallies)).scalars().all()
            if sums := self._by_step(taken):
                self._add_stored(connection, sums)
                rows = [
                    dict(zip(_KEY.keys(), key, strict=True), admitted=tally.admitted, tally=tally.encode())
                    for key, tally in sums.items()
                ]
                connection.execute(self._put_tally, rows)
        return len(taken) == FOLDED_AT_ONCE

    def prune(self, before_us: int) -> bool:
        """Deletes some of what is older, and says whether to go on. A batch's id outlasts its records."""
        for table in (calls, batches):
            with self.engine.begin() as connection:
                old = sa.select(table.c.id).where(table.c.time_us < before_us).limit(PRUNED_AT_ONCE)
                delete = table.delete().where(table.c.id.in_(old.with_for_update(skip_locked=True)))
                if connection.execute(delete).rowcount:
                    return True
        with self.engine.begin() as connection:
            self.database.take_turn(connection)
            for step in STEPS:
                ended = tallies.c.start_us <= max(before_us, kept_since(step, self.now_us)) - step
                connection.execute(tallies.delete().where(tallies.c.step_us == step, ended))
        return False

    def _by_step(self, taken: Sequence[bytes]) -> dict[tuple[int, int, str, str, int], Tally]:
        horizons = [(step, kept_since(step, self.now_us)) for step in STEPS]
        sums: dict[tuple[int, int, str, str, int], Tally] = defaultdict(Tally)
        for batch in taken:
            for agent, minute, capability, nested, encoded in msgspec.msgpack.decode(batch):
                tally, start = Tally.decode(encoded), minute * MINUTE
                for step, horizon in horizons:
                    if start >= horizon:
                        sums[step, start - start % step, agent, capability, nested].add(tally)
        return sums

    def _add_stored(self, connection: sa.Connection, sums: dict[tuple[int, int, str, str, int], Tally]) -> None:
        for (step, start), group in groupby(sorted(sums), lambda key: key[:2]):
            _, _, agents, names, _ = map(set, zip(*group, strict=True))
            near = [tallies.c.agent.in_(agents), tallies.c.capability.in_(names)]
            stored = sa.select(*_KEY, tallies.c.tally).filter_by(step_us=step, start_us=start).where(*near)
            for row in connection.execute(stored):
                if tally := sums.get(tuple(row[:-1])):
                    tally.add(Tally.decode(row.tally))
