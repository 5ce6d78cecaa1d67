"""The life of a server process: check the settings, recover, open the doors, and stop on a signal."""

import asyncio
import logging
import signal
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import uvloop

from space.partition.link import Service
from space.partition.partition import Partition
from space.server.auth import Tokens
from space.server.driver import Driver
from space.server.launch import garbage
from space.server.launch.service import SpaceSettings, open_service
from space.server.listeners.conversation import ListenerConfig
from space.server.listeners.grpc import GrpcDoor
from space.server.listeners.health import Health
from space.server.listeners.network import Endpoint, Tls
from space.server.listeners.unix import UnixDoor
from space.wire.results import PartitionAddress

if TYPE_CHECKING:
    from space.server.metrics import MetricsSettings

log = logging.getLogger("space.server")

STOP_GRACE_SECONDS = 1.0
"""For clients to read the replies that are already on their way."""


@dataclass(frozen=True)
class ListenSettings:
    listen: str
    tokens: Tokens = field(default_factory=Tokens)
    tls: Tls | None = None
    insecure: bool = False
    unix: bool = True
    metrics: "MetricsSettings | None" = None
    partition_port: int | None = None
    """The first of the partitions' own gRPC ports. None picks free ones."""

    def checked_endpoint(self) -> Endpoint:
        """Where to listen. Raises `CannotServe` unless that is safe and free."""
        endpoint = Endpoint.resolve(self.listen)
        if not self.insecure:
            endpoint.check_safe(self.tokens, self.tls)
        endpoint.check_free()
        return endpoint


def serve(doors: ListenSettings, space: SpaceSettings, ready: Callable[[Endpoint], None]) -> None:
    """Run until SIGTERM or SIGINT. Raises a `SpaceError` if the server cannot start or go on."""
    endpoint = doors.checked_endpoint()
    with garbage.recovering():
        service = open_service(space)
    with closing(service):
        uvloop.run(run_doors(service, endpoint, doors, ready))


async def run_doors(
    service: Service,
    at: Endpoint,
    doors: ListenSettings,
    ready: Callable[[Endpoint], None],
    partitions: list[PartitionAddress] | None = None,
    health: Health | None = None,
) -> None:
    loop = asyncio.get_running_loop()
    reasons_to_stop: asyncio.Queue[Exception | None] = asyncio.Queue()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, reasons_to_stop.put_nowait, None)

    grpc_door = GrpcDoor(at, doors.tokens, doors.tls, status=health)
    driver = Driver(service, loop, reasons_to_stop.put_nowait)
    driver.may_linger = isinstance(service, Partition)
    entrance = ListenerConfig(driver, doors.tokens, partitions=partitions or [])
    unix_door = None
    try:
        if doors.unix:
            unix_door = UnixDoor(str(grpc_door.endpoint))
            await unix_door.open(entrance)
    except OSError as error:
        log.warning("clients on this machine will use gRPC, which is slower, for want of a Unix socket: %s", error)
    await grpc_door.open(entrance)
    collector = asyncio.create_task(garbage.collect_when_harmless(driver))
    metrics_door = None
    try:
        metrics_door = doors.metrics.open(driver, doors.tokens.given) if doors.metrics else None
        ready(grpc_door.endpoint)
        if failure := await reasons_to_stop.get():
            raise failure
        log.info("stopping")
    finally:
        collector.cancel()
        driver.stop()
        if unix_door:
            unix_door.stop_listening()
            await unix_door.close(STOP_GRACE_SECONDS)
        await grpc_door.close(STOP_GRACE_SECONDS)
        if metrics_door:
            await asyncio.to_thread(metrics_door.close)
