"""Launches a server with one partition, and runs the listeners of every kind of server until it is told to stop."""

import asyncio
import logging
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import uvloop

from space.partition.link import Service
from space.partition.partition import Partition
from space.server.auth import Tokens
from space.server.driver import Driver
from space.server.launch import garbage
from space.server.launch.service import SpaceSettings, open_service
from space.server.listeners import open_files
from space.server.listeners.conversation import ListenerConfig
from space.server.listeners.grpc import Health
from space.server.listeners.network import Endpoint, Tls
from space.server.listeners.port import PortListener
from space.server.listeners.unix import UnixListener
from space.wire.results import PartitionAddress

if TYPE_CHECKING:
    from space.server.metrics import MetricsSettings

log = logging.getLogger("space.server")

STOP_GRACE_SECONDS = 1.0
"""How long clients get to read the replies that are already on their way."""


@dataclass(frozen=True)
class ListenSettings:
    """Where a server listens, and whom it admits."""

    listen: str
    tokens: Tokens = field(default_factory=Tokens)
    tls: Tls | None = None
    insecure: bool = False
    unix: bool = True
    metrics: "MetricsSettings | None" = None
    partition_port: int | None = None
    """The first of the partitions' own ports. None picks free ones."""

    def checked_endpoint(self) -> Endpoint:
        """Where to listen. Raises `CannotServe` unless that is safe and free."""
        endpoint = Endpoint.resolve(self.listen)
        if not self.insecure:
            endpoint.check_safe(self.tokens, self.tls)
        endpoint.check_free()
        return endpoint


def serve(listen: ListenSettings, space: SpaceSettings, ready: Callable[[Endpoint], None]) -> None:
    """Run until SIGTERM or SIGINT. Raises a `SpaceError` if the server cannot start or go on."""
    endpoint = listen.checked_endpoint()
    with garbage.recovering():
        service = open_service(space)
    with closing(service):
        uvloop.run(run_listeners(service, endpoint, listen, ready))


async def run_listeners(
    service: Service,
    at: Endpoint,
    listen: ListenSettings,
    ready: Callable[[Endpoint], None],
    partitions: list[PartitionAddress] | None = None,
    health: Health | None = None,
) -> None:
    """Serve a partition or a router at the server's own address, until a signal comes or the service fails."""
    loop = asyncio.get_running_loop()
    reasons_to_stop: asyncio.Queue[Exception | None] = asyncio.Queue()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, reasons_to_stop.put_nowait, None)
    driver = Driver(service, loop, reasons_to_stop.put_nowait)
    driver.may_linger = isinstance(service, Partition)
    config = ListenerConfig(driver, listen.tokens, partitions=partitions or [])
    async with listen.metrics.serving(driver, listen.tokens.given) if listen.metrics else nullcontext():
        port = PortListener(config, at, listen.tls, health)
        try:
            sockets = [UnixListener(config, str(port.endpoint))] if listen.unix else []
        except OSError as error:
            log.warning("clients on this machine will use TCP, which is slower, for want of a Unix socket: %s", error)
            sockets = []
        async with listening(driver, sockets, port, STOP_GRACE_SECONDS):
            ready(port.endpoint)
            if failure := await reasons_to_stop.get():
                raise failure
            log.info("stopping")


@asynccontextmanager
async def listening(
    driver: Driver, sockets: list[UnixListener], port: PortListener, grace: float
) -> AsyncIterator[None]:
    """Open the listeners. On leaving, answer what has arrived, and give clients `grace` seconds to read it."""
    # Sockets go first: one may be named after the port, so it must be gone before another server can have that.
    listeners: list[UnixListener | PortListener] = [*sockets, port]
    upkeep = [asyncio.create_task(garbage.collect_when_harmless(driver)), asyncio.create_task(open_files.watch())]
    try:
        for listener in listeners:
            await listener.open()
        yield
    finally:
        for task in upkeep:
            task.cancel()
        driver.stop()
        await asyncio.gather(*(listener.close(grace) for listener in listeners))
