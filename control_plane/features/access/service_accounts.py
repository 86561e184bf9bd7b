"""Identity from Kubernetes: a projected service-account token, which the catalog maps to an agent.

The API server judges each token, since only it knows that a pod or account was deleted, and is asked again for as long
as the token lives. While it is away, earlier verdicts stand until the tokens expire.

The kubelet keeps giving a pod new tokens, so each counts as issued when the pod's first was. Revoking an agent's tokens
therefore shuts out its pods for good, and only a new pod gets in.
"""

import asyncio
import logging
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import httpx
import jwt
from cachetools import TTLCache
from redis.asyncio import Redis
from redis.exceptions import RedisError

from agent_reach.common.exact_json import digest
from agent_reach.runtime.tokens import Identity, Role
from control_plane.features.registry.registry import Registry
from control_plane.state.mirror import Mirror
from control_plane.state.redis import load_script
from control_plane.state.rpc import ReviewUnavailableError

_ACCOUNT_PREFIX = "system:serviceaccount:"
# A storm of sidecars reuses this many connections to the API server, and the rest wait here with no timeout.
REVIEWS_AT_ONCE = 16
REFUSAL_SECONDS = 5  # a refused sidecar tries again several times a second
POD_MEMORY = 7 * 86400  # how long a pod is remembered after its last token expires
_POD_KEYS = ["reach:{access}:pods", "reach:{access}:pods-by-expiry"]

log = logging.getLogger(__name__)


class ApiServer(NamedTuple):
    url: str
    credentials: Path  # the folder with the control plane's own `token`, and `ca.crt`
    audience: str  # the audience that a token must have been made for


@dataclass(repr=False)
class _Reviewed:
    token: str
    account: str  # namespace/name
    pod: str  # the pod's uid, or empty if the token is bound to no pod
    issued: float
    expires: float


class ServiceAccounts:
    """The checks raise `ValueError` with the reason."""

    def __init__(
        self,
        server: ApiServer,
        registry: Registry,
        redis: Redis,
        revocations: Mirror[float],
        on_refusal: Callable[[], None],
    ) -> None:
        self._note_pod, self._revocations = load_script(redis, __file__, "pods.lua"), revocations
        self._server, self._registry, self._on_refusal = server, registry, on_refusal
        trust = ssl.create_default_context(cafile=server.credentials / "ca.crt")
        self.http = httpx.AsyncClient(base_url=server.url, verify=trust, trust_env=False)
        self._good: dict[str, _Reviewed] = {}  # by token id
        self._refused: TTLCache[str, str] = TTLCache(10_000, REFUSAL_SECONDS)
        self._turns = asyncio.Semaphore(REVIEWS_AT_ONCE)

    async def identify(self, token: str) -> Identity:
        token_id = digest(token)
        if token_id not in self._good:
            async with self._turns:
                await self._admit(token_id, token)
        if not self._registry.current.number:
            raise ReviewUnavailableError("No catalog has been applied yet.")
        good = self._good[token_id]
        return Identity(Role.AGENT, self._agent_of(good), token_id, good.issued, good.expires, account=good.account)

    def check(self, identity: Identity) -> None:
        if identity.token_id not in self._good:
            raise ValueError("Kubernetes no longer accepts the token.")
        if self._agent_of(self._good[identity.token_id]) != identity.name:
            raise ValueError(f"The service account {identity.account} now belongs to another agent.")

    async def review_again(self, after: float) -> None:
        await asyncio.sleep(after)
        for token_id, good in list(self._good.items()):
            try:
                await self._review(good.token)
            except ReviewUnavailableError as error:
                log.warning("Tokens cannot be checked again: %s", error)
                return
            except ValueError:
                del self._good[token_id]
                if good.expires > time.time():
                    self._on_refusal()
            else:
                with suppress(RedisError):  # in case Redis has lost the pod
                    await self._backdate(good)

    async def _admit(self, token_id: str, token: str) -> None:
        if reason := self._refused.get(token_id):
            raise ValueError(reason)
        if token_id not in self._good:  # another request with this token may have had it reviewed meanwhile
            try:
                reviewed = await self._review(token)
            except ValueError as error:
                self._refused[token_id] = str(error)
                raise
            await self._backdate(reviewed)
            self._good[token_id] = reviewed

    async def _backdate(self, reviewed: _Reviewed) -> None:
        if reviewed.pod:
            revoked = [when for whose, when in self._revocations.values.items() if whose.startswith(f"{Role.AGENT}:")]
            arguments = [reviewed.pod, reviewed.issued, reviewed.expires + POD_MEMORY, max(revoked, default=0)]
            reviewed.issued = await self._note_pod(_POD_KEYS, arguments)

    def _agent_of(self, reviewed: _Reviewed) -> str:
        if agent := self._registry.current.agents_by_account.get(reviewed.account):
            return agent
        raise ValueError(f"No agent lists the service account {reviewed.account} in `service_accounts`.")

    async def _review(self, token: str) -> _Reviewed:
        audience = self._server.audience
        try:
            own_token = (self._server.credentials / "token").read_text().strip()  # the kubelet rotates it
            reply = await self.http.post(
                "/apis/authentication.k8s.io/v1/tokenreviews",
                json={"spec": {"token": token, "audiences": [audience]}},
                headers={"Authorization": f"Bearer {own_token}"},
            )
            status = reply.raise_for_status().json()["status"]
        except (OSError, httpx.HTTPError, ValueError, KeyError) as error:
            raise ReviewUnavailableError(f"Kubernetes did not review the token: {error!r}") from None
        user = status.get("user", {}).get("username", "")
        # An authenticator that knows nothing of audiences accepts the token and lists none.
        if not (status.get("authenticated") and audience in status.get("audiences", ())):
            raise ValueError(f"Kubernetes does not accept the token for the audience {audience}.")
        claims = jwt.decode(token, options={"verify_signature": False})
        if not (user.startswith(_ACCOUNT_PREFIX) and {"iat", "exp"} <= claims.keys()):
            raise ValueError("The token is not a service account's projected token.")
        account = user.removeprefix(_ACCOUNT_PREFIX).replace(":", "/")
        pod = claims.get("kubernetes.io", {}).get("pod", {}).get("uid", "")
        return _Reviewed(token, account, pod, claims["iat"], claims["exp"])
