"""The entries that this sidecar is carrying out: those that it began, and those that it takes over."""

import asyncio
import contextlib
import logging

from agent_reach.common.background import Background
from agent_reach.common.failure import Failure
from agent_reach.core.workflows.outcome import summary_of
from agent_reach.core.workflows.records import decode_head
from agent_reach.v1 import workflows_pb2 as pb
from sidecar.features.audit.recorder import Recorder
from sidecar.features.workflows.execution import Execution, LostError
from sidecar.features.workflows.steps import Services
from sidecar.pipeline.call import Call, Request, Result

TEND_INTERVAL = 0.5

log = logging.getLogger(__name__)


class Engine:
    def __init__(self, services: Services, recorder: Recorder, background: Background) -> None:
        self.services = services
        self.executions: dict[str, Execution] = {}
        self.attended: set[str] = set()  # those whose first caller is still waiting
        self._journal, self._recorder, self._background = services.journal, recorder, background
        self._has_work = asyncio.Event()  # so that an agent with no workflow and no undo never asks
        services.table.listeners.append(self._look_at_plans)
        background.repeat(self._tend)

    def start(self, execution: Execution) -> None:
        self.executions[execution.id] = execution
        self._has_work.set()
        self._background.spawn(self._run(execution))

    async def _run(self, execution: Execution) -> None:
        try:
            await execution.run()
            if execution.id not in self.attended:
                self._record_end(execution)
        except LostError:
            log.warning("The workflow %s is no longer this sidecar's", execution.id)
        finally:
            del self.executions[execution.id]
            execution.news.set()

    def _record_end(self, execution: Execution) -> None:
        """A second audit record, with no cost, because the first could not say how it ended."""
        progress, head = execution.progress, execution.progress.head
        call = Call(Request(head.capability, {}, head.run_id, head.context), trace_id=head.trace_id, id=head.call_id)
        call.sequel, call.secrets = True, progress.secrets
        call.notes["workflow"], call.notes["workflow_state"] = execution.id, progress.state
        answer = Failure(progress.failed[1].code, summary_of(progress)) if progress.failed else Result(None)
        self._recorder.record(call, answer)

    def _look_at_plans(self) -> None:
        if any(plan.capability.steps or plan.capability.undo for plan in self.services.table.plans.values()):
            self._has_work.set()

    async def _tend(self) -> None:
        await self._has_work.wait()
        journal = self._journal
        if journal.link.connected and not self.services.runner.draining:
            with contextlib.suppress(Failure):
                tended = await journal.link.call(
                    journal.stub.Tend, pb.TendRequest(holder=journal.holder, held=self.executions)
                )
                for entry_id in tended.adopted:
                    self._background.spawn(self._adopt(entry_id, in_doubt=entry_id not in tended.untouched))
        await asyncio.sleep(TEND_INTERVAL)

    async def _adopt(self, entry_id: str, *, in_doubt: bool) -> None:
        """If this fails the lease lapses, and the entry is offered again."""
        with contextlib.suppress(Failure):
            request = pb.ReadWorkflowRequest(id=entry_id, whole=True)
            entry = await self._journal.link.call(self._journal.stub.Read, request)
            if entry.state == "running" and entry_id not in self.executions:
                log.info("Taking over the workflow %s", entry_id)
                head = decode_head(entry.head)
                self.start(Execution(self.services, entry_id, head, entry.events, None, in_doubt=in_doubt))
