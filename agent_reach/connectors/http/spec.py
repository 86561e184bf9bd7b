"""What a catalog says about an HTTP connector and its requests."""

from typing import Literal, TypeAlias

from agent_reach.catalog.spec import Positive, Spec
from agent_reach.common.exact_json import Json, JsonObject

BODY_KINDS = ("json", "form", "multipart", "xml", "soap", "graphql", "text", "binary")

ReplyFormat: TypeAlias = Literal["json", "xml", "text", "binary"]
StyleName: TypeAlias = Literal[
    "simple", "label", "matrix", "form", "spaceDelimited", "pipeDelimited", "tabDelimited", "deepObject", "json"
]


class Tls(Spec):
    """PEM files on the sidecar's machine."""

    ca_file: str | None = None
    """A private CA, or the server's self-signed certificate, to trust beside the system's authorities."""
    certificate_file: str | None = None
    """A client certificate."""
    key_file: str | None = None
    """The client certificate's key, unencrypted, unless the certificate's file holds it."""


class HttpSettings(Spec):
    base_url: str
    """The API's address. Every request, redirect and link stays within its origin, but for `other_origins`."""
    other_origins: tuple[str, ...] = ()
    """Origins that serve the API's files, such as `https://cdn.example.com`. A query's GET may be redirected there, and
    `links` may name them. They are sent no credential, header or client certificate."""
    headers: dict[str, str | int] = {}
    """Headers to send with every request. A value may read the context, such as `{context.user}`."""
    tls: Tls = Tls()
    """PEM files on the sidecar's machine. Certificates and host names are always verified."""
    proxy: str | None = None
    """The URL of a proxy, in place of the sidecar's `--proxy`."""
    max_reply_bytes: Positive = 16 * 2**20
    """The largest reply, counted after decompression."""


class Style(Spec):
    """How a value is spelled, with OpenAPI's names and defaults."""

    style: StyleName | None = None
    """One of OpenAPI's styles, or `tabDelimited` or `json`."""
    explode: bool | None = None
    """Whether each member of a list or an object is sent as a value of its own."""
    allow_reserved: bool = False
    """Whether reserved characters are sent without percent-encoding."""


class Styles(Spec):
    path: dict[str, Style] = {}
    """The styles of values in the path, by placeholder. The other places go by the name that is sent."""
    query: dict[str, Style] = {}
    """The styles of query parameters, with the same keys as for the path."""
    headers: dict[str, Style] = {}
    """The styles of headers, with the same keys as for the path."""
    cookies: dict[str, Style] = {}
    """The styles of cookies, with the same keys as for the path."""
    form: dict[str, Style] = {}
    """The styles of form fields, with the same keys as for the path."""


class Part(Spec):
    """How one field of a multipart body is sent."""

    content_type: str | None = None
    """The part's media type."""
    filename: str | None = None
    """The part's file name. For a list of files, it may be a placeholder for a list of names."""
    base64: bool = False
    """The value is a [file](files.md#send-a-file), and its bytes are sent."""


class Soap(Spec):
    body: JsonObject
    """The content of the envelope's body, written as for `xml`."""
    header: JsonObject | None = None
    """The content of the envelope's header, written as for `xml`."""
    action: str = ""
    """The SOAP action."""
    version: Literal["1.1", "1.2"] = "1.1"
    """`"1.1"` or `"1.2"`."""


class SecretPlaces(Spec):
    query: str | None = None
    """The name of a query parameter."""
    header: str | None = None
    """The name of a header."""
    body: str | None = None
    """The name of a field of the JSON body or the form."""


class HttpRequest(Spec):
    method: str | None = None
    """The HTTP method. The default is GET, or POST for SOAP and GraphQL."""
    path: str = ""
    """The path that follows `base_url`."""
    url: str | None = None
    """A whole URL that replaces `path` and `query` when it has a value. Without `links`, whoever supplies it can
    reach the whole origin."""
    links: tuple[str, ...] = ()
    """The only places to which `url` and redirects may lead, as patterns of paths or URLs. `*` is one segment, `**` is
    several, and `?*` at the end allows a query string."""
    query: JsonObject = {}
    """Query parameters, as a map of names to values."""
    headers: JsonObject = {}
    """Headers, as a map of names to values."""
    cookies: JsonObject = {}
    """Cookies, as a map of names to values."""
    styles: Styles = Styles()
    """How values are spelled, by place and name, in OpenAPI's terms: `{query: {ids: {explode: false}}}`."""

    json: Json = None
    """A JSON body: a map, or one placeholder for the whole body."""
    form: JsonObject | str | None = None
    """A URL-encoded form: a map, or one placeholder for the whole body."""
    multipart: JsonObject | str | None = None
    """A multipart form: a map, or one placeholder for the whole body."""
    parts: dict[str, Part] = {}
    """How each named field of a multipart form is sent."""
    xml: JsonObject | None = None
    """An XML body, as `{Root: {...}}`. `@name` is an attribute, `#text` is the text, and a list repeats its element."""
    xml_names: dict[str, str] = {}
    """Other XML spellings of values, by dotted path: `{Pet.id: "@id", Pet.tags: tags/tag}`."""
    soap: Soap | None = None
    """A SOAP request. The sidecar adds the envelope."""
    graphql: str | None = None
    """One GraphQL query or mutation, with its fragments. It is sent as it is, and has no placeholders."""
    variables: JsonObject | str = {}
    """The GraphQL operation's variables: a map, or one placeholder for all of them."""
    text: str | None = None
    """A body of text. If its content type is JSON, XML or a form, values are escaped for that type."""
    binary: str | None = None
    """A body of bytes, from a [file parameter](files.md#send-a-file)."""
    content_type: str | None = None
    """A content type to send in place of the body's usual one."""
    optional_body: bool = False
    """Sends no body when none of the body's placeholders has a value."""
    other_params_in_body: bool = False
    """Each parameter that `input` allows but does not declare is sent as a further field of the body."""
    secret_in: SecretPlaces | None = None
    """Where the secret of the connector's credential is sent as well, for an API that takes it as a parameter."""

    reply: ReplyFormat | None = None
    """Reads the reply as `json`, `xml`, `text` or `binary`, for an upstream that labels it wrongly."""
    xml_lists: tuple[str, ...] = ()
    """XML elements of the reply that are lists even when they occur once."""

    def __post_init__(self) -> None:
        if self.method and not (self.method.isascii() and self.method.replace("-", "").isalpha()):
            raise ValueError(f"{self.method!r} is not an HTTP method. Write one such as GET or POST.")
        bodies = [kind for kind in BODY_KINDS if getattr(self, kind) is not None]
        if len(bodies) > 1:
            raise ValueError(f"A request has one body, but this has {' and '.join(bodies)}. Keep one.")
        if self.variables and self.graphql is None:
            raise ValueError("'variables' go with 'graphql'. Add the operation, or remove them.")
        if self.has_unnamed_fields and self.body_kind not in ("json", "form", "multipart"):
            raise ValueError(
                "'other_params_in_body' and 'secret_in.body' add to 'json', 'form' or 'multipart'. Give one."
            )

    @property
    def has_unnamed_fields(self) -> bool:
        return self.other_params_in_body or bool(self.secret_in and self.secret_in.body)

    @property
    def body_kind(self) -> str | None:
        return next((kind for kind in BODY_KINDS if getattr(self, kind) is not None), None)
