import base64
import random

import pytest

from agent_reach.common.exact_json import encode
from agent_reach.core.results.files import Unwrapping, Withholding, may_hold_files
from agent_reach.core.results.redaction import Redaction
from agent_reach.replies.values import bytes_value, text_or_bytes

NOISE = random.Random(1).randbytes(3000)
PNG = b"\x89PNG\r\n\x1a\n" + NOISE[:300]
IMAGE = {"content_type": "image/png", "size": len(PNG), "ref": None}
UNKNOWN = {"content_type": "application/octet-stream", "size": len(NOISE), "ref": None}


def b64(data):
    return base64.b64encode(data).decode()


def for_model(value):
    assert may_hold_files(encode(value))
    return Withholding(bytes).apply(value)


@pytest.mark.parametrize(
    ("result", "shown"),
    [
        ({"content_type": "image/jpeg", **bytes_value(PNG)}, IMAGE),
        ([{"id": 1, "photo": bytes_value(NOISE)}], [{"id": 1, "photo": UNKNOWN}]),
        ({"name": "a", "type": "image/png", "base64": b64(PNG)}, IMAGE | {"name": "a"}),
        ({"content": b64(PNG), "encoding": "base64"}, {"content": IMAGE, "encoding": "base64"}),
        ({"data": b64(PNG), "mimeType": "image/png"}, {"data": IMAGE, "mimeType": "image/png"}),
        ({"data": [{"b64_json": b64(PNG)}]}, {"data": [{"b64_json": IMAGE}]}),
        ({"avatar": f"data:image/png;base64,{b64(PNG)}"}, {"avatar": IMAGE}),
        ({"pictures": [b64(PNG)]}, {"pictures": [IMAGE]}),
        ({"raw": base64.urlsafe_b64encode(NOISE).decode()}, {"raw": UNKNOWN}),
        (base64.encodebytes(NOISE).decode(), UNKNOWN),
    ],
)
def test_a_model_is_told_of_a_file_however_it_is_wrapped(result, shown):
    assert for_model(result) == shown


@pytest.mark.parametrize(
    "result",
    [
        {"nextPageToken": b64(NOISE)},
        {"sha256_base64": b64(NOISE[:32])},
        {"encoding": "base64", "content": "not base64 at all", "sha": "abcd1234"},
        {"is_base64": "true", "sequence": "ACGT" * 500, "signature": b64(NOISE[:256])},
        {"base64": "yes!"},
    ],
)
def test_what_only_resembles_a_file_is_left_as_it_is(result):
    assert for_model(result) == result


@pytest.mark.parametrize("text", ["", "test", "\ufeffé\r\nsecond line\n" * 40])
def test_text_in_base64_is_read_as_the_very_same_text(text):
    result = {"sha": "abcd", "content": base64.encodebytes(text.encode()).decode(), "encoding": "base64"}
    withholding = Withholding(bytes)
    assert withholding.apply(result) == {"sha": "abcd", "content": text, "encoding": "text"}
    assert Unwrapping(bytes).apply(result) == withholding.apply(result)
    assert not withholding.withheld


def test_a_script_gets_whole_files_and_unlabelled_strings_as_they_came():
    result = {"a": {"content": b64(PNG), "encoding": "base64"}, "b": b64(PNG), "c": bytes_value(b"hi")}
    assert Unwrapping(bytes).apply(result) == {
        "a": {"content": {"content_type": "image/png", **bytes_value(PNG)}, "encoding": "base64"},
        "b": b64(PNG),
        "c": {"content_type": "text/plain", "size": 2, "text": "hi"},
    }


def test_redaction_reaches_into_base64_and_ruins_no_file():
    redaction = Redaction([], [r"\d{3}-\d\d-\d{4}", "[A-Z]{3}"])
    result = {"content": b64(b"ssn 123-45-6789"), "encoding": "base64", "logo": bytes_value(PNG), "code": "XYZ"}
    assert redaction.apply(result) == result | {"content": b64(b"ssn [redacted]"), "code": "[redacted]"}


def test_a_pattern_that_is_meant_for_base64_itself_still_hides_it():
    assert Redaction([], [r"[\w+/]{100,}"]).apply({"key_base64": b64(NOISE[:120])}) == {"key_base64": "[redacted]"}


def test_bytes_that_happen_to_decode_are_not_text():
    assert text_or_bytes(PNG, "latin-1") == bytes_value(PNG)
    assert text_or_bytes(b"a.txt" + bytes(95)) == bytes_value(b"a.txt" + bytes(95))
    assert text_or_bytes(b"a.txt\0b.txt\0") == "a.txt\0b.txt\0"
