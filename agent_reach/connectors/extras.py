"""Libraries that only one connector needs. Each is an extra of the package, imported on first use."""

import asyncio
import importlib
from types import ModuleType

from agent_reach.common.failure import Code, Failure


async def import_extra(module: str, extra: str) -> ModuleType:
    """Imports in a thread, because some libraries take a second, and other calls should not wait for that."""
    try:
        return await asyncio.to_thread(importlib.import_module, module)
    except ImportError as error:
        raise Failure(
            Code.UNAVAILABLE,
            f"This connector needs the {extra!r} extra, which is not installed ({error}).",
            f"Tell the operator to install Agent-Reach with it: pip install '.[{extra}]'. Nothing was sent.",
        ) from None
