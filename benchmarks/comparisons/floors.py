"""Lone calls where the flush is not the cost: embedded beside diskcache, and over gRPC beside a bare echo."""

import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any

import diskcache  # type: ignore[import-untyped]
import grpc
from msgspec import msgpack

from benchmarks.comparisons import sorted_set
from benchmarks.harness import Comparison, Measure, Setting
from benchmarks.workload import MOST_URGENT, PRIORITIES, Job, make_jobs
from space_client import connect

EMBEDDED_ENTRIES = 5_000


@contextmanager
def embedded(priorities: str, setting: Setting) -> Iterator[Measure]:
    jobs = make_jobs(setting.scaled(EMBEDDED_ENTRIES), priorities)
    with connect(setting.folder, sync="second") as space:
        query = space.snapshot(type(jobs[0]), MOST_URGENT)

        def work() -> list[Any]:
            for job in jobs:
                space.write(job)
            return [space.take(query) for _ in jobs]

        yield partial(sorted_set.rate, jobs, work)


@contextmanager
def deque(priorities: str, setting: Setting) -> Iterator[Measure]:
    """diskcache uses SQLite's log with no flush at each commit, as we do here. Its Deque ignores priorities."""
    jobs = make_jobs(setting.scaled(EMBEDDED_ENTRIES), priorities)
    decode = msgpack.Decoder(type(jobs[0])).decode
    queue = diskcache.Deque(directory=setting.folder)

    def work() -> list[Any]:
        for job in jobs:
            queue.append(msgpack.encode(job))
        return [decode(queue.popleft()) for _ in jobs]

    with queue.cache:
        yield partial(sorted_set.rate, jobs, work)


def serve_echo(pipe: Connection) -> None:
    server = grpc.server(ThreadPoolExecutor(1))
    echo: Any = grpc.stream_stream_rpc_method_handler(lambda messages, _: messages)
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Bare", {"Echo": echo})])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    pipe.send(port)
    server.wait_for_termination()


@contextmanager
def echo(setting: Setting) -> Iterator[Measure]:
    """Two round trips for each entry, as a write and a take are, with nothing stored."""
    jobs, decode = make_jobs(setting.scaled(sorted_set.ENTRIES["lone"])), msgpack.Decoder(Job).decode
    context = multiprocessing.get_context("spawn")
    port, pipe = context.Pipe(duplex=False)
    process = context.Process(target=serve_echo, args=(pipe,))
    process.start()
    outgoing: SimpleQueue[bytes | None] = SimpleQueue()

    def round_trip(job: Job) -> Job:
        outgoing.put(msgpack.encode(job))
        return decode(next(replies))

    try:
        with grpc.insecure_channel(f"127.0.0.1:{port.recv()}", [("grpc.enable_http_proxy", 0)]) as channel:
            replies: Any = channel.stream_stream("/Bare/Echo")(iter(outgoing.get, None))
            yield partial(sorted_set.rate, jobs, lambda: [round_trip(round_trip(job)) for job in jobs])
    finally:
        outgoing.put(None)
        process.kill()
        process.join()


COMPARISONS = [
    *(
        Comparison(
            f"embedded write then take, {words}, flush once a second",
            "diskcache Deque",
            "entries/s",
            partial(embedded, priorities),
            partial(deque, priorities),
            3,
        )
        for priorities, words in PRIORITIES.items()
    ),
    Comparison(
        "write then take: lone calls, gRPC, flush once a second",
        "bare grpcio stream echo",
        "entries/s",
        partial(sorted_set.ours, "second", "lone", "grpc", "nine"),
        echo,
        0.8,
    ),
]
