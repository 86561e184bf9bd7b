"""A NATS subject, or a JetStream stream.

A stream is read in order by a consumer that lasts for one connection. Its place is kept with the events, and not on
the server, which would redeliver to a successor late and out of order.
"""

import asyncio
from contextlib import suppress

from nats import errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js.api import AckPolicy, ConsumerConfig, DeliverPolicy

from agent_reach.catalog.spec import parse
from agent_reach.common import exact_json
from agent_reach.connectors.nats.connection import open_nats
from agent_reach.connectors.nats.spec import NatsSubscription
from control_plane.features.sources.ingest import Received, Source

BATCH = 256
BATCH_BYTES = 2**20
BUFFER_BYTES = 64 * 2**20
PULL_SECONDS = 3

_PULL_ENDINGS = ("request timeout", "batch completed", "message size exceeds maxbytes")


class _Mailbox:
    """Messages and the client's errors, in the order in which they came."""

    def __init__(self) -> None:
        self._queue: asyncio.Queue[Msg | Exception] = asyncio.Queue()
        self._bytes = 0
        self._failed: Exception | None = None

    async def put(self, message: Msg) -> None:
        self._bytes += len(message.data) + 1024
        if self._bytes > BUFFER_BYTES:
            await self.fail(ConnectionError("messages came faster than they could be stored"))
        elif not self._failed:
            self._queue.put_nowait(message)

    async def fail(self, error: Exception | None = None) -> None:
        if not self._failed:
            self._failed = error or ConnectionError("the connection was lost")
            self._queue.put_nowait(self._failed)

    async def take(self) -> list[Msg]:
        batch: list[Msg] = []
        size = 0
        while not batch or (len(batch) < BATCH and size < BATCH_BYTES and not self._queue.empty()):
            item = await self._queue.get()
            if isinstance(item, Exception):
                if not batch:
                    raise item
                self._queue.put_nowait(item)
                break
            batch.append(item)
            size += len(item.data)
        self._bytes -= size + 1024 * len(batch)
        return batch


async def listen(source: Source) -> None:
    request, mailbox = parse(NatsSubscription, source.ingester.capability.request), _Mailbox()
    # The client reports each failed try at connecting too, before it has a connection that can fail.
    opened = False

    async def on_error(error: Exception | None = None) -> None:
        if opened:
            await mailbox.fail(error)

    client = await open_nats(
        source.settings, source.credential, error_cb=on_error, closed_cb=on_error, ping_interval=20
    )
    opened = True
    try:
        await (_read_stream if request.stream else _read_subject)(source, client, request, mailbox)
    except errors.Error as error:
        raise ConnectionError(getattr(error, "description", None) or str(error).removeprefix("nats: ")) from None
    finally:
        with suppress(Exception):
            await asyncio.wait_for(client.close(), 1)


async def _read_subject(source: Source, client: Client, request: NatsSubscription, mailbox: _Mailbox) -> None:
    await client.subscribe(request.subscribe, cb=mailbox.put)
    await client.flush()
    await source.opened_without_resuming()
    while True:
        await source.store([_received(message) for message in await mailbox.take()], "")


async def _read_stream(source: Source, client: Client, request: NatsSubscription, mailbox: _Mailbox) -> None:
    stream, manager = str(request.stream), client.jsm()
    info = await manager.stream_info(stream)
    created, newest = str(info.created), info.state.last_seq
    was_created, place = source.position or (created, newest)
    if replaced := (was_created != created or place > newest):
        place = 0
    config = ConsumerConfig(
        deliver_policy=DeliverPolicy.BY_START_SEQUENCE,
        opt_start_seq=place + 1,
        filter_subject=request.subscribe,
        ack_policy=AckPolicy.ALL,
        ack_wait=86400,
        inactive_threshold=4 * PULL_SECONDS,
    )
    consumer, inbox = (await manager.add_consumer(stream, config)).name, client.new_inbox()
    await client.subscribe(inbox, cb=mailbox.put)
    await source.store([], [created, place], gap=replaced or info.state.first_seq > place + 1)
    pull = exact_json.encode({"batch": BATCH, "max_bytes": BUFFER_BYTES // 2, "expires": PULL_SECONDS * 10**9})
    delivered = awaited = 0
    while True:
        if not awaited:
            await client.publish(f"$JS.API.CONSUMER.MSG.NEXT.{stream}.{consumer}", pull, reply=inbox)
            awaited = BATCH
        async with asyncio.timeout(3 * PULL_SECONDS):
            batch = await mailbox.take()
        messages = [message for message in batch if message.reply]  # the others say that a pull has ended
        awaited = max(awaited - len(batch), 0) if len(messages) == len(batch) else 0
        for headers in (each.headers or {} for each in batch if not each.reply):
            if (status := headers.get("Description", "no responders").lower()) not in _PULL_ENDINGS:
                raise ConnectionError(f"the server ended its consumer ({status})")
        if messages:
            delivered, last = delivered + len(messages), messages[-1].metadata.sequence
            if last.consumer != delivered:
                raise ConnectionError("a message was lost on the way")
            received = [_received(each, f"{created} {each.metadata.sequence.stream}") for each in messages]
            await source.store(received, [created, last.stream])
            await messages[-1].ack()


def _received(message: Msg, place: str = "") -> Received:
    headers = {name.lower(): value for name, value in (message.headers or {}).items()} | {"subject": message.subject}
    return Received.of_bytes(headers, message.data, place or headers.get("nats-msg-id", ""))
