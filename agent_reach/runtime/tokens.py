"""Tokens that say who is calling the control plane, signed with a key derived from the master key."""

import os
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

import jwt
import msgspec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

MIN_MASTER_KEY_LENGTH = 32
SECONDARY_KEY = "REACH_SECONDARY_MASTER_KEY"
_AUDIENCE = "agent-reach"


class Role(StrEnum):
    AGENT = "agent"
    ADMIN = "admin"
    READ_ONLY = "read-only"
    APPROVER = "approver"
    TEAM = "team"


APPROVERS = (Role.ADMIN, Role.APPROVER)  # who may decide what waits in the inbox
READERS = (*APPROVERS, Role.READ_ONLY)  # who may see everything


class Team(NamedTuple):
    """What a token with the team role is confined to."""

    part: str
    prefixes: tuple[str, ...]  # of every name that the team defines or grants
    secrets: tuple[str, ...]  # patterns, such as env:BILLING_*
    hosts: tuple[str, ...] = ()  # patterns, with or without a port
    service_accounts: tuple[str, ...] = ()  # patterns, such as billing/*

    def owns(self, name: str) -> bool:
        return name.startswith(self.prefixes)


@dataclass(frozen=True)
class Identity:
    role: Role
    name: str
    token_id: str
    issued: float
    expires: float
    team: Team | None = None
    account: str = ""  # the Kubernetes service account, if that is who vouches for an agent
    signer: str = ""  # names the master key that signed the token

    @property
    def holder(self) -> str:
        """The name, prefixed by its kind, since an agent and an operator may share a name."""
        return f"{Role.AGENT if self.role is Role.AGENT else Role.ADMIN}:{self.name}"


class MasterKey:
    """The key that signs and encrypts and, during a rotation, a secondary one that only verifies and decrypts."""

    def __init__(self, secret: str, secondary: str = "") -> None:
        secrets_by_variable = {"REACH_MASTER_KEY": secret} | ({SECONDARY_KEY: secondary} if secondary else {})
        for variable, value in secrets_by_variable.items():
            if len(value) < MIN_MASTER_KEY_LENGTH:
                raise ValueError(
                    f"{variable} must be set to a secret of {MIN_MASTER_KEY_LENGTH} characters or more. "
                    "Make one with: openssl rand -hex 32"
                )
        self._secrets = [value.encode() for value in secrets_by_variable.values()]
        self._signing_keys = self.derive_all("tokens")
        self.signers = [key[:8].hex() for key in self.derive_all("key names")]

    @classmethod
    def from_environment(cls) -> "MasterKey":
        """The key is never a command-line option, so that it shows in no process list."""
        return cls(os.environ.get("REACH_MASTER_KEY", "").strip(), os.environ.get(SECONDARY_KEY, "").strip())

    def derive(self, purpose: str) -> bytes:
        return self.derive_all(purpose)[0]

    def derive_all(self, purpose: str) -> list[bytes]:
        """A key for `purpose` from each master key, the primary's first."""
        info = f"agent-reach {purpose}".encode()
        return [HKDF(SHA256(), length=32, salt=None, info=info).derive(secret) for secret in self._secrets]

    def issue(self, role: Role, name: str, lifetime: float, team: Team | None = None) -> str:
        now = time.time()
        claims = {"aud": _AUDIENCE, "role": role, "sub": name, "jti": secrets.token_hex(8), "iat": now}
        return jwt.encode({**claims, "exp": now + lifetime, "team": team}, self._signing_keys[0], "HS256")

    def verify(self, token: str) -> Identity:
        """Raises `ValueError` unless this key signed the token. The caller checks whether it has expired."""
        for key, signer in zip(self._signing_keys, self.signers, strict=True):
            with suppress(jwt.InvalidTokenError):
                # Times are not checked here: a stream outlives this check, and the issuer's clock may run ahead.
                claims = jwt.decode(
                    token, key, ["HS256"], {"verify_exp": False, "verify_iat": False}, audience=_AUDIENCE
                )
                team = msgspec.convert(claims["team"], Team) if claims["role"] == Role.TEAM else None
                role, name = Role(claims["role"]), claims["sub"]
                return Identity(role, name, claims["jti"], claims["iat"], claims["exp"], team, signer=signer)
        raise ValueError("The token is malformed, or was not made with this control plane's master key.")
