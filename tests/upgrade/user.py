"""A program that uses the SDK and the `reach` command of whichever version its interpreter has installed.

It takes one JSON request a line, and answers each with one. It uses only what the manual of every release documents.
"""

import asyncio
import functools
import io
import itertools
import json
import operator
import os
import sys
import threading
import time
import traceback
from contextlib import redirect_stderr, redirect_stdout
from decimal import Decimal
from importlib.metadata import entry_points
from unittest.mock import patch

from agent_reach import Client, Outcome, Provider, Resolution, Task, Terms

client_of = functools.cache(Client)
serving, held = [], []


def sdk(sidecar, scope, method, arguments, options):
    run = client_of(sidecar).run(scope, context={"user": scope})
    return operator.attrgetter(method)(run)(*arguments, **options)


def begin(**request):
    threading.Thread(target=sdk, kwargs=request, daemon=True).start()


def consume(sidecar, scope, capability, params, count, acknowledge):
    events, taken = client_of(sidecar).subscribe(capability, params, context={"user": scope}), []
    for event in itertools.islice(events, count):
        if acknowledge:
            event.ack()
        taken.append({"data": event.data, "failures": event.failures, "gap": event.gap})
    events.close()
    return taken


def hold_event(sidecar, scope):
    held.append(client_of(sidecar).subscribe("orders.placed", {"shop": scope}, context={"user": scope}))
    next(held[-1])


def provide(sidecar, stalls):
    provider = Provider(sidecar)

    @provider.query("analyst.double")
    def double(number: int) -> int:
        """Double a number."""
        return 2 * number

    @provider.task("analyst.sum", review=lambda task, numbers: Terms(goal="Add up"))
    def add_up(numbers: list[int]) -> dict[str, int]:
        """Add numbers up."""
        return {"sum": sum(numbers), "at": time.time_ns()}

    @provider.task("analyst.study", idempotent=True)
    async def study(topic: str, task: Task) -> str:
        """Study a topic."""
        if stalls:
            await asyncio.Event().wait()
        return f"{task.terms.goal}: {topic}"

    @provider.task("analyst.publish")
    async def publish(title: str) -> str:
        """Publish a study."""
        await asyncio.Event().wait()

    loop = asyncio.new_event_loop()
    task = loop.create_task(provider.serve(drain=0))
    thread = threading.Thread(target=loop.run_until_complete, args=[asyncio.wait([task])], daemon=True)
    thread.start()
    serving.append((loop, task, thread))


def stop_providing():
    loop, task, thread = serving.pop()
    loop.call_soon_threadsafe(task.cancel)
    thread.join()


def reach(arguments, env, stdin):
    """Calls the command's entry point, which spares each use the second that its imports take."""
    (command,) = entry_points(group="console_scripts", name="reach")
    given, printed, errors = (io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8") for text in (stdin, "", ""))
    with (
        patch.dict(os.environ, env),
        patch.multiple(sys, argv=["reach", *arguments], stdin=given),
        redirect_stdout(printed),
        redirect_stderr(errors),
    ):
        try:
            command.load()()
        except SystemExit as end:
            if end.code:
                errors.seek(0)
                raise RuntimeError(f"reach {arguments} ended with {end.code}: {errors.read()}") from None
    printed.seek(0)
    return printed.read()


def as_json(value):
    if isinstance(value, Outcome):
        error = {"code": value.error.code, "message": value.error.message} if value.error else {"code": ""}
        return {"status": value.status.name, "data": value.data, "ref": value.ref, "text": value.text, **error}
    if isinstance(value, Resolution):
        return [candidate.capability for candidate in value.candidates]
    return float(value) if isinstance(value, Decimal) else repr(value)


if __name__ == "__main__":
    for line in sys.stdin:
        name, request = json.loads(line)
        try:
            reply = {"value": globals()[name](**request)}
        except Exception:
            reply = {"error": traceback.format_exc()}
        print(json.dumps(reply, default=as_json), flush=True)
