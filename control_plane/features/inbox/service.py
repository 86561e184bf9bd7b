"""The `Inbox` service."""

import os

import grpc
import msgspec

from agent_reach.common.clock import rfc3339
from agent_reach.runtime.tokens import APPROVERS, READERS, Identity, Role
from agent_reach.v1 import inbox_pb2 as pb
from control_plane.app.core import Core
from control_plane.features.inbox.inbox import Inbox, Notice
from control_plane.features.inbox.webhook import Webhook
from control_plane.state.rpc import Refusal, allow

SIDECAR_KINDS = ("audit", "breaker", "connector", "drift")  # the others raise alerts or offer decisions


async def install(core: Core) -> None:
    core.services.add(pb, "Inbox", InboxService(core.inbox))
    core.background.repeat(core.alarms.keep_posted)
    core.fleet.status_problems.append(lambda: core.alarms.messages(failures=True))
    core.fleet.status_notes.append(lambda: core.alarms.messages(failures=False))
    if url := core.settings.inbox_webhook.strip():
        webhook = Webhook(core.inbox, url, os.environ.get("REACH_INBOX_WEBHOOK_SECRET", "").strip())
        core.inbox.has_webhook = True
        core.duties.run("inbox-webhook", webhook.run)


class InboxService:
    def __init__(self, inbox: Inbox) -> None:
        self._inbox = inbox

    @allow(Role.AGENT)
    async def post(self, request: pb.Notice, caller: Identity) -> pb.Posted:
        if request.kind not in SIDECAR_KINDS:
            raise Refusal(f"A sidecar's notice is of one of these kinds: {', '.join(SIDECAR_KINDS)}.")
        await self._inbox.post_for_sidecar(request.kind, request.subject[:300], request.message, caller.name)
        return pb.Posted()

    @allow(*READERS)
    async def list(self, request: pb.ListNoticesRequest, caller: Identity) -> pb.Notices:
        notices = await self._inbox.notices()
        return pb.Notices(notices=[_message(notice) for notice in notices if request.kind in ("", notice.kind)])

    @allow(*APPROVERS)
    async def dismiss(self, request: pb.Notice, caller: Identity) -> pb.Notice:
        notice = await self._inbox.dismiss(request.id)
        if notice is None:
            raise Refusal(f"No open notice has the id {request.id!r}.", grpc.StatusCode.NOT_FOUND)
        return _message(notice)


def _message(notice: Notice) -> pb.Notice:
    return pb.Notice(**msgspec.structs.asdict(notice) | {"time": rfc3339(notice.time)})
