"""Keeps what is stored for one end user from every other.

A stored value is keyed by its call's context, and carries an access label. The label holds the hash of the policy that
allowed the value and, if a token proved who the end user was, that user. Its parts are separated by spaces:
`<policy hash> <user id> <voucher>`. The voucher is the capability whose authorization server accepted the token. A user
whom only an identity provider has verified has none.
"""

from collections.abc import Mapping

import msgspec

from agent_reach.catalog.identity import IdentityProvider
from agent_reach.catalog.model import Catalog
from agent_reach.common.exact_json import JsonObject, digest
from agent_reach.common.failure import Code, Failure
from agent_reach.common.user_ids import id_in, unverified_claims

MAX_TOKEN_LENGTH = 65_536
DELEGATION = "delegation:"  # how a proof begins that the control plane signed, and not an issuer
LATE_WORK = 60  # seconds for which an action can go on past its deadline
TRUST_TOPIC = "identity"

WITHHELD_FROM_ANOTHER = "Its result is withheld, because it was obtained with a different user token."


class User(msgspec.Struct, frozen=True):
    """An end user whom an identity provider has verified."""

    id: str  # the same for all of the user's tokens
    context: dict[str, str]  # from the token's claims
    expires: float
    proof: str  # the token, or a delegation

    def __repr__(self) -> str:  # the proof is a secret
        return f"User({self.id!r})"

    def filled(self, context: Mapping[str, str]) -> Mapping[str, str]:
        """A call's context, with this user's claims. Raises `Failure` if it disagrees with them."""
        if self.context.items() <= context.items():
            return context
        for key, value in self.context.items():
            if context.get(key, value) != value:
                message = f"`context.{key}` is not what the end user's token says."
                raise Failure(Code.NOT_ALLOWED, message, "Nothing was sent. The agent's code must correct that.")
        return {**context, **self.context}


class Trust(msgspec.Struct):
    """What a sidecar is pushed about its agent's identity provider."""

    name: str
    entry: JsonObject  # in the catalog's own format
    keys: list[JsonObject] | None  # None while the control plane has not read them


def provider_for(catalog: Catalog, agent: str) -> IdentityProvider | None:
    entry = catalog.agents.get(agent)
    return catalog.identity_providers.get(entry.identity_provider or "") if entry else None


def verify_same_users(catalog: Catalog, agent: str, other: str) -> bool:
    own, others = provider_for(catalog, agent), provider_for(catalog, other)
    return own is not None and others is not None and own.population == others.population


def names_unverified_user(catalog: Catalog, sender: str, receiver: str, context: Mapping[str, str]) -> bool:
    """Whether the receiver would take for verified a context that is only the sender's word."""
    provider = provider_for(catalog, receiver)
    names_user = provider is not None and not provider.claims.keys().isdisjoint(context)
    return names_user and not verify_same_users(catalog, sender, receiver)


def unverified_sender(receiver: str) -> Failure:
    message = f"{receiver} serves only verified end users, and this agent does not verify the same ones."
    return Failure(Code.NOT_ALLOWED, message, "Nothing was sent. Tell the operator.")


def check_token(token: str) -> None:
    """Raises `Failure` unless there is a token to verify."""
    if not token:
        message = "This agent acts only for verified end users, so a call needs `user_token`."
        raise Failure(Code.NOT_ALLOWED, message, "Nothing was sent. The agent's code must pass it.")
    if len(token) > MAX_TOKEN_LENGTH:
        raise Failure(Code.TOO_LARGE, f"A user token is at most {MAX_TOKEN_LENGTH:,} characters.")


def token_refused(reason: str) -> Failure:
    message = f"The end user's token was not accepted: {reason}."
    return Failure(Code.NOT_ALLOWED, message, "Nothing was sent. The agent's code must pass a valid one.")


def token_expired() -> Failure:
    advice = "Nothing was sent. The agent's code must renew it, or ask the user to sign in again."
    return Failure(Code.NOT_ALLOWED, "The end user's token has expired.", advice)


def scoped(name: str, context: Mapping[str, str]) -> str:
    """A key for `name` that no other context can spell."""
    return digest([name, dict(context)])


def key_owner_of(accepted_token: str, context: Mapping[str, str]) -> str:
    """Whose idempotency keys a call has, if its context does not say so truly. Empty leaves them to the context.

    An opaque token's are the context's, or a retry with a renewed token would run its action again.
    """
    subject = unverified_claims(accepted_token).get("sub")
    return id_in(accepted_token) if subject and str(subject) != context.get("user") else ""


def end_user_of(user_id: str, voucher: str) -> str:
    return f"{user_id} {voucher}"


def is_vouched_for(end_user: str) -> bool:
    return " " in end_user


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
