"""A TCP relay between loopback ports, which stands for a network that can be cut."""

import asyncio
import contextlib
import itertools

CUTS = ("silent", "one way", "reset")


class Relay:
    """Gives each connection to the next of `ports`, as a load balancer does.

    `cut` is None, or one of CUTS: nothing arrives until it heals, only requests do, or connections are refused.
    `delay` is the seconds for which each read is held, either way.
    """

    def __init__(self, ports):
        self.cut, self.delay = None, 0
        self._ports, self._turns, self._open = ports, itertools.count(), set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.address = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *exception):
        self._server.close()
        self.set("reset")
        while self._open:
            await asyncio.sleep(0.02)

    def set(self, cut):
        self.cut = cut
        if cut == "reset":
            for writer in self._open:
                writer.transport.abort()

    async def _serve(self, from_client, to_client):
        with contextlib.suppress(OSError), contextlib.closing(to_client):
            from_server, to_server = await asyncio.open_connection(
                "127.0.0.1", self._ports[next(self._turns) % len(self._ports)]
            )
            await asyncio.gather(
                self._carry(from_client, to_server, ("silent",)),
                self._carry(from_server, to_client, ("silent", "one way")),
            )

    async def _carry(self, reader, writer, held_by):
        self._open.add(writer)
        with contextlib.suppress(OSError), contextlib.ExitStack() as cleanup:
            cleanup.callback(self._open.discard, writer)
            cleanup.callback(writer.close)
            while self.cut != "reset" and (data := await reader.read(2**16)):
                if self.delay:
                    await asyncio.sleep(self.delay)
                while self.cut in held_by:
                    await asyncio.sleep(0.02)
                if writer.is_closing():
                    break
                writer.write(data)
                await writer.drain()
