"""The authorization-code grant, at a server whose endpoints the catalog names. The methods raise `SecretError`."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

import httpx
import msgspec

from agent_reach.catalog.credentials import OAuth2
from control_plane.features.vault import oauth
from control_plane.features.vault.sources import SecretClient


class Tokens(msgspec.Struct, frozen=True, omit_defaults=True):
    access: str
    refresh: str  # empty if the server gave none
    issued: float
    expires: float | None  # None if the access token lasts until it is revoked
    mcp_record: str = ""  # as the MCP client stores them, with the client that it registered

    def is_live(self, now: float) -> bool:
        return self.expires is None or now < self.expires


class Authorization(NamedTuple):
    """A grant that has begun."""

    url: str  # where the browser goes
    state: str  # with which it comes back
    pending: Mapping[str, str]  # the secrets that finish it


class CodeGrant(Protocol):
    async def begin(self, redirect_uri: str) -> Authorization: ...

    async def finish(self, pending: Mapping[str, str], callback_url: str) -> Tokens: ...

    async def refresh(self, tokens: Tokens) -> Tokens: ...

    async def revoke(self, tokens: Tokens) -> None: ...


class ConfiguredGrant:
    def __init__(self, http: SecretClient, spec: OAuth2, client_secret: str) -> None:
        self._http, self._spec = http, spec
        self._client = oauth.Client(spec.client_id or "", client_secret, spec.client_auth)

    async def begin(self, redirect_uri: str) -> Authorization:
        spec = self._spec
        asked = {"scope": spec.scope, "audience": spec.audience, "resource": spec.resource}
        url, state, verifier = oauth.authorization_request(
            spec.authorize_url, client_id=self._client.id, redirect_uri=redirect_uri, **asked
        )
        return Authorization(url, state, {"code_verifier": verifier, "redirect_uri": redirect_uri})

    async def finish(self, pending: Mapping[str, str], callback_url: str) -> Tokens:
        spec, callback = self._spec, httpx.URL(callback_url).params
        return _tokens(
            await oauth.redeem_code(
                self._http, spec.token_url, self._client, callback, resource=spec.resource, **pending
            )
        )

    async def refresh(self, tokens: Tokens) -> Tokens:
        form = {"grant_type": "refresh_token", "refresh_token": tokens.refresh, "resource": self._spec.resource}
        return _tokens(await oauth.post_for_token(self._http, self._spec.token_url, self._client, form), tokens.refresh)

    async def revoke(self, tokens: Tokens) -> None:
        if self._spec.revoke_url:
            form = {"token": tokens.refresh or tokens.access}
            await oauth.post_as(self._client, self._http, self._spec.revoke_url, form)


def _tokens(issued: oauth.Issued, earlier_refresh_token: str = "") -> Tokens:
    refresh = issued.refresh_token or earlier_refresh_token
    expires = issued.time + issued.lifetime if refresh or issued.stated_lifetime else None
    return Tokens(issued.access_token, refresh, issued.time, expires)
