"""The `credentials` section. It says where secrets are, and never holds one."""

from typing import Literal
from urllib.parse import urlsplit

from msgspec.structs import fields

from agent_reach.catalog.spec import Spec

ACCOUNT_KEYS = ("authorize_url", "revoke_url", "mcp_url", "issuer", "account")

_URLS = {
    "token_url": "https://login.example.com/token",
    "authorize_url": "https://login.example.com/authorize",
    "revoke_url": "https://login.example.com/revoke",
    "issuer": "https://login.example.com",
    "mcp_url": "https://mcp.example.com/mcp",
}


class VaultSecret(Spec):
    """One key of a secret in HashiCorp Vault's KV engine."""

    path: str
    """The secret's path."""
    key: str
    """The key within the secret."""
    mount: str = "secret"
    """Where the engine is mounted. A namespace goes at the front."""
    kv_version: Literal[1, 2] = 2
    """The engine's version, 1 or 2."""

    def __post_init__(self) -> None:
        if {"", ".", ".."} & {*self.mount.strip("/").split("/"), *self.path.strip("/").split("/")}:
            raise ValueError("'mount' and 'path' are names with '/' between them, such as support/tickets.")

    def __str__(self) -> str:
        return f"{self.mount.strip('/')}/{self.path.strip('/')}"


class SecretSource(Spec):
    """Where the control plane reads a secret."""

    env: str | None = None
    """A variable in the control plane's environment, other than `REACH_*`. A change applies at a restart."""
    file: str | None = None
    """A file on the control plane's machine, read without surrounding white space. A change applies within a second."""
    vault: VaultSecret | None = None
    """A secret in HashiCorp Vault's KV engine. A change applies within 30 s, or after a 401."""

    def __post_init__(self) -> None:
        self.exactly_one_of(*self.__struct_fields__)
        if self.env and self.env.startswith("REACH_"):
            raise ValueError("REACH_* variables are the control plane's own settings. Use another variable.")


class NamedSecret(Spec):
    """A secret sent as a header or a query parameter."""

    name: str
    """The name of the header or query parameter."""
    value: SecretSource
    """The source of the secret."""
    prefix: str = ""
    """Text to put before the secret. A word such as `token ` is not doubled if the secret starts with it."""


class BasicAuth(Spec):
    username: str
    """The user's name."""
    password: SecretSource
    """The source of the password."""


class OAuth2(Spec):
    """Access tokens from an authorization server, sent as bearer tokens."""

    grant: Literal["client_credentials", "refresh_token", "token_exchange", "authorization_code"]
    """`client_credentials`, `refresh_token`, `token_exchange` or `authorization_code`."""
    token_url: str = ""
    """The token endpoint, which is required without `mcp_url`. A redirect from it is not followed."""
    client_id: str | None = None
    """The client's id, which is required without `mcp_url`."""
    client_secret: SecretSource | None = None
    """The source of the client's secret. Leave it out for a public client."""
    client_auth: Literal["basic", "body"] = "basic"
    """Where the client's secret is sent: `basic` for the header, or `body`."""
    refresh_token: SecretSource | None = None
    """The source of the first refresh token. Without one, use `reach credentials set`."""
    scope: str = ""
    """The scopes to ask for, with spaces between them."""
    audience: str = ""
    """Sent as `audience`, if it is given."""
    resource: str = ""
    """Sent as `resource`, if it is given."""
    subject_token_type: Literal["access_token", "id_token", "jwt"] = "access_token"
    """For `token_exchange`, what the end user's token is: `access_token`, `id_token` or `jwt`."""
    authorize_url: str = ""
    """For `authorization_code`, where a person consents. Its own query, such as `?access_type=offline`, is kept."""
    revoke_url: str = ""
    """For `authorization_code`, where an account's tokens are revoked when it is disconnected (RFC 7009)."""
    mcp_url: str = ""
    """For `authorization_code`, an MCP server from which the endpoints are discovered."""
    issuer: str = ""
    """With `mcp_url`, the only authorization server to use. It is required with `client_id`."""
    account: Literal["verified_user", "unverified_user", "shared"] = "verified_user"
    """For `authorization_code`, whose account a call uses: `verified_user`, `unverified_user` or `shared`."""

    def __post_init__(self) -> None:
        self._check_keys()
        for key, example in _URLS.items():
            url = urlsplit(getattr(self, key) or example)
            if url.scheme not in ("http", "https") or not url.hostname or "@" in url.netloc:
                raise ValueError(f"{key!r} is a URL such as {example}, with no password in it.")
        if self.refresh_token and self.grant != "refresh_token":
            raise ValueError("'refresh_token' goes with `grant: refresh_token`. Change the grant, or remove it.")
        if self.grant == "client_credentials" and not self.client_secret:
            raise ValueError("The client_credentials grant needs a 'client_secret'. Add it.")

    def _check_keys(self) -> None:
        given = {field.name for field in fields(self) if getattr(self, field.name) != field.default}
        required = ["token_url", "client_id"]
        if self.grant != "authorization_code":
            unwanted, reason = given.intersection(ACCOUNT_KEYS), "goes with `grant: authorization_code`"
        elif self.mcp_url:
            required = ["client_id", "issuer"] if given & {"client_id", "client_secret"} else []
            unwanted = given & {"token_url", "authorize_url", "revoke_url", "audience"}
            reason = "does not go with 'mcp_url', from which it is discovered"
        else:
            required.append("authorize_url")
            unwanted, reason = given & {"issuer"}, "goes with 'mcp_url'"
        if unwanted:
            raise ValueError(f"{min(unwanted)!r} {reason}. Remove it.")
        if missing := [key for key in required if key not in given]:
            raise ValueError(f"{missing[0]!r} is missing. Add it.")


