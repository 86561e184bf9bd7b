"""The `identity_providers` section: whose signature proves who an end user is."""

from urllib.parse import urlsplit

from agent_reach.catalog.credentials import SecretSource
from agent_reach.catalog.scalars import Duration
from agent_reach.catalog.spec import Spec

_LOOPBACK = ("127.0.0.1", "localhost", "::1")


class IdentityProvider(Spec):
    """An OpenID Connect issuer, or any other that signs JWTs and publishes its keys."""

    issuer: str
    """The `iss` of its tokens, letter for letter. Its keys are found through `/.well-known/openid-configuration`."""
    audience: str | tuple[str, ...]
    """The `aud` that a token must have, or a list of which it must have one."""
    context: dict[str, str] = {}
    """For each context key, the claim that fills it, such as `org_id` or `org.id`. `user` is `sub` unless it is
    given."""
    jwks_url: str | None = None
    """Where its keys are, in place of discovery."""
    max_delegation: Duration = Duration("7d")
    """How long after a token expires the work that it began may still use its user's accounts, or be handed on."""
    client_id: str | None = None
    """The client with which users sign in when they open a link. The default is the first audience."""
    client_secret: SecretSource | None = None
    """The source of that client's secret. Leave it out for a public client."""

    def __post_init__(self) -> None:
        if not (self.issuer and self.audiences and all(self.audiences) and all(self.context.values())):
            raise ValueError("'issuer', 'audience' and the claims in 'context' cannot be empty.")
        if self.jwks_url is not None:
            url = urlsplit(self.jwks_url)
            if url.scheme not in ("http", "https") or not url.hostname or "@" in url.netloc:
                raise ValueError("'jwks_url' is a URL such as https://login.example.com/keys, with no password in it.")
        elif not is_secure(self.issuer):
            raise ValueError("'issuer' is a URL that starts with https://. For any other issuer, add 'jwks_url'.")

    @property
    def audiences(self) -> tuple[str, ...]:
        return (self.audience,) if isinstance(self.audience, str) else self.audience

    @property
    def claims(self) -> dict[str, str]:
        """The claim for each context key."""
        return {"user": "sub"} | self.context

    @property
    def population(self) -> tuple[object, ...]:
        """Equal for providers that know the same users by the same names, whatever their audiences."""
        return self.issuer, self.jwks_url, sorted(self.claims.items())


def is_secure(url: str) -> bool:
    """Whether what is read from it cannot be changed on the way."""
    parts = urlsplit(url)
    is_local = parts.scheme == "http" and parts.hostname in _LOOPBACK
    return bool(parts.hostname) and "@" not in parts.netloc and (parts.scheme == "https" or is_local)
