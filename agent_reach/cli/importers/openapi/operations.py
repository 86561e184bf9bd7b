"""A document's operations and their servers. Swagger 2.0's are restated as OpenAPI 3's, for all that follows."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import urljoin, urlsplit

from agent_reach.cli.importers.draft import Draft
from agent_reach.cli.importers.openapi.source import Source, UnresolvedError, items, members, text
from agent_reach.common.exact_json import Json, JsonObject

METHODS = ("get", "head", "post", "put", "patch", "delete", "options", "trace", "query")
FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"

_DELIMITED = {"ssv": "spaceDelimited", "tsv": "tabDelimited", "pipes": "pipeDelimited"}
_SHARED_KEYS = ("summary", "description", "parameters", "servers", "security", "consumes", "produces")
_OWN_KEYS = ("tags", "responses")
_NOT_SCHEMA = ("name", "in", "required", "description", "schema")


@dataclass
class Operation:
    source: Source
    method: str  # in upper case
    path: str
    path_item: JsonObject
    fields: JsonObject

    def __str__(self) -> str:
        return f"{self.method} {self.path}"

    @property
    def tags(self) -> list[str]:
        return [text(tag) for tag in items(self.fields.get("tags"))]

    def inherited(self, key: str) -> list[object]:
        """A list that the operation, its path or the document gives, such as `security` or `servers`."""
        return next((items(at[key]) for at in (self.fields, self.path_item, self.source.root) if key in at), [])

    def parameters(self) -> list[JsonObject]:
        declared = [each for each in self._declared() if each.get("in") not in ("body", "formData")]
        return [each if "schema" in each or "content" in each else _restated(each) for each in declared]

    def body(self) -> JsonObject:
        """Its Request Body Object, which is empty if it has none."""
        consumes = [text(each) for each in self.inherited("consumes")]
        declared = self._declared()
        bodies = [each for each in declared if each["in"] == "body"]
        fields = [each for each in declared if each["in"] == "formData"]
        if fields:
            return _form_body(fields, consumes)
        if bodies:
            schema = _body_schema(bodies)
            return bodies[0] | {"content": {kind: {"schema": schema} for kind in consumes or ["application/json"]}}
        body = self.source.expanded(self.fields.get("requestBody"), "content", "description")
        content = {kind: self.source.expanded(each, "encoding") for kind, each in members(body.get("content")).items()}
        if body and not content and (body.get("required") is True or "schema" in body):
            content = {"application/json": {"schema": body.get("schema")}}
        return body and body | {"content": content}

    def has_two_bodies(self) -> bool:
        return {"body", "formData"} <= {each["in"] for each in self._declared()}

    def reply_types(self) -> list[str]:
        if self.source.is_swagger:
            return [text(each) for each in self.inherited("produces")]
        replies = [reply for status, reply in members(self.fields.get("responses")).items() if status.startswith("2")]
        try:
            return [kind for reply in replies for kind in members(self.source.resolve(reply).get("content"))]
        except UnresolvedError:
            return []

    def success(self) -> JsonObject:
        """Its first successful Response Object, with the schema of its JSON under `schema`, as Swagger has it."""
        replies = members(self.fields.get("responses"))
        try:
            reply = self.source.resolve(next((replies[key] for key in replies if key.startswith("2")), None))
        except UnresolvedError:
            return {}
        content = members(reply.get("content"))
        return reply | members(next((content[kind] for kind in content if "json" in kind or "*" in kind), None))

    def _declared(self) -> list[JsonObject]:
        """The operation's parameters, over those of its path."""
        lists = [self.path_item.get("parameters") or [], self.fields.get("parameters") or []]
        if not all(isinstance(each, list) for each in lists):
            raise UnresolvedError("its parameters are not a list")
        both = [each for node in (*lists[0], *lists[1]) for each in _listed(self.source.followed(node))]
        resolved = [self.source.expanded(each, "content", "description") for each in both]
        placed = [each | {"in": _place_of(each)} for each in resolved]
        return list({(each["in"], text(each.get("name"))): each for each in placed}.values())


def operations_of(source: Source, draft: Draft) -> Iterator[Operation]:
    for path, node in (members(source.root.get("paths")) | members(source.root.get("x-ms-paths"))).items():
        if path.startswith("x-"):
            continue
        try:
            path_item = source.expanded(node, *_SHARED_KEYS)
        except UnresolvedError as error:
            draft.leave_out(path, error)
            continue
        methods = {key: fields for key, fields in path_item.items() if key.lower() in METHODS}
        for key in path_item.keys() - {*methods, *_SHARED_KEYS, "additionalOperations"}:
            if not key.startswith("x-") or key.endswith("any-method"):
                draft.leave_out(f"{key} {path}", "it names no method that can be imported")
        for method, fields in (methods | members(path_item.get("additionalOperations"))).items():
            try:
                if not isinstance(fields, dict | None):
                    raise UnresolvedError("it is not an object")
                expanded = source.expanded(fields, *_SHARED_KEYS, *_OWN_KEYS)
            except UnresolvedError as error:
                draft.leave_out(f"{method.upper()} {path}", error)
            else:
                yield Operation(source, method.upper(), path, path_item, expanded)


