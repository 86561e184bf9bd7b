"""A request's body, in each encoding."""

import codecs
import re
from collections.abc import Callable, Collection, Mapping
from typing import TypeAlias

from msgspec.structs import replace

from agent_reach.common import exact_json
from agent_reach.common.exact_json import Json
from agent_reach.common.failure import Failure, invalid_params
from agent_reach.common.problems import mistake
from agent_reach.connectors.http import soap, styles, xml_values
from agent_reach.connectors.http.decoding import media_type
from agent_reach.connectors.http.fields import Fields, check_header, fields_of
from agent_reach.connectors.http.multipart import Multipart, from_base64
from agent_reach.connectors.http.spec import HttpRequest
from agent_reach.templates import ABSENT, Scope, Text, compile_value, params_in, placeholders_in

Body: TypeAlias = tuple[str, bytes]  # its content type, and its bytes
RenderBody: TypeAlias = Callable[[Scope], Body | None]
_Encode: TypeAlias = Callable[[Scope], bytes]

_SECRET = "$secret"  # no placeholder can spell this
_FORM = "application/x-www-form-urlencoded"
_USUAL_TYPES = {
    "json": "application/json",
    "graphql": "application/json",
    "form": _FORM,
    "xml": "application/xml; charset=utf-8",
    "text": "text/plain; charset=utf-8",
    "binary": "application/octet-stream",
}


def compile_body(
    request: HttpRequest, connector_headers: Mapping[str, str], declared: Collection[str]
) -> RenderBody | None:
    """`declared` are the capability's parameters. With `secret_in.body`, the scope must come from `with_secret`."""
    if not (kind := request.body_kind):
        return None
    if kind == "graphql":
        variables, content_type = compile_value({"variables": request.variables}), _content_type(kind, request, {})
        return lambda scope: (content_type, exact_json.encode({"query": request.graphql, **variables(scope)}))
    if request.has_unnamed_fields:
        return _with_more_fields(kind, request, connector_headers, declared)
    render = Multipart(request).render if kind == "multipart" else _compile(kind, request, connector_headers)
    template = getattr(request, kind)
    if not (request.optional_body or (isinstance(template, str) and Text(template).whole)):
        return render
    values = list(placeholders_in(template))
    return lambda scope: render(scope) if any(value.look_up(scope) is not ABSENT for value in values) else None


def with_secret(scope: Scope, secret: str) -> Scope:
    return {**scope, _SECRET: secret}


def _with_more_fields(
    kind: str, request: HttpRequest, connector_headers: Mapping[str, str], declared: Collection[str]
) -> RenderBody:
    """A body with fields that its template does not name: undeclared parameters, or the credential's secret."""
    template, secret_field = getattr(request, kind), request.secret_in and request.secret_in.body
    render_named = compile_value(template)
    taken = {_folded(name) for name in (*declared, *(template if isinstance(template, dict) else ()))}
    whole = replace(request, secret_in=None, other_params_in_body=False, **{kind: "{_fields}"})
    render = compile_body(whole, connector_headers, ())
    assert render is not None

    def render_all(scope: Scope) -> Body | None:
        fields = fields_of(render_named(scope))
        if request.other_params_in_body:
            others = {k: v for k, v in params_in(scope, declared).items() if k not in declared and k != _SECRET}
            for name in others:
                if not taken.isdisjoint({_folded(name), _folded(name.partition("[")[0])}):
                    raise invalid_params(f"{name[:60]}: not a parameter. Give it under its name in the schema.")
            # An object in a form would name fields of its own.
            fields = fields | {
                k: exact_json.dumps(v) if kind == "form" and isinstance(v, dict) else v for k, v in others.items()
            }
        if secret_field and _SECRET in scope:
            fields = fields | {secret_field: scope[_SECRET]}
        return render({**scope, "_fields": fields}) if fields or not request.optional_body else None

    return render_all


def _folded(name: str) -> str:
    """Servers match names loosely, so one that is only spelled in another way would get past the schema and grants."""
    return re.sub(r"[\W_]", "", name.casefold())


def _compile(kind: str, request: HttpRequest, connector_headers: Mapping[str, str]) -> RenderBody:
    content_type = _content_type(kind, request, connector_headers)
    check_header("content-type", content_type, "content_type")
    try:
        charset = codecs.lookup(media_type(content_type)[1] or "utf-8").name
    except LookupError:
        raise mistake(f"The charset of {content_type!r} is not known.", "content_type") from None
    if charset != "utf-8" and kind in ("json", "form"):
        raise mistake(f"A {kind} body is always UTF-8. Remove the charset.", "content_type")

    if kind == "form":
        fields = Fields("form", request.form or {}, request.styles.form)
        return lambda scope: (content_type, fields.encode(scope).encode())
    if kind in ("json", "binary"):
        render = compile_value(getattr(request, kind))
        encode = exact_json.encode if kind == "json" else lambda value: from_base64("body", value)
        return lambda scope: None if (value := render(scope)) is ABSENT else (content_type, encode(value))
    write = _text(request.text or "", content_type, charset) if kind == "text" else _xml(request, charset)
    return lambda scope: (content_type, write(scope))


def _content_type(kind: str, request: HttpRequest, connector_headers: Mapping[str, str]) -> str:
    own = next((value for name, value in request.headers.items() if name.lower() == "content-type"), None)
    if given := request.content_type or own:
        return exact_json.as_text(given)
    if request.soap:
        return soap.headers(request.soap)["content-type"]
    # A connector's own type is meant for its usual requests, not for the odd form or upload.
    shared = connector_headers.get("content-type")
    return shared if shared and (kind == "text" or media_type(shared)[0] == kind) else _USUAL_TYPES[kind]


def _xml(request: HttpRequest, charset: str) -> _Encode:
    template = soap.envelope(request.soap) if request.soap else request.xml or {}
    if len(template) != 1:
        raise mistake("An XML document has one root element. Write xml: {Root: {...}}", "xml")
    try:
        xml_values.write(template, request.xml_names)
    except Failure as failure:
        raise mistake(failure.message, "soap" if request.soap else "xml") from None
    render, declaration = compile_value(template), f'<?xml version="1.0" encoding="{charset}"?>'
    return lambda scope: (declaration + xml_values.write(render(scope), request.xml_names)).encode(
        charset, "xmlcharrefreplace"
    )


def _text(source: str, content_type: str, charset: str) -> _Encode:
    text = Text(source)
    escape = styles.spell if text.whole else _escape_for(content_type)

    def write(scope: Scope) -> bytes:
        try:
            return text.render(scope, escape).encode(charset)
        except UnicodeEncodeError as error:
            raise invalid_params(f"{error.object[error.start]!r} cannot be sent in {charset}.") from None

    return write


def _escape_for(content_type: str) -> Callable[[Json], str]:
    """A document pasted in as text is still a document, in which a value must stay a value."""
    if content_type.startswith(_FORM):
        return lambda value: styles.percent_encode(styles.spell(value))
    kind = media_type(content_type)[0]
    if kind == "json":
        return lambda value: exact_json.dumps(value)[1:-1] if isinstance(value, str) else exact_json.dumps(value)
    return xml_values.escaped if kind == "xml" or "html" in content_type else styles.spell
