"""Puts a credential on a request, and takes it out of whatever the upstream echoes."""

import functools
from urllib.parse import unquote_plus

from msgspec.structs import replace

from agent_reach.connectors.base import Credential
from agent_reach.connectors.echoes import CredentialEchoes, basic_token
from agent_reach.connectors.http.fields import add_cookies
from agent_reach.connectors.http.spec import SecretPlaces
from agent_reach.connectors.http.styles import percent_encode


class Signer(CredentialEchoes):
    """Signs with `credential`, and masks the `recent` ones too."""

    def __init__(self, credential: Credential, recent: tuple[Credential, ...] = ()) -> None:
        self._fields = [_field_of(each) for each in (credential, *credential.also)]
        super().__init__(credential, recent)

    def sign(self, url: str, headers: dict[str, str]) -> str:
        """Adds the credential to `headers` or to the URL that it returns, in place of any field of the same name."""
        for is_in_query, name, value in self._fields:
            if is_in_query:
                path, _, query = url.partition("?")
                kept = [pair for pair in query.split("&") if pair and unquote_plus(pair.partition("=")[0]) != name]
                url = f"{path}?{'&'.join([*kept, f'{percent_encode(name)}={percent_encode(value)}'])}"
            elif name == "cookie":
                add_cookies(headers, value)
            else:
                headers[name] = value
        return url


def _field_of(credential: Credential) -> tuple[bool, str, str]:
    """Whether it goes in the query, and its name and value."""
    if credential.kind == "bearer":
        return False, "authorization", f"Bearer {credential.secret}"
    if credential.kind == "basic":
        return False, "authorization", f"Basic {basic_token(credential)}"
    is_in_query = credential.kind == "query"
    return (
        is_in_query,
        credential.name if is_in_query else credential.name.lower(),
        credential.prefix + credential.secret,
    )


def repeated(credential: Credential, places: SecretPlaces) -> Credential:
    """The credential, with its secret also in the query parameter and the header that a request names."""
    more = [Credential("query", credential.secret, places.query)] if places.query else []
    more += [Credential("header", credential.secret, places.header)] if places.header else []
    return replace(credential, also=(*credential.also, *more))


signer_for = functools.lru_cache(maxsize=1024)(Signer)
