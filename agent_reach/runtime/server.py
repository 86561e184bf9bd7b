"""A gRPC server with standard health and reflection."""

import logging
from collections.abc import Iterable

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from agent_reach.common.wire import SERVER_OPTIONS
from agent_reach.runtime.process import cannot_listen
from agent_reach.runtime.tls import Certificate

log = logging.getLogger(__name__)


class Server:
    def __init__(self) -> None:
        self.grpc = grpc.aio.server(options=SERVER_OPTIONS)
        self._health = health.aio.HealthServicer()
        self._services: list[str] = []

    def listen(self, address: str, certificate: Certificate | None = None) -> None:
        try:
            if certificate:
                self.grpc.add_secure_port(address, certificate.server_credentials())
            else:
                self.grpc.add_insecure_port(address)
        except RuntimeError:
            raise cannot_listen(address) from None
        log.info("Listening on %s%s", address, " with TLS" if certificate else "")

    async def start(self, services: Iterable[str]) -> None:
        """Reports NOT_SERVING until `set_serving`."""
        self._services = list(services)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self.grpc)
        reflection.enable_server_reflection([*self._services, health.SERVICE_NAME, reflection.SERVICE_NAME], self.grpc)
        await self.set_serving(False)
        await self.grpc.start()

    async def set_serving(self, serving: bool) -> None:
        statuses = health_pb2.HealthCheckResponse
        for service in ("", *self._services):
            await self._health.set(service, statuses.SERVING if serving else statuses.NOT_SERVING)

    async def announce_shutdown(self) -> None:
        await self._health.enter_graceful_shutdown()
