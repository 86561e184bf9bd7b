"""How every feature gets a credential, reads a secret, or encrypts what it stores."""

import msgspec
from redis.asyncio import Redis

from agent_reach.catalog.credentials import CredentialSpec, NamedSecret, PassedToken, SecretSource
from agent_reach.common.background import Background
from agent_reach.connectors.base import Credential
from agent_reach.connectors.credentials import Delivery, fingerprint
from agent_reach.runtime.tokens import MasterKey
from control_plane.features.inbox.inbox import Inbox
from control_plane.features.registry.registry import Registry
from control_plane.features.vault.accounts import Accounts
from control_plane.features.vault.cipher import Cipher, EncryptedMirror
from control_plane.features.vault.keyring import Keyring, Replacement, Slot
from control_plane.features.vault.oauth import request_token
from control_plane.features.vault.renewal import Renewals, Token, hash_of
from control_plane.features.vault.shared_accounts import SharedAccounts
from control_plane.features.vault.sources import SecretClient, SecretError, Sources, VaultServer, checked
from control_plane.state.bus import Bus
from control_plane.state.connecting import FORMAT
from control_plane.state.redis import RedisReplicas
from control_plane.state.seal import Seal

LONGEST_EXCHANGE = 300.0  # so that a user who has lost access upstream soon loses it here


