"""The entries that every comparison moves: three numbers and 64 characters."""

import random
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from functools import lru_cache
from typing import TypeVar

import msgspec

from space_client import Space, entry

T = TypeVar("T")

BATCH = 1000
PRIORITIES = {"nine": "nine priorities", "float": "float priorities"}
MOST_URGENT = "priority > 0"


@entry(id="id", ordered=["priority"])
class Job(msgspec.Struct, gc=False):
    """A benchmark entry with one of nine priorities."""

    id: int
    priority: int
    created: int
    payload: str


@entry(id="id", ordered=["priority"])
class ScoredJob(msgspec.Struct, gc=False):
    """A benchmark entry with a float priority."""

    id: int
    priority: float
    created: int
    payload: str


@lru_cache(2)
def make_jobs(count: int, priorities: str = "nine") -> list[Job] | list[ScoredJob]:
    """Both sides of a row get the same list, and must not change it."""
    rng = random.Random(count)
    if priorities == "nine":
        return [Job(id, rng.randint(1, 9), 1_800_000_000 + id, rng.randbytes(32).hex()) for id in range(count)]
    return [ScoredJob(id, rng.uniform(1, 9), 1_800_000_000 + id, rng.randbytes(32).hex()) for id in range(count)]


def batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + BATCH] for start in range(0, len(items), BATCH))


def check_all_came_back(jobs: Sequence[Job | ScoredJob], taken: Sequence[Job | ScoredJob]) -> None:
    if sorted(taken, key=lambda job: job.id) != list(jobs):
        raise AssertionError(f"the {len(taken)} entries taken are not the {len(jobs)} written")


def slowest_probe(space: Space, working: Future[None]) -> float:
    """The milliseconds of the slowest lone write or take of the type Probe, until the work has ended."""
    slowest = 0.0
    while not working.done():
        for call in (lambda: space.write({}, type="Probe"), lambda: space.take("Probe")):
            started = time.perf_counter()
            call()
            slowest = max(slowest, time.perf_counter() - started)
    working.result()
    return slowest * 1000
