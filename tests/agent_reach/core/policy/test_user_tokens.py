"""Which tokens name an end user, and what they fill a context with."""

import time

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from agent_reach.catalog.identity import IdentityProvider
from agent_reach.catalog.spec import parse
from agent_reach.common.failure import Failure
from agent_reach.common.problems import CatalogError
from agent_reach.core.policy.user_tokens import UnknownKeyError, Verifier
from agent_reach.core.preflight.explain import Case
from agent_reach.v1.explain_pb2 import ExplainRequest
from agent_reach.validation.catalog import validate
from tests.support.issuer import AUDIENCE, Issuer, Key

issuer = Issuer()


def verify(token, keys=None, **settings):
    return Verifier(parse(IdentityProvider, issuer.provider | settings), keys or issuer.published).verify(token)


def test_each_public_key_algorithm_is_verified_among_keys_that_cannot_be_used():
    private = rsa.generate_private_key(65537, 2048)
    keys = [Key("RS256", private), Key("PS384", private), Key("EdDSA", ed25519.Ed25519PrivateKey.generate())]
    keys.append(Key("ES384", ec.generate_private_key(ec.SECP384R1())))
    useless = [{}, {"kty": "RSA"}, {"kty": "EC", "crv": "P-256", "x": 1, "y": None}, {"kty": ["new"]}]
    for key in keys:
        user = verify(key.sign(issuer.claims("ada")), [*useless, *(each.published for each in keys)])
        assert user.context == {"user": "ada"}


def test_a_token_that_names_no_key_is_tried_with_each():
    token = jwt.encode(issuer.claims("ada"), issuer.keys[0].private, "ES256")
    assert verify(token, [Key().published, *issuer.published]).context == {"user": "ada"}


@pytest.mark.parametrize(
    ("claims", "says"),
    [
        ({"lifetime": -1}, "has expired"),
        ({"exp": "never"}, "has expired"),
        ({"exp": float("nan")}, "has expired"),
        ({"exp": None}, "claim exp is missing"),
        ({"nbf": time.time() + 10**6}, "not valid yet"),
        ({"aud": "another-app"}, f"audience is not {AUDIENCE}"),
        ({"aud": None}, "claim aud is missing"),
        ({"iss": "https://login"}, "issuer is not https://login.example.com"),
        ({"iss": None}, "claim iss is missing"),
        ({"sub": None}, "claim sub is missing"),
        ({"sub": ""}, "claim sub is missing"),
        ({"events": {"logout": {}}}, "proves no sign-in"),
    ],
)
def test_a_signed_token_is_refused_for_its_claims(claims, says):
    with pytest.raises(Failure, match=says):
        verify(issuer.token("ada", **claims))


@pytest.mark.parametrize("algorithm", ["none", "HS256"])
def test_a_token_cannot_choose_an_algorithm_that_needs_no_private_key(algorithm):
    secret = "s" * 32
    shared = jwt.get_algorithm_by_name("HS256").to_jwk(secret, as_dict=True)
    with pytest.raises(Failure, match="not signed with a public-key algorithm"):
        verify(jwt.encode(issuer.claims("ada"), secret if algorithm == "HS256" else None, algorithm), [shared])


@pytest.mark.parametrize("token", ["opaque", "a.b.c", "é.é.é", "W10.e30.", "\ud800"])
def test_what_is_no_jwt_is_refused(token):
    with pytest.raises(Failure, match="not a well-formed JWT"):
        verify(token)


def test_only_a_published_signing_key_counts():
    stranger = Key()
    stranger.id = issuer.keys[0].id
    with pytest.raises(UnknownKeyError):
        verify(stranger.sign(issuer.claims("ada")))
    with pytest.raises(UnknownKeyError):
        verify(issuer.token("ada"), [issuer.published[0] | {"use": "enc"}])


def test_an_issuers_clock_may_run_a_little_ahead_and_any_one_audience_will_do():
    token = issuer.token("ada", iat=time.time() + 30, nbf=time.time() + 30, aud=["web", "other"])
    assert verify(token, audience=["mobile", "web"]).context == {"user": "ada"}


def test_claims_fill_the_context_and_the_subject_is_the_user():
    context = {"user": "email", "tenant": "org.id", "plan": "https://example.com/plan"}
    claims = {"email": "ada@example.com", "org": {"id": 7}, "https://example.com/plan": "gold"}
    user = verify(issuer.token("u-1", **claims), context=context)
    assert user.filled({"tenant": "7", "page": "a"}) == {
        "user": "ada@example.com",
        "tenant": "7",
        "plan": "gold",
        "page": "a",
    }
    assert user.id == verify(issuer.token("u-1")).id != verify(issuer.token("u-2", **claims), context=context).id
    assert user.proof not in repr(user)
    with pytest.raises(Failure, match=r"`context\.tenant` is not what"):
        user.filled({"tenant": "8"})


@pytest.mark.parametrize(
    ("claims", "says"),
    [
        ({}, "claim email is missing"),
        ({"email": ["a@example.com"]}, "not one text"),
        ({"email": "a@example.com", "email_verified": False}, "has not verified its email"),
    ],
)
def test_a_claim_that_fills_the_context_must_be_one_verified_value(claims, says):
    with pytest.raises(Failure, match=says):
        verify(issuer.token("ada", **claims), context={"user": "email"})


@pytest.mark.parametrize(
    ("settings", "named", "says"),
    [
        ({"issuer": "http://login.example.com"}, "company", "starts with https://"),
        ({"jwks_url": "keys.json"}, "company", "'jwks_url' is a URL"),
        ({"audience": []}, "company", "cannot be empty"),
        ({}, "compan", "No identity provider is named 'compan'"),
    ],
)
def test_a_mistake_in_a_provider_is_named(settings, named, says):
    providers = {"company": issuer.provider | settings}
    with pytest.raises(CatalogError, match=says):
        validate({"identity_providers": providers, "agents": {"support": {"identity_provider": named}}})


def test_an_explanation_says_that_a_token_is_needed():
    document = {
        "identity_providers": {"company": issuer.provider},
        "connectors": {"api": {"http": {"base_url": "http://api.invalid"}}},
        "capabilities": {"read": {"kind": "query", "description": "Read.", "connector": "api"}},
        "agents": {"support": {"identity_provider": "company", "allow": [{"capability": "read"}]}},
    }
    reasons = Case(validate(document), ExplainRequest(capability="read")).explain(None).reasons
    [detail] = [reason.detail for reason in reasons if reason.check == "user"]
    assert f"a token from {issuer.url}, which sets context.user" in detail
