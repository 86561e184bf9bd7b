"""Starts a server process from its settings, and stops it cleanly on a signal."""

import asyncio
import contextlib
import gc
import signal
import sys
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, TypeVar

import uvloop

from agent_reach.runtime import proxies
from agent_reach.runtime.logs import start_logging
from agent_reach.runtime.settings import read_settings

SettingsT = TypeVar("SettingsT")


class StartupError(Exception):
    """Why the process cannot start, for the operator."""


def cannot_listen(address: str) -> StartupError:
    return StartupError(f"Cannot listen on {address}. Is it HOST:PORT, and is the port free?")


def host(
    program: str, settings_type: type[SettingsT], serving: Callable[[SettingsT], AbstractAsyncContextManager[Any]]
) -> None:
    """Reads the options that the dataclass `settings_type` declares, and stays in `serving` until a signal comes."""
    settings: Any = read_settings(program, settings_type)
    start_logging(settings.log_format)
    try:
        proxies.configure(proxies.Proxies(settings.proxy, settings.no_proxy, settings.proxy_login or ()))
        uvloop.run(_until_signal(serving(settings)))
    except (StartupError, ValueError, OSError) as error:
        sys.exit(f"Cannot start: {error}")


async def _until_signal(serving: AbstractAsyncContextManager[Any]) -> None:
    starting = asyncio.current_task()
    assert starting is not None
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, starting.cancel)
    with contextlib.suppress(asyncio.CancelledError):
        async with serving:
            stop = asyncio.Event()
            for number in (signal.SIGTERM, signal.SIGINT):
                asyncio.get_running_loop().add_signal_handler(number, stop.set)
            # A call makes many short-lived objects and almost no cycles, so the default collects far too often.
            gc.freeze()
            gc.set_threshold(20_000, 10, 20)
            await stop.wait()
