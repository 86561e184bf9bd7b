"""The pages at which a person connects an account, and lists and disconnects their own.

A grant is finished only by the browser that began it, at the address of the credential that it began for. So neither a
forwarded link to the authorization server, nor another authorization server, can put an account in the wrong place.
"""

import time
from collections.abc import Awaitable, Callable, Mapping
from urllib.parse import urlsplit

import msgspec
from redis.asyncio import Redis
from starlette.responses import RedirectResponse, Response

from agent_reach.catalog.credentials import CredentialSpec
from agent_reach.connectors.credentials import CONSENT
from agent_reach.v1 import accounts_pb2 as pb
from control_plane.features.accounts.service import described
from control_plane.features.inbox.inbox import Inbox, notice_id
from control_plane.features.memory.memory import Memory
from control_plane.features.portal.app import Portal
from control_plane.features.portal.links import LIFETIME, Link, Links
from control_plane.features.portal.visit import Visit
from control_plane.features.registry.registry import Registry
from control_plane.features.vault.accounts import Account, key_of, server_of
from control_plane.features.vault.sources import SecretError
from control_plane.features.vault.vault import Vault

ACCOUNT_BYTES = 4096  # about what an account takes
_ASK_AGAIN = "Ask the assistant for a new link."


class _Grant(msgspec.Struct):
    """What is kept while the browser is at the authorization server."""

    state: str
    pending: Mapping[str, str]
    link: Link
    server: str
    scope: str


class AccountPages:
    """`record` leaves an audit record of what a person did, given the name of the change and the account."""

    def __init__(
        self,
        redis: Redis,
        vault: Vault,
        registry: Registry,
        links: Links,
        memory: Memory,
        inbox: Inbox,
        record: Callable[[str, pb.ConnectedAccount], Awaitable[None]],
    ) -> None:
        self._redis, self._vault, self._registry, self._links = redis, vault, registry, links
        self._memory, self._inbox, self._record = memory, inbox, record

    def add_to(self, portal: Portal) -> None:
        portal.link_pages[CONSENT] = self._consent
        portal.add("/", self._list, signed_in=True)
        portal.add("/callback/{credential}", self._callback)
        portal.add("/callback/{credential}/{issuer}", self._callback)

    async def _consent(self, visit: Visit, link: Link) -> Response:
        name = link.subject
        if (spec := self._spec(name)) is None:
            return visit.say("This account is not needed", "The assistant does not use it any more.", 410)
        assert spec.oauth2 is not None
        if visit.form is None:
            host = urlsplit(spec.oauth2.mcp_url or spec.oauth2.authorize_url).hostname
            return visit.show("connect.html", link=link, host=host)
        if visit.form.get("answer") != "continue":
            return await self._declined(visit, link)
        try:
            begun = await (await self._vault.accounts.grant(name, spec)).begin(f"{visit.url}/callback/{name}")
        except SecretError as error:
            return await self._failed(visit, link, error)
        grant = _Grant(begun.state, begun.pending, link, server_of(spec), spec.oauth2.scope)
        key, sealed = (
            await self._key(visit, name),
            (await self._vault.seal("portal")).encrypt(msgspec.json.encode(grant)),
        )
        async with self._memory.reserving(link.agent, len(sealed), key):
            await self._redis.set(key, sealed, ex=LIFETIME)
        return RedirectResponse(begun.url, 303)

    async def _callback(self, visit: Visit) -> Response:
        request, name = visit.request, visit.request.path_params["credential"]
        key, spec = await self._key(visit, name), self._spec(name)
        stored = await self._redis.get(key)
        content = (await self._vault.seal("portal")).decrypt(stored) if isinstance(stored, bytes) else b""
        grant = msgspec.json.decode(content, type=_Grant) if content else None
        is_own = grant and spec and (grant.state, grant.server) == (request.query_params.get("state"), server_of(spec))
        if not (grant and spec and is_own and await self._redis.delete(key)):
            text = f"It is too old, has been used, or was begun in another browser. {_ASK_AGAIN}"
            return visit.say("This request has ended", text, 410)
        link, person = grant.link, grant.link.person
        try:
            callback_url = f"{visit.url}{request.url.path}?{request.url.query}"
            tokens = await (await self._vault.accounts.grant(name, spec)).finish(grant.pending, callback_url)
        except SecretError as error:
            is_declined = error.code == "access_denied"
            return await (self._declined(visit, link) if is_declined else self._failed(visit, link, error))
        account = Account(person.id, person.name, name, grant.server, grant.scope, link.agent, time.time(), tokens)
        async with self._memory.reserving(link.agent, ACCOUNT_BYTES, key_of(person.id), under_way=True):
            await self._vault.accounts.connect(account)
        await self._links.settle(link.id, "connected")
        await self._record("Connected", described(account, spec))
        await self._inbox.dismiss(notice_id("credential", name))
        text = "You can close this page, and go back to the assistant." if link.agent else "You can close this page."
        return visit.say(f"{name} is connected", text, links={"Your accounts": "/"} if person.provider else {})

    async def _list(self, visit: Visit) -> Response:
        assert visit.person is not None
        accounts = await self._vault.accounts.of(visit.person.id)
        if visit.form is None:
            return visit.show(
                "accounts.html", accounts=[described(each, self._spec(each.credential)) for each in accounts]
            )
        for account in accounts:
            if account.credential == visit.form.get("disconnect"):
                await self._vault.accounts.disconnect([account], self._registry.current.catalog.credentials)
                await self._record("Disconnected", described(account, self._spec(account.credential)))
        return RedirectResponse(f"{visit.url}/", 303)

    async def _declined(self, visit: Visit, link: Link) -> Response:
        await self._links.settle(link.id, "declined")
        return visit.say("Nothing was connected", "You can close this page.")

    async def _failed(self, visit: Visit, link: Link, error: SecretError) -> Response:
        message = f"An account of {link.subject} could not be connected: {error}."
        await self._inbox.post("credential", link.subject, message)
        await self._links.settle(link.id, "failed")
        return visit.say("Nothing was connected", f"{message} The operator has been told.", 502)

    def _spec(self, name: str) -> CredentialSpec | None:
        spec = self._registry.current.catalog.credentials.get(name)
        return spec if spec and spec.account else None

    async def _key(self, visit: Visit, credential: str) -> str:
        """A browser has one grant under way for each credential, so it cannot fill Redis."""
        return f"reach:{{portal}}:grant:{(await self._vault.seal('portal')).name(visit.browser, credential)}"
