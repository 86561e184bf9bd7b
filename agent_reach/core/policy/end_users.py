"""Keeps what is stored for one end user from every other.

A stored value is keyed by its call's context, and carries an access label. The label holds the hash of the policy that
allowed the value and, if a token proved who the end user was, that user. Its parts are separated by spaces:
`<policy hash> <user id> <voucher>`. The voucher is the capability whose authorization server accepted the token.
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
    """The id of the token's user, followed by the voucher.

    A JWT names its subject, who stays the same when it is renewed. An opaque token stands only for itself.
    """
    claims = unverified_claims(accepted_token)
    who = [str(claims.get("iss")), str(claims["sub"])] if claims.get("sub") else accepted_token
    return f"{digest(who)} {voucher}"


def access_label_for(policy_hash: str, end_user: str) -> str:
    """`end_user` is empty for a value that belongs to no end user."""
    return f"{policy_hash} {end_user}" if end_user else policy_hash


def policy_hash_in(access_label: str) -> str:
    return access_label.partition(" ")[0]


def owner_in(access_label: str) -> str:
    return access_label.partition(" ")[2]


def voucher_in(access_label: str) -> str:
    return owner_in(access_label).partition(" ")[2]


def user_id_of(end_user: str) -> str:
    return end_user.partition(" ")[0]


def belongs_to_another(access_label: str, end_user: str) -> bool:
    who = user_id_of(owner_in(access_label))
    return bool(who) and who != user_id_of(end_user)


def unverified_claims(token: str) -> JsonObject:
    """Empty unless it is a JWT. PyJWT would add to every sidecar's memory."""
    try:
        _, payload, _ = token.split(".")
        claims = json.loads(base64.urlsafe_b64decode(payload + "=="))
    except (ValueError, RecursionError):
        return {}
    return claims if isinstance(claims, dict) else {}
