"""What the standard gRPC health service says of a server, and of each service on it."""

from grpc_health.v1 import health
from grpc_health.v1.health_pb2 import HealthCheckResponse


class Health:
    def __init__(self, serving: bool = True) -> None:
        self.servicer = health.aio.HealthServicer()  # type: ignore[attr-defined]
        self.serving = serving
        self._names = [health.OVERALL_HEALTH]

    async def cover(self, services: list[str]) -> None:
        self._names += services
        await self.report(self.serving)

    async def report(self, serving: bool) -> None:
        self.serving = serving
        for name in self._names:
            await self.servicer.set(name, HealthCheckResponse.SERVING if serving else HealthCheckResponse.NOT_SERVING)
