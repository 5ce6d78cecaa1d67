"""The process of one partition. It reads its orders from standard input, and ends when that closes with its parent."""

import asyncio
import logging
import math
import signal
import sys
from contextlib import closing

import uvloop
from msgspec import Struct, json

from space.cluster.placement import Place
from space.journal.memory import NoJournal
from space.journal.sqlite import SqliteJournal
from space.partition.partition import Partition
from space.server.auth import Tokens
from space.server.driver import Driver
from space.server.launch import garbage
from space.server.launch.mapped_memory import MappedMemory
from space.server.listeners.conversation import ListenerConfig
from space.server.listeners.grpc import GrpcDoor
from space.server.listeners.network import CannotServe, Endpoint, Tls
from space.server.listeners.unix import UnixDoor
from space.wire.errors import SpaceError

READY = "ready"
STOP_GRACE_SECONDS = 0.2


class DirectDoors(Struct):
    """Where clients reach it without the router, under the tokens and TLS of the whole server."""

    instance: str
    unix: bool
    endpoint: Endpoint
    fixed: bool
    """No other port will do."""
    tokens: Tokens
    tls: Tls | None


class Orders(Struct):
    place: Place
    directory: str | None
    sync: str
    restart_grace: float
    memory_ceiling: int
    identity: str
    """Names the router's socket."""
    tokens: Tokens
    """The router's."""
    log_level: int
    shared_memory: int
    """An inherited descriptor."""
    direct: DirectDoors


def main() -> None:
    """Prints one line: `READY` and its gRPC port, or why it cannot start."""
    orders = json.decode(sys.stdin.buffer.readline(), type=Orders)
    name = f"partition {orders.place.partition}"
    logging.basicConfig(level=orders.log_level, format=f"%(asctime)s %(levelname)s %(name)s ({name}): %(message)s")
    try:
        with garbage.recovering():
            service = _recover(orders)
        with closing(service):
            failure = uvloop.run(_serve(service, orders))
    except (SpaceError, OSError) as error:
        print(" ".join(str(error).splitlines()), flush=True)
        sys.exit(1)
    if failure:
        sys.exit(f"{name} cannot go on: {failure}")


def _recover(orders: Orders) -> Partition:
    # The child of a server that was just killed may still be closing its journal.
    journal = NoJournal() if orders.directory is None else SqliteJournal(orders.directory, orders.sync, math.inf)
    return Partition(
        journal,
        restart_grace=orders.restart_grace,
        memory_ceiling=orders.memory_ceiling,
        place=orders.place,
        shared_memory=MappedMemory(orders.shared_memory, orders.place),
    )


async def _serve(service: Partition, orders: Orders) -> Exception | None:
    loop, direct = asyncio.get_running_loop(), orders.direct
    grpc_door = _grpc_door(direct)
    reasons_to_stop: asyncio.Queue[Exception | None] = asyncio.Queue()
    loop.add_reader(sys.stdin.fileno(), reasons_to_stop.put_nowait, None)
    loop.add_signal_handler(signal.SIGTERM, lambda: None)  # systemd signals every process. The router stops first.
    driver = Driver(service, loop, reasons_to_stop.put_nowait)
    for_clients = ListenerConfig(driver, direct.tokens, instance=direct.instance, direct=True)
    sockets = {UnixDoor(orders.identity): ListenerConfig(driver, orders.tokens)}
    if direct.unix:
        sockets[UnixDoor(direct.instance)] = for_clients
    collector = asyncio.create_task(garbage.collect_when_harmless(driver))
    try:
        await grpc_door.open(for_clients)
        for door, entrance in sockets.items():
            await door.open(entrance)
        print(READY, grpc_door.endpoint.port, flush=True)
        return await reasons_to_stop.get()
    finally:
        loop.remove_reader(sys.stdin.fileno())
        collector.cancel()
        driver.stop()
        for door in sockets:
            door.stop_listening()
        await asyncio.gather(grpc_door.close(STOP_GRACE_SECONDS), *(door.close(STOP_GRACE_SECONDS) for door in sockets))


def _grpc_door(direct: DirectDoors) -> GrpcDoor:
    try:
        return GrpcDoor(direct.endpoint, direct.tokens, direct.tls, direct.instance)
    except CannotServe:
        if direct.fixed:
            raise
    # The port that it had before it died has been taken since.
    return GrpcDoor(direct.endpoint._replace(port=0), direct.tokens, direct.tls, direct.instance)


if __name__ == "__main__":
    main()
