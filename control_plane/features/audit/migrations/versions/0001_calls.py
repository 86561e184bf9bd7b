"""Calls, the batches that they came in, and their tallies."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    serial = sa.BigInteger().with_variant(sa.Integer, "sqlite")
    op.create_table(
        "calls",
        sa.Column("id", serial, primary_key=True),
        *_columns(sa.BigInteger, "time_us cost_micros latency_us nested catalog_version attempts wait_us upstream_us"),
        *_columns(sa.BigInteger, "nested_micros tokens_saved shown_bytes"),
        *_columns(sa.Text, "agent run_id capability status code kind trace_id call_id parent_id grants recipe"),
        *_columns(sa.Text, "params context details shown replies"),
    )
    op.create_index("calls_by_time", "calls", ["time_us", "id", "agent", "capability", "status", "code"])
    op.create_index("calls_by_run", "calls", ["run_id", "time_us"])
    op.create_index("calls_by_trace", "calls", ["trace_id"])
    op.create_table("batches", sa.Column("id", sa.Text, primary_key=True), *_columns(sa.BigInteger, "time_us"))
    op.create_index("batches_by_time", "batches", ["time_us"])
    op.create_table("unfolded", sa.Column("id", serial, primary_key=True), *_columns(sa.LargeBinary, "tallies"))
    op.create_table(
        "tallies",
        *_columns(sa.BigInteger, "step_us start_us nested admitted"),
        *_columns(sa.Text, "agent capability"),
        *_columns(sa.LargeBinary, "tally"),
        sa.PrimaryKeyConstraint("step_us", "start_us", "agent", "capability", "nested"),
    )


def _columns(kind: Any, names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names.split()]
