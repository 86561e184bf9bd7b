"""The console's pages, as questions. Each answers with its table rows."""

import functools
import re

import httpx

ADDRESSES = [
    *(f"/?period={period}" for period in ("1h", "24h", "7d", "30d")),
    "/inbox",
    "/calls",
    "/calls?result=failed",
    "/calls?result=worked&until=21d",
    "/calls?agent=agent-3&capability=crm.*&result=RATE_LIMITED",
    "/calls?capability=*.such",
    "/calls?result=TOO_LARGE",
    "/calls?text=no+such",
    "/calls?run=run-7",
    "/call?id=7",
    "/run?id=run-7",
    "/capabilities",
    "/capabilities?period=30d",
    "/capability?name=crm.op1&period=30d",
    "/agents?period=30d",
    "/agent?name=agent-3&period=30d",
    "/resolve?agent=agent-3&intent=crm+op1",
]


@functools.cache
def _signed_in(stack):
    web = stack.enter_context(httpx.Client(base_url=stack.console, headers={"origin": stack.console}, timeout=60))
    web.post("/sign-in", data={"token": stack.token()})
    return web


def _rows(address, stack):
    return re.findall("<tr", _signed_in(stack).get(address).raise_for_status().text)


PAGES = {f"page {address}": functools.partial(_rows, address) for address in ADDRESSES}
