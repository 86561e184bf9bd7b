"""Wires what the control plane does for end users: their connected accounts, and the portal."""

from functools import partial

from google.protobuf.empty_pb2 import Empty

from agent_reach.runtime.tokens import Identity, Role
from agent_reach.v1 import accounts_pb2
from control_plane.app.core import Core
from control_plane.features.accounts.service import AccountsService
from control_plane.features.approvals.service import CONFIRM
from control_plane.features.approvals.store import ApprovalStore

_PORTAL = Identity(Role.ADMIN, "portal", "", 0, 0)  # under which the audit log has what people did there


async def install_accounts(core: Core) -> None:
    service = AccountsService(core.vault, core.registry, core.deliveries, core.users, core.links)
    core.vault.accounts.revisions.listeners.append(core.deliveries.accounts_changed)
    core.vault.shared_accounts.listeners.append(core.deliveries.look)
    core.services.add(accounts_pb2, "Accounts", service)


async def install_portal(core: Core) -> None:
    if not (address := core.settings.portal_listen):
        return
    from agent_reach.runtime.web import serving_http
    from control_plane.features.accounts.pages import AccountPages
    from control_plane.features.approvals.page import confirmation_page
    from control_plane.features.portal.app import Portal
    from control_plane.features.sign_in import Cookies, SignIn

    async def record(change: str, account: accounts_pb2.ConnectedAccount) -> None:
        await core.services.record(_PORTAL, f"Accounts.{change}", account, Empty())

    url = core.links.url
    cookies = Cookies(url, await core.vault.seal("portal"))
    sign_in = SignIn(f"{url}/sign-in/", cookies, core.registry, core.vault, core.users)
    core.cleanup.push_async_callback(sign_in.close)
    portal = Portal(core.links, cookies, sign_in)
    AccountPages(core.redis, core.vault, core.registry, core.links, core.memory, core.inbox, record).add_to(portal)
    approvals = ApprovalStore(core.redis, await core.vault.seal("actions"), core.inbox)
    portal.link_pages[CONFIRM] = partial(confirmation_page, approvals)
    certificate = core.settings.certificate_for(address)
    await core.cleanup.enter_async_context(serving_http("the portal", portal.app(), address, certificate))
