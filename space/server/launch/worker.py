"""The process of one partition of several. It reads its settings from standard input, and ends when that closes."""

import asyncio
import logging
import math
import signal
import sys
from contextlib import closing
from pathlib import Path

import uvloop
from msgspec import Struct, json

from space.cluster.participant.participant import Participant
from space.cluster.placement import Place
from space.partition.partition import Partition
from space.server.auth import Tokens
from space.server.driver import Driver
from space.server.launch import garbage
from space.server.launch.mapped_memory import MappedMemory
from space.server.launch.service import SpaceSettings, open_service
from space.server.launch.single import listening
from space.server.listeners.conversation import ListenerConfig
from space.server.listeners.network import CannotServe, Endpoint, Tls
from space.server.listeners.port import PortListener
from space.server.listeners.unix import UnixListener
from space.wire.errors import SpaceError

READY = "ready"
STOP_GRACE_SECONDS = 0.2


class WorkerSettings(Struct):
    """What the supervisor tells a partition's process when it starts it."""

    place: Place
    space: SpaceSettings
    log_level: int
    shared_memory: int
    """An inherited file descriptor."""
    router_socket: str
    """The identity that names the socket on which the router connects."""
    router_tokens: Tokens
    instance: str
    """The partition's id for direct connections, which also names their socket."""
    endpoint: Endpoint
    """Where direct connections come over TCP, under the `tokens` and `tls` of the whole server."""
    port_is_fixed: bool
    tokens: Tokens
    tls: Tls | None


def main() -> None:
    """Prints one line: `READY` and its port, or why it cannot start."""
    settings = json.decode(sys.stdin.buffer.readline(), type=WorkerSettings, dec_hook=lambda _, path: Path(path))
    name = f"partition {settings.place.partition}"
    logging.basicConfig(level=settings.log_level, format=f"%(asctime)s %(levelname)s %(name)s ({name}): %(message)s")
    try:
        with garbage.recovering():
            participant = Participant(settings.place, MappedMemory(settings.shared_memory, settings.place))
            # The worker of a server that was just killed may still be closing its journal.
            service = open_service(settings.space, extension=participant, lock_seconds=math.inf)
        with closing(service):
            failure = uvloop.run(_serve(service, settings))
    except (SpaceError, OSError) as error:
        print(" ".join(str(error).splitlines()), flush=True)
        sys.exit(1)
    if failure:
        sys.exit(f"{name} cannot go on: {failure}")


async def _serve(service: Partition, settings: WorkerSettings) -> Exception | None:
    loop = asyncio.get_running_loop()
    reasons_to_stop: asyncio.Queue[Exception | None] = asyncio.Queue()
    loop.add_signal_handler(signal.SIGTERM, lambda: None)  # systemd signals every process. The router stops first.
    driver = Driver(service, loop, reasons_to_stop.put_nowait)
    direct = ListenerConfig(driver, settings.tokens, instance=settings.instance, direct=True)
    try:
        port = PortListener(direct, settings.endpoint, settings.tls)
    except CannotServe:  # The port that this partition had before it died may have been taken since.
        if settings.port_is_fixed:
            raise
        port = PortListener(direct, settings.endpoint._replace(port=0), settings.tls)
    for_router = UnixListener(ListenerConfig(driver, settings.router_tokens), settings.router_socket)
    async with listening(driver, [for_router, UnixListener(direct, settings.instance)], port, STOP_GRACE_SECONDS):
        print(READY, port.endpoint.port, flush=True)
        loop.add_reader(sys.stdin.fileno(), reasons_to_stop.put_nowait, None)
        failure = await reasons_to_stop.get()
        loop.remove_reader(sys.stdin.fileno())
    return failure


if __name__ == "__main__":
    main()
