"""Keeps what calls leave in Redis unreadable: a result may hold a secret, and a plain digest gives away a PIN."""

import hashlib
import os
from collections.abc import Callable

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

NAME_LENGTH = 24
_NONCE_BYTES = 12
_MARK = b"\xc1AR1"  # neither UTF-8 nor MessagePack starts like this


class Seal:
    def __init__(self, key: bytes, writes_format_1: Callable[[], bool] = lambda: False) -> None:
        self.writes_format_1 = writes_format_1
        self._naming_key = hashlib.blake2b(key, person=b"names").digest()
        self._cipher = AESGCM(hashlib.blake2b(key, digest_size=32, person=b"contents").digest())

    def name(self, agent: str, digest: str) -> str:
        """The name in Redis for a sidecar's digest. It is keyed by agent, so no agent can make another's names."""
        named = f"{agent}\0{digest}".encode()
        return hashlib.blake2b(named, digest_size=NAME_LENGTH // 2, key=self._naming_key).hexdigest()

    def encrypt(self, content: bytes) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, content, None) if content else b""

    def decrypt(self, sealed: bytes) -> bytes:
        """The content, which is empty if it was encrypted under another key."""
        try:
            return self._cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], None) if sealed else b""
        except InvalidTag:
            return b""

    def encrypt_marked(self, content: bytes) -> bytes:
        """Encrypts and marks content that format 1 kept in the clear, so that a reader can tell the two apart."""
        return _MARK + self.encrypt(content) if content and not self.writes_format_1() else content

    def decrypt_marked(self, stored: bytes) -> bytes:
        return self.decrypt(stored.removeprefix(_MARK)) if is_marked(stored) else stored


def is_marked(stored: bytes) -> bool:
    return stored.startswith(_MARK)
