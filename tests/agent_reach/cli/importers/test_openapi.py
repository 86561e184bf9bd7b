import gzip
import json

import pytest
import yaml
from aiohttp import web

from agent_reach.cli.importers.openapi.importer import Filters, import_openapi
from agent_reach.cli.importers.printing import catalog_text
from agent_reach.validation.catalog import validate
from agent_reach.validation.files import CatalogFiles
from tests.support.stack import reach

PETS = {
    "openapi": "3.0.3",
    "servers": [{"url": "/v1"}],
    "security": [{"key": []}],
    "components": {"securitySchemes": {"key": {"type": "apiKey", "in": "header", "name": "X-Key"}}},
    "paths": {
        "/pets": {
            "get": {"operationId": "list", "tags": ["pets"], "parameters": [{"name": "X-Key", "in": "header"}]},
            "head": {"operationId": "probe"},
            "post": {"operationId": "add", "tags": ["pets"], "summary": "Costs ${PRICE}: no"},
        },
        "/petshops/{id}": {"delete": {"operationId": "list"}},
    },
}


def posting(schema, schemas=None, content_type="application/json"):
    operation = {"operationId": "add", "requestBody": {"content": {content_type: {"schema": schema}}}}
    return {"openapi": "3.0.3", "paths": {"/": {"post": operation}}, "components": {"schemas": schemas or {}}}


@pytest.fixture
def imported(tmp_path):
    """The catalog as it is read back from what was printed, and the draft."""

    def run(document, **options):
        (source := tmp_path / "api.json").write_text(json.dumps(document))
        draft = import_openapi(str(source), "api", base_url="http://127.0.0.1", **options)
        (printed := tmp_path / "catalog.yaml").write_text(catalog_text(draft))
        return validate(CatalogFiles(printed).document), draft

    return run


def test_only_get_and_head_are_queries_and_nothing_is_granted(imported):
    catalog, _ = imported(PETS)
    kinds = {name: capability.kind for name, capability in catalog.capabilities.items()}
    assert kinds == {"api.list": "query", "api.probe": "query", "api.add": "action", "api.list_2": "action"}
    assert catalog.capabilities["api.add"].description == "Costs ${PRICE}: no"
    assert not catalog.agents


def test_a_security_scheme_is_a_credential_and_never_a_parameter(imported):
    catalog, _ = imported(PETS)
    assert catalog.credentials[catalog.connectors["api"].credential].header.name == "X-Key"
    assert not catalog.capabilities["api.list"].parameters


@pytest.mark.parametrize(
    ("filters", "names"),
    [
        (Filters(tags=["Pets"]), ["api.list", "api.add"]),
        (Filters(paths=["/pets"], methods=["post", "DELETE"]), ["api.add"]),
        (Filters(paths=["/petshops"]), ["api.list_2"]),
    ],
)
def test_filters_choose_operations_without_renaming_them(imported, filters, names):
    assert list(imported(PETS, filters=filters)[0].capabilities) == names


def test_a_body_that_is_not_an_object_is_one_parameter(imported):
    assert list(imported(posting({"type": "array"}))[0].capabilities["api.add"].parameters) == ["body"]


def test_schemas_that_all_refer_to_each_other_stay_small(imported):
    everything = {f"s{n}": {"$ref": f"#/components/schemas/s{n}"} for n in range(100)}
    _, draft = imported(posting(everything["s0"], {name: {"properties": everything} for name in everything}))
    assert len(catalog_text(draft)) < 60_000
    assert "too large to describe in full" in draft.notes[0]


def test_a_default_is_described_and_not_sent(imported):
    catalog, _ = imported(posting({"properties": {"on": {"default": True}, "id": {"readOnly": True}}}))
    assert catalog.capabilities["api.add"].parameters == {"on": {"description": "Default: true."}}


def test_a_loosely_typed_document_keeps_its_parameters_and_limits(imported):
    parameter = {"name": "n", "in": "Query ", "schema": {"maximum": "10", "minLength": "1"}}
    catalog, draft = imported(
        {"openapi": "3.0.3", "paths": {"/a": {"get": {"operationId": "查询", "parameters": [parameter]}}}}
    )
    assert catalog.capabilities["api.get_a"].parameters == {"n": {"maximum": 10, "minLength": 1}}
    assert "named by its method and path" in draft.notes[0]


def test_a_reference_is_followed_to_a_neighbouring_file_and_no_further(imported, tmp_path):
    (tmp_path / "kinds.yaml").write_text("Kind: {enum: [cat]}")
    catalog, draft = imported(posting({"properties": {"a": {"$ref": "kinds.yaml#/Kind"}, "b": {"$ref": "../b.yaml"}}}))
    assert catalog.capabilities["api.add"].parameters == {"a": {"enum": ["cat"]}, "b": {}}
    assert "outside the document's folder" in draft.notes[0]


def test_the_command_reads_a_url_and_names_what_it_cannot_express_on_stderr(upstream):
    mixed = posting({}, content_type="multipart/mixed")["paths"]
    document = PETS | {"paths": PETS["paths"] | mixed, "webhooks": {"born": {}}}
    upstream.on("/api.yaml", lambda _: web.Response(body=gzip.compress(yaml.dump(document).encode())))
    done = reach("import", "openapi", f"{upstream.url}/api.yaml.gz", "--name", "api")
    assert validate(yaml.safe_load(done.stdout)).connectors["api"].settings.base_url == f"{upstream.url}/v1"
    assert "POST /: left out: a multipart/mixed body cannot be sent." in done.stderr
    assert "webhooks are not imported" in done.stderr


@pytest.mark.parametrize(
    ("document", "cause"), [([], "not an OpenAPI document"), ({"swagger": "2.0"}, "no operation under 'paths'")]
)
def test_a_file_with_nothing_to_import_is_refused_with_the_cause(imported, document, cause):
    with pytest.raises(ValueError, match=cause):
        imported(document)
