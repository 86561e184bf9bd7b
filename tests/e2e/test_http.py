"""Ordinary HTTP calls that gateways get wrong, and replies that must be refused, through real processes."""

import base64
import email
import zlib
from pathlib import Path
from unittest.mock import ANY
from urllib.parse import parse_qs

import pytest
from aiohttp import web

from agent_reach import Status
from agent_reach.catalog.documents import Document
from agent_reach.common import exact_json
from tests.support.memory import cap_memory, memory
from tests.support.stack import reach

BIG = 9007199254740993
MEMORY_CAP = 256 * 2**20
PAGE = "<!DOCTYPE html><html><head><title>Sign in &amp; continue</title></head><body>private</body></html>"


def by_hand(kind="query", request=None, **more):
    request = {"path": "/reply", **(request or {})}
    return {
        "kind": kind,
        "connector": "api",
        "description": "Call.",
        "request": request,
        "retry": {"attempts": 1},
        **more,
    }


@pytest.fixture(scope="module")
def catalog(upstream):
    document = Path(__file__).with_name("ordinary.openapi.yaml")
    printed = reach("import", "openapi", document, "--name", "api", "--base-url", upstream.url).stdout
    catalog = Document("catalog.yaml", printed.encode()).value
    catalog["connectors"]["api"]["breaker"] = {"failures": 1000}
    catalog["capabilities"] |= {
        "read": by_hand(),
        "write": by_hand("action"),
        "page": by_hand(request={"reply": "text"}),
        "coded": by_hand("action", response={"success_when": {"body.code": 0}, "extract": "body.data"}),
        "partial": by_hand("action", response={"success_when": {"body.errors": None}}),
        "slack": by_hand("action", response={"success_when": {"body.ok": True}}),
        "retried": by_hand("action", retry={"backoff": "1ms"}),
        "headed": by_hand(response={"success_when": {'headers."x-error"': None}}),
    }
    return catalog | {"agents": {"support": {"allow": [{"capability": "*", "actions": True}]}}}


@pytest.fixture(scope="module")
def client(stack, catalog):
    stack.apply(catalog)
    return stack.client("support")


@pytest.fixture
def sent(client, upstream):
    def call(name, params):
        client.call(f"api.{name}", params).unwrap()
        return upstream.seen[-1]

    return call


@pytest.fixture
def answered(client, upstream):
    def call(name, body, content_type="application/json", status=200, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()} | {"content-type": content_type}
        data = body.encode() if isinstance(body, str) else body
        upstream.on("/reply", lambda _: web.Response(body=data, status=status, headers=headers))
        upstream.seen.clear()
        outcome = client.call(name)
        assert len(upstream.seen) == 1
        return outcome

    return call


def test_a_path_value_is_one_segment(sent):
    assert sent("table", {"name": "q1/eu?x#5%"}).path == "/tables/q1%2Feu%3Fx%235%25"


@pytest.mark.parametrize("name", [".", "..", ""])
def test_a_path_value_that_would_lead_elsewhere_is_refused(client, name):
    assert client.call("api.table", {"name": name}).error.code == "INVALID_PARAMS"


def test_a_query_array_is_exploded_unless_the_document_says_otherwise(sent):
    assert sent("search", {"c": ["x", "y"], "joined": ["x", "y"]}).path == "/search?c=x&c=y&joined=x,y"


def test_false_and_zero_are_sent_and_an_absent_value_is_not(sent):
    assert sent("search", {"archived": False, "offset": 0}).path == "/search?archived=false&offset=0"


def test_a_large_integer_keeps_every_digit(sent, answered):
    seen = sent("big", {"id": BIG, "after": BIG, "n": BIG})
    assert (seen.path, seen.json) == (f"/big/{BIG}?after={BIG}", {"n": BIG})
    assert answered("read", f'{{"n":{BIG},"d":0.10}}').data_json == f'{{"n":{BIG},"d":0.10}}'


def test_a_name_in_both_path_and_body_has_two_values(sent):
    seen = sent("rename", {"name": "old", "body": {"name": "new"}})
    assert (seen.method, seen.path, seen.json) == ("PATCH", "/labels/old", {"name": "new"})


