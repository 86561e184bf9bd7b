"""Many users on short-lived, rotating tokens, through two replicas of which one is killed while it renews."""

import asyncio
import random
import re
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from agent_reach import AsyncClient
from tests.support.accounts import Browser, PortalStack, Provider, catalog_of

pytestmark = [pytest.mark.long, pytest.mark.timeout(600)]

USERS, LIFETIME, CALLERS = 1000, 6, 16
BEFORE_THE_KILL, AFTER_THE_KILL = 15, 30


async def test_no_call_is_another_users_and_no_refresh_token_is_spent_twice(tmp_path, upstream):
    provider = Provider(upstream, LIFETIME)
    tokens = {f"user-{number}": provider.issuer.token(f"user-{number}") for number in range(USERS)}
    with PortalStack(tmp_path, redis_options=("--rdbcompression", "no")) as stack:
        survivor, victim = stack.control_plane, stack.start_control_plane()
        stack.apply(catalog_of(provider, git=provider.credential()))
        orders = ((survivor, victim), (victim, survivor))
        sidecars = [
            stack.start_sidecar("support", "--allow-plaintext", control_plane=f"ipv4:{a.address},{b.address}")
            for a, b in orders
        ]
        client = stack.client(sidecars[1])

        def connect(user):
            with Browser(user) as browser:
                browser.connect(client.call("git.me", user_token=tokens[user]).data["url"]).raise_for_status()

        with ThreadPoolExecutor(4) as threads:
            list(threads.map(connect, tokens))

        outcomes, asked_again, running = Counter(), set(), True

        async def call(client, user):
            outcome = await client.call("git.me", user_token=tokens[user], timeout=60)
            if outcome.ok:
                outcomes["own" if outcome.data["user"] == user else "another user's"] += 1
            else:
                outcomes[outcome.error.code] += 1
                asked_again.update([user] if outcome.error.code == "AUTHORIZATION_REQUIRED" else [])
            return outcome.ok

        async def load(clients):
            while running:  # both sidecars ask at once, so that the replicas race to renew
                user = random.choice(list(tokens))
                await asyncio.gather(*(call(client, user) for client in clients))

        async with AsyncClient(sidecars[0].address) as first, AsyncClient(sidecars[1].address) as second:
            began, callers = time.monotonic(), [asyncio.create_task(load((first, second))) for _ in range(CALLERS)]
            await asyncio.sleep(BEFORE_THE_KILL)
            provider.answering.clear()
            answered = len(provider.renewals)
            await asyncio.sleep(1)
            victim.kill()
            in_flight = set(provider.renewals[max(answered - CALLERS, 0) :])
            provider.answering.set()
            await asyncio.sleep(AFTER_THE_KILL)
            running = False
            await asyncio.gather(*callers)
            elapsed, stopped = time.monotonic() - began, {user for user in tokens if not await call(second, user)}

            assert stopped == asked_again and 0 < len(stopped) <= CALLERS and stopped <= in_flight
            for user in stopped:
                connect(user)
                assert await call(first, user)

        records = stack.audit(at_least=USERS, capability="git.me", limit=10**6)
        with stack.redis.client() as redis:
            redis.save()
        written = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()) + str(records).encode()
        found = {each.decode() for each in re.findall(rb"(?:access|refresh)-[0-9a-f]{32}|eyJ[\w-]+\.[\w.-]+", written)}
        in_the_clear = found & {*provider.secrets, *tokens.values()}

    print(
        f"\n{USERS} users in {elapsed:.0f} s: outcomes {dict(outcomes)}, renewals {len(provider.renewals)}, "
        f"refresh tokens spent twice {len(provider.reused)}, users asked again {len(stopped)}, "
        f"tokens in the clear {len(in_the_clear)} of {len(provider.secrets) + USERS}, audit records {len(records)}"
    )
    assert (tmp_path / "dump.rdb").exists()
    assert set(outcomes) <= {"own", "AUTHORIZATION_REQUIRED", "UNAVAILABLE"}
    assert (provider.reused, in_the_clear) == ([], set())