class Vault:
    """The methods raise `SecretError`, a `ValueError` whose text holds no secret."""

    def __init__(
        self,
        server: VaultServer,
        master_key: MasterKey,
        redis: Redis,
        bus: Bus,
        registry: Registry,
        inbox: Inbox,
        replicas: RedisReplicas | None = None,
    ) -> None:
        self._registry, self._master_key = registry, master_key
        self._http, self._reads = SecretClient(), Background()
        self._sources = Sources(server, self._http, self._reads)
        self.cipher = Cipher(master_key, redis)
        replacements = EncryptedMirror(redis, bus, self.cipher, "reach:{vault}:secrets", Replacement)
        tokens = EncryptedMirror(redis, bus, self.cipher, "reach:{vault}:tokens", Token)
        self._data_keys = EncryptedMirror(redis, bus, self.cipher, "reach:{vault}:keys", bytes)
        self.format = FORMAT  # the format to write, which is an earlier one while an older replica runs
        self._seals: dict[str, Seal] = {}
        self.stores = (replacements, tokens)
        self.keyring = Keyring(self._sources, replacements)
        replicas = replicas or RedisReplicas(redis)
        self.renewals = Renewals(redis, tokens, self.keyring, self._http, inbox, replicas)
        self.accounts = Accounts(redis, bus, replicas, self.cipher, lambda: self.seal("accounts"), self.keyring)
        self.shared_accounts = SharedAccounts(self.accounts, self._reads)

    async def secret(self, source: SecretSource) -> str:
        """The secret. Call this at each use: it is cheap, and that is how a changed secret is noticed."""
        await self._sources.catch_up(source)
        return self.peek_secret(source)

    def peek_secret(self, source: SecretSource) -> str:
        return self._sources.peek(source)

    async def data_key(self, purpose: str) -> bytes:
        """A key that outlives rotations of the master key, for digests that must stay comparable. Cheap to call."""
        while (key := self._data_keys.get(purpose)) is None:
            await self._data_keys.store_instead_of(purpose, None, self._master_key.derive(purpose))
        return key

    async def seal(self, purpose: str) -> Seal:
        """Encrypts under the purpose's data key. Cheap to call."""
        if purpose not in self._seals:
            self._seals[purpose] = Seal(await self.data_key(purpose), lambda: self.format == 1)
        return self._seals[purpose]

    async def credential(self, name: str, rejected: str = "") -> Credential:
        """The catalog's credential of that name. `rejected` is the `fingerprint` of a secret that was turned away."""
        spec = self.spec(name)
        if spec.per_user:
            raise SecretError(f"the credential {name} exists only for a call that has an end user's token")
        if spec.oauth2:
            if spec.also:
                await self.keyring.catch_up(spec)
            if spec.account:
                return self.bearer(name, spec, await self.shared_accounts.obtain(name, spec, rejected))
            return self.bearer(name, spec, (await self.renewals.obtain(name, spec, rejected)).secret)
        await self.keyring.catch_up(spec)
        if rejected and rejected == fingerprint(self._static(name, spec).secret):
            await self.keyring.catch_up(spec, doubted=True)
        return self._static(name, spec)

    async def exchange(self, name: str, user_token: str) -> Delivery:
        """A credential for one end user. Neither token is kept here."""
        spec = self.spec(name)
        assert spec.oauth2 is not None
        if spec.account:
            raise SecretError("this sidecar's release cannot use connected accounts")
        await self.keyring.catch_up(spec)
        issued = await request_token(
            self._http, spec.oauth2, {**self._secrets(name, spec), "subject_token": user_token}
        )
        return Delivery(self.bearer(name, spec, issued.access_token), min(issued.lifetime / 2, LONGEST_EXCHANGE))

    def peek(self, name: str, spec: CredentialSpec) -> Delivery:
        """What a sidecar can be told without waiting for any server."""
        try:
            if spec.per_user:
                self._secrets(name, spec)
                also = self._further(name, spec)
                delivery = Delivery(passed=_without_secret(spec.passed, also) if spec.passed else None)
            elif spec.account:
                delivery = Delivery(self.bearer(name, spec, self.shared_accounts.peek(name, spec)))
            elif spec.oauth2:
                delivery = Delivery(self.bearer(name, spec, self.renewals.peek(name, spec).secret))
            else:
                delivery = Delivery(self._static(name, spec))
        except SecretError as error:
            delivery = error.delivery
        if spec.account:
            revision = self.accounts.revisions.values.get(name, "")
            delivery = msgspec.structs.replace(delivery, account=spec.account, revision=revision)
        expiring = spec.renewed or spec.account == "shared"
        return msgspec.structs.replace(delivery, per_user=spec.per_user, spec_hash=hash_of(spec), expiring=expiring)

    async def replace(self, name: str, field: str, secret: str) -> None:
        spec = self.spec(name)
        fields = list(spec.sources)
        slot = Slot(name, spec, field or next(iter(fields), "secret"))
        if slot.field not in fields:
            raise SecretError(f"{name} has no {slot.field} (it has: {', '.join(fields) or 'no secret'})")
        secret = checked(secret, "the secret")
        if spec.renewed and slot.field == fields[0]:
            await self.renewals.replace(slot, secret)
        else:
            await self.keyring.catch_up(spec, doubted=True)
            await self.keyring.replace(slot, secret)

    def spec(self, name: str) -> CredentialSpec:
        if spec := self._registry.current.catalog.credentials.get(name):
            return spec
        raise SecretError(f"the catalog has no credential named {name!r}")

    async def close(self) -> None:
        await self.renewals.close()
        await self.accounts.close()
        await self._reads.close()
        await self._http.close()

    def _secrets(self, name: str, spec: CredentialSpec) -> dict[str, str]:
        return {field: self.keyring.choose(Slot(name, spec, field)).secret for field in spec.own_sources}

    def _static(self, name: str, spec: CredentialSpec) -> Credential:
        secret = self._secrets(name, spec)["secret"]
        if spec.basic:
            return Credential("basic", secret, spec.basic.username, also=self._further(name, spec))
        if named := spec.header or spec.query:
            return _named(named, bool(spec.header), secret, self._further(name, spec))
        return self.bearer(name, spec, secret)

    def bearer(self, name: str, spec: CredentialSpec, token: str) -> Credential:
        return Credential("bearer", token, also=self._further(name, spec))

    def _further(self, name: str, spec: CredentialSpec) -> tuple[Credential, ...]:
        choose = self.keyring.choose
        return tuple(_named(e.named, bool(e.header), choose(Slot(name, spec, e.field)).secret) for e in spec.also)


def _without_secret(passed: PassedToken, also: tuple[Credential, ...]) -> Credential:
    if name := passed.header or passed.query:
        return Credential("header" if passed.header else "query", "", name, passed.prefix, also)
    return Credential("bearer", "", also=also)


def _named(named: NamedSecret, is_header: bool, secret: str, also: tuple[Credential, ...] = ()) -> Credential:
    if " " in named.prefix and secret.lower().startswith(named.prefix.lower()):
        secret = secret[len(named.prefix) :]  # people copy a token with the word before it
    return Credential("header" if is_header else "query", secret, named.name, named.prefix, also)
