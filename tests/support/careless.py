"""An action's worst partners: an upstream that ignores keys and drops replies, and a caller that insists."""

import asyncio
import random
import secrets
import time
from collections import Counter
from typing import NamedTuple

from aiohttp import web

METHODS = ("GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE")
FAULTS = {"none": 67, "errors": 3, "reply lost": 10, "request lost": 5, "500": 4, "429": 4, "slow": 3, "lands late": 4}
TIMEOUT = 2
TRIES = 5


class Effect(NamedTuple):
    time: float
    thing: str
    trace: str


def new_traceparent():
    return f"00-{secrets.token_hex(16)}-{secrets.token_hex(8)}-00"


def trace_in(headers):
    return headers.get("traceparent", "-").split("-")[1]


def careless_capabilities(connector, after):
    """For each method, one action that can be verified and one that cannot."""
    shared = {"connector": connector, "description": "Count.", "input": {"type": "object", "properties": {"n": {}}}}
    verify = {
        "capability": "count",
        "params": {"n": "{n}"},
        "applied_when": {"result > `0`": True},
        "absent_when": {"result": 0},
        "after": after,
    }
    response = {"success_when": {"body.errors": None}}
    capabilities = {"count": {**shared, "kind": "query", "request": {"path": "/count/{n}"}}}
    for method in METHODS:
        request = {"method": method, "path": "/do/{n}", "headers": {"X-Ignored-Key": "{idempotency_key}"}}
        capabilities[f"{method}.blind"] = {**shared, "kind": "action", "request": request, "response": response}
        capabilities[f"{method}.verified"] = {**capabilities[f"{method}.blind"], "verify": verify}
    return capabilities


class CarelessUpstream:
    """Carries out every request that reaches it, whatever its key."""

    def __init__(self, upstream, seed):
        self.effects, self.counts, self.faults = [], Counter(), Counter()
        self.dropped_on_reused = Counter()
        self._seed, self._requests, self._connections = seed, Counter(), set()
        upstream.on("/do/", self._do)
        upstream.on("/count/", lambda request: self.counts[request.path.split("/")[2]])

    async def _do(self, request):
        thing = request.path.split("/")[2]
        self._requests[thing] += 1
        dice = random.Random(f"{self._seed} {thing} {self._requests[thing]}")
        [fault] = dice.choices(list(FAULTS), list(FAULTS.values()))
        self.faults[fault] += 1
        if fault in ("reply lost", "request lost", "lands late") and request.transport:
            self.dropped_on_reused[request.method] += request.protocol in self._connections
            request.transport.abort()
        self._connections.add(request.protocol)
        if fault == "lands late":
            await asyncio.sleep(0.3)
        if fault not in ("request lost", "429"):
            self.counts[thing] += 1
            self.effects.append(Effect(time.time(), thing, trace_in(request.headers)))
        if fault == "slow":
            await asyncio.sleep(TIMEOUT + 0.2)
        if fault == "errors":  # as GraphQL answers when a field fails after the mutation has run
            return web.json_response({"data": {"n": thing}, "errors": [{"message": "A field failed."}]})
        return web.json_response({"n": thing}, status=int(fault) if fault.isdecimal() else 200)


async def insist(dice, key, call):
    """Awaits `call(**options)` until it sees a success, whatever it is told. Returns whether it saw one."""
    style, tries = dice.choice(["same key", "new key", "derived key", "no key"]), 0
    while tries < TRIES:
        given = {"same key": key, "no key": ""}.get(style, secrets.token_hex(8))
        outcome = await call(idempotency_key=given, derived_key=style == "derived key")
        if outcome.ok:
            return True
        tries += outcome.error.code != "UNAVAILABLE"
        await asyncio.sleep(0.1 * 2**tries / 2)
    return False
