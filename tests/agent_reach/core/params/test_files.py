import base64
import random

import pytest

from agent_reach.catalog.model import Capability
from agent_reach.catalog.parameters import MappingSpec
from agent_reach.common.failure import Failure
from agent_reach.core.params.intake import Intake
from agent_reach.core.policy.values import ValuePolicy

FILE = {"type": "string", "contentEncoding": "base64"}
TEXT = {"type": "string"}
NOISE = random.Random(1).randbytes(300)


def b64(data):
    return base64.b64encode(data).decode()


def taking(schema, name="file", **more):
    return Capability("action", "Upload.", input={"type": "object", "properties": {name: schema}}, **more)


def sent(value, schema=FILE, name="file", **more):
    return Intake(taking(schema, name, **more)).checked({name: value})[name]


@pytest.mark.parametrize(
    "text",
    ["hello log", "good work", "this is", "a,b\n1,2\n", "你好", '{"a":1}', "abcd\nefgh\n", "  indented\n", "hello\n"],
)
def test_a_string_that_is_plainly_text_is_sent_as_that_text(text):
    assert sent(text) == b64(text.encode())


@pytest.mark.parametrize(
    "text",
    [
        *("test", "TODO", "Password", "hello123", "12345678", "HelloWorld12", "v1.2.3", "hello"),
        *("/tmp/report.pdf", "https://example.com/a.png", "d41d8cd98f00b204e9800998ecf8427e", '{"text": "hi"}'),
        b64(NOISE)[:-3],
        base64.encodebytes(NOISE).decode()[:-4],
    ],
)
def test_a_string_that_could_be_either_is_refused_with_the_way_to_say_which(text):
    with pytest.raises(Failure, match=r'file: this string could be text or base64. Give {"text"'):
        sent(text)
    assert sent({"text": text}) == b64(text.encode())


@pytest.mark.parametrize("data", [b"", b"\0\xff", b"abc", b"hello log", bytes(6), b"\x89PNG\r\n", NOISE, NOISE[:12]])
@pytest.mark.parametrize("spell", [b64, lambda data: base64.encodebytes(data).decode()])
def test_base64_is_still_base64(data, spell):
    assert base64.b64decode(sent(spell(data))) == data


def test_a_file_from_a_result_is_passed_on_as_it_is():
    assert sent({"content_type": "image/png", "size": 300, "base64": b64(NOISE)}) == b64(NOISE)
    assert sent({"content_type": "text/plain", "size": 2, "text": "hi"}) == "aGk="
    assert sent({"base64": "test"}) == "test"
    assert sent({"text": "???>"}, FILE | {"contentEncoding": "base64url"}) == "Pz8_Pg=="


@pytest.mark.parametrize("value", [{"base64": "no!"}, {"text": "a", "base64": "YQ=="}, {"ref": "ab"}, {"txt": "a"}])
def test_a_file_that_is_not_one_is_refused(value):
    with pytest.raises(Failure, match="file: "):
        sent(value)


@pytest.mark.parametrize(
    ("name", "schema", "more"),
    [
        ("file", TEXT | {"format": "byte"}, {}),
        ("file", TEXT | {"description": "new or updated file content, it must be base64 encoded"}, {}),
        ("file", TEXT | {"description": "The new file content, using Base64 encoding."}, {}),
        ("file", {"anyOf": [FILE, {"type": "null"}]}, {}),
        ("content_base64", TEXT, {}),
        ("file", TEXT, {"request": {"binary": "{file}"}}),
        ("file", TEXT, {"request": {"multipart": {"f": "{file}"}, "parts": {"f": {"base64": True}}}}),
    ],
)
def test_a_file_parameter_is_recognised_and_offered_as_one(name, schema, more):
    assert sent(" two words\n", schema, name, **more) == b64(b" two words\n")
    offered = ValuePolicy(taking(schema, name, **more), ()).visible_schema()["properties"][name]
    assert '{"text"' in str(offered)
    assert "must be" not in str(offered)


@pytest.mark.parametrize(
    ("schema", "more"),
    [
        (TEXT | {"description": "The content, which may be base64 encoded."}, {}),
        (TEXT | {"description": "A base64 encoded image or its URL."}, {}),
        ({"anyOf": [FILE, TEXT]}, {}),
        (FILE, {"mapping": {"file": MappingSpec(base64=True)}}),
    ],
)
def test_a_parameter_that_takes_other_strings_keeps_them(schema, more):
    assert sent("two words", schema, **more) == "two words"


def test_files_are_found_inside_lists_objects_and_references():
    change = {"properties": {"path": TEXT, "content": FILE}}
    schema = {"properties": {"files": {"items": {"$ref": "#/$defs/Change"}}}, "$defs": {"Change": change}}
    intake = Intake(Capability("action", "Commit.", input=schema))
    given = {"files": [{"path": "a b", "content": {"text": "hi"}}]}
    assert intake.checked(given) == {"files": [{"path": "a b", "content": "aGk="}]}
    assert given["files"][0]["content"] == {"text": "hi"}
    with pytest.raises(Failure, match=r"files\[0\].content: this string"):
        intake.checked({"files": [{"content": "test"}]})


def test_a_ref_is_found_however_a_model_writes_it():
    ref = "0123456789abcdef.1"
    files = Intake(taking({"type": "array", "items": FILE})).files
    params = {"file": [{"ref": ref}, {"size": 2, "ref": ref}, ref, f'{{"ref": "{ref}"}}']}
    assert files.refs_in(params) == {ref}
    assert files.with_files(params, {ref: "hi"}) == {"file": [{"text": "hi"}] * 4}
    with pytest.raises(Failure, match="a whole result"):
        files.with_files(params, {ref: [1]})
