"""Keeps what is stored for one end user from every other.

It is stored under its call's context. If a token proved who the end user was, its terms also name that user.
"""

import base64
import json
from collections.abc import Mapping

from agent_reach.common.exact_json import JsonObject, digest

WITHHELD_FROM_ANOTHER = "Its result is withheld, because it was obtained with a different user token."


def scoped(name: str, context: Mapping[str, str]) -> str:
    """A key for `name` that no other context can spell."""
    return digest([name, dict(context)])


def end_user_of(accepted_token: str, voucher: str) -> str:
    """Who it is, and the capability whose authorization server vouched for that.

    A JWT names its subject, who stays the same when it is renewed. An opaque token stands only for itself.
    """
    claims = unverified_claims(accepted_token)
    who = [str(claims.get("iss")), str(claims["sub"])] if claims.get("sub") else accepted_token
    return f"{digest(who)} {voucher}"


def owned(terms: str, end_user: str) -> str:
    """The terms, a digest, under which to store something for `end_user`, who may be nobody."""
    return f"{terms} {end_user}" if end_user else terms


def unowned(terms: str) -> str:
    return terms.partition(" ")[0]


def owner_in(terms: str) -> str:
    return terms.partition(" ")[2]


def voucher_in(terms: str) -> str:
    return owner_in(terms).partition(" ")[2]


def who_is(end_user: str) -> str:
    return end_user.partition(" ")[0]


def is_anothers(terms: str, end_user: str) -> bool:
    who = who_is(owner_in(terms))
    return bool(who) and who != who_is(end_user)


def unverified_claims(token: str) -> JsonObject:
    """Empty unless it is a JWT. PyJWT would add to every sidecar's memory."""
    try:
        _, payload, _ = token.split(".")
        claims = json.loads(base64.urlsafe_b64decode(payload + "=="))
    except (ValueError, RecursionError):
        return {}
    return claims if isinstance(claims, dict) else {}