def test_a_form_decodes_to_its_values(sent):
    seen = sent("form", {"to": "+15550100", "text": "a&b"})
    assert seen.headers["content-type"] == "application/x-www-form-urlencoded"
    assert parse_qs(seen.body.decode()) == {"to": ["+15550100"], "text": ["a&b"]}


def test_a_multipart_form_decodes_to_its_values_and_bytes(sent, upstream):
    upstream.on("/multipart", {})
    data = bytes(range(256))
    file = {"file": base64.b64encode(data).decode(), "file_filename": "a.bin"}
    seen = sent("multipart", {"to": "+15550100", "text": "a&b\r\n--", **file})
    form = email.message_from_bytes(f"Content-Type: {seen.headers['content-type']}\r\n\r\n".encode() + seen.body)
    parts = {part.get_param("name", header="content-disposition"): part for part in form.get_payload()}
    values = {name: part.get_payload(decode=True) for name, part in parts.items()}
    assert values == {"to": b"+15550100", "text": b"a&b\r\n--", "file": data}
    assert parts["file"].get_filename() == "a.bin"


def test_a_referenced_body_schema_is_in_the_input(catalog):
    schema = catalog["capabilities"]["api.form"]["input"]
    assert schema["required"] == ["to"]
    assert schema["properties"]["flags"]["items"]["enum"] == ["urgent", "silent"]
    assert "#/components" not in exact_json.dumps(catalog)


def test_a_recursive_body_arrives_unchanged_and_is_checked_at_every_level(sent, client):
    tree = {"label": "a", "children": [{"label": "b", "children": [{"label": "c", "children": []}]}]}
    assert sent("tree", tree).json == tree
    assert client.call("api.tree", {"children": [{"children": [{"label": []}]}]}).error.code == "INVALID_PARAMS"


def test_an_object_given_as_text_is_sent_as_an_object(sent):
    assert sent("big", {"id": 1, "options": '{"n":1}'}).json == {"options": {"n": 1}}


@pytest.mark.parametrize(
    ("body", "content_type", "status", "data"),
    [
        ("", "application/json", 204, None),
        ("pong", "text/plain", 200, "pong"),
        ("订单".encode("gbk"), "text/plain; charset=gbk", 200, "订单"),
        (b"\x89PNG", "image/png", 200, {"content_type": "image/png", "size": 4, "ref": ANY}),
        ('<a n="1"><b>x &amp; y</b><b/></a>', "text/xml", 200, {"a": {"@n": "1", "b": ["x & y", ""]}}),
    ],
)
def test_a_reply_that_is_not_json_is_a_result(answered, body, content_type, status, data):
    outcome = answered("read", body, content_type, status)
    assert (outcome.status, outcome.data) == (Status.OK, data)


def test_an_error_code_under_200_is_a_failure(answered):
    assert answered("coded", '{"code":0,"data":7}').data == 7
    error = answered("coded", '{"code":4001,"msg":"Out of stock"}').error
    assert error.code == "UPSTREAM_ERROR"
    assert "Out of stock" in error.message


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("partial", {"data": {"order": {"id": 7}}, "errors": [{"message": "The mail was not sent"}]}),
        ("slack", {"ok": False, "error": "internal_error"}),
    ],
)
def test_an_action_that_failed_under_200_but_may_have_happened_is_not_sent_again(client, upstream, name, body):
    upstream.on("/reply", body)
    upstream.seen.clear()
    for _ in range(2):
        outcome = client.call(name, idempotency_key=name)
        assert outcome.error.code == "OUTCOME_UNKNOWN" and "Nothing was changed" not in outcome.text
    assert len(upstream.seen) == 1


def test_an_action_is_tried_again_after_a_rate_limit_under_403(client, upstream):
    replies = [web.json_response({}, status=403, headers={"retry-after": "0"}), {"id": 7}]
    upstream.on("/reply", lambda _: replies.pop(0))
    assert client.call("retried").data == {"id": 7}


