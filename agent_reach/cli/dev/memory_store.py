"""fakeredis on a Unix socket, so that the control plane runs its usual Lua scripts with no Redis installed."""

import socket
import sys
from typing import Any, cast

from fakeredis import TcpFakeServer


class _Connection(socket.socket):
    def sendall(self, data: Any, flags: int = 0, /) -> None:
        # fakeredis makes the socket non-blocking, and would drop the connection on a reply larger than its buffer.
        # A second handle, with a timeout, waits for room.
        with socket.fromfd(self.fileno(), self.family, self.type) as patient:
            patient.settimeout(60)
            patient.sendall(data, flags)


class _Server(TcpFakeServer):
    address_family = socket.AF_UNIX
    request_queue_size = 128

    def get_request(self) -> tuple[socket.socket, Any]:
        connection, _ = self.socket.accept()
        # fakeredis tells clients apart by address, and those of a Unix socket have none.
        return _Connection(fileno=connection.detach()), ("local", next(self.client_ids))


if __name__ == "__main__":
    _Server(cast(Any, sys.argv[1])).serve_forever()
