"""The slowest lone call of one client, while another process has long work done on 1,000,000 entries.

There is no peer here: each figure stands beside the 50 ms that we allow ourselves.
"""

import multiprocessing
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial

from benchmarks.harness import Comparison, Measure, Setting
from benchmarks.servers import space_address, space_server
from benchmarks.workload import Job, batches, make_jobs, slowest_probe
from space_client import Space, connect

ENTRIES = 1_000_000
BUDGET_MILLISECONDS = 50.0


def checkpoint(space: Space, count: int) -> None:
    """Passing through three times the live entries' bytes makes the server write at least one checkpoint."""
    space.define("Ballast")
    for _ in range(count * 400 // 100_000):
        space.write({"data": bytes(100_000)}, type="Ballast")
        space.clear("Ballast")


def select(space: Space, count: int) -> None:
    rows = space.select("SELECT priority, count(*) AS n FROM Job WHERE created > 0 GROUP BY priority")
    assert sum(row["n"] for row in rows) == count


def scan(space: Space, count: int) -> None:
    assert sum(1 for _ in space.scan(Job)) == count


def add_index(space: Space, count: int) -> None:
    fields = {"id": int, "priority": int, "created": int, "payload": str}
    space.define("Job", id="id", fields=fields, ordered=["created"])
    assert space.count(Job, "created > 0") == count


def elsewhere(work: Callable[[Space, int], None], address: str, count: int) -> None:
    with connect(address) as space:
        work(space, count)


@contextmanager
def filled(setting: Setting) -> Iterator[str]:
    with space_server(setting.folder) as server, connect(address := space_address(server, "socket")) as space:
        for batch in batches(make_jobs(setting.scaled(ENTRIES))):
            space.write_many(batch)
        space.define("Probe")
        yield address


@contextmanager
def slowest_call(work: Callable[[Space, int], None], setting: Setting) -> Iterator[Measure]:
    count, address = setting.scaled(ENTRIES), setting.shared(filled)
    with connect(address) as space, ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as other:

        def milliseconds() -> float:
            slowest = slowest_probe(space, other.submit(elsewhere, work, address, count))
            if work is add_index:
                space.drop_index(Job, "created")
            return slowest

        yield milliseconds


@contextmanager
def budget(_: Setting) -> Iterator[Measure]:
    yield lambda: BUDGET_MILLISECONDS


COMPARISONS = [
    Comparison(
        f"longest stall during {what} of {ENTRIES:,} entries",
        "none: our budget",
        "ms",
        partial(slowest_call, work),
        budget,
        1.0,
        lower_is_better=True,
        warm_up=False,
    )
    for what, work in [("a checkpoint", checkpoint), ("a select", select), ("a scan", scan), ("indexing", add_index)]
]
