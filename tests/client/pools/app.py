"""Handlers for `space work`, written in the ways that applications write them."""

from __future__ import annotations

import asyncio
import ctypes
import logging
import multiprocessing
import subprocess
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial, wraps
from typing import TYPE_CHECKING, Annotated

from tests.client.pools import jobs

if TYPE_CHECKING:
    from stubs_that_are_not_installed import Result

    from space_client import Claim
    from tests.client.pools.jobs import Job

log = logging.getLogger("shop")


def plain(job: Job, claim: Claim[Job]) -> Result:
    return type(job).__name__


def prefixed(prefix: str, job: Annotated[jobs.Job, "x"] | None, suffix: str) -> Result:
    return prefix + type(job).__name__ + suffix


def batch(some: Sequence[Job]) -> Result:
    return [type(job).__name__ for job in some]


class Service:
    def __init__(self):
        self.lock = threading.Lock()  # So it cannot be pickled.

    async def __call__(self, job: Job) -> Result:
        return type(job).__name__

    def handle(self, job: Job) -> Result:
        return type(job).__name__


def injecting(function):
    @wraps(function)
    def wrapper(entry):
        return function(entry, "database")

    return wrapper


@injecting
async def decorated(job: Job, database: str) -> Result:
    return type(job).__name__


bound = partial(prefixed, "", suffix="")
service = Service()
unannotated = lambda job: service(job)  # noqa: E731


def chatty(job: Job):
    log.debug("debug %d", job.id)
    log.info("info %d", job.id, extra={"lock": threading.Lock()})
    try:
        raise ValueError("\x1b[31m")
    except ValueError:
        log.exception("error %d", job.id)


def forking(job: Job):
    """Leaving the block stops the forks with SIGTERM."""
    for _ in range(10):
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map_async(time.sleep, [60, 60])
    with multiprocessing.get_context("fork").Pool(2) as pool:
        return pool.map(abs, [-1, -2])


async def forking_async(job: Job):
    return forking(job)


def stuck(job: Job):
    process = subprocess.Popen(["sleep", "60"])
    jobs.note(job, "subprocess", process.pid)
    match job.act:
        case "in an executor":
            ThreadPoolExecutor().submit(time.sleep, 60).result()
        case "with the GIL":
            ctypes.PyDLL(None).sleep(60)
    time.sleep(60)


async def stuck_async(job: Job):
    if job.act == "blocking the loop":
        stuck(job)
    jobs.note(job, "subprocess", subprocess.Popen(["sleep", "60"]).pid)
    while True:
        try:
            await asyncio.sleep(60)
        except asyncio.CancelledError:
            continue


def log_an_event(job):
    logging.getLogger("shop").warning({"event": "shipped", "id": job.id})
