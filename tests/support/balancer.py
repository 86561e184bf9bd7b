"""A load balancer on loopback that gives up on idle connections, and tells the client only when it next sends."""

import asyncio
import contextlib
from urllib.parse import urlsplit

IDLE = 0.6  # seconds; the shortest idle time-out that connectors allow for is 0.5


class Balancer:
    """`url` leads to the server at `target`. A forgotten connection is reset when it is used, or `is_silent`."""

    def __init__(self, target, is_silent=False):
        self._target, self._is_silent = urlsplit(target), is_silent
        self._forgotten, self._clients = set(), set()
        self.connections = 0

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.url = self._target._replace(netloc=f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}").geturl()
        return self

    async def __aexit__(self, *exception):
        self._server.close()
        for client in self._clients:
            client.transport.abort()
        while self._clients:
            await asyncio.sleep(0.01)

    def forget(self):
        self._forgotten |= self._clients

    async def idle(self):
        await asyncio.sleep(IDLE)

    async def _serve(self, from_client, client):
        self._clients.add(client)
        self.connections += 1
        try:
            from_server, server = await asyncio.open_connection("127.0.0.1", self._target.port)
            await asyncio.gather(self._carry(from_client, server, client), self._carry(from_server, client, client))
        finally:
            self._clients.discard(client)

    async def _carry(self, reader, writer, client):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(2**16):
                if client not in self._forgotten:
                    writer.write(data)
                elif not self._is_silent:
                    client.transport.abort()
