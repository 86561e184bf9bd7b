"""The authorization-code grant for an MCP server, with discovery and registration. It needs the extra `mcp`.

`OAuthApp` does the protocol, on a store that lasts for one step. What the step leaves there is kept in the account, so
every kind of account is encrypted, listed and renewed in one way.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import httpx2
from mcp.client import oauth

from agent_reach.catalog.credentials import OAuth2
from control_plane.features.vault.code_grant import Authorization, Tokens
from control_plane.features.vault.sources import TIMEOUT, SecretError

CLIENT_NAME = "Agent-Reach"
_OWNER = "account"  # a store holds one account, and the portal has checked the browser, so one id serves for both
_AUTH_METHODS = {"basic": "client_secret_basic", "body": "client_secret_post"}


class _Store:
    def __init__(self, values: Mapping[str, str]) -> None:
        self.values = dict(values)

    async def get(self, key: oauth.StoreKey, /) -> str | None:
        return self.values.get(str(key))

    async def compare_and_set(
        self, key: oauth.StoreKey, expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        if self.values.get(str(key)) != expected:
            return False
        if value is None:
            del self.values[str(key)]
        else:
            self.values[str(key)] = value
        return True


class McpGrant:
    def __init__(self, spec: OAuth2, client_secret: str) -> None:
        self._url, self._spec, self._client_secret = spec.mcp_url, spec, client_secret
        context = oauth.AuthContext(server_url=self._url, user_id=_OWNER)
        self._tokens_key = str(oauth.StoreKey(kind="tokens", context=context))

    async def begin(self, redirect_uri: str) -> Authorization:
        if not self._spec.client_id:  # the MCP server chooses the issuer, and each issuer gets its own address
            redirect_uri += "/{issuer_hash}"
        with self._step({}) as (app, store):
            auth = app.auth(self._url, user_id=_OWNER)
            request = await auth.start_authorization(session_id=_OWNER, redirect_uri=redirect_uri)
        return Authorization(request.url, request.state, store.values)

    async def finish(self, pending: Mapping[str, str], callback_url: str) -> Tokens:
        with self._step(pending) as (app, store):
            await app.finish_authorization(callback_url, user_id=_OWNER, session_id=_OWNER)
        return self._tokens_in(store)

    async def refresh(self, tokens: Tokens) -> Tokens:
        with self._step({self._tokens_key: tokens.mcp_record}) as (app, store):
            await app.auth(self._url, user_id=_OWNER).refresh()
        return self._tokens_in(store)

    async def revoke(self, tokens: Tokens) -> None:
        with self._step({self._tokens_key: tokens.mcp_record}) as (app, _):
            await app.auth(self._url, user_id=_OWNER).delete_tokens()

    @contextmanager
    def _step(self, stored: Mapping[str, str]) -> Iterator[tuple[oauth.OAuthApp, _Store]]:
        store = _Store(stored)
        try:
            yield oauth.OAuthApp(CLIENT_NAME, store=store, server_settings={self._url: self._settings()}), store
        except oauth.PreRegistrationRequiredError as error:
            advice = "register a client there, and give its client_id and issuer in the catalog"
            raise SecretError(f"{error.issuer} lets no client register itself: {advice}") from None
        except oauth.OAuthError as error:
            raise _translated(error) from None
        except ValueError as error:
            raise SecretError(f"the MCP client refuses the credential's settings ({error})") from None

    def _settings(self) -> oauth.ServerSettings:
        spec, client = self._spec, None
        if spec.client_id:
            client = oauth.RegisteredClient(
                issuer=spec.issuer,
                client_id=spec.client_id,
                client_secret=self._client_secret or None,
                token_endpoint_auth_method=_AUTH_METHODS[spec.client_auth] if self._client_secret else None,
            )
        return oauth.ServerSettings(
            client=client,
            issuer=spec.issuer or None,
            resource=spec.resource or None,
            scopes=spec.scope.split() or None,
            allow_fixed_redirect_uri=client is not None,
            token_timeout=TIMEOUT,
        )

    def _tokens_in(self, store: _Store) -> Tokens:
        record = store.values[self._tokens_key]
        tokens = oauth.StoredTokens.model_validate_json(record).tokens
        assert tokens is not None
        return Tokens(tokens.access_token, tokens.refresh_token or "", tokens.issued_at, tokens.expires_at, record)


def _translated(error: oauth.OAuthError) -> SecretError:
    reason = f"signing in to the MCP server failed ({str(error).rstrip('.')})"
    if isinstance(error, oauth.OAuthUnavailableError):
        was_sent = not isinstance(error.__cause__, httpx2.ConnectError) and not _is_connect_timeout(error)
        return SecretError(reason, transient=True, unanswered=was_sent and error.response is None)
    if isinstance(error, oauth.AuthorizationRequiredError) and error.error_code != "invalid_grant":
        return SecretError(reason, code="login_required")  # the next consent registers a client anew, if need be
    return SecretError(reason, code=error.error_code or "")


def _is_connect_timeout(error: oauth.OAuthError) -> bool:
    return isinstance(error.__context__, httpx2.ConnectTimeout)
