"""The signatures of webhooks."""

import base64
import hmac

import pytest

from agent_reach.catalog.spec import parse
from agent_reach.connectors.webhook import Signature, verify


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


def test_slack_signs_its_time():
    spec, digest = signature(scheme="slack"), hmac.digest(b"key", b"v0:1000:{}", "sha256").hex()
    verify(spec, "key", {"x-slack-signature": f"v0={digest}", "x-slack-request-timestamp": "1000"}, b"{}", 1000)
    for sent, now in [("1001", 1000), ("1000", 2000), ("", 1000)]:
        with pytest.raises(ValueError):
            verify(spec, "key", {"x-slack-signature": f"v0={digest}", "x-slack-request-timestamp": sent}, b"{}", now)
