"""Who is signed in. A browser holds a random secret, never a token, and Redis holds whom the secret stands for.

An entry is named by a keyed hash of its secret, so reading Redis signs nobody in, and retiring a master key signs
everybody out. The token behind a session is checked again at every request.
"""

import hmac
import secrets
from typing import Any, Literal

import grpc
import msgspec
from redis.asyncio import Redis

from agent_reach.runtime.tokens import READERS, Identity, MasterKey
from agent_reach.v1 import console_pb2 as pb
from control_plane.features.access.tokens import Authenticator
from control_plane.state.rpc import Refusal, allow

Kind = Literal["link", "session"]

LIFETIMES: dict[Kind, int] = {"link": 15 * 60, "session": 12 * 3600}


class SignedOut(Exception):
    """The operator is not signed in. The message tells a person why."""


class Sessions:
    def __init__(self, redis: Redis, master_key: MasterKey, authenticator: Authenticator) -> None:
        self._redis, self._authenticator = redis, authenticator
        self._keys = master_key.derive_all("console")
        self._signers = master_key.signers

    async def offer(self, operator: Identity) -> str:
        """The code for a link."""
        return await self._store("link", operator)

    async def open_by_code(self, code: str) -> str:
        for name in self._names("link", code):
            if stored := await self._redis.getdel(name):
                return await self._store("session", self._checked(stored))
        raise SignedOut("This link has been used, or is too old. `reach console` prints a new one.")

    async def open_by_token(self, token: str) -> str:
        try:
            operator = await self._authenticator.identify(token)
        except ValueError as error:
            raise SignedOut(error) from None
        if operator.role not in READERS:
            raise SignedOut(f"This token has the role {operator.role}. The console is for: {', '.join(READERS)}.")
        return await self._store("session", operator)

    async def operator(self, secret: str) -> Identity:
        for name in self._names("session", secret):
            if stored := await self._redis.get(name):
                return self._checked(stored)
        raise SignedOut("Your sign-in has ended." if secret else "")

    async def close(self, secret: str) -> None:
        await self._redis.delete(*self._names("session", secret))

    async def _store(self, kind: Kind, operator: Identity) -> str:
        secret = secrets.token_urlsafe(24)
        await self._redis.set(self._names(kind, secret)[0], msgspec.json.encode(operator), ex=LIFETIMES[kind])
        return secret

    def _checked(self, stored: Any) -> Identity:
        operator = msgspec.json.decode(stored, type=Identity)
        if operator.signer and operator.signer not in self._signers:  # it was opened during a rotation
            raise SignedOut("Your sign-in has ended, because the key that signed your token was retired.")
        try:
            self._authenticator.check(operator)
        except ValueError as error:
            raise SignedOut(error) from None
        return operator

    def _names(self, kind: Kind, secret: str) -> list[str]:
        return [f"reach:{{console}}:{kind}:{hmac.digest(key, secret.encode(), 'sha256').hex()}" for key in self._keys]


class ConsoleService:
    def __init__(self, sessions: Sessions, url: str) -> None:
        self._sessions, self._url = sessions, url

    @allow(*READERS)
    async def create_link(self, request: pb.CreateLinkRequest, caller: Identity) -> pb.SignInLink:
        if not self._url:
            message = "This control plane serves no console. Start it with --console-listen."
            raise Refusal(message, grpc.StatusCode.FAILED_PRECONDITION)
        url = request.console_url.strip().rstrip("/") or self._url
        if not url.startswith(("http://", "https://")):
            raise Refusal(f"The console's URL starts with https:// or http://, and {url!r} does not.")
        return pb.SignInLink(url=f"{url}/sign-in?code={await self._sessions.offer(caller)}")
