"""An HTTP proxy that wants a login. It connects only to loopback."""

import asyncio
import base64
import contextlib
from urllib.parse import quote, urlsplit

from agent_reach.runtime import proxies

USER, PASSWORD = "corp\\ada", "p@ss:w/rd"


class Proxy:
    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self._tasks, self.targets = set(), []
        address = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        self.url, self.url_with_login = f"http://{address}", f"http://{quote(USER, '')}:{quote(PASSWORD, '')}@{address}"
        return self

    async def __aexit__(self, *exception):
        proxies.configure(proxies.Proxies())
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks)

    def make_default(self):
        proxies.configure(proxies.Proxies(self.url_with_login, bypassed=""))

    async def _serve(self, from_client, client):
        self._tasks.add(asyncio.current_task())
        with contextlib.suppress(OSError, EOFError, asyncio.CancelledError), contextlib.closing(client):
            head = await from_client.readuntil(b"\r\n\r\n")
            if base64.b64encode(f"{USER}:{PASSWORD}".encode()) not in head:
                client.write(b"HTTP/1.1 407 Proxy Authentication Required\r\ncontent-length: 0\r\n\r\n")
                return
            method, target, _ = head.decode().split(" ", 2)
            url = urlsplit(f"//{target}" if method == "CONNECT" else target)
            self.targets.append(url.hostname)
            from_server, server = await asyncio.open_connection("127.0.0.1", url.port)
            with contextlib.closing(server):
                if method == "CONNECT":
                    client.write(b"HTTP/1.1 200 OK\r\n\r\n")
                else:
                    head = head.replace(f"http://{url.netloc}".encode(), b"", 1)
                    server.write(head.replace(b"\r\n", b"\r\nconnection: close\r\n", 1))
                await asyncio.gather(_carry(from_client, server), _carry(from_server, client))


async def _carry(reader, writer):
    with contextlib.closing(writer):
        while data := await reader.read(2**16):
            writer.write(data)
