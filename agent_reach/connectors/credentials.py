"""What the control plane tells a sidecar about a connector's credential."""

import msgspec

from agent_reach.common.built_ins import WAIT
from agent_reach.common.exact_json import digest
from agent_reach.common.failure import Cause, Code, Failure
from agent_reach.connectors.base import Credential

MAX_SECRET_LENGTH = 65_536
PREVIOUS_KEPT = 2
CONSENT = "consent"  # the kind of link at which an account is connected, and the first word of its handle


class Consent(msgspec.Struct, frozen=True):
    """A link at which an end user can connect their account."""

    url: str
    id: str
    expires: str

    def failure(self, connector: str) -> Failure:
        handle = f"{CONSENT}-{self.id}"
        return Failure(
            Code.AUTHORIZATION_REQUIRED,
            f"Nothing was done, because the user must first connect their {connector} account at {self.url}",
            f"Give the user that link, and make the same call again once they are done. {WAIT} waits for that.",
            data={"url": self.url, "job": handle, "expires": self.expires},
        )


class Delivery(msgspec.Struct, frozen=True, omit_defaults=True):
    credential: Credential | None = None
    lifetime: float = 0.0  # seconds for which an end user's credential may be kept
    per_user: bool = False  # each end user has their own
    account: str = ""  # whose connected account it is, as the catalog says
    revision: str = ""  # changes when an account is disconnected, so that no sidecar goes on using its token
    passed: Credential | None = None  # instead, each call brings the secret that this one lacks
    spec_hash: str = msgspec.field(name="terms", default="")  # changes with the credential's catalog entry
    expiring: bool = False  # the credential expires, so an earlier one is no substitute
    previous: tuple[Credential, ...] = ()  # replaced credentials, newest first, which are masked but never sent

    problem: str = ""  # why there is no credential
    transient: bool = False  # the problem may pass by itself
    user_refused: bool = False  # the problem is the end user's token
    consent: Consent | None = None  # the end user has no account connected

    def after(self, earlier: "Delivery | None") -> "Delivery":
        """The delivery to use. A sidecar keeps its secret when a replica briefly cannot read that secret."""
        if (
            earlier
            and not earlier.problem
            and earlier.spec_hash == self.spec_hash
            and self.transient
            and not self.expiring
        ):
            return earlier
        return self.replacing(earlier) if earlier else self

    def replacing(self, earlier: "Delivery") -> "Delivery":
        """Remembers the earlier secrets, since an upstream that has stored one can echo it after a rotation."""
        known = dict.fromkeys((earlier.credential, *self.previous, *earlier.previous))
        previous = [each for each in known if each and each != self.credential]
        return msgspec.structs.replace(self, previous=tuple(previous[:PREVIOUS_KEPT]))

    @property
    def is_exchanged(self) -> bool:
        return self.per_user and not (self.account or self.passed)

    @property
    def recent(self) -> tuple[Credential, ...]:
        return (self.credential, *self.previous) if self.credential else self.previous

    def failure(self, connector: str) -> Failure:
        if self.consent:
            return self.consent.failure(connector)
        if self.user_refused:
            message = f"The end user's token was not accepted for {connector}: {self.problem}."
            return Failure(Code.NOT_ALLOWED, message, "Nothing was changed. Ask the user to sign in again.")
        if self.transient:
            message = f"The connector {connector} has no credential just now: {self.problem}."
            return Failure(Code.UNAVAILABLE, message, "Try again shortly.", retryable=True, cause=Cause.TRANSIENT)
        message = f"The connector {connector} is disabled, because its credential is missing: {self.problem}."
        return Failure(Code.UNAVAILABLE, message, "Nothing was sent. Tell the operator.")


def fingerprint(secret: str) -> str:
    """Tells secrets apart. A weak secret can be guessed from it, so it is never logged or stored in the clear."""
    return digest(["secret", secret])
