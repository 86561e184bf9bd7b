"""Arranges a run's records as a tree."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from agent_reach.common import exact_json
from agent_reach.v1.audit_pb2 import CallTree, TraceRequest
from control_plane.features.audit.database import Rows
from control_plane.features.audit.search import MAX_TREE, related
from control_plane.features.audit.sequels import described

MAX_BYTES = 16 * 2**20


def tree_of(engine: sa.Engine, request: TraceRequest) -> CallTree:
    """The tree of a run or a trace, which has no node if there is none. It blocks, and so is called from a thread."""
    tree, ids = _tree(engine, *related(engine, request.id))
    if tree.truncated and request.record_id and request.record_id not in ids:
        tree, _ = _tree(engine, *related(engine, request.id, request.record_id))
        tree.truncated = True
    return tree


def _tree(engine: sa.Engine, own: Rows, others: Rows) -> tuple[CallTree, set[int]]:
    """The tree of a run's `own` calls, with those of the `others` that were made for one of them; and their ids."""
    tree = CallTree(truncated=max(len(own), len(others)) > MAX_TREE)
    start, size = min((row.time_us for row in own), default=0), 0
    placed = list(_depth_first(own[:MAX_TREE], others))
    for (depth, row), shown in zip(placed, described(engine, [row for _, row in placed]), strict=True):
        record, offset = exact_json.dumps(shown), max(0, row.time_us - start)  # two clocks may differ
        size += len(record)
        if size > MAX_BYTES or len(tree.nodes) == MAX_TREE:
            tree.truncated = True
            break
        tree.nodes.add(depth=depth, offset_us=offset, latency_us=row.latency_us, record_json=record)
        tree.duration_us = max(tree.duration_us, offset + row.latency_us)
        tree.cost_micros += max(0, row.cost_micros - row.nested_micros)
    return tree, {row.id for _, row in placed[: len(tree.nodes)]}


def _depth_first(own: Rows, others: Rows) -> Iterator[tuple[int, Any]]:
    first: dict[tuple[str, str], Any] = {}
    children = defaultdict(list)
    everything = sorted([*own, *others], key=lambda row: (row.time_us, row.id))
    for row in everything:
        first.setdefault((row.trace_id, row.call_id), row)
    for row in everything:
        original = first[row.trace_id, row.call_id]  # a sequel goes under the call that it is about
        parent = first.get((row.trace_id, row.parent_id)) if original is row else original
        if parent is not None and row.call_id:
            children[parent.id].append(row)
    own_ids = {row.id for row in own}
    below = {row.id for row in _reached(own, children, own_ids)}
    seen: set[int] = set()
    # The second round finds only calls that name each other as parents.
    for root in [*(row for row in own if row.id not in below), *own]:
        waiting = [(0, root)]
        while waiting:
            depth, row = waiting.pop()
            if row.id not in seen:
                seen.add(row.id)
                yield depth, row
                waiting += [(depth + 1, child) for child in reversed(children[row.id])]


def _reached(own: Rows, children: dict[int, list[Any]], own_ids: set[int]) -> Iterator[Any]:
    """Every record that is below one of the run's own."""
    waiting = list(own)
    while waiting:
        for child in children[waiting.pop().id]:
            yield child
            if child.id not in own_ids:
                waiting.append(child)