class PassedToken(Spec):
    """How the token that a call brings is sent. With no `header` or `query`, it is `Authorization: Bearer`."""

    header: str | None = None
    """The header in which it is sent."""
    query: str | None = None
    """The query parameter in which it is sent."""
    prefix: str = ""
    """Text to put before it there, such as `token `."""

    def __post_init__(self) -> None:
        if self.prefix or (self.header, self.query) != (None, None):
            self.exactly_one_of("header", "query")


class FurtherSecret(Spec):
    header: NamedSecret | None = None
    """A secret that is sent in a header."""
    query: NamedSecret | None = None
    """A secret that is sent in a query parameter."""

    def __post_init__(self) -> None:
        self.exactly_one_of(*self.__struct_fields__)

    @property
    def named(self) -> NamedSecret:
        named = self.header or self.query
        assert named is not None
        return named

    @property
    def field(self) -> str:
        """The secret's name among its credential's, such as `header:X-App-Key` or `header:Cookie:session`."""
        cookie = f":{self.named.prefix.rstrip('=')}" if self.named.name.lower() == "cookie" else ""
        return f"{'header' if self.header else 'query'}:{self.named.name}{cookie}"


class CredentialSpec(Spec):
    bearer: SecretSource | None = None
    """The source of a token that is sent as `Authorization: Bearer`."""
    header: NamedSecret | None = None
    """A secret that is sent in a header."""
    query: NamedSecret | None = None
    """A secret that is sent in a query parameter, with the same keys as `header`."""
    basic: BasicAuth | None = None
    """HTTP Basic, or the login of a database or a broker."""
    oauth2: OAuth2 | None = None
    """An OAuth2 client, whose access token is sent as `Authorization: Bearer`."""
    passed: PassedToken | None = None
    """Each call brings its end user's token for the upstream, which the agent already holds."""
    also: tuple[FurtherSecret, ...] = ()
    """Further secrets that go with every request, for an API that needs several at once."""

    def __post_init__(self) -> None:
        self.exactly_one_of("bearer", "header", "query", "basic", "oauth2", "passed")
        if self.also:
            own = FurtherSecret(self.header, self.query).field if self.header or self.query else "header:authorization"
            if self.passed and (self.passed.header or self.passed.query):
                own = f"header:{self.passed.header}" if self.passed.header else f"query:{self.passed.query}"
            if len({own.lower(), *(each.field.lower() for each in self.also)}) <= len(self.also):
                raise ValueError("Two of these secrets would be sent under one name. Remove one.")

    @property
    def account(self) -> str:
        """Whose connected account the credential stands for. Empty if it is none."""
        return self.oauth2.account if self.oauth2 and self.oauth2.grant == "authorization_code" else ""

    @property
    def is_exchanged(self) -> bool:
        return self.oauth2 is not None and self.oauth2.grant == "token_exchange"

    @property
    def per_user(self) -> bool:
        return self.is_exchanged or self.passed is not None or self.account in ("verified_user", "unverified_user")

    @property
    def renewed(self) -> bool:
        """Whether the credential is an access token that all callers share, and that needs nobody's consent."""
        return self.oauth2 is not None and not (self.per_user or self.account)

    @property
    def sources(self) -> dict[str, SecretSource | None]:
        """The secrets by name, the main one first. A secret with no source is set only by `reach credentials set`."""
        return self.own_sources | {each.field: each.named.value for each in self.also}

    @property
    def own_sources(self) -> dict[str, SecretSource | None]:
        """Without those of `also`, which an authorization server is never shown."""
        if oauth2 := self.oauth2:
            first = {"refresh_token": oauth2.refresh_token} if oauth2.grant == "refresh_token" else {}
            return first | ({"client_secret": oauth2.client_secret} if oauth2.client_secret else {})
        if named := self.header or self.query:
            return {"secret": named.value}
        return {} if self.passed else {"secret": self.basic.password if self.basic else self.bearer}
