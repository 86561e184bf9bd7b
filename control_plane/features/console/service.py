"""Starts the console, and the `Console` service, which makes links to it."""

import grpc

from agent_reach.runtime.tokens import READERS, Identity
from agent_reach.v1 import console_pb2 as pb
from control_plane.app.core import Core
from control_plane.features.console.sessions import Sessions
from control_plane.state.rpc import Refusal, allow


async def install(core: Core) -> None:
    sessions, url = Sessions(core.redis, core.master_key, core.guard), ""
    if address := core.settings.console_listen:
        from agent_reach.runtime.web import serving_http
        from control_plane.features.console.app import console_app

        certificate = core.settings.certificate_for(address)
        url = f"{'https' if certificate else 'http'}://{address}"
        app = console_app(core, sessions)
        await core.cleanup.enter_async_context(serving_http("the console", app, address, certificate))
    core.services.add(pb, "Console", ConsoleService(sessions, url))


class ConsoleService:
    def __init__(self, sessions: Sessions, url: str) -> None:
        self._sessions, self._url = sessions, url

    @allow(*READERS)
    async def create_link(self, request: pb.CreateLinkRequest, caller: Identity) -> pb.SignInLink:
        if not self._url:
            message = "This control plane serves no console. Start it with --console-listen."
            raise Refusal(message, grpc.StatusCode.FAILED_PRECONDITION)
        url = request.console_url.strip().rstrip("/") or self._url
        if not url.startswith(("http://", "https://")):
            raise Refusal(f"The console's URL starts with https:// or http://, and {url!r} does not.")
        return pb.SignInLink(url=f"{url}/sign-in?code={await self._sessions.offer(caller)}")
