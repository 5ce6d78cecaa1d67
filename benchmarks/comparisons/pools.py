"""One worker process draining a backlog of empty jobs, beside other task queues. Every server flushes every commit.

Our time runs from starting the pool until the space has recorded the last `done`. A peer's leaves out both ends.
"""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import redis

from benchmarks.harness import Comparison, Measure, Setting
from benchmarks.postgres import postgres_server
from benchmarks.servers import SYNCS, RedisServer, space_address, space_server
from benchmarks.workload import Job, batches, make_jobs
from space_client import connect

OUR_JOBS = 100_000
PEERS = {"pgqueuer": (40_000, 1000), "Dramatiq": (6000, 128), "huey": (6000, 32), "Celery": (1500, 1)}
"""How many jobs, and the threads (for pgqueuer, the batch size): the best of a sweep on two cores."""
PATIENCE_SECONDS = 300


@contextmanager
def ours(setting: Setting) -> Iterator[Measure]:
    jobs = make_jobs(setting.scaled(OUR_JOBS))

    def measure() -> float:
        for batch in batches(jobs):
            space.write_many(batch)
        seen: set[int] = set()
        started = time.perf_counter()
        with space.pool(Job, lambda job: seen.add(job.id)) as pool:
            drained = pool.drain(timeout=PATIENCE_SECONDS)
            seconds = time.perf_counter() - started
        if not drained or len(seen) != len(jobs) or space.count(Job, state="any"):
            raise AssertionError(f"the pool ran {len(seen)} of {len(jobs)} jobs")
        return len(jobs) / seconds

    with space_server(setting.folder) as server, connect(space_address(server, "socket")) as space:
        yield measure


def their_rate(name: str, socket: str, count: int, width: int) -> float:
    command = [sys.executable, "-m", "benchmarks.task_queues", name, socket, str(count), str(width)]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    if ended.returncode:
        raise ChildProcessError(ended.stderr)
    return count / float(ended.stdout.split()[-1])


@contextmanager
def theirs(name: str, setting: Setting) -> Iterator[Measure]:
    count, width = PEERS[name]
    if name == "pgqueuer":
        with postgres_server(setting.folder) as socket:
            yield partial(their_rate, name, socket, setting.scaled(count), width)
        return

    def measure() -> float:
        client.flushall()
        return their_rate(name, server.socket, setting.scaled(count), width)

    with RedisServer(setting.folder) as server, redis.Redis(**server.options()) as client:
        yield measure


COMPARISONS = [
    Comparison(f"a pool drains empty jobs, {SYNCS['commit']}", name, "jobs/s", ours, partial(theirs, name), 5)
    for name in PEERS
]
