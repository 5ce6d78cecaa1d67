"""A single worker process draining a backlog of empty jobs, beside other task queues.

Our time runs from starting the pool until the space has recorded the last `done`. A peer's leaves out both ends.
Each peer keeps the Redis or PostgreSQL client that it is written for.
"""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from benchmarks.harness import Comparison, Measure, Setting, fastest
from benchmarks.postgres import running_postgres
from benchmarks.servers import SYNCS, running_redis, running_space, space_address
from benchmarks.workload import Job, batches, make_jobs
from space_client import connect

OUR_JOBS = 100_000
PEERS = {"pgqueuer": (40_000, [1000]), "Dramatiq": (6000, [32, 128, 512]), "huey": (5000, [32]), "Celery": (750, [1])}
"""How many jobs, and the threads (for pgqueuer, the batch size): the best of a sweep on two cores, or those to try."""
PATIENCE_SECONDS = 300


@contextmanager
def ours(sync: str, setting: Setting) -> Iterator[Measure]:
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

    with connect(space_address(setting.shared(running_space, sync), "socket")) as space:
        yield measure


def their_rate(name: str, socket: str, count: int, width: int) -> float:
    command = [sys.executable, "-m", "benchmarks.task_queues", name, socket, str(count), str(width)]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    if ended.returncode:
        raise ChildProcessError(ended.stderr)
    return count / float(ended.stdout.split()[-1])


@contextmanager
def theirs(name: str, sync: str, setting: Setting) -> Iterator[Measure]:
    count, widths = PEERS[name]
    socket = (
        setting.shared(running_postgres, sync) if name == "pgqueuer" else setting.shared(running_redis, sync).socket
    )
    yield fastest({f"{n} threads": partial(their_rate, name, socket, setting.scaled(count), n) for n in widths})


COMPARISONS = [
    Comparison(
        f"a pool drains empty jobs, {SYNCS[sync]}",
        name,
        "jobs/s",
        partial(ours, sync),
        partial(theirs, name, sync),
        5 if sync == "commit" else None,
        warm_up=False,
    )
    for sync in SYNCS
    for name in PEERS
]
