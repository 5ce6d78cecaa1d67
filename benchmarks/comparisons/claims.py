"""Write, claim and done from 8 threads, beside beanstalkd.

Each thread writes its share of the entries, one call each, and then claims and finishes as many, most urgent first.
beanstalkd logs no claim, where we do. Its priorities are whole numbers, so floats are scaled to the same order.
"""

import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import greenstalk
from msgspec import msgpack

from benchmarks.harness import Comparison, Measure, Setting
from benchmarks.peers import program
from benchmarks.servers import SYNCS, TRANSPORTS, running_space, space_address
from benchmarks.workload import MOST_URGENT, PRIORITIES, Job, check_all_came_back, make_jobs
from space_client import connect
from tests.support.server import free_port

THREADS = 8
ENTRIES = 2400
PRIORITY_SCALE = 10**8


def rate(jobs: list[Any], work: Callable[[int, list[Job]], list[Job]]) -> float:
    with ThreadPoolExecutor(THREADS) as threads:
        started = time.perf_counter()
        finished = list(threads.map(work, range(THREADS), [jobs[thread::THREADS] for thread in range(THREADS)]))
        seconds = time.perf_counter() - started
    check_all_came_back(jobs, [job for share in finished for job in share])
    return len(jobs) / seconds


@contextmanager
def ours(sync: str, transport: str, priorities: str, setting: Setting) -> Iterator[Measure]:
    def work(_thread: int, share: list[Job]) -> list[Job]:
        for job in share:
            space.write(job)
        finished = []
        for _ in share:
            if claim := space.claim(query, timeout=None):
                finished.append(claim.entry)
                claim.done()
        return finished

    jobs = make_jobs(setting.scaled(ENTRIES), priorities)
    with connect(space_address(setting.shared(running_space, sync), transport)) as space:
        query = space.snapshot(type(jobs[0]), MOST_URGENT)
        yield partial(rate, jobs, work)


def connect_when_up(server: subprocess.Popen[bytes], address: Any) -> greenstalk.Client[bytes]:
    while server.poll() is None:
        try:
            return greenstalk.Client(address, encoding=None)
        except (ConnectionError, FileNotFoundError):
            time.sleep(0.005)
    raise ChildProcessError(f"beanstalkd exited with {server.returncode}")


@contextmanager
def theirs(sync: str, transport: str, priorities: str, setting: Setting) -> Iterator[Measure]:
    jobs = make_jobs(setting.scaled(ENTRIES), priorities)
    encode, decode = msgpack.Encoder().encode, msgpack.Decoder(type(jobs[0])).decode

    def work(thread: int, share: list[Job]) -> list[Job]:
        client = clients[thread]
        for job in share:
            client.put(encode(job), priority=int(job.priority * PRIORITY_SCALE))
        finished = []
        for _ in share:
            reserved = client.reserve()
            finished.append(decode(reserved.body))
            client.delete(reserved)
        return finished

    with ExitStack() as stack:
        path, port = f"{stack.enter_context(tempfile.TemporaryDirectory())}/socket", free_port()
        listen = ["-l", f"unix:{path}"] if transport == "socket" else ["-l", "127.0.0.1", "-p", str(port)]
        log = ["-b", str(setting.folder), "-f", "0" if sync == "commit" else "1000"]
        command = [*program("beanstalkd", None, ["beanstalkd"]), *listen, *log]
        server = stack.enter_context(subprocess.Popen(command))
        stack.callback(server.kill)
        address = path if transport == "socket" else ("127.0.0.1", port)
        clients = [stack.enter_context(connect_when_up(server, address)) for _ in range(THREADS)]
        yield partial(rate, jobs, work)


COMPARISONS = [
    Comparison(
        f"write, claim, done: {THREADS} threads, {TRANSPORTS[transport]}, {PRIORITIES[priorities]}, {SYNCS[sync]}",
        "beanstalkd",
        "entries/s",
        partial(ours, sync, transport, priorities),
        partial(theirs, sync, transport, priorities),
        target,
    )
    for sync, transport, priorities, target in [
        ("commit", "socket", "nine", 2),
        ("commit", "socket", "float", 2),
        ("commit", "tcp", "nine", 2),
        ("commit", "grpc", "nine", None),
        ("second", "socket", "nine", None),
    ]
]
