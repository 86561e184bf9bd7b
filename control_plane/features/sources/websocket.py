"""Every message on a WebSocket."""

from websockets.exceptions import ConnectionClosed

from agent_reach.catalog.spec import parse
from agent_reach.common.exact_json import as_text
from agent_reach.connectors.websocket.connection import open_websocket
from agent_reach.connectors.websocket.spec import WebSocketSubscription
from control_plane.features.sources.ingest import Received, Source


async def listen(source: Source) -> None:
    request = parse(WebSocketSubscription, source.ingester.capability.request)
    socket = await open_websocket(source.settings, source.credential)
    try:
        for message in request.send:
            await socket.send(as_text(message))
        await source.opened_without_resuming()
        while True:
            await source.store([Received.of_bytes({}, await socket.recv(decode=False))], "")
    except ConnectionClosed:
        raise ConnectionError("the connection was closed") from None
    finally:
        await socket.close()
