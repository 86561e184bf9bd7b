"""The `Accounts` service.

A sidecar's word for who its user is counts for nothing here. It sends the user's proof, which is verified again. The
one exception is a credential with `account: unverified_user`, whose accounts are kept apart by agent and context.
"""

import time
from collections.abc import AsyncIterator

import grpc
import msgspec

from agent_reach.catalog.credentials import CredentialSpec
from agent_reach.common.clock import rfc3339
from agent_reach.common.exact_json import digest
from agent_reach.common.failure import Code, Failure
from agent_reach.common.problems import suggest
from agent_reach.connectors.credentials import CONSENT, Consent, Delivery
from agent_reach.runtime.tokens import READERS, Identity, Role
from agent_reach.v1 import accounts_pb2 as pb
from control_plane.features.portal.links import Links, Person
from control_plane.features.registry.registry import Registry
from control_plane.features.users.service import Users
from control_plane.features.vault.accounts import SHARED, Account, NotConnectedError, Step
from control_plane.features.vault.delivery import Deliveries
from control_plane.features.vault.sources import SecretError
from control_plane.features.vault.vault import Vault
from control_plane.state.rpc import Refusal, allow

LONGEST_KEPT = 300.0  # seconds for which a sidecar may keep a token
LONGEST_WAIT = 30.0
LONGEST_NAME = 200

_NO_PORTAL = "the control plane serves no page at which to connect an account (start it with --portal-listen)"


class AccountsService:
    def __init__(self, vault: Vault, registry: Registry, deliveries: Deliveries, users: Users, links: Links) -> None:
        self._vault, self._registry, self._deliveries = vault, registry, deliveries
        self._users, self._links = users, links

    @allow(Role.AGENT)
    async def obtain(self, request: pb.ObtainAccountRequest, caller: Identity) -> pb.ObtainedAccount:
        try:
            name = self._deliveries.credential_of(caller.name, request.connector)
            spec = self._vault.spec(name)
            person = await self._person(caller.name, request.holder)
            if spec.account != "unverified_user" and not (spec.account == "verified_user" and person.provider):
                raise SecretError(f"{name} is for verified users, and this agent has no identity_provider")
            delivery = await self._delivery(caller.name, person, name, spec, request.rejected)
            self._deliveries.credential_of(caller.name, request.connector)  # the catalog may have changed meanwhile
        except SecretError as error:
            delivery = error.delivery
        return pb.ObtainedAccount(delivery_json=msgspec.json.encode(delivery))

    @allow(Role.AGENT)
    async def await_consent(self, request: pb.AwaitConsentRequest, caller: Identity) -> pb.ConsentState:
        try:
            person = await self._person(caller.name, request.holder)
        except SecretError as error:
            raise Refusal(f"The end user could not be verified: {error}.") from None
        link = await self._links.wait(request.id, 0)
        if link and (link.kind, link.agent, link.person.id) == (CONSENT, caller.name, person.id):
            link = await self._links.wait(request.id, min(request.timeout_ms / 1000, LONGEST_WAIT))
            return pb.ConsentState(state=link.outcome or "pending" if link else "expired")
        return pb.ConsentState(state="expired")

    @allow(*READERS)
    async def list(self, request: pb.AccountFilter, caller: Identity) -> AsyncIterator[pb.ConnectedAccount]:
        async for account in self._matching(request):
            yield described(account, self._spec_of(account))

    @allow(Role.ADMIN)
    async def connect(self, request: pb.ConnectAccountRequest, caller: Identity) -> pb.ConsentLink:
        shared = [name for name, spec in self._registry.current.catalog.credentials.items() if spec.account == SHARED]
        if request.name not in shared:
            message = f"No credential named {request.name!r} has `account: shared`. Users connect their own."
            raise Refusal(f"{message} {suggest(request.name, shared)}", grpc.StatusCode.NOT_FOUND)
        try:
            consent = await self._offer("", Person(SHARED, ""), request.name)
        except SecretError as error:
            raise Refusal(f"No link was made: {error}.", grpc.StatusCode.FAILED_PRECONDITION) from None
        return pb.ConsentLink(url=consent.url, expires=consent.expires)

    @allow(Role.ADMIN)
    async def disconnect(self, request: pb.AccountFilter, caller: Identity) -> pb.DisconnectedAccounts:
        if not (request.name or request.user):
            raise Refusal("Name a credential, a user or both.")
        accounts = [account async for account in self._matching(request)]
        await self._vault.accounts.disconnect(accounts, self._registry.current.catalog.credentials)
        return pb.DisconnectedAccounts(count=len(accounts))

    async def _person(self, agent: str, holder: pb.AccountHolder) -> Person:
        entry = self._registry.current.catalog.agents.get(agent)
        if not (entry and entry.identity_provider):
            if not (name := holder.context.get("user")):
                raise SecretError("the call names no user", user_refused=True)
            return Person(digest(["unverified", agent, dict(holder.context)]), name[:LONGEST_NAME])
        try:
            user = await self._users.verify(agent, holder.proof)
        except Failure as failure:
            is_down = failure.code == Code.UNAVAILABLE
            raise SecretError(failure.message.rstrip("."), transient=is_down, user_refused=not is_down) from None
        return Person(user.id, user.context["user"][:LONGEST_NAME], entry.identity_provider)

    async def _delivery(self, agent: str, person: Person, name: str, spec: CredentialSpec, rejected: str) -> Delivery:
        try:
            account = await self._vault.accounts.obtain(person.id, name, spec, rejected)
        except NotConnectedError:
            return Delivery(consent=await self._offer(agent, person, name))
        lifetime = min(max(account.due - time.time(), 0.0), LONGEST_KEPT)
        return Delivery(self._vault.bearer(name, spec, account.tokens.access), lifetime)

    async def _offer(self, agent: str, person: Person, credential: str) -> Consent:
        if not self._links.url:
            raise SecretError(_NO_PORTAL)
        link = await self._links.offer(agent, CONSENT, person, credential)
        return Consent(self._links.url_of(link), link.id, rfc3339(link.expires))

    async def _matching(self, wanted: pb.AccountFilter) -> AsyncIterator[Account]:
        async for account in self._vault.accounts.all():
            if wanted.name in ("", account.credential) and wanted.user in ("", account.user, account.owner):
                yield account

    def _spec_of(self, account: Account) -> CredentialSpec | None:
        return self._registry.current.catalog.credentials.get(account.credential)


def described(account: Account, spec: CredentialSpec | None) -> pb.ConnectedAccount:
    problem = account.setback.reason if account.setback else ""
    if not (spec and account.fits(spec)):
        problem = "its credential has changed in the catalog"
    elif not problem and account.next_step(time.time()) is Step.ASK:
        problem = "it needs consent again"
    return pb.ConnectedAccount(
        name=account.credential,
        user=account.user,
        user_id=account.owner,
        agent=account.agent,
        connected=rfc3339(account.connected),
        problem=problem,
    )
