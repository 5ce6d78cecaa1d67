"""`python -m benchmarks.wide`: the time of each operation as the backlog or the payload grows, with no peer.

A row whose figures rise from left to right, although its answer stays the same size, is a bug.
"""

import asyncio
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count, islice
from pathlib import Path
from typing import Any

import click
import msgspec
from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks.peers import PEERS
from benchmarks.servers import space_address, space_server
from space_client import aio, connect, entry

DOORS = ("blocking", "asyncio", "grpc", "embedded")
REPEATS = 30
MATCHES = 10


@entry(id="id", ordered=["priority"], hashed=["owner"])
class Item(msgspec.Struct, gc=False):
    id: int
    priority: int
    owner: int
    size: int
    payload: bytes


def operations(space: Any, wait: Callable[[Any], Any], make: Callable[[], Item]) -> dict[str, Callable[[int], object]]:
    """Each is given the number of its repeat. `wait` makes an asyncio call a blocking one."""
    urgent = wait(space.snapshot(Item, "priority > 0"))
    rare = wait(space.snapshot(Item, "size = 0 ORDER BY priority"))
    fair = wait(space.snapshot(Item, "priority > 0", fair_by="priority"))
    return {
        "write": lambda _: wait(space.write(make())),
        "write over an id": lambda n: wait(space.write(msgspec.structs.replace(make(), id=n, owner=n // MATCHES))),
        "write_many of 10": lambda _: wait(space.write_many([make() for _ in range(MATCHES)])),
        "get": lambda n: wait(space.get(Item, n)),
        "status": lambda n: wait(space.status(Item, n)),
        "read": lambda _: wait(space.read(urgent)),
        "read, descending": lambda _: wait(space.read(Item, "ORDER BY priority DESC")),
        "read, no index fits": lambda _: wait(space.read(rare)),
        "read_many of 10": lambda n: wait(space.read_many(Item, "owner = ?", n)),
        "count of 10": lambda n: wait(space.count(Item, "owner = ?", n)),
        "count of all": lambda _: wait(space.count(Item)),
        "count of a range": lambda _: wait(space.count(Item, "priority < 5")),
        "select of 10": lambda n: wait(space.select("SELECT sum(size) FROM Item WHERE owner = ?", n)),
        "change of 10": lambda n: wait(space.change(Item, "owner = ?", n, add={"size": 1})),
        "explain": lambda _: wait(space.explain(urgent)),
        "stats": lambda _: wait(space.stats()),
        "clear of 10": lambda n: wait(space.clear(Item, "owner = ?", n)),
        "take": lambda _: wait(space.take(urgent)),
        "take by id": lambda n: wait(space.take(Item, "id = ?", 900 + n)),
        "take_many of 10": lambda _: wait(space.take_many(urgent, limit=MATCHES)),
        "claim and release": lambda _: wait(wait(space.claim(urgent)).release()),
        "claim and done": lambda _: wait(wait(space.claim(urgent)).done()),
        "take, fair shares": lambda _: wait(space.take(fair)),
    }


@contextmanager
def opened(door: str, folder: Path) -> Iterator[tuple[Any, Callable[[Any], Any]]]:
    if door == "embedded":
        with connect(folder) as space:
            yield space, lambda result: result
        return
    with space_server(folder) as server:
        address = space_address(server, "tcp" if door == "grpc" else "socket")
        if door != "asyncio":
            with connect(address) as space:
                yield space, lambda result: result
            return
        loop = asyncio.new_event_loop()
        client = loop.run_until_complete(aio.connect(address))
        try:
            yield client, loop.run_until_complete
        finally:
            loop.run_until_complete(client.close())
            loop.close()


def measure(door: str, entries: int, payload_bytes: int) -> dict[str, float]:
    ids, payload = count(), bytes(payload_bytes)
    items = (Item(id, 1 + id % 9, id // MATCHES, 1, payload) for id in ids)
    with tempfile.TemporaryDirectory(dir=PEERS) as folder, opened(door, Path(folder)) as (space, wait):
        step = max(1, min(1000, 2**24 // payload_bytes))
        for start in range(0, entries, step):
            wait(space.write_many(list(islice(items, min(step, entries - start)))))
        medians = {}
        for name, operation in operations(space, wait, lambda: next(items)).items():
            seconds = []
            for repeat in range(REPEATS):
                started = time.perf_counter()
                operation(repeat)
                seconds.append(time.perf_counter() - started)
            medians[name] = statistics.median(seconds) * 1e6
        return medians


@click.command()
@click.option("--door", "doors", type=click.Choice(DOORS), multiple=True, default=DOORS)
@click.option("--entries", "sizes", type=click.IntRange(1000), multiple=True, default=[1000, 100_000, 5_000_000])
@click.option("--payload", "payloads", type=click.IntRange(1), multiple=True, default=[16_384, 2**20])
def main(doors: tuple[str, ...], sizes: tuple[int, ...], payloads: tuple[int, ...]) -> None:
    """Print median microseconds a call, flushing every commit. Backlogs have 64-byte payloads."""
    PEERS.mkdir(exist_ok=True)
    cases = [*((size, 64) for size in sizes), *((1000, payload) for payload in payloads)]
    for door in doors:
        columns = [measure(door, *case) for case in cases]
        table = Table(door, *(f"{size:,} x {payload:,} B" for size, payload in cases), box=box.MARKDOWN)
        for name in columns[0]:
            table.add_row(name, *(f"{column[name]:,.0f}" for column in columns))
        Console(width=200).print(table)


if __name__ == "__main__":
    main()