def test_202_says_that_the_work_is_unfinished(answered):
    outcome = answered("write", "{}", status=202)
    assert outcome.ok
    assert "has not said that it is finished" in outcome.text


@pytest.mark.parametrize("error", ["quota", "配额不足"])
def test_an_error_in_a_header_alone_is_a_failure(answered, error):
    assert answered("headed", "{}").ok
    assert answered("headed", "{}", x_error=error).error.code == "UPSTREAM_ERROR"


@pytest.mark.parametrize(
    ("content_type", "status"), [("text/html", 200), ("application/json", 200), ("text/html", 403)]
)
def test_a_web_page_is_a_failure_that_quotes_only_its_title(answered, content_type, status):
    outcome = answered("read", PAGE, content_type, status)
    assert "Sign in & continue" in outcome.error.message
    assert "private" not in outcome.text


def test_a_web_page_is_a_result_where_one_is_wanted(answered):
    assert answered("page", PAGE, "text/html").data == PAGE


def test_an_action_is_unknown_when_its_reply_cannot_tell_of_success(answered):
    assert answered("write", PAGE, "text/html").error.code == "OUTCOME_UNKNOWN"
    assert answered("coded", '{"code":').error.code == "OUTCOME_UNKNOWN"


def gzipped_zeros(mebibytes):
    packer = zlib.compressobj(9, wbits=31)
    first, next_ = (packer.compress(bytes(2**20)) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    return first + next_ * (mebibytes - 1)


LAUGHS = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
REFUSALS = {
    "large": (lambda: b" " * 17 * 2**20, "application/json", {}, "over the limit of 16,777,216 bytes"),
    "large unpacked": (lambda: gzipped_zeros(4096), "text/plain", {"content_encoding": "gzip"}, "over the limit"),
    "entities": (lambda: f'<!DOCTYPE a [<!ENTITY e0 "ha">{LAUGHS}]><a>&e12;</a>', "text/xml", {}, "entities"),
    "outer entities": (lambda: '<!DOCTYPE a SYSTEM "none.dtd"><a>&e;</a>', "text/xml", {}, "entities"),
    "deep JSON": (lambda: "[" * 2_000_000 + "]" * 2_000_000, "application/json", {}, "nested"),
    "just too deep": (lambda: "[" * 101 + "]" * 101, "application/json", {}, "nested more than 100"),
    "deep XML": (lambda: "<a>" * 2_000_000 + "</a>" * 2_000_000, "text/xml", {}, "nested more than 50"),
}


@pytest.fixture(scope="module")
def capped_pid(stack, client):
    client.call("api.search").unwrap()
    pid = stack.sidecars[0].pid
    cap_memory(pid, MEMORY_CAP)
    return pid


@pytest.mark.parametrize("case", REFUSALS)
def test_a_reply_past_a_limit_is_refused_under_a_memory_cap(answered, capped_pid, case):
    body, content_type, headers, cause = REFUSALS[case]
    assert cause in answered("read", body(), content_type, **headers).error.message
    assert answered("read", "1").data == 1
    assert memory(capped_pid, "VmHWM") < MEMORY_CAP


def test_the_effect_that_a_rule_states_decides_whether_an_action_is_sent_again(stack, catalog, client, upstream):
    effects = {"none": 503, "unknown": 409, "applied": 422}
    errors = [{"when": {"status": status}, "effect": effect} for effect, status in effects.items()]
    ruled = {effect: by_hand("action", response={"errors": errors}, retry={"backoff": "1ms"}) for effect in effects}
    stack.apply(catalog | {"capabilities": catalog["capabilities"] | ruled})
    for effect, requests, words in [
        ("none", 6, "Nothing was"),
        ("unknown", 1, "may or"),
        ("applied", 1, "took effect"),
    ]:
        upstream.on("/reply", lambda _, effect=effect: web.json_response({}, status=effects[effect]))
        upstream.seen.clear()
        texts = [client.call(effect, idempotency_key=effect).text for _ in range(2)]
        assert words in texts[0] and len(upstream.seen) == requests
