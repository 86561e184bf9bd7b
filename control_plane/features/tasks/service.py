"""The `Tasks` service."""

import asyncio
import re
import time

from agent_reach.common import exact_json
from agent_reach.common.background import Background
from agent_reach.common.failure import Code, Failure, invalid_params, unavailable
from agent_reach.common.providers import CANCELLED, Terms, denial
from agent_reach.core.policy.end_users import scoped
from agent_reach.runtime.tokens import Identity, Role
from agent_reach.v1 import relay_pb2 as pb
from agent_reach.v1.provide_pb2 import Answer, Invocation
from control_plane.features.inbox.inbox import MORE, Inbox, notice_id
from control_plane.features.memory.memory import Memory
from control_plane.features.providers.calls import Admission
from control_plane.features.providers.router import Router
from control_plane.features.providers.sessions import unsent
from control_plane.features.tasks.handshake import Agreement, Handshake
from control_plane.features.tasks.orphans import NOTICE
from control_plane.features.tasks.store import Record, TaskStore
from control_plane.state.redis import NoRoomError
from control_plane.state.rpc import Refusal, allow

LONGEST_WAIT = 2.0  # how long one request may wait, so that no request holds up a shutdown
_is_id = re.compile(r"[0-9a-f]{32}").fullmatch


class TasksService:
    def __init__(
        self,
        admission: Admission,
        router: Router,
        tasks: TaskStore,
        handshake: Handshake,
        memory: Memory,
        inbox: Inbox,
        background: Background,
    ) -> None:
        self._admission, self._router, self._tasks, self._handshake = admission, router, tasks, handshake
        self._memory, self._inbox, self._background = memory, inbox, background

    @allow(Role.AGENT)
    async def hand(self, request: pb.HandRequest, caller: Identity) -> pb.Task:
        task, began, wait = request.invocation, time.monotonic(), request.wait_ms / 1000
        try:
            Terms.read(task.terms_json)
            if not _is_id(task.id):
                raise ValueError("A task's id is 32 hex digits.")
            receiver = await self._admission.admit(caller.name, task, wait, task=True)
            if request.fingerprint and not request.repeat:
                await self._check_for_duplicates(caller.name, request.fingerprint)
            self._memory.admit(caller.name, request.ByteSize())
        except NoRoomError as error:
            return pb.Task(answer=denial(unavailable(str(error))))
        except ValueError as error:
            raise Refusal(str(error)) from None
        except Failure as failure:
            return pb.Task(answer=denial(failure))
        task.run_id = task.run_id or task.id
        agreement = await self._handshake.agree(task, receiver, request.confirm, wait)
        if isinstance(agreement, Answer):
            return pb.Task(answer=agreement)
        spent = time.monotonic() - began
        if len(task.lineage.hops) > 1:  # the sender has a deadline of its own
            allowed = min(agreement.terms.deadline, task.lineage.time_left_ms / 1000 - spent)
        else:
            allowed = agreement.terms.deadline
        try:
            await self._admission.allow_time(receiver, task, allowed)
        except Failure as failure:
            return pb.Task(answer=denial(failure))
        awaited = 0 if request.background else wait - spent
        await asyncio.shield(self._background.spawn(self._start(request, receiver, agreement, allowed, awaited)))
        return self._reply_for(await self._tasks.ended(task.id, min(awaited, LONGEST_WAIT)))

    @allow(Role.AGENT)
    async def follow(self, request: pb.FollowRequest, caller: Identity) -> pb.Task:
        holder = scoped(caller.name, request.context)
        if request.abandon and _is_id(request.id):
            await self._tasks.forestall(request.id, caller.name, holder, unsent("the control plane was interrupted"))
        record = await self._tasks.read(request.id) if _is_id(request.id) else None
        if record is None or record.holder.decode() != holder:
            return self._reply_for(None)
        if request.cancel:
            await self._tasks.update(request.id, record.instance.decode(), "running", cancel=1)
        return self._reply_for(await self._tasks.ended(request.id, min(request.wait_ms / 1000, LONGEST_WAIT)))

    async def _check_for_duplicates(self, sender: str, fingerprint: str) -> None:
        """Raises `Failure`. Identical tasks cannot race here, since each holds its claim until it is recorded."""
        for task, record in (await self._tasks.duplicates(sender, fingerprint)).items():
            handle = f"task-{task}"
            if record.state == b"running":
                message = "An identical task is still running, so this one was not sent."
                raise Failure(Code.IN_PROGRESS, message, f'Do not repeat it. Call reach.wait with job "{handle}".')
            if record.state == b"unknown" and await self._is_in_inbox(handle, sender):
                message = "An identical task was sent before, and no answer came. This one was not sent."
                raise Failure(Code.OUTCOME_UNKNOWN, message, "Do not repeat it. A person has been told.")

    async def _is_in_inbox(self, handle: str, sender: str) -> bool:
        """Whether the task has an open notice, or may be among those that its sender's summary notice stands for."""
        return any([await self._inbox.is_open(notice_id(NOTICE, subject, sender)) for subject in (handle, MORE)])

    async def _start(
        self, request: pb.HandRequest, receiver: str, agreed: Agreement, allowed: float, awaited: float
    ) -> None:
        task = request.invocation
        task.step, task.replaced, task.terms_json = Invocation.STEP_RUN, agreed.replaced, exact_json.dumps(agreed.terms)
        task.lineage.time_left_ms = max(int(allowed * 1000), 1)
        if await self._tasks.open(task, receiver, agreed.instance.name, awaited, request.fingerprint):
            # If the task is lost on the way, its lease lapses.
            answer = await self._router.ask(agreed.instance, task)
            if answer.kind == Answer.KIND_UNSENT:
                await self._tasks.update(task.id, agreed.instance.name, "ended", answer=answer.SerializeToString())

    def _reply_for(self, record: Record | None) -> pb.Task:
        if record is None:
            return pb.Task(answer=denial(invalid_params("job: no task has this handle. One is kept for a day.")))
        answer = Answer.FromString(record.answer) if record.answer else Answer(kind=Answer.KIND_RUNNING)
        instance, name = record.instance.decode(), record.capability.decode()
        if record.state != b"running" and answer.kind != Answer.KIND_REFUSED and answer.code != CANCELLED:
            self._router.score(instance, name).note(answer.kind == Answer.KIND_RESULT, record.took)
        terms, replaced = record.terms.decode(), bool(record.replaced)
        return pb.Task(answer=answer, capability=name, terms_json=terms, instance=instance, replaced=replaced)
