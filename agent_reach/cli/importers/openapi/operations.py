"""A document's operations. Swagger 2.0's are restated in OpenAPI 3's terms, so nothing later tells them apart."""

from collections.abc import Iterator
from dataclasses import dataclass

from agent_reach.cli.importers.openapi.source import Source, UnresolvedError, items, members, text
from agent_reach.common.exact_json import JsonObject

METHODS = ("get", "head", "post", "put", "patch", "delete", "options", "trace", "query")
FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"

_DELIMITED = {"ssv": "spaceDelimited", "tsv": "tabDelimited", "pipes": "pipeDelimited"}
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
        if fields := [each for each in declared if each.get("in") == "formData"]:
            return _form_body(fields, consumes)
        if body := next((each for each in declared if each.get("in") == "body"), None):
            return body | {
                "content": {kind: {"schema": body.get("schema")} for kind in consumes or ["application/json"]}
            }
        return self.source.resolve(self.fields.get("requestBody"))

    def reply_types(self) -> list[str]:
        if self.source.is_swagger:
            return [text(each) for each in self.inherited("produces")]
        replies = [reply for status, reply in members(self.fields.get("responses")).items() if status.startswith("2")]
        try:
            return [kind for reply in replies for kind in members(self.source.resolve(reply).get("content"))]
        except UnresolvedError:
            return []

    def _declared(self) -> list[JsonObject]:
        """The operation's parameters, over those of its path."""
        both = [*items(self.path_item.get("parameters")), *items(self.fields.get("parameters"))]
        placed = [each | {"in": _place_of(each)} for each in map(self.source.resolve, both)]
        return list({(each["in"], text(each.get("name"))): each for each in placed}.values())


def operations_of(source: Source, notes: list[str]) -> Iterator[Operation]:
    for path, node in members(source.root.get("paths")).items():
        if path.startswith("x-"):
            continue
        try:
            path_item = source.resolve(node)
        except UnresolvedError as error:
            notes.append(f"{path}: left out, because {error}.")
            continue
        for method, fields in path_item.items():
            if method.lower() in METHODS:
                yield Operation(source, method.upper(), path, path_item, members(fields))
        for method, fields in members(path_item.get("additionalOperations")).items():
            yield Operation(source, method.upper(), path, path_item, members(fields))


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
            name: _restated(field)["schema"] | {"description": field.get("description")}
            for name, field in named.items()
        },
        "required": [name for name, field in named.items() if field.get("required") is True],
    }
    encoding = {name: _style_of(field) for name, field in named.items()}
    return {
        "required": True,
        "content": {MULTIPART if is_multipart else FORM: {"schema": schema, "encoding": encoding}},
    }
