"""Drives a connector through its interface, as the pipeline does, from entries spelled as in a catalog."""

import asyncio
import inspect
from pathlib import Path

import pytest

from agent_reach.catalog.model import Capability
from agent_reach.catalog.results import ResponseSpec
from agent_reach.catalog.spec import parse
from agent_reach.common.failure import Failure
from agent_reach.connectors.base import Attempt
from agent_reach.connectors.registry import create_connector, prepare_request
from agent_reach.replies.classifier import ResponseClassifier
from agent_reach.templates import scope_of
from agent_reach.validation.entries import parse_connector
from tests.support.processes import PATIENCE


class Driven:
    """`async with Driven({"sql": {...}}) as db: await db.call({"statement": ...}, {"id": 1})`"""

    def __init__(self, entry, credential=None, host=None):
        self.connector = create_connector("upstream", parse_connector(entry))
        self.connector.host = host
        self.credential = credential
        self.notices = []
        self.connector.notify = lambda subject, message: self.notices.append(f"{subject}\n{message}")

    async def __aenter__(self):
        return self

    async def __aexit__(self, *exception):
        await self.connector.close()

    def prepare(self, request, parameters=(), kind="query", response=None):
        schema = {"type": "object", "properties": {name: {} for name in parameters}}
        response = parse(ResponseSpec, response or {})
        capability = Capability(kind, "A capability under test.", input=schema, request=request, response=response)
        return prepare_request(self.connector, capability), capability

    async def call(
        self, request, params=None, *, kind="query", absent=(), context=None, timeout=60, key="", response=None
    ):
        send, capability = self.prepare(request, [*(params or {}), *absent], kind, response)
        reply = await send(Attempt(scope_of(params or {}, context or {}), timeout, self.credential, key))
        return ResponseClassifier("upstream", capability.response).result_of(reply)

    async def failure(self, *arguments, **options):
        with pytest.raises(Failure) as raised:
            await self.call(*arguments, **options)
        return raised.value


async def until(condition):
    """Waits for a function, plain or async, to return something true, and returns that."""
    async with asyncio.timeout(PATIENCE):
        while True:
            value = condition()
            if value := await value if inspect.isawaitable(value) else value:
                return value
            await asyncio.sleep(0.02)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False
