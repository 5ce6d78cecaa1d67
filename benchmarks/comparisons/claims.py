"""Write, claim and done from 8 threads, beside beanstalkd with a flush on every write.

Each thread writes its share of the entries, one call each, and then claims and finishes as many, most urgent first.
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
from benchmarks.servers import SYNCS, TRANSPORTS, space_address, space_server
from benchmarks.workload import MOST_URGENT, Job, check_all_came_back, make_jobs
from space_client import connect
from tests.support.server import free_port

THREADS = 8
ENTRIES = 4000


def rate(jobs: list[Any], work: Callable[[int, list[Job]], list[Job]]) -> float:
    with ThreadPoolExecutor(THREADS) as threads:
        started = time.perf_counter()
        finished = list(threads.map(work, range(THREADS), [jobs[thread::THREADS] for thread in range(THREADS)]))
        seconds = time.perf_counter() - started
    check_all_came_back(jobs, [job for share in finished for job in share])
    return len(jobs) / seconds


@contextmanager
def ours(transport: str, setting: Setting) -> Iterator[Measure]:
    def work(_thread: int, share: list[Job]) -> list[Job]:
        for job in share:
            space.write(job)
        finished = []
        for _ in share:
            if claim := space.claim(query, timeout=None):
                finished.append(claim.entry)
                claim.done()
        return finished

    with space_server(setting.folder) as server, connect(space_address(server, transport)) as space:
        query = space.snapshot(Job, MOST_URGENT)
        yield partial(rate, make_jobs(setting.scaled(ENTRIES)), work)


def connect_when_up(server: subprocess.Popen[bytes], address: Any) -> greenstalk.Client[bytes]:
    while server.poll() is None:
        try:
            return greenstalk.Client(address, encoding=None)
        except (ConnectionError, FileNotFoundError):
            time.sleep(0.005)
    raise ChildProcessError(f"beanstalkd exited with {server.returncode}")


@contextmanager
def theirs(transport: str, setting: Setting) -> Iterator[Measure]:
    encode, decode = msgpack.Encoder().encode, msgpack.Decoder(Job).decode

    def work(thread: int, share: list[Job]) -> list[Job]:
        client = clients[thread]
        for job in share:
            client.put(encode(job), priority=job.priority)
        finished = []
        for _ in share:
            reserved = client.reserve()
            finished.append(decode(reserved.body))
            client.delete(reserved)
        return finished

    with ExitStack() as stack:
        path, port = f"{stack.enter_context(tempfile.TemporaryDirectory())}/socket", free_port()
        listen = ["-l", f"unix:{path}"] if transport == "socket" else ["-l", "127.0.0.1", "-p", str(port)]
        command = [*program("beanstalkd", None, ["beanstalkd"]), *listen, "-b", str(setting.folder), "-f", "0"]
        server = stack.enter_context(subprocess.Popen(command))
        stack.callback(server.kill)
        address = path if transport == "socket" else ("127.0.0.1", port)
        clients = [stack.enter_context(connect_when_up(server, address)) for _ in range(THREADS)]
        yield partial(rate, make_jobs(setting.scaled(ENTRIES)), work)


COMPARISONS = [
    Comparison(
        f"write, claim, done: {THREADS} threads, {TRANSPORTS[transport]}, {SYNCS['commit']}",
        "beanstalkd",
        "entries/s",
        partial(ours, transport),
        partial(theirs, transport),
        2 if transport == "socket" else None,
    )
    for transport in TRANSPORTS
]
