"""Documents as real APIs write them, judged by the requests that calls through their imports send."""

import base64
import json
from email.parser import BytesParser
from email.policy import HTTP
from urllib.parse import parse_qsl

import pytest
import yaml

from agent_reach.cli.importers.openapi.importer import import_openapi
from agent_reach.cli.importers.printing import catalog_text
from agent_reach.common.failure import Failure
from agent_reach.connectors.base import Attempt, Credential
from agent_reach.connectors.registry import create_connector, prepare_request
from agent_reach.core.params.intake import Intake
from agent_reach.templates import scope_of
from agent_reach.validation.catalog import validate

TEXT, NUMBER = {"type": "string"}, {"type": "number"}
DATA = bytes(range(256))
FILE = {"base64": base64.b64encode(DATA).decode()}
SECRET = "planted-secret"
FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
BEARER = {"security": [{"auth": []}], "schemes": {"auth": {"type": "http", "scheme": "bearer"}}}


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def fields(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def body(schema, *types, **media):
    content = {kind: {"schema": schema, **media} for kind in types or ["application/json"]}
    return {"requestBody": {"required": True, "content": content}}


def parameter(name, place="query", schema=TEXT, **more):
    return {"name": name, "in": place, "schema": schema, **more}


def parts_of(sent):
    head = f"content-type: {sent.headers['content-type']}\r\n\r\n".encode()
    parts = BytesParser(policy=HTTP).parsebytes(head + sent.body).iter_parts()
    return [
        (p.get_param("name", header="content-disposition"), p.get_filename(), p.get_payload(decode=True)) for p in parts
    ]


class Api:
    def __init__(self, draft, upstream):
        self.notes, self._upstream = "\n".join(draft.notes), upstream
        self.catalog = validate(yaml.load(catalog_text(draft), yaml.CSafeLoader))
        self.capability = next(iter(self.catalog.capabilities.values()))
        self.parameters = self.capability.parameters
        self.connector = self.catalog.connectors[self.capability.connector]

    async def sent(self, params=None, /, **named):
        connector = create_connector("api", self.connector)
        credential = Credential("bearer", SECRET) if self.connector.credential else None
        scope = scope_of(Intake(self.capability).checked(params or named), {}, idempotency_key="key")
        try:
            self.reply = await prepare_request(connector, self.capability)(Attempt(scope, 30, credential))
        finally:
            await connector.close()
        return self._upstream.seen[-1]


@pytest.fixture
def api(tmp_path, upstream):
    def imported(operation, path="/things", *, schemas=None, schemes=None, files=None, others=0, **root):
        paths = {path: {"post": operation}} | {f"/other{n}": {"get": {}} for n in range(others)}
        components = {"schemas": schemas or {}, "securitySchemes": schemes or {}}
        document = {} if "swagger" in root else {"openapi": "3.1.0", "components": components}
        for name, content in {"api.json": document | {"paths": paths} | root, **(files or {})}.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(json.dumps(content))
        return Api(import_openapi(str(tmp_path / "api.json"), "api", base_url=upstream.url), upstream)

    return imported


MAKE = {"parameters": [parameter("dry")], **body(fields("name", name=TEXT))}
ELSEWHERE = {"$ref": "parts/it.json"}


@pytest.mark.parametrize(
    ("operation", "root", "referred"),
    [
        (ELSEWHERE, {}, MAKE),
        ({}, {"paths": ELSEWHERE}, {"/things": {"post": MAKE}}),
        ({}, {"paths": {"/things": ELSEWHERE}}, {"post": {"$ref": "#/x-make"}, "x-make": MAKE}),
        (MAKE | {"parameters": ELSEWHERE}, {}, MAKE["parameters"]),
        (MAKE | {"parameters": [ELSEWHERE]}, {}, MAKE["parameters"]),
        (MAKE | {"requestBody": {"content": ELSEWHERE}}, {}, MAKE["requestBody"]["content"]),
        (MAKE | {"requestBody": {"content": {"application/json": ELSEWHERE}}}, {}, {"schema": fields(name=TEXT)}),
        (MAKE | body({"properties": ELSEWHERE}), {}, {"name": TEXT}),
        (MAKE | body(ref("Thing")), {"components": {"schemas": ELSEWHERE}}, {"Thing": fields(name=TEXT)}),
        (MAKE | body({"$ref": "parts/it.json#thing"}), {}, {"$defs": {"a": fields(name=TEXT) | {"$anchor": "thing"}}}),
    ],
)
async def test_a_reference_is_followed_wherever_it_stands(api, operation, root, referred):
    things = api(operation, files={"parts/it.json": referred}, **root)
    sent = await things.sent(dry="yes", name="a")
    assert (sent.path, sent.json, things.notes) == ("/things?dry=yes", {"name": "a"}, "")


@pytest.mark.parametrize(
    ("operation", "cause"),
    [
        ({"$ref": "missing.json"}, "No such file"),
        ({"$ref": "empty.json"}, "is empty"),
        ({"parameters": [{"$ref": "#/nowhere"}]}, "does not exist"),
        ({"parameters": {"dry": TEXT}}, "not a list"),
        ({"requestBody": {"content": {"$ref": "empty.json"}}}, "is empty"),
        ("make.json", "not an object"),
    ],
)
def test_an_operation_that_cannot_be_read_whole_is_left_out_and_named(api, operation, cause):
    things = api(operation, others=1, files={"empty.json": None})
    assert list(things.catalog.capabilities) == ["api.get_other0"]
    assert things.notes.startswith("POST /things: left out: ") and cause in things.notes


@pytest.mark.parametrize(
    ("schema", "encoding"),
    [
        (TEXT | {"contentMediaType": "application/octet-stream"}, {}),
        (TEXT | {"contentMediaType": "text/csv"}, {}),
        ({"anyOf": [TEXT | {"format": "binary"}, {"type": "null"}]}, {}),
        ({"allOf": [{"type": "file"}]}, {}),
        (TEXT | {"format": "file"}, {}),
        (TEXT, {"contentType": "image/png, image/jpeg"}),
        ({}, {"contentType": "image/*"}),
        ({"type": "file"}, {"explode": False}),
        (ref("MultipartFile"), {}),
    ],
)
@pytest.mark.parametrize("is_list", [False, True])
async def test_a_file_is_a_file_part_however_it_is_spelled(api, schema, encoding, is_list):
    declared = fields(scan={"type": "array", "items": schema} if is_list else schema, note=TEXT)
    upload = body(declared, MULTIPART, encoding={"scan": encoding})
    things = api(upload, schemas={"MultipartFile": fields(originalFilename=TEXT)})
    sent = await things.sent(scan=[FILE] if is_list else FILE, note="hi")
    assert parts_of(sent) == [("scan", "scan", DATA), ("note", None, b"hi")]


@pytest.mark.parametrize("schema", [TEXT | {"contentMediaType": "application/json"}, TEXT | {"format": "byte"}, {}])
async def test_a_part_that_is_text_stays_text(api, schema):
    sent = await api(body(fields(note=schema), MULTIPART)).sent(note="aGVsbG8gdGhlcmU=")
    assert parts_of(sent) == [("note", None, b"aGVsbG8gdGhlcmU=")]


async def test_a_multipart_body_that_is_an_array_of_files_uploads_each_under_its_name(api):
    upload = body({"type": "array", "items": ref("MultipartFile")}, MULTIPART)
    upload["description"] = "The request must have a `X-Atlassian-Token: no-check` header."
    things = api(upload, schemas={"MultipartFile": fields(name=TEXT)})
    sent = await things.sent(file=[FILE, {"text": "hi"}], file_filenames=["a.bin"])
    assert parts_of(sent) == [("file", "a.bin", DATA), ("file", "file", b"hi")]
    assert sent.headers["x-atlassian-token"] == "no-check"


@pytest.mark.parametrize(
    "operation",
    [
        body(TEXT | {"format": "binary"}, MULTIPART),
        body({}, MULTIPART),
        body(fields(file=TEXT | {"format": "binary"}), "application/json", MULTIPART),
        body(fields(file=TEXT | {"format": "binary"}), FORM),
        body(fields(file=TEXT | {"description": "Its contents, as `multipart/form-data`."}), FORM),
    ],
)
async def test_a_file_is_uploaded_where_the_body_s_schema_and_type_disagree(api, operation):
    assert parts_of(await api(operation).sent(file=FILE)) == [("file", "file", DATA)]


PATCHES = [f"application/{kind}" for kind in ("json-patch+json", "strategic-merge-patch+json", "merge-patch+json")]
REMOVAL = [{"op": "remove", "path": "/a"}]


@pytest.mark.parametrize(
    ("operation", "value", "content_type", "data"),
    [
        (body({"type": "object"}, *PATCHES, "application/apply-patch+yaml"), {"a": 1}, PATCHES[2], b'{"a":1}'),
        (body({"type": "array"}, *reversed(PATCHES[::2])), [1], PATCHES[0], b"[1]"),
        (body({"type": "object"}, PATCHES[0]), REMOVAL, PATCHES[0], b'[{"op":"remove","path":"/a"}]'),
        (body({"type": "object"}, "application/yaml"), {"a": 1}, "application/yaml", b'{"a":1}'),
        (body(TEXT | {"format": "binary"}, "application/json", "image/png"), FILE, "image/png", DATA),
        (body(TEXT | {"contentMediaType": "application/zip"}, "application/zip"), FILE, "application/zip", DATA),
        (body(TEXT, FORM), "a=1&b=2", FORM, b"a=1&b=2"),
        (body({"type": "array"}, FORM, "text/json"), [1], "text/json", b"[1]"),
    ],
)
async def test_the_media_type_is_one_that_fits_the_schema(api, operation, value, content_type, data):
    sent = await api(operation).sent(body=value)
    assert (sent.headers["content-type"], sent.body) == (content_type, data)


async def test_null_in_a_merge_patch_is_sent(api):
    assert (await api(body(fields(a=TEXT, b=TEXT), PATCHES[2])).sent(a=None)).json == {"a": None}


SHAPE = fields("kind", kind=TEXT)
DISC = {"allOf": [ref("Shape"), fields("radius", radius=NUMBER)]}


def mapping_to(target):
    return SHAPE | {"discriminator": {"propertyName": "kind", "mapping": {"Disc": target}}}


@pytest.mark.parametrize(
    "schemas",
    [
        {"Shape": mapping_to("#/components/schemas/Disc"), "Disc": DISC},
        {"Shape": mapping_to("Round"), "Round": fields(radius=NUMBER)},
        {"Shape": mapping_to("parts/disc.json")},
        {"Shape": SHAPE | {"discriminator": {"propertyName": "kind"}}, "Disc": DISC},
        {
            "Shape": SHAPE | {"discriminator": "kind"},
            "Round": {"allOf": [ref("Shape")]},
            "Disc": DISC | {"allOf": [ref("Round"), fields(radius=NUMBER)]},
        },
        {"Shape": SHAPE | {"if": fields(kind={"const": "Disc"}), "then": fields(radius=NUMBER)}},
    ],
)
async def test_the_fields_of_a_subtype_are_offered_and_sent(api, schemas):
    options = {"schemas": schemas, "files": {"parts/disc.json": fields(radius=NUMBER)}}
    assert (await api(body(ref("Shape")), **options).sent(kind="Disc", radius=2)).json == {"kind": "Disc", "radius": 2}
    nested = api(body(fields(shape=ref("Shape"))), **options)
    assert nested.parameters["shape"]["properties"]["radius"]["type"] == "number"


@pytest.mark.parametrize(
    "schema",
    [
        SHAPE | {"oneOf": [{"anyOf": [fields(radius=NUMBER)]}]},
        SHAPE | {"oneOf": [SHAPE], "anyOf": [fields(radius=NUMBER)]},
        {"allOf": [SHAPE, {"oneOf": [fields(radius=NUMBER)]}, {"oneOf": [SHAPE]}]},
    ],
)
async def test_a_body_whose_alternatives_have_other_fields_is_given_whole(api, schema):
    assert (await api(body(schema)).sent(body={"kind": "Disc", "radius": 2})).json == {"kind": "Disc", "radius": 2}


@pytest.mark.parametrize("kind", ["application/json", FORM])
async def test_an_open_body_takes_other_fields_but_none_that_stands_in_for_a_parameter(api, kind):
    schema = fields(**{"max-cost": NUMBER}) | {"additionalProperties": TEXT}
    things = api(body(schema, kind) | {"parameters": [parameter("owner")]})
    sent = await things.sent(max_cost=1, colour="red", owner="ann")
    assert sent.body in (b'{"max-cost":1,"colour":"red"}', b"max-cost=1&colour=red")
    for name in ("max-cost", "MAX-COST", "Owner", "owner[]"):
        with pytest.raises(Failure, match="not a parameter"):
            await things.sent({name: "9"})


async def test_renamed_parameters_say_which_is_which(api):
    things = api({"parameters": [parameter(name) for name in ("Sent<", "Sent>", "Sent")]})
    assert things.parameters["Sent_lt"]["description"] == "Sent as `Sent<`."
    assert (await things.sent(Sent_lt="a", Sent_gt="b")).path == "/things?Sent%3C=a&Sent%3E=b"


@pytest.mark.parametrize(
    ("declared", "seen"),
    [
        (parameter("Api-Version", "header", TEXT | {"default": "2024-01"}), "'api-version': '2024-01'"),
        (parameter("X-Mode", "header", TEXT | {"default": 2}, required=True), "'x-mode': '2'"),
        (parameter("X-Target", "header", {"enum": ["Things.Add"]}, required=True), "'x-target': 'Things.Add'"),
        (parameter("accept", "header", TEXT | {"default": "text/v3+json"}), "'accept': 'text/v3+json'"),
        (parameter("api-version", "query", TEXT | {"default": "7.1"}), "/things?api-version=7.1"),
        (parameter("Action", "query", {"const": "Add"}, required=True), "/things?Action=Add"),
    ],
)
async def test_a_constant_of_the_protocol_is_sent_without_being_given(api, declared, seen):
    sent = await api({"parameters": [declared]}).sent()
    assert seen in f"{sent.path} {sent.headers}"


async def test_a_query_that_requires_a_parameter_sends_its_default(api):
    listing = {"parameters": [parameter("format", schema={"default": "json"}, required=True)]}
    assert (await api({}, paths={"/things": {"get": listing}}).sent()).path == "/things?format=json"


async def test_no_other_default_is_sent_and_no_confirmation_is_given_for_the_caller(api):
    declared = [parameter("limit", schema={"default": 20}), parameter("id", "path", {"default": 1})]
    things = api({"parameters": [*declared, parameter("X-Sure", "header", {"enum": [True]}, required=True)]}, "/{id}")
    assert things.capability.input["required"] == ["id", "X_Sure"]
    assert (await things.sent(id=2, X_Sure=True)).path == "/2"


SIGNS_IN = {"required": True, "description": "Authentication token."}


@pytest.mark.parametrize(
    ("operation", "found"),
    [
        ({"parameters": [parameter("token", required=True)]}, lambda sent: dict(parse_qsl(sent.path[8:]))),
        ({"parameters": [parameter("token", "header", **SIGNS_IN)]}, lambda sent: sent.headers),
        (body(fields("token", token=TEXT, text=TEXT), FORM), lambda sent: dict(parse_qsl(sent.body.decode()))),
        (body(fields("token", token=TEXT)), lambda sent: sent.json),
    ],
)
async def test_a_parameter_that_is_the_credential_is_filled_by_the_sidecar(api, operation, found):
    things = api(operation, **BEARER)
    sent = await things.sent()
    assert "token" not in things.parameters and "taken to be the credential" in things.notes
    assert (found(sent)["token"], sent.headers["authorization"]) == (SECRET, f"Bearer {SECRET}")
    assert SECRET not in json.dumps(things.reply.body)


@pytest.mark.parametrize(
    ("operation", "path"),
    [
        ({"parameters": [parameter("token", required=True, description="The token for the next page.")]}, "/things"),
        ({"parameters": [parameter("token", required=True)]}, "/email/verify"),
        ({"parameters": [parameter("token", "path")]}, "/tokens/{token}"),
        (body(fields("token", token=TEXT), FORM), "/things"),
        (
            body(fields("token", token=TEXT | {"description": "The OAuth access token to authenticate with."})),
            "/things",
        ),
    ],
)
def test_a_token_of_another_kind_stays_a_parameter(api, operation, path):
    things = api(operation, path, others=2, **BEARER)
    assert "token" in things.parameters and "secret_in" not in things.capability.request


@pytest.mark.parametrize(
    ("security", "operation"),
    [([{"key": [], "app": []}], {}), ([{"key": []}], {"parameters": [parameter("app", required=True)]})],
)
def test_keys_that_are_needed_together_make_one_credential(api, security, operation):
    schemes = {"key": {"type": "apiKey", "in": "header", "name": "X-Key"}}
    schemes["app"] = {"type": "apiKey", "in": "query", "name": "app"}
    things = api(operation, schemes=schemes, security=security)
    credential = things.catalog.credentials[things.connector.credential]
    assert (credential.header.name, credential.also[0].query.name) == ("X-Key", "app")
    assert [source.env for source in credential.sources.values()] == ["API_KEY_SECRET", "API_APP_SECRET"]
    assert not (things.parameters or things.notes)


@pytest.mark.parametrize(
    ("path", "declared"),
    [
        ("/v1/{name}:move", {"schema": TEXT | {"pattern": "^shelves/.+$"}}),
        ("/v1/{+name}:move", {}),
        ("/v1/{name=shelves/**}:move", {}),
        ("/v1/{name+}:move", {}),
        ("/v1/{name:.*}:move", {}),
        ("/v1/:name:move", {"x-multi-segment": True}),
        ("/v1/{name}:move", {"x-ms-skip-url-encoding": True}),
        ("/v1/{name}:move", {"description": "Format: `shelves/{shelf}`."}),
    ],
)
async def test_a_name_of_several_segments_keeps_its_slashes_and_cannot_climb(api, path, declared):
    things = api({"parameters": [parameter("name", "path") | declared]}, path)
    assert (await things.sent(name="shelves/7 ?:")).path == "/v1/shelves/7%20%3F%3A:move"
    with pytest.raises(Failure, match="cannot stand in a path"):
        await things.sent(name="shelves/..")


@pytest.mark.parametrize(
    "schema", [TEXT, {"pattern": "^[^/]+$|.+"}, {"pattern": r"^\w+/\w+$", "description": "URL-encoded."}]
)
async def test_any_other_path_value_is_one_segment(api, schema):
    assert (await api({"parameters": [parameter("id", "path", schema)]}, "/{id}").sent(id="a/b")).path == "/a%2Fb"


def test_a_reply_that_says_ok_is_false_is_a_failure(api):
    reply = {"content": {"application/json": {"schema": fields("ok", ok={"enum": [True]})}}}
    condition = api({"responses": {"200": reply}}).capability.response.success_when
    assert condition.holds({"body": {"ok": True}}) and not condition.holds({"body": {"ok": False}})


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ('{"info": {"_postman_id": "1", "name": "Pets"}, "item": []}', "a Postman collection"),
        ('{"info": {"name": "Pets"}, "item": [{"name": "List", "request": {}}]}', "a Postman collection"),
        ('{"_type": "export", "__export_format": 4}', "an Insomnia export"),
        ('{"log": {"version": "1.2", "entries": []}}', "a HAR recording"),
        ("asyncapi: 3.0.0", "an AsyncAPI document"),
        ("#%RAML 1.0\ntitle: Pets\ntypes: !include types.raml", "a RAML description"),
        ('<?xml version="1.0"?>\n<definitions xmlns="http://schemas.xmlsoap.org/wsdl/"/>', "a WSDL description"),
        ("<!DOCTYPE html>\n<html><style>a: b: c</style></html>", "a web page"),
        ('{"kind": "discovery#restDescription"}', "a Google Discovery document"),
        ('{"swaggerVersion": "1.2"}', "a Swagger 1 document"),
        ("type Query {\n  pet(id: ID): Pet\n}", "reach import graphql"),
        ('syntax = "proto3";', "reach import grpc"),
        ("openapi: 4.0.0", "only 2.0 and 3.x"),
    ],
)
def test_a_file_in_another_format_is_refused_by_that_format_s_name(tmp_path, text, named):
    (tmp_path / "api").write_text(text)
    with pytest.raises(ValueError, match=named):
        import_openapi(str(tmp_path / "api"), "api")