def _listed(value: Json) -> list[Json]:
    """A reference among parameters may lead to several."""
    if value is None:
        raise UnresolvedError("one of its parameters is empty")
    return value if isinstance(value, list) else [value]


def _body_schema(bodies: list[JsonObject]) -> Json:
    """Swagger allows one body parameter. Generators that write several mean the fields of one object."""
    schemas = {text(each.get("name")): each.get("schema") or _restated(each)["schema"] for each in bodies}
    if len(bodies) == 1:
        return next(iter(schemas.values()))
    required = [text(each.get("name")) for each in bodies if each.get("required") is True]
    return {"type": "object", "properties": schemas, "required": required}


def _place_of(parameter: JsonObject) -> str:
    place = text(parameter.get("in")).strip().lower()
    return "formData" if place == "formdata" else place


def _restated(parameter: JsonObject) -> JsonObject:
    """A Swagger parameter, whose schema stands in the parameter itself."""
    schema = {key: value for key, value in parameter.items() if key not in _NOT_SCHEMA}
    return parameter | {"schema": schema} | _style_of(parameter)


def _style_of(parameter: JsonObject) -> JsonObject:
    if parameter.get("type") != "array":
        return {}
    collection_format = text(parameter.get("collectionFormat"))
    if collection_format in _DELIMITED:
        return {"style": _DELIMITED[collection_format]}
    return {} if collection_format == "multi" else {"explode": False}


def _form_body(fields: list[JsonObject], consumes: list[str]) -> JsonObject:
    named = {text(field.get("name")): field for field in fields}
    has_file = any("file" in (field.get("type"), members(field.get("items")).get("type")) for field in fields)
    is_multipart = has_file or (MULTIPART in consumes and FORM not in consumes)
    schema = {
        "type": "object",
        "properties": {
            name: members(field.get("schema")) | _restated(field)["schema"] | {"description": field.get("description")}
            for name, field in named.items()
        },
        "required": [name for name, field in named.items() if field.get("required") is True],
    }
    encoding = {name: _style_of(field) for name, field in named.items()}
    return {
        "required": True,
        "content": {MULTIPART if is_multipart else FORM: {"schema": schema, "encoding": encoding}},
    }


class Servers:
    """Where each operation is sent."""

    def __init__(self, source: Source, base_url: str | None, notes: list[str]) -> None:
        self._source = source
        self._given = base_url
        self._notes = notes

    def base_url(self, operation: Operation) -> str:
        """A given URL stands for every server, so that nothing is sent to a host that its user did not name."""
        declared = self._declared(operation)
        if self._given:
            return self._in_place_of(declared, self._given).rstrip("/")
        if self._source.is_remote:
            scheme, host, path, *_ = urlsplit(self._source.uri)
            declared = urljoin(f"{scheme}://{host.rpartition('@')[2]}{path}", declared or "/")
        if not re.match("https?://[^{}]+$", declared := re.sub("^//", "https://", declared)):
            raise ValueError(
                "The document does not say where its server is. Give --base-url, such as https://host/api."
            )
        return declared.rstrip("/")

    def _in_place_of(self, declared: str, given: str) -> str:
        path = urlsplit(re.sub("[{}]", "", declared)).path.strip("/")
        if not path or urlsplit(given).path.strip("/"):
            return given
        if self._source.is_swagger or "://" not in declared:  # the document keeps its path apart from its host
            return f"{given.rstrip('/')}/{path}"
        note = f"The document's server is {declared}. If {given} also serves under /{path}, add that to --base-url."
        if note not in self._notes:
            self._notes.append(note)
        return given

    def _declared(self, operation: Operation) -> str:
        root = self._source.root
        if self._source.is_swagger:
            schemes, path = operation.inherited("schemes"), "/" + text(root.get("basePath")).lstrip("/")
            scheme = "https:" if "https" in schemes else "http:" if "http" in schemes else ""
            return f"{scheme}//{root['host']}{path}" if root.get("host") else path
        server = self._source.resolve(next(iter(operation.inherited("servers") or items(root.get("servers"))), None))
        url = text(server.get("url"))
        for name, variable in members(server.get("variables")).items():
            if (default := members(variable).get("default")) is not None:
                url = url.replace(f"{{{name}}}", text(default))
        return url
