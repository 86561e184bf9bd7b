from pathlib import Path

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorSet

from agent_reach.catalog.documents import Document
from agent_reach.validation.catalog import validate
from tests.support.certificates import Authority
from tests.support.grpc_servers import Library, library_descriptors


@pytest.fixture
def run(reach):
    def run(*options, data=None):
        Path("api.binpb").write_bytes(data or library_descriptors())
        return reach("import", "grpc", "api.binpb", "--name=lib", "--base-url=http://127.0.0.1:1", *options)

    return run


def capabilities(result):
    assert result.exit_code == 0, result.stderr
    document = Document("imported.yaml", result.stdout.encode()).value
    validate(document)
    return {name.removeprefix("lib.Library."): entry for name, entry in document["capabilities"].items()}


def test_a_method_is_a_query_only_if_the_service_or_the_operator_says_so(run):
    result = run()
    assert {name: (entry["kind"], "idempotent" in entry) for name, entry in capabilities(result).items()} == {
        "ListBooks": ("query", False),
        "Count": ("query", False),
        "PutBook": ("action", True),
        "GetOrCreateBook": ("action", False),
        "Close": ("action", False),
    }
    assert "lib.Library.WatchBooks: left out" in result.stderr
    chosen = capabilities(run("--only", "Library/Get*", "--query", "GetOrCreateBook"))
    assert {name: entry["kind"] for name, entry in chosen.items()} == {"GetOrCreateBook": "query"}
    assert "--query Lib* matches nothing" in run("--query", "Lib*").stderr


def test_a_requests_fields_are_the_parameters_and_page_tokens_page(run):
    found = capabilities(run())
    listing, book = found["ListBooks"], found["PutBook"]["input"]["properties"]
    assert listing["description"] == "Lists the books on a shelf."
    assert listing["input"]["properties"]["shelf"]["description"] == "The shelf's name."
    assert listing["input"]["required"] == ["shelf"]
    paging = {"by": "cursor", "param": "page_token", "next": "body.next_page_token", "items": "books", "follow": False}
    assert listing["paging"] == paging
    assert (book["state"]["enum"], book["reader"]["description"]) == (["STATE_UNSPECIFIED", "LENT"], "Not with branch.")
    assert book["editions"]["additionalProperties"] == {"$ref": "#/$defs/Book"}
    assert "etag" not in book
    assert found["Count"]["request"]["message"] == "{value}"
    assert found["Close"]["deprecated"]


def test_a_set_may_lack_well_known_types_and_options_but_not_its_own_types(run):
    own = FileDescriptorSet(file=FileDescriptorSet.FromString(library_descriptors()).file[-1:])
    assert capabilities(run(data=own.SerializeToString())) == capabilities(run())
    del own.file[0].message_type[-1]
    assert "uses library.v1.Book, which the descriptors lack" in run(data=own.SerializeToString()).stderr
    assert "is not a descriptor set" in run(data=b'syntax = "proto3";').stderr


def test_reflection_is_asked_over_tls_with_a_client_certificate(reach, run, tmp_path):
    tls = Authority().issue(tmp_path / "tls")
    with Library(tls) as library:
        command = ["import", "grpc", library.url, "--name=lib"]
        assert "could not be reached" in reach(*command).stderr
        result = reach(*command, "--ca-file=tls/ca.crt", "--certificate-file=tls/tls.crt", "--key-file=tls/tls.key")
    assert capabilities(result).keys() == capabilities(run()).keys()
    assert str(tls / "tls.key") in result.stdout


def test_guarded_comes_from_a_methods_request_and_trusted_from_its_reply(run):
    files = FileDescriptorSet.FromString(library_descriptors())
    messages = {message.name: message for message in files.file[-1].message_type}
    for message, name in (("ListBooksRequest", "url"), ("Book", "id")):
        messages[message].field[0].name = messages[message].field[0].json_name = name
    listing = capabilities(run(data=files.SerializeToString()))["ListBooks"]
    assert (listing["guarded"], listing["result"]) == (["url"], {"trusted": ["books.id"]})
