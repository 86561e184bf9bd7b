"""Takes a picture of every page of the console, empty and full, light and dark: `make console-pictures`."""

import math
import random
import sys
import tempfile
import time
from pathlib import Path

from agent_reach.core.audit.record import Record
from agent_reach.v1.registry_pb2 import Stop
from agent_reach.v1.registry_pb2_grpc import PausesStub
from tests.support import helpdesk
from tests.support.console import ConsoleStack, chromium, sign_in
from tests.support.upstream import Upstream

LISTS = {"overview": "/", **{name: f"/{name}" for name in ("inbox", "calls", "capabilities", "agents", "resolve")}}
ENTRIES = {"capability": "/capability?name=parcels.track", "agent": "/agent?name=support"}


def photograph(stack, upstream, page, folder):
    def take(state, paths):
        for name, path in paths.items():
            page.goto(path)
            for scheme in ("dark", "light"):
                page.emulate_media(color_scheme=scheme)
                page.screenshot(path=folder / f"{state}-{name}-{scheme}.png", full_page=True)

    take("empty", {"sign-in": "/sign-in", "link": "/sign-in?code=any"})
    sign_in(page, stack.token(name="on-call"))
    take("empty", LISTS | {"run": "/run?id=none"})
    stack.apply(helpdesk.catalog(upstream))
    take("empty", ENTRIES)

    helpdesk.bad_day(stack, upstream)
    invent_history(stack)
    page.goto("/")
    page.screenshot(path=folder / "console.png", full_page=True, clip={"x": 0, "y": 0, "width": 1200, "height": 1022})
    stack.rpc(PausesStub, "Pause", Stop(scope="agent", name="returns", reason="Stocktaking until noon."))
    failed, worked = (stack.audit(run_id=helpdesk.RUN, capability=name)[0] for name in ("parcels.track", "orders.get"))
    stories = {
        "failed": f"/call?id={failed['id']}",
        "call": f"/call?id={worked['id']}",
        "run": f"/run?id={helpdesk.RUN}",
    }
    searches = {"resolve": "/resolve?agent=support&intent=refund+an+order", "calls": f"/calls?run={helpdesk.RUN}"}
    take("full", LISTS | ENTRIES | stories | searches)
    page.set_viewport_size({"width": 390, "height": 800})
    take("phone", LISTS | stories)


def invent_history(stack):
    """A day of made-up calls, for the charts. The carrier has an outage in the middle."""
    chance, now, records = random.Random(1), time.time(), []
    names = {"orders.get": 55, "parcels.track": 28, "customers.email": 9, "orders.refund": 5, "orders.replace": 3}
    for age in range(10, 90000, 5):
        if chance.random() < 0.55 + 0.4 * math.cos((age - 14000) / 86400 * math.tau):
            name = chance.choices(list(names), list(names.values()))[0]
            outage = 150 if name == "parcels.track" and 20000 < age < 27000 else 0.3
            code = chance.choices(["", "UPSTREAM_ERROR", "NOT_ALLOWED", "INVALID_PARAMS"], [97, outage, 1.5, 0.6])[0]
            status = "STATUS_DENIED" if code == "NOT_ALLOWED" else "STATUS_ERROR" if code else "STATUS_OK"
            started, latency = int((now - age) * 1e6), int(chance.lognormvariate(11.3, 0.5) * (1 + 5 * ("UP" in code)))
            record = Record(started, f"chat-{age}", name, status, code, 1000, latency, f"{age:032x}", "{}", "", "")
            record.kind, record.tokens_saved = "query", chance.randrange(200)
            records.append(record)
    helpdesk.remember(stack, records)


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as scratch,
        Upstream() as upstream,
        chromium() as browser,
        ConsoleStack(Path(scratch), env=helpdesk.ENV) as stack,
    ):
        page = browser.new_page(base_url=stack.console, viewport={"width": 1200, "height": 560})
        photograph(stack, upstream, page, Path(sys.argv[1]))
