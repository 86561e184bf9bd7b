"""The keys that identity providers publish. Each replica reads them for itself, and holds them in memory.

- They are read again every few minutes, so a key that its issuer withdraws stops being trusted.
- A token with an unknown key has them read again, but no flood of such tokens makes that more than once a second.
- While an issuer is away, the keys that were last read stand.
"""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from agent_reach.catalog.identity import IdentityProvider, is_secure
from agent_reach.common.background import Background
from agent_reach.common.clock import Clock
from agent_reach.common.exact_json import JsonObject
from agent_reach.common.failure import unavailable
from agent_reach.core.policy.end_users import User, token_refused
from agent_reach.core.policy.user_tokens import UnknownKeyError, Verifier
from agent_reach.runtime.singleflight import SingleFlight
from control_plane.features.vault.sources import SecretClient, SecretError

KEYS_INTERVAL = 300.0
KEYS_RETRY_INTERVAL = 10.0
SHORTEST_KEYS_INTERVAL = 1.0
MAX_ISSUER_KEYS = 100

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Issuer:
    provider: IdentityProvider
    keys: list[JsonObject] | None  # None until they have been read
    verifier: Verifier
    problem: str = ""  # why its keys could not be read last time
    read_at: float = float("-inf")  # when that attempt began


class Issuers:
    def __init__(self, http: SecretClient, background: Background, clock: Clock) -> None:
        self.listeners: list[Callable[[], None]] = []  # called when a provider or its keys have changed
        self.by_name: dict[str, Issuer] = {}
        self._http, self._clock = http, clock
        self._single_flight = SingleFlight[None](background)

    def follow(self, providers: dict[str, IdentityProvider]) -> None:
        """Takes the catalog's providers. One keeps its keys for as long as they come from the same place."""
        earlier, self.by_name = self.by_name, {}
        for name, provider in providers.items():
            known = earlier.get(name)
            if known is None or known.provider != provider:
                keys = known.keys if known and _source(known.provider) == _source(provider) else None
                known = Issuer(provider, keys, Verifier(provider, keys or ()))
            self.by_name[name] = known
        self._read_those_due()
        self._changed()

    async def keep_fresh(self) -> None:
        await self._clock.sleep(KEYS_RETRY_INTERVAL)
        self._read_those_due()

    async def verify(self, name: str, token: str, audience: str = "") -> User:
        """Raises `Failure`. `audience` replaces the provider's."""
        issuer, asked = self.by_name[name], self._clock.now()
        while True:
            try:
                return issuer.verifier.verify(token, audience)
            except UnknownKeyError:
                if issuer.read_at >= asked:
                    break
            await self._single_flight.join(issuer, partial(self._read, issuer))
        if issuer.problem:
            raise unavailable(f"The end user's token cannot be verified just now: {issuer.problem}.")
        raise token_refused(f"no key of {issuer.provider.issuer} signed it")

    async def discover(self, provider: IdentityProvider) -> JsonObject:
        """The issuer's OpenID configuration. Raises `SecretError`."""
        document = await self._get(f"{provider.issuer.rstrip('/')}/.well-known/openid-configuration")
        if (named := document.get("issuer")) != provider.issuer:
            raise SecretError(f"the issuer calls itself {named!r:.200}, which 'issuer' must match letter for letter")
        return document

    def problems(self) -> list[str]:
        return [
            f"The keys of the identity provider {name} cannot be read: {issuer.problem}."
            for name, issuer in self.by_name.items()
            if issuer.problem
        ]

    async def close(self) -> None:
        await self._http.close()

    def _read_those_due(self) -> None:
        for issuer in self.by_name.values():
            if issuer.problem or self._clock.now() - issuer.read_at >= KEYS_INTERVAL:
                self._single_flight.start(issuer, partial(self._read, issuer))

    async def _read(self, issuer: Issuer) -> None:
        await self._clock.sleep(max(issuer.read_at + SHORTEST_KEYS_INTERVAL - self._clock.now(), 0))
        began, provider = self._clock.now(), issuer.provider
        try:
            keys = await self._keys_of(provider)
        except SecretError as error:
            if issuer.problem != str(error):
                log.warning("The keys of %s cannot be read: %s", provider.issuer, error)
            issuer.problem = str(error)
        else:
            if keys != issuer.keys:
                issuer.keys, issuer.verifier = keys, await asyncio.to_thread(Verifier, provider, keys)
                self._changed()
            issuer.problem = "" if issuer.verifier.keys else "the issuer publishes no public key for signatures"
        finally:
            issuer.read_at = began

    async def _keys_of(self, provider: IdentityProvider) -> list[JsonObject]:
        if (url := provider.jwks_url) is None:
            url = str((await self.discover(provider)).get("jwks_uri"))
            if not is_secure(url):
                raise SecretError("the issuer names no jwks_uri that starts with https://")
        keys = (await self._get(url)).get("keys")
        if not isinstance(keys, list):
            raise SecretError(f"{url} holds no list of keys")
        return [key for key in keys[:MAX_ISSUER_KEYS] if isinstance(key, dict)]

    async def _get(self, url: str) -> JsonObject:
        status, body = await self._http.request("the issuer", "GET", url)
        if status != 200:
            raise SecretError(f"{url} answered {status}")
        return body

    def _changed(self) -> None:
        for listener in self.listeners:
            listener()


def _source(provider: IdentityProvider) -> tuple[str, str | None]:
    return provider.issuer, provider.jwks_url
