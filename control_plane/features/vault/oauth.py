"""Requests to an OAuth2 authorization server: RFC 6749, with RFC 7636 for PKCE and RFC 8693 for exchanges."""

import base64
import hashlib
import time
from collections.abc import Mapping
from contextlib import suppress
from secrets import token_urlsafe
from typing import NamedTuple
from urllib.parse import quote_plus

import httpx

from agent_reach.catalog.credentials import OAuth2
from agent_reach.common.exact_json import JsonObject
from control_plane.features.vault.sources import SecretClient, SecretError

ASSUMED_LIFETIME = 3600.0  # if the server does not say
LONGEST_LIFETIME = 365 * 86400.0

_SERVER = "the authorization server"
_ABOUT_THE_SUBJECT = ("invalid_request", "invalid_grant", "access_denied", "invalid_token")
# The server's own words may repeat a secret, so only these are passed on.
_ERRORS = (
    *_ABOUT_THE_SUBJECT,
    *("invalid_client", "unauthorized_client", "unsupported_grant_type", "invalid_scope", "invalid_target"),
)


class Client(NamedTuple):
    id: str
    secret: str = ""  # empty for a public client
    auth: str = "basic"  # or "body"


class Issued(NamedTuple):
    access_token: str
    refresh_token: str  # empty if the server gave none
    time: float  # when the token was asked for, which is before its lifetime began
    stated_lifetime: float | None = None
    id_token: str = ""

    @property
    def lifetime(self) -> float:
        return self.stated_lifetime or ASSUMED_LIFETIME


class AuthorizationRequest(NamedTuple):
    url: str  # for the browser
    state: str
    verifier: str  # never shown to the browser


def authorization_request(endpoint: str, **parameters: str) -> AuthorizationRequest:
    """The start of the authorization-code grant. The endpoint's own query is kept."""
    state, verifier = token_urlsafe(24), token_urlsafe(48)
    challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).decode().rstrip("=")
    parameters |= {"response_type": "code", "state": state, "code_challenge": challenge}
    url = httpx.URL(endpoint).copy_merge_params(_given(parameters) | {"code_challenge_method": "S256"})
    return AuthorizationRequest(str(url), state, verifier)


async def redeem_code(http: SecretClient, url: str, client: Client, callback: Mapping[str, str], **form: str) -> Issued:
    """The end of that grant. `callback` is the query with which the browser came back."""
    if not (code := callback.get("code")):
        error = callback.get("error", "")
        raise SecretError(f"{_SERVER} answered {error if error in _ERRORS else 'with no code'}", code=error)
    return await post_for_token(http, url, client, {"grant_type": "authorization_code", "code": code, **form})


async def request_token(http: SecretClient, spec: OAuth2, secrets: Mapping[str, str]) -> Issued:
    """`secrets` has the client_secret, refresh_token and subject_token that the grant needs."""
    form = {"grant_type": spec.grant, "scope": spec.scope, "audience": spec.audience, "resource": spec.resource}
    form |= secrets
    if spec.grant == "token_exchange":
        form["grant_type"] = "urn:ietf:params:oauth:grant-type:token-exchange"
        form["subject_token_type"] = f"urn:ietf:params:oauth:token-type:{spec.subject_token_type}"
    client = Client(spec.client_id or "", form.pop("client_secret", ""), spec.client_auth)
    return await post_for_token(http, spec.token_url, client, form)


async def post_for_token(http: SecretClient, url: str, client: Client, form: Mapping[str, str]) -> Issued:
    asked = time.time()
    status, body = await post_as(client, http, url, form)
    if status == 200 and (access_token := _text(body, "access_token")):
        return Issued(access_token, _text(body, "refresh_token"), asked, _lifetime(body), _text(body, "id_token"))
    error = _text(body, "error")
    raise SecretError(
        f"{_SERVER} answered {status} {error if error in _ERRORS else 'with no access token'}",
        user_refused="subject_token" in form and error in _ABOUT_THE_SUBJECT,
        code=error,
        unanswered=status == 200 and not error,
    )


async def post_as(client: Client, http: SecretClient, url: str, form: Mapping[str, str]) -> tuple[int, JsonObject]:
    if client.auth == "basic" and client.secret:
        auth = quote_plus(client.id), quote_plus(client.secret)
        return await http.request(_SERVER, "POST", url, data=_given(form), auth=auth)
    data = _given({**form, "client_id": client.id, "client_secret": client.secret})
    return await http.request(_SERVER, "POST", url, data=data)


def _given(form: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in form.items() if value}


def _text(body: JsonObject, name: str) -> str:
    value = body.get(name)
    return value if isinstance(value, str) else ""


def _lifetime(body: JsonObject) -> float | None:
    with suppress(KeyError, TypeError, ValueError, OverflowError):
        if (seconds := float(body["expires_in"])) > 0:
            return min(seconds, LONGEST_LIFETIME)
    return None
