"""Requests to an OAuth2 token endpoint: RFC 6749, and RFC 8693 for exchanges."""

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import quote_plus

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


class Issued(NamedTuple):
    access_token: str
    refresh_token: str  # empty if the server gave none
    time: float  # when the token was asked for, which is before its lifetime began
    lifetime: float


async def request_token(http: SecretClient, spec: OAuth2, secrets: Mapping[str, str]) -> Issued:
    """`secrets` has the client_secret, refresh_token and subject_token that the grant needs."""
    form = {"grant_type": spec.grant, "scope": spec.scope, "audience": spec.audience, "resource": spec.resource}
    form |= secrets
    if spec.grant == "token_exchange":
        form["grant_type"] = "urn:ietf:params:oauth:grant-type:token-exchange"
        form["subject_token_type"] = f"urn:ietf:params:oauth:token-type:{spec.subject_token_type}"
    auth = None
    if spec.client_auth == "basic" and "client_secret" in form:
        auth = quote_plus(spec.client_id), quote_plus(form.pop("client_secret"))
    else:
        form["client_id"] = spec.client_id
    asked = time.time()
    given = {name: value for name, value in form.items() if value}
    status, body = await http.request(_SERVER, "POST", spec.token_url, data=given, auth=auth)
    if status == 200 and (access_token := _text(body, "access_token")):
        return Issued(access_token, _text(body, "refresh_token"), asked, _lifetime(body))
    error = _text(body, "error")
    reason = f"{_SERVER} answered {status} {error if error in _ERRORS else 'with no access token'}"
    raise SecretError(reason, user_refused="subject_token" in secrets and error in _ABOUT_THE_SUBJECT)


def _text(body: JsonObject, name: str) -> str:
    value = body.get(name)
    return value if isinstance(value, str) else ""


def _lifetime(body: JsonObject) -> float:
    with suppress(KeyError, TypeError, ValueError, OverflowError):
        if (seconds := float(body["expires_in"])) > 0:
            return min(seconds, LONGEST_LIFETIME)
    return ASSUMED_LIFETIME
