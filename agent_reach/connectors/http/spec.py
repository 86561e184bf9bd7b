"""What a catalog says about an HTTP connector and its requests."""

from typing import Literal, TypeAlias

from agent_reach.catalog.spec import Positive, Spec
from agent_reach.common.exact_json import Json, JsonObject

BODY_KINDS = ("json", "form", "multipart", "xml", "soap", "text", "binary")

ReplyFormat: TypeAlias = Literal["json", "xml", "text", "binary"]
StyleName: TypeAlias = Literal[
    "simple", "label", "matrix", "form", "spaceDelimited", "pipeDelimited", "tabDelimited", "deepObject", "json"
]


class Tls(Spec):
    """PEM files on the sidecar's machine."""

    ca_file: str | None = None
    certificate_file: str | None = None
    key_file: str | None = None  # unless the certificate's file holds the key


class HttpSettings(Spec):
    base_url: str
    headers: dict[str, str | int] = {}
    tls: Tls = Tls()
    proxy: str | None = None
    max_reply_bytes: Positive = 16 * 2**20


class Style(Spec):
    """How a value is spelled, with OpenAPI's names and defaults."""

    style: StyleName | None = None
    explode: bool | None = None
    allow_reserved: bool = False


class Styles(Spec):
    path: dict[str, Style] = {}  # by placeholder; the others by the name that is sent
    query: dict[str, Style] = {}
    headers: dict[str, Style] = {}
    cookies: dict[str, Style] = {}
    form: dict[str, Style] = {}


class Part(Spec):
    """How one field of a multipart body is sent."""

    content_type: str | None = None
    filename: str | None = None
    base64: bool = False  # the value is base64, and its bytes are sent


class Soap(Spec):
    body: JsonObject
    header: JsonObject | None = None
    action: str = ""
    version: Literal["1.1", "1.2"] = "1.1"


class HttpRequest(Spec):
    method: str | None = None  # GET, or POST for SOAP
    path: str = ""
    url: str | None = None  # a whole URL within the origin; when it has a value, it replaces `path` and `query`
    query: JsonObject = {}
    headers: JsonObject = {}
    cookies: JsonObject = {}
    styles: Styles = Styles()

    json: Json = None
    form: JsonObject | str | None = None
    multipart: JsonObject | str | None = None
    parts: dict[str, Part] = {}
    xml: JsonObject | None = None
    xml_names: dict[str, str] = {}  # by dotted path, for keys inside a caller's value
    soap: Soap | None = None
    text: str | None = None
    binary: str | None = None  # base64
    content_type: str | None = None
    optional_body: bool = False  # no body is sent when none of its placeholders has a value

    reply: ReplyFormat | None = None  # for an upstream that labels its replies wrongly
    xml_lists: tuple[str, ...] = ()  # elements of an XML reply that are lists even when they come once

    def __post_init__(self) -> None:
        if self.method and not (self.method.isascii() and self.method.replace("-", "").isalpha()):
            raise ValueError(f"{self.method!r} is not an HTTP method. Write one such as GET or POST.")
        bodies = [kind for kind in BODY_KINDS if getattr(self, kind) is not None]
        if len(bodies) > 1:
            raise ValueError(f"A request has one body, but this has {' and '.join(bodies)}. Keep one.")

    @property
    def body_kind(self) -> str | None:
        return next((kind for kind in BODY_KINDS if getattr(self, kind) is not None), None)
