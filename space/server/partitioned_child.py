"""The process of one partition. It reads its orders from standard input, and ends when that closes with its parent."""

import asyncio
import fcntl
import logging
import os
import sys
from contextlib import closing
from pathlib import Path

import uvloop
from msgspec import Struct, json

from space.engine.placement import Place
from space.journal.memory import NoJournal
from space.journal.sqlite import SqliteJournal
from space.partition.partition import Partition
from space.server import garbage
from space.server.access import Tokens
from space.server.conversation import Entrance
from space.server.driver import Driver
from space.server.unix import UnixDoor
from space.wire.errors import SpaceError

READY = "ready"
STOP_GRACE_SECONDS = 0.2


class Orders(Struct):
    place: Place
    directory: str | None
    sync: str
    restart_grace: float
    memory_ceiling: int
    identity: str
    """Names its socket."""
    tokens: Tokens
    log_level: int


def main() -> None:
    """Prints one line: `READY`, or why it cannot start."""
    orders = json.decode(sys.stdin.buffer.readline(), type=Orders)
    name = f"partition {orders.place.partition}"
    logging.basicConfig(level=orders.log_level, format=f"%(asctime)s %(levelname)s %(name)s ({name}): %(message)s")
    try:
        with garbage.recovering():
            service = _recover(orders)
    except (SpaceError, OSError) as error:
        print(" ".join(str(error).splitlines()), flush=True)
        sys.exit(1)
    with closing(service):
        if failure := uvloop.run(_serve(service, orders)):
            sys.exit(f"{name} cannot go on: {failure}")


def _recover(orders: Orders) -> Partition:
    if orders.directory is not None:
        # Held until this process ends. The child of a server that was just killed may still be closing its journal.
        fcntl.flock(os.open(orders.directory, os.O_RDONLY), fcntl.LOCK_EX)
    journal = NoJournal() if orders.directory is None else SqliteJournal(Path(orders.directory), orders.sync)
    return Partition(
        journal, restart_grace=orders.restart_grace, memory_ceiling=orders.memory_ceiling, place=orders.place
    )


async def _serve(service: Partition, orders: Orders) -> Exception | None:
    loop = asyncio.get_running_loop()
    reasons_to_stop: asyncio.Queue[Exception | None] = asyncio.Queue()
    loop.add_reader(sys.stdin.fileno(), reasons_to_stop.put_nowait, None)
    driver = Driver(service, loop, reasons_to_stop.put_nowait)
    door = UnixDoor(orders.identity)
    collector = asyncio.create_task(garbage.collect_when_harmless(driver))
    try:
        await door.open(Entrance(driver, orders.tokens))
        print(READY, flush=True)
        return await reasons_to_stop.get()
    finally:
        loop.remove_reader(sys.stdin.fileno())
        collector.cancel()
        driver.stop()
        door.stop_listening()
        await door.close(STOP_GRACE_SECONDS)


if __name__ == "__main__":
    main()
