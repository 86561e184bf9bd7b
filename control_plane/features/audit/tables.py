"""The audit database's tables, as the migrations leave them."""

from sqlalchemy import BigInteger, Column, Index, Integer, LargeBinary, MetaData, Table, Text

from agent_reach.core.audit.record import Record

metadata = MetaData()

_SERIAL = BigInteger().with_variant(Integer, "sqlite")

calls = Table(
    "calls",
    metadata,
    Column("id", _SERIAL, primary_key=True),
    Column("agent", Text, nullable=False),
    *(
        Column(name, Text if kind is str else BigInteger, nullable=False)
        for name, kind in Record.__annotations__.items()
    ),
    # An index for each filter would cost every call. This one holds them all, so a search reads no row in vain.
    Index("calls_by_time", "time_us", "id", "agent", "capability", "status", "code"),
    Index("calls_by_run", "run_id", "time_us"),
    Index("calls_by_trace", "trace_id"),
)

# A batch is sent until its receipt arrives, and so may come twice.
batches = Table(
    "batches",
    metadata,
    Column("id", Text, primary_key=True),
    Column("time_us", BigInteger, nullable=False),
    Index("batches_by_time", "time_us"),
)

# Each batch's tallies, until they are folded into `tallies`.
unfolded = Table(
    "unfolded",
    metadata,
    Column("id", _SERIAL, primary_key=True),
    Column("tallies", LargeBinary, nullable=False),
)

tallies = Table(
    "tallies",
    metadata,
    Column("step_us", BigInteger, primary_key=True),
    Column("start_us", BigInteger, primary_key=True),
    Column("agent", Text, primary_key=True),
    Column("capability", Text, primary_key=True),
    Column("nested", BigInteger, primary_key=True),
    Column("admitted", BigInteger, nullable=False),
    Column("tally", LargeBinary, nullable=False),
)
