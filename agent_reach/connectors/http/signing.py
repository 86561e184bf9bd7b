"""Puts a credential on a request, and takes it out of whatever the upstream echoes."""

import functools
from urllib.parse import unquote_plus

from agent_reach.connectors.base import Credential
from agent_reach.connectors.echoes import CredentialEchoes, basic_token
from agent_reach.connectors.http.fields import add_cookies
from agent_reach.connectors.http.styles import percent_encode


class Signer(CredentialEchoes):
    """Signs with `credential`, and masks the `recent` ones too."""

    def __init__(self, credential: Credential, recent: tuple[Credential, ...] = ()) -> None:
        self._name, self._value = credential.name, credential.prefix + credential.secret
        self._in_query = credential.kind == "query"
        if credential.kind == "bearer":
            self._name, self._value = "authorization", f"Bearer {credential.secret}"
        elif credential.kind == "basic":
            self._name, self._value = "authorization", f"Basic {basic_token(credential)}"
        super().__init__(credential, recent)

    def sign(self, url: str, headers: dict[str, str]) -> str:
        """Adds the credential to `headers` or to the URL that it returns, in place of any field of the same name."""
        if self._in_query:
            path, _, query = url.partition("?")
            kept = [pair for pair in query.split("&") if pair and unquote_plus(pair.partition("=")[0]) != self._name]
            return f"{path}?{'&'.join([*kept, f'{percent_encode(self._name)}={percent_encode(self._value)}'])}"
        if (name := self._name.lower()) == "cookie":
            add_cookies(headers, self._value)
        else:
            headers[name] = self._value
        return url


signer_for = functools.lru_cache(maxsize=1024)(Signer)
