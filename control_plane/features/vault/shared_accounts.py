"""The tokens of the accounts that all callers share, kept at hand for pushing to sidecars."""

import time
from collections.abc import Callable
from contextlib import suppress

from agent_reach.catalog.credentials import CredentialSpec
from agent_reach.common.background import Background
from agent_reach.runtime.singleflight import SingleFlight
from control_plane.features.vault.accounts import SHARED, Accounts, NotConnectedError
from control_plane.features.vault.code_grant import Tokens
from control_plane.features.vault.sources import SecretError

_UNREAD = SecretError("its account has not been read yet", transient=True)


class SharedAccounts:
    """The reads raise `SecretError`. `listeners` are called after each change."""

    def __init__(self, accounts: Accounts, background: Background) -> None:
        self.listeners: list[Callable[[], None]] = []
        self._accounts, self._singleflight = accounts, SingleFlight[None](background)
        self._tokens: dict[tuple[str, CredentialSpec], Tokens] = {}
        self._errors: dict[tuple[str, CredentialSpec], SecretError] = {}

    def peek(self, name: str, spec: CredentialSpec) -> str:
        """The last token stays in use through an outage, until it expires."""
        if (tokens := self._tokens.get((name, spec))) and tokens.is_live(time.time()):
            return tokens.access
        raise self._errors.get((name, spec), _UNREAD).with_traceback(None)

    def tend(self, name: str, spec: CredentialSpec) -> None:
        """Reads the account in the background, and renews its token if that is due."""

        async def read() -> None:
            with suppress(SecretError):
                await self.obtain(name, spec)

        self._singleflight.start((name, spec), read)

    async def obtain(self, name: str, spec: CredentialSpec, rejected: str = "") -> str:
        key = name, spec
        before = self._tokens.get(key)
        try:
            tokens = self._tokens[key] = (await self._accounts.obtain(SHARED, name, spec, rejected)).tokens
            self._errors.pop(key, None)
            return tokens.access
        except NotConnectedError as error:
            self._tokens.pop(key, None)
            self._errors[key] = SecretError(f"{error} (connect one with `reach accounts connect {name}`)")
            raise self._errors[key] from None
        except SecretError as error:
            self._errors[key] = error
            raise
        finally:
            if self._tokens.get(key) != before:
                for listener in self.listeners:
                    listener()
