"""What verifying end users costs a sidecar: CPU for each call, and memory.

The calls are answered from the cache, so that little else is measured. Tokens are RS256, with a key of 2,048 bits.
"""

import argparse
import asyncio
import statistics
import tempfile
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric import rsa

from agent_reach import AsyncClient
from benchmarks.calls.rig import Subject
from tests.support.issuer import Issuer, Key
from tests.support.stack import Stack
from tests.support.upstream import Upstream

USERS, ROUNDS, AT_ONCE = 100, 5, 50


def catalog(issuer, url):
    read = {"kind": "query", "connector": "api", "description": "Read.", "request": {}, "cache": {"ttl": "1h"}}
    allow = [{"capability": "read"}]
    return {
        "identity_providers": {"company": issuer.provider},
        "connectors": {"api": {"http": {"base_url": url}}},
        "capabilities": {"read": read},
        "agents": {"plain": {"allow": allow}, "verified": {"allow": allow, "identity_provider": "company"}},
    }


def process_of(sidecar):
    return Subject("sidecar", None, [sidecar.pid], 0)


async def microseconds_each(sidecar, callers):
    process = process_of(sidecar)
    async with AsyncClient(sidecar.address) as client:
        before = process.cpu_seconds()
        for start in range(0, len(callers), AT_ONCE):
            calls = [client.call("read", **caller) for caller in callers[start : start + AT_ONCE]]
            for outcome in await asyncio.gather(*calls):
                outcome.unwrap()
        return 1e6 * (process.cpu_seconds() - before) / len(callers)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=5000, help="Calls in each round.")
    users = [f"user-{number % USERS}" for number in range(parser.parse_args().count)]
    with tempfile.TemporaryDirectory() as folder, Upstream() as upstream, Stack(Path(folder)) as stack:
        issuer = Issuer(upstream)
        issuer.keys = [Key("RS256", rsa.generate_private_key(65537, 2048))]
        stack.apply(catalog(issuer, upstream.url))
        plain, verified = stack.start_sidecar("plain"), stack.start_sidecar("verified")
        tokens = {user: issuer.token(user) for user in set(users)}
        subjects = {
            "no provider": (plain, lambda: [{"context": {"user": user}} for user in users]),
            "a known token": (verified, lambda: [{"user_token": tokens[user]} for user in users]),
            "a new token": (verified, lambda: [{"user_token": issuer.token(user)} for user in users[:1000]]),
        }
        taken = {label: [] for label in subjects}
        for _ in range(ROUNDS + 1):
            for label, (sidecar, callers) in subjects.items():
                taken[label].append(asyncio.run(microseconds_each(sidecar, callers())))
        for label, (sidecar, _) in subjects.items():
            [megabytes] = process_of(sidecar).resident_megabytes()
            print(f"{label:<14} {statistics.median(taken[label][1:]):5.0f} µs of CPU a call   {megabytes:4.0f} MB")


if __name__ == "__main__":
    main()
