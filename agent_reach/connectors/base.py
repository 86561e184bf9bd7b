"""What every connector implements.

A connector makes one attempt and reports what it saw. The pipeline applies policy, limits and retries, and
classifies the reply. A connector must keep to these rules:

- The constructor and `prepare` do no I/O and import no large library, because `reach validate` runs them offline.
  Connections are opened on first use and then kept.
- It never retries, since it cannot know whether the request is safe to repeat.
- It raises only `Failure`, whose `effect` is `NONE` only if the request provably was not carried out.
- A send may be cancelled at any `await`, and must then leave no connection, file or process behind.
- A caller's value is encoded for where it stands, and a credential is never part of a message.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, TypeAlias, TypeVar

import msgspec

from agent_reach.catalog.model import Capability
from agent_reach.catalog.spec import Spec
from agent_reach.common.failure import Effect, Failure, transient
from agent_reach.replies.reply import Reply
from agent_reach.templates import Scope

SettingsT = TypeVar("SettingsT", bound=Spec)
RequestT = TypeVar("RequestT", bound=Spec)


class Credential(msgspec.Struct, frozen=True):
    """A credential with its secret read."""

    kind: Literal["bearer", "header", "query", "basic"]
    secret: str
    name: str = ""  # of the header, the query parameter or the user
    prefix: str = ""  # sent before the secret
    also: tuple["Credential", ...] = ()  # headers and query parameters that are sent with it

    def __repr__(self) -> str:
        return f"Credential({self.kind})"


class Attempt(msgspec.Struct):
    """One try at one request."""

    scope: Scope  # for the request's placeholders
    timeout: float  # seconds; the connector stops by then, and raises `interrupted`
    credential: Credential | None = None
    idempotency_key: str = ""
    traceparent: str = ""
    link: str = ""  # from an earlier reply: where to send the request instead, within the same origin
    recent_credentials: tuple[Credential, ...] = ()  # never sent, but an upstream may still echo them
    grants_link: Callable[[str], bool] | None = None  # whether the caller could have given this as the request's `url`
    credential_owner: str = ""  # stands for the end user, if the credential is their own


Send: TypeAlias = Callable[[Attempt], Awaitable[Reply]]
# Takes texts, and whether they can wait. Gives the model's name and a packed vector for each, or raises `Failure`.
Embed: TypeAlias = Callable[[Sequence[str], bool], Awaitable[tuple[str, list[bytes]]]]


class Host(msgspec.Struct, frozen=True):
    """What a sidecar lends to its connectors."""

    state_dir: Path
    embed: Embed


class Connector(ABC, Generic[SettingsT, RequestT]):
    """One catalog connector. It lives until its entry changes, and is shared by its capabilities."""

    Settings: ClassVar[type[Any]]  # the `Spec` under the connector's kind
    Request: ClassVar[type[Any]]  # the `Spec` under a capability's `request`
    serves: ClassVar[frozenset[str]] = frozenset({"query", "action"})
    verbatim: ClassVar[frozenset[str]] = frozenset()  # keys of `request` in which braces are not placeholders

    def __init__(self, name: str, settings: SettingsT) -> None:
        self.name = name
        self.settings = settings
        # Tells the operator of something, by a subject and a message. The sidecar points this at the inbox.
        self.notify: Callable[[str, str], None] = lambda subject, message: None
        # A sidecar sets this before `prepare`, which may then start work in the background.
        self.host: Host | None = None

    @abstractmethod
    def prepare(self, capability: Capability, request: RequestT) -> Send:
        """Compiles a request. Raises `ValueError`, or `mistake` with a place inside `request`."""

    async def close(self) -> None:
        """Releases whatever was opened. Called once no attempt is running."""

    def unreachable(self, reason: str) -> Failure:
        """The request provably never left."""
        return transient(f"{self.name} could not be reached: {reason}.", Effect.NONE)

    def interrupted(self, reason: str) -> Failure:
        """The request may have arrived, but no whole reply came."""
        return transient(f"{self.name} did not answer: {reason}.", Effect.UNKNOWN)
