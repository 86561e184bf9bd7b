"""Signs a person in at an identity provider, in a browser: OpenID Connect's code flow, with PKCE.

What an attempt needs to finish is in an encrypted cookie. So only the browser that began it can finish it, on any
replica, and a visitor who has not signed in makes Redis keep nothing.
"""

import secrets
import time
from typing import NamedTuple, TypeVar
from urllib.parse import urlsplit

import msgspec
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from agent_reach.catalog.identity import IdentityProvider, is_secure
from agent_reach.common.exact_json import JsonObject
from agent_reach.common.failure import Failure
from agent_reach.common.user_ids import unverified_claims
from control_plane.features.registry.registry import Registry
from control_plane.features.users.service import Users
from control_plane.features.vault import oauth
from control_plane.features.vault.sources import SecretClient, SecretError
from control_plane.features.vault.vault import Vault
from control_plane.state.seal import Seal

T = TypeVar("T")

TIME_TO_SIGN_IN = 600
_SCOPES = ("profile", "email")  # asked for if the provider has them, so that a page can say who has signed in


class SignInError(Exception):
    """The message tells a person why."""


class SignedIn(NamedTuple):
    id: str  # as a verified user's
    name: str
    claims: JsonObject
    destination: str


class _Attempt(msgspec.Struct, array_like=True):
    provider: str
    state: str
    verifier: str
    nonce: str
    destination: str


class _Metadata(msgspec.Struct):
    authorization_endpoint: str
    token_endpoint: str
    scopes_supported: list[str] = []
    token_endpoint_auth_methods_supported: tuple[str, ...] = ("client_secret_basic",)


class Cookies:
    """Cookies that only the control plane can read or make, for the site at `url`."""

    def __init__(self, url: str, seal: Seal) -> None:
        self._seal, self._secure = seal, url.startswith("https:")
        self._prefix = "__Host-reach_" if self._secure else "reach_"  # which a neighbouring host cannot set

    def get(self, request: Request, name: str, kind: type[T]) -> T | None:
        try:
            content = self._seal.decrypt(bytes.fromhex(request.cookies.get(self._prefix + name, "")))
            own_name, expires, value = msgspec.msgpack.decode(content)
            return msgspec.convert(value, kind) if own_name == name and time.time() < expires else None
        except ValueError:
            return None

    def set(self, response: Response, name: str, value: object, lifetime: int) -> None:
        """A `lifetime` of zero deletes the cookie."""
        sealed = self._seal.encrypt(msgspec.msgpack.encode([name, time.time() + lifetime, value])).hex()
        response.set_cookie(self._prefix + name, sealed, lifetime, secure=self._secure, httponly=True, samesite="lax")


class SignIn:
    """A provider sends the browser back to `callback_url`, followed by its name. The methods raise `SignInError`."""

    def __init__(self, callback_url: str, cookies: Cookies, registry: Registry, vault: Vault, users: Users) -> None:
        self._callback_url, self._cookies = callback_url, cookies
        self._registry, self._vault, self._users = registry, vault, users
        self._http = SecretClient()

    @property
    def providers(self) -> list[str]:
        return sorted(self._registry.current.catalog.identity_providers)

    async def begin(self, name: str, destination: str, *, afresh: bool = False) -> Response:
        """Sends the browser to the provider. With `afresh`, the provider asks who it is even if it knows."""
        provider, nonce = self._provider(name), secrets.token_urlsafe(16)
        metadata = await self._metadata(provider)
        scopes = ["openid", *(scope for scope in _SCOPES if scope in metadata.scopes_supported)]
        url, state, verifier = oauth.authorization_request(
            metadata.authorization_endpoint,
            client_id=_client_of(provider),
            redirect_uri=self._callback_url + name,
            scope=" ".join(scopes),
            nonce=nonce,
            prompt="login" if afresh else "",
        )
        response = RedirectResponse(url, 303)
        attempt = _Attempt(name, state, verifier, nonce, destination)
        self._cookies.set(response, "sign_in", attempt, TIME_TO_SIGN_IN)
        return response

    async def finish(self, name: str, request: Request) -> SignedIn:
        attempt, provider = self._cookies.get(request, "sign_in", _Attempt), self._provider(name)
        if attempt is None or (attempt.provider, attempt.state) != (name, request.query_params.get("state")):
            raise SignInError("This sign-in is too old, or was begun in another browser. Open your link again.")
        metadata = await self._metadata(provider)
        auth = "basic" if "client_secret_basic" in metadata.token_endpoint_auth_methods_supported else "body"
        try:
            secret = await self._vault.secret(provider.client_secret) if provider.client_secret else ""
            issued = await oauth.redeem_code(
                self._http,
                metadata.token_endpoint,
                oauth.Client(_client_of(provider), secret, auth),
                request.query_params,
                code_verifier=attempt.verifier,
                redirect_uri=self._callback_url + name,
            )
            user = await self._users.verify_token(name, issued.id_token, _client_of(provider))
        except SecretError as error:
            raise SignInError(f"Signing in failed: {error}.") from None
        except Failure as failure:
            raise SignInError(f"Signing in failed. {failure.message}") from None
        claims = unverified_claims(issued.id_token)  # of the token that has just been verified
        if claims.get("nonce") != attempt.nonce:
            raise SignInError("The identity provider answered another sign-in. Open your link again.")
        shown = claims.get("email") or claims.get("preferred_username") or claims.get("name") or user.context["user"]
        return SignedIn(user.id, str(shown), claims, attempt.destination)

    async def close(self) -> None:
        await self._http.close()

    def _provider(self, name: str) -> IdentityProvider:
        if provider := self._registry.current.catalog.identity_providers.get(name):
            return provider
        raise SignInError("There is no such place to sign in.")

    async def _metadata(self, provider: IdentityProvider) -> _Metadata:
        url = f"{provider.issuer.rstrip('/')}/.well-known/openid-configuration"
        try:
            metadata = msgspec.convert((await self._http.request("the identity provider", "GET", url))[1], _Metadata)
        except SecretError as error:
            raise SignInError(f"Nobody can sign in just now: {error}.") from None
        except msgspec.ValidationError:
            raise SignInError(f"Nobody can sign in, because {url} does not say where. Tell the operator.") from None
        # A team's provider has a `jwks_url`, and must not lead the control plane to a host that the team may not use.
        trusted = (provider.issuer, provider.jwks_url or metadata.token_endpoint)
        if urlsplit(metadata.token_endpoint).netloc not in {urlsplit(each).netloc for each in trusted}:
            reason = "with 'jwks_url', the token endpoint must be on its host or the issuer's"
            raise SignInError(f"Nobody can sign in, because {reason}. Tell the operator.")
        if not (is_secure(metadata.authorization_endpoint) and is_secure(metadata.token_endpoint)):
            raise SignInError(f"Nobody can sign in, because {url} names a URL with no TLS. Tell the operator.")
        return metadata


def _client_of(provider: IdentityProvider) -> str:
    return provider.client_id or provider.audiences[0]
