"""The catalog that a run serves, and the upstream behind it."""

import asyncio
import base64
import random
from collections import Counter
from decimal import Decimal
from urllib.parse import quote

from aiohttp import web

from agent_reach.common import exact_json
from tests.support.careless import TIMEOUT, careless_capabilities, trace_in

CREDENTIAL = "planted/credential+7f3a9c1e5b2d"
PASSWORD = "planted-password-4e8b1d6a"
SPELLINGS = (CREDENTIAL, quote(CREDENTIAL, safe=""), base64.b64encode(CREDENTIAL.encode()).decode())

RATE, USER_RATE, WINDOW = 10, 3, 5
COST, USER_BUDGET, RUN_BUDGET = Decimal("0.01"), Decimal("0.08"), Decimal("0.05")
VERIFY_AFTER = 3
ROWS = [f"row {n} of a result that is too long for a model" for n in range(150)]


def catalog(url, database):
    def query(path, *names, request=None, **options):
        return {
            "kind": "query",
            "connector": "api",
            "description": "Read.",
            "input": {"type": "object", "properties": {name: {} for name in names}},
            "request": {"path": path, "headers": {"X-User": "{context.user}"}, **(request or {})},
            "timeout": f"{TIMEOUT}s",
            **options,
        }

    post, careless = {"method": "POST"}, careless_capabilities("careless", f"{VERIFY_AFTER}s")
    text_in = {place: {place: {"text": "{text}"}} for place in ("query", "json", "form")}
    text_in |= {"xml": {"xml": {"Note": {"text": "{text}"}}}, "header": {"headers": {"X-Text": "{text}"}}}
    capabilities = {
        **careless,
        "make": careless["POST.verified"] | {"undo": {"capability": "POST.blind", "params": {"n": "undo-{n}"}}},
        "flow": {
            "kind": "action",
            "description": "Make two things.",
            "input": careless["count"]["input"],
            "steps": [{"id": step, "capability": "make", "params": {"n": "{n}-" + step}} for step in "ab"],
        },
        "free": query("/free"),
        "pausable": query("/free"),
        "hanging": query("/hanging"),
        "limited": query("/flaky", rate_limit=[f"{RATE}/{WINDOW}s", f"{USER_RATE}/{WINDOW}s per context.user"]),
        "paid": query("/flaky", cost=COST),
        "stock.get": query("/stock", cache={"ttl": "30s"}),
        "stock.add": query("/stock", "n", request=post, kind="action"),
        "rows": query("/rows"),
        "exact": query("/exact", "number", request=post | {"json": {"number": "{number}"}}),
        "leaky": query("/leaky/{how}", "how", "password", request={"query": {"password": "{password}"}}),
        "text.path": query("/text/{text}", "text"),
        **{f"text.{place}": query("/text/", "text", request=post | request) for place, request in text_in.items()},
        "text.sql": query("", "text") | {"connector": "database", "request": {"statement": "select :text as text"}},
    }
    guarded = {
        "forbidden": query("/guarded"),
        "team.erase": query("/guarded", request=post, kind="action"),
        "constrained": query("/guarded", "project"),
    }
    grants = [{"capability": name} for name in capabilities]
    grants += [{"capability": "team.*"}, {"capability": "constrained", "params": {"project": {"enum": ["ours"]}}}]
    api = {"http": {"base_url": url}, "credential": "api", "breaker": {"failures": 10_000}}
    budgets = {"budget": f"{USER_BUDGET}/month per context.user", "run_budget": RUN_BUDGET}
    return {
        "credentials": {"api": {"bearer": {"env": "API_TOKEN"}}},
        "connectors": {"api": api, "careless": api, "database": {"sql": {"url": f"sqlite:///{database}"}}},
        "capabilities": capabilities | guarded,
        "agents": {"worker": {"allow": grants, **budgets}},
    }


def serve(upstream, elsewhere, seed):
    """Each answer says whom it is for and which request it answers, so that one that strays can be told."""
    dice, stock = random.Random(seed), Counter()

    def stamped(request, **more):
        return {"user": request.headers["X-User"], "trace": trace_in(request.headers), **more}

    def stock_level(request):
        stock[request.headers["X-User"]] += request.method == "POST"
        return stamped(request, level=stock[request.headers["X-User"]])

    def flaky(request):
        return web.Response(status=503) if dice.random() < 0.2 else stamped(request)

    async def exact(request):
        return web.Response(body=await request.read(), content_type="application/json")

    async def hanging(request):
        while request.transport:
            await asyncio.sleep(0.1)

    def leaky(request):
        status = int(request.path.split("/")[2])
        echo = exact_json.dumps({"message": f"You sent {' or '.join(SPELLINGS)}"})
        if dice.random() < 0.3:
            echo = echo.replace(CREDENTIAL, "".join(f"\\u{ord(letter):04x}" for letter in CREDENTIAL))
        charset, headers = dice.choice(["utf-8", "utf-16"]), {"Location": f"{elsewhere.url}/"}
        return web.Response(text=echo, content_type="application/json", charset=charset, status=status, headers=headers)

    upstream.on("/free", stamped)
    upstream.on("/hanging", hanging)
    upstream.on("/flaky", flaky)
    upstream.on("/stock", stock_level)
    upstream.on("/rows", lambda request: stamped(request, rows=ROWS))
    upstream.on("/exact", exact)
    upstream.on("/leaky/", leaky)
