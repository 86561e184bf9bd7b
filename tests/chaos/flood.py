"""Floods one sidecar with large calls that it refuses. It is a process of its own, so that the load keeps its pace."""

import asyncio
import sys

from agent_reach import AsyncClient

CAPABILITY = "flood"  # there is none
CALLERS, CALLS_EACH = 200, 10
PARAMS = {"text": "x" * 16_000}


async def flood(address):
    async def caller(client):
        for _ in range(CALLS_EACH):
            await client.call(CAPABILITY, PARAMS, timeout=2)

    async with AsyncClient(address) as client:
        await asyncio.gather(*(caller(client) for _ in range(CALLERS)))


if __name__ == "__main__":
    asyncio.run(flood(sys.argv[1]))
