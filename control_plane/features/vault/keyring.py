"""Which secret a credential uses: its source's, or one that replaced it.

An operator or a rotating authorization server can replace a secret. The replacement remembers every value of the source
that it supersedes, and yields only to a value never seen before. So a restart, or a replica that has an older
environment, never brings back a refresh token that is spent.
"""

from contextlib import suppress
from typing import NamedTuple

import msgspec

from agent_reach.catalog.credentials import CredentialSpec, SecretSource
from agent_reach.common.exact_json import digest
from agent_reach.connectors.credentials import fingerprint
from control_plane.features.vault.cipher import EncryptedMirror
from control_plane.features.vault.sources import SecretError, Sources, describe

SUPERSEDED_KEPT = 100


class Replacement(msgspec.Struct, frozen=True):
    secret: str
    supersedes: tuple[str, ...]  # fingerprints


class Slot(NamedTuple):
    """One secret of one credential."""

    name: str
    spec: CredentialSpec
    field: str

    @property
    def source(self) -> SecretSource | None:
        return self.spec.sources[self.field]

    @property
    def key(self) -> str:
        """The slot's key names the OAuth client too, so that no catalog change sends its secret to another server."""
        oauth2 = self.spec.oauth2
        client = digest([oauth2.token_url or oauth2.issuer, oauth2.client_id]) if oauth2 else ""
        return f"{self.name}/{self.field}/{client}"


class Choice(NamedTuple):
    secret: str
    origin: str
    seen: tuple[str, ...]  # fingerprints of what its source has held


class Keyring:
    """The reads raise `SecretError`."""

    def __init__(self, sources: Sources, replacements: EncryptedMirror[Replacement]) -> None:
        self._sources, self.replacements = sources, replacements

    def choose(self, slot: Slot) -> Choice:
        replacement = self.replacements.get(slot.key)
        seen = replacement.supersedes if replacement else ()
        try:
            if slot.source is None:
                raise SecretError(f"it has no {slot.field} yet (give it with `reach credentials set {slot.name}`)")
            secret = self._sources.peek(slot.source)
        except SecretError:
            if replacement is None:
                raise
        else:
            if replacement is None or fingerprint(secret) not in seen:
                return Choice(secret, describe(slot.source), (*seen, fingerprint(secret))[-SUPERSEDED_KEPT:])
        return Choice(replacement.secret, "Redis", seen)

    async def catch_up(self, spec: CredentialSpec, *, doubted: bool = False) -> None:
        for source in filter(None, spec.sources.values()):
            await self._sources.catch_up(source, doubted=doubted)
        if doubted:
            await self.replacements.reload()

    def seen(self, slot: Slot) -> tuple[str, ...]:
        """What a replacement made now would supersede, even if the last one can no longer be read."""
        with suppress(SecretError):
            return self.choose(slot).seen
        with suppress(SecretError):
            return (fingerprint(self._sources.peek(slot.source)),) if slot.source else ()
        return ()

    async def replace(self, slot: Slot, secret: str) -> None:
        await self.replacements.store(slot.key, Replacement(secret, self.seen(slot)))
