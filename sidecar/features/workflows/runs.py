"""What a run has done, for its rollback."""

import secrets
from collections import Counter

from cachetools import LRUCache

from agent_reach.common.failure import Effect, Failure
from agent_reach.core.policy.end_users import access_label_for, belongs_to_another, scoped
from agent_reach.core.workflows.records import Compensation, Head, decode_note
from agent_reach.v1 import workflows_pb2 as pb
from sidecar.features.credentials.end_users import EndUsers
from sidecar.features.workflows.journal import Journal
from sidecar.pipeline.call import Call, Result
from sidecar.pipeline.runner import Runner
from sidecar.pipeline.table import Table

MAX_RUNS = 4096
MAX_LISTED = 100  # of one capability's calls
_OLDER = "The run has older actions. Call again for those."
_ANOTHERS = "Some of the run's actions were made with a different user token, and were not undone."


class Runs:
    """Actions with no undo are only counted, in memory, and not even that for an agent that has no undo at all."""

    def __init__(self, runner: Runner, table: Table, journal: Journal) -> None:
        self._runner, self._table, self._journal = runner, table, journal
        self._lasting: LRUCache[object, Counter[tuple[str, bool]]] = LRUCache(MAX_RUNS)
        table.listeners.append(self._look_at_plans)

    async def gather(self, call: Call, head: Head, request: pb.BeginWorkflowRequest, end_users: EndUsers) -> str:
        """Gives the rollback its end user's compensations and their notes. Returns words for what it leaves."""
        request.run = scoped(call.request.run_id, call.request.context)
        read = await self._journal.link.retry(self._journal.stub.ReadNotes, pb.ReadNotesRequest(run=request.run))
        for (name, unknown), count in self._lasting.get(_key(call), Counter()).items():
            head.compensations += [
                Compensation(secrets.token_hex(12), name, unknown=unknown) for _ in range(min(count, MAX_LISTED))
            ]
        left = set[str]()
        for stored in reversed(read.notes):
            note = decode_note(stored.content)
            access_label = access_label_for("", note.end_user)
            await end_users.check(
                call, *(compensation.undo for compensation in note.compensations), access_label=access_label
            )
            if belongs_to_another(access_label, call.end_user):
                left.add(_ANOTHERS)
                continue
            head.compensations += note.compensations
            if not note.pending:
                request.notes.append(stored.id)
        if read.more and (request.notes or not left):  # or calling again would only read the same notes
            left.add(_OLDER)
        return " ".join(sorted(left))

    def _look_at_plans(self) -> None:
        listeners = self._runner.on_answer
        if self._count not in listeners and any(plan.capability.undo for plan in self._table.plans.values()):
            listeners.append(self._count)

    def _count(self, call: Call, answer: Result | Failure) -> None:
        if not (call.action.was_sent_under_claim and call.request.run_id and call.plan) or call.plan.capability.undo:
            return
        if not call.fell_back and call.step_compensations is None:
            unknown = isinstance(answer, Failure) and answer.effect is not Effect.APPLIED
            self._lasting.setdefault(_key(call), Counter())[call.request.capability, unknown] += 1


def _key(call: Call) -> object:
    return call.request.run_id, frozenset(call.request.context.items())
