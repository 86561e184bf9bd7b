"""One provider's stream, on the replica that holds it."""

import asyncio
import time

from agent_reach.v1.provide_pb2 import Answer, Invocation, Order

MAX_LOAD = 1000


def unsent(reason: str) -> Answer:
    return Answer(kind=Answer.KIND_UNSENT, message=reason)


def lost(reason: str) -> Answer:
    return Answer(kind=Answer.KIND_LOST, message=reason)


class Session:
    def __init__(self, agent: str, instance: str, digests: dict[str, str]) -> None:
        self.agent = agent
        self.instance = f"{agent}/{instance}"  # prefixed, so that no agent can take another's instance
        self.digests = digests  # for each capability, the digest of the entry that the provider declared
        self.taking = False  # whether the instance may be given work
        self.leaving = self.moving = self.closed = False
        self.heard = time.monotonic()
        self.tasks: set[str] = set()
        self.stored: list[str] = []  # tasks whose stored answers have yet to be acknowledged to the provider
        self.orders: asyncio.Queue[Order | None] = asyncio.Queue()  # None ends the stream
        self._waiting: dict[str, asyncio.Future[Answer]] = {}

    @property
    def load(self) -> int:
        return len(self._waiting) + len(self.tasks)

    @property
    def finished(self) -> bool:
        """Whether the stream may end. Tasks move with their process to its next stream, and calls do not."""
        return not self._waiting and (self.moving or (self.leaving and not self.tasks))

    async def ask(self, invocation: Invocation) -> Answer:
        """A task is answered as running at once, and its end is reported to the task store."""
        if not self.taking or self.load >= MAX_LOAD:
            return unsent("its provider is too busy" if self.taking else "its provider is stopping")
        self.orders.put_nowait(Order(invocation=invocation))
        if invocation.step == Invocation.STEP_RUN:
            self.tasks.add(invocation.id)
            return Answer(kind=Answer.KIND_RUNNING)
        answer = self._waiting[invocation.id] = asyncio.Future[Answer]()
        try:
            return await asyncio.wait_for(answer, invocation.lineage.time_left_ms / 1000)
        except TimeoutError:
            return lost("the time ran out")
        finally:
            del self._waiting[invocation.id]

    def deliver(self, answer: Answer) -> None:
        if (waiting := self._waiting.get(answer.id)) and not waiting.done():
            waiting.set_result(answer)

    def close(self) -> None:
        self.taking, self.closed = False, True
        self.orders.put_nowait(None)
        for waiting in self._waiting.values():
            if not waiting.done():
                waiting.set_result(lost("its provider went away"))
