"""The time from starting a write until a taker that is blocked in another process has the entry."""

import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from msgspec import msgpack

from benchmarks.harness import Comparison, Measure, Setting
from benchmarks.servers import SYNCS, RedisServer, fastest_redis_client, space_address, space_server
from benchmarks.workload import MOST_URGENT, Job
from space_client import connect

WAKE_UPS = 1_000
PAUSE_SECONDS = 0.001
"""The pause between writes, which is long enough for the taker to be waiting again."""


def report(take: Callable[[], Job | None], pipe: Connection) -> None:
    pipe.send(None)
    while job := take():
        pipe.send((time.monotonic_ns() - job.created) / 1000)


def our_taker(address: str, pipe: Connection) -> None:
    space = connect(address)
    query = space.snapshot(Job, MOST_URGENT)
    report(lambda: space.take(query, timeout=None), pipe)


def their_taker(options: dict[str, Any], pipe: Connection) -> None:
    client = fastest_redis_client(options)
    decode = msgpack.Decoder(Job).decode
    report(lambda: decode(client.bzpopmin("jobs")[1]), pipe)


@contextmanager
def wake_ups(
    taker: Callable[[Connection], None], write: Callable[[Job], object], setting: Setting
) -> Iterator[Measure]:
    context = multiprocessing.get_context("spawn")
    results, pipe = context.Pipe(duplex=False)
    process = context.Process(target=taker, args=(pipe,))
    process.start()

    def microseconds() -> dict[str, float]:
        times = []
        for id in range(setting.scaled(WAKE_UPS)):
            time.sleep(PAUSE_SECONDS)
            write(Job(id, 1, time.monotonic_ns(), "x" * 64))
            times.append(float(results.recv()))
        return {"p50": statistics.median(times), "p99": statistics.quantiles(times, n=100)[-1]}

    try:
        results.recv()
        yield microseconds
    finally:
        process.kill()
        process.join()


@contextmanager
def ours(sync: str, setting: Setting) -> Iterator[Measure]:
    with (
        space_server(setting.folder, sync) as server,
        connect(address := space_address(server, "socket")) as space,
        wake_ups(partial(our_taker, address), space.write, setting) as measure,
    ):
        yield measure


@contextmanager
def theirs(sync: str, setting: Setting) -> Iterator[Measure]:
    def write(job: Job) -> None:
        client.zadd("jobs", {msgpack.encode(job): job.priority})

    with (
        RedisServer(setting.folder, sync) as server,
        fastest_redis_client(server.options()) as client,
        wake_ups(partial(their_taker, server.options()), write, setting) as measure,
    ):
        yield measure


SIDES = {sync: (partial(ours, sync), partial(theirs, sync)) for sync in SYNCS}
COMPARISONS = [
    Comparison(
        f"write to a blocked taker's wake-up, {percentile}, Unix socket, {SYNCS[sync]}",
        "Redis BZPOPMIN",
        "us",
        *SIDES[sync],
        1 if sync == "commit" else None,
        lower_is_better=True,
        figure=percentile,
    )
    for sync in SYNCS
    for percentile in ("p50", "p99")
]
