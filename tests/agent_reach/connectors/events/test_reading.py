"""Signatures, event streams, filters and changes."""

import base64
import hmac
from decimal import Decimal
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_reach.catalog.events import Changes
from agent_reach.catalog.model import Capability
from agent_reach.catalog.spec import parse
from agent_reach.connectors.http.sse import EventStream
from agent_reach.connectors.webhook import Signature, verify
from agent_reach.core.events import changes, labels_of, wanted_by


def signature(**options):
    return parse(Signature, {"secret": {"env": "SECRET"}, **options})


def test_a_signature_of_the_body_may_be_hex_or_base64():
    spec, digest = signature(header="X-Signature"), hmac.digest(b"key", b"body", "sha256")
    for header in (f"sha256={digest.hex()}", digest.hex().upper(), base64.b64encode(digest).decode()):
        verify(spec, "key", {"x-signature": header}, b"body", 0)
        with pytest.raises(ValueError, match="does not match"):
            verify(spec, "key", {"x-signature": header}, b"body ", 0)
    for header in ("", "sha256=", "é", digest.hex()[:-1]):
        with pytest.raises(ValueError):
            verify(spec, "key", {"x-signature": header}, b"body", 0)


def test_a_standard_webhook_signs_its_id_and_time():
    """The values are the specification's own example."""
    spec, secret, now = signature(scheme="standard"), "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw", 1614265330
    headers = {
        "webhook-id": "msg_p5jXN8AQM9LWM0D4loKWxJek",
        "webhook-timestamp": str(now),
        "webhook-signature": "v1,b2xk v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=",
    }
    verify(spec, secret, headers, b'{"test": 2432232314}', now + 300)
    with pytest.raises(ValueError, match="signed time"):
        verify(spec, secret, headers, b'{"test": 2432232314}', now + 301)
    with pytest.raises(ValueError, match="does not match"):
        verify(spec, secret, headers | {"webhook-id": "another"}, b'{"test": 2432232314}', now)


def test_svix_names_the_standard_headers_its_own_way_and_a_secret_may_lack_its_padding():
    digest = base64.b64encode(hmac.digest(b"keys", b"m1.1000.{}", "sha256")).decode()
    headers = {"svix-id": "m1", "svix-timestamp": "1000", "svix-signature": f"v1,{digest}"}
    for secret in ("whsec_a2V5cw==", "whsec_a2V5cw"):
        verify(signature(scheme="standard"), secret, headers, b"{}", 1000)
    with pytest.raises(ValueError, match="does not match"):
        verify(signature(scheme="standard"), secret, headers | {"webhook-id": "m2"}, b"{}", 1000)


def test_a_stripe_webhook_signs_its_time():
    spec, digest = signature(scheme="stripe"), hmac.digest(b"whsec_key", b"1000.{}", "sha256").hex()
    verify(spec, "whsec_key", {"stripe-signature": f"t=1000,v1=00,v1={digest}"}, b"{}", 1000)
    for header in (f"t=1001,v1={digest}", f"t=1000,v0={digest}", f"v1={digest}"):
        with pytest.raises(ValueError):
            verify(spec, "whsec_key", {"stripe-signature": header}, b"{}", 1000)


STREAM = "\ufeffid: 1\r\ndata: a\u2028b\r\ndata\r\ndata:  工\r\n\r\n"
STREAM += ": note\revent: x\rdata:{}\r\rretry: 1500\n\nid: 2\ndata: cut"


@given(st.sets(st.integers(1, len(STREAM.encode()) - 1)))
def test_an_event_stream_reads_the_same_however_it_is_cut(cuts):
    stream, data, edges = EventStream("", 100), STREAM.encode(), [0, *sorted(cuts), None]
    events = [event for start, end in pairwise(edges) for event in stream.feed(data[start:end])]
    assert events == [("message", "1", "a\u2028b\n\n 工".encode()), ("x", "", b"{}")]
    assert (stream.last_id, stream.retry) == ("1", 1.5)


def test_an_endless_event_is_not_held_in_memory():
    [large, small] = EventStream("", 100).feed(b"data: " + b"x" * 10_000 + b"\ndata: y\n\ndata: z\n\n")
    assert 100 < len(large.data) < 200 and small.data == b"z"


@pytest.mark.parametrize(
    ("given", "found", "matches"),
    [
        (70, "70", True),
        (70, Decimal("70.0"), True),
        (70, 7, False),
        ("a", ["b", "a"], True),
        (["a", "b"], "b", True),
        ([], "a", False),
        ("Ann", "ann", False),
        ("null", None, False),
        (Decimal("1e999999"), Decimal("1e999999"), True),
    ],
)
def test_a_parameter_matches_equal_values_only(given, found, matches):
    capability = Capability("subscription", "", input={"properties": {"a": {}, "b": {}}})
    labels = set(labels_of(capability, {}, {"a": found, "b": given}))
    assert all(labels.intersection(choices) for choices in wanted_by({"a": given})) == matches


def test_changes_are_found_by_key_and_the_first_poll_finds_none():
    spec = parse(Changes, {"capability": "q", "items": "rows", "key": "id"})
    found, before = changes(spec, {"rows": [{"id": 0, "v": 1}, {"id": 1}]}, None)
    assert found == []
    found, _ = changes(spec, {"rows": [{"id": 2}, {"id": 1}, {"v": 2, "id": 0}]}, before)
    assert found == [("added", {"id": 2}), ("changed", {"id": 0, "v": 2})]
    for bad in ({}, {"rows": [{}]}, {"rows": [{"id": 1}, {"id": 1}]}):
        with pytest.raises(ValueError):
            changes(spec, bad, before)


def test_without_a_key_the_whole_result_is_watched():
    spec = parse(Changes, {"capability": "q"})
    _, before = changes(spec, "green", None)
    assert [changes(spec, result, before)[0] for result in ("green", "red")] == [[], [("changed", "red")]]
