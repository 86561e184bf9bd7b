"""For the tests of an agent: fake clients here, and the real stack in `agent_reach.testing.plugin`."""

from agent_reach.testing.clients import FakeAsyncClient, FakeClient
from agent_reach.testing.sidecar import FakeCall, FakeResult, FakeSidecar

__all__ = ["FakeAsyncClient", "FakeCall", "FakeClient", "FakeResult", "FakeSidecar"]
