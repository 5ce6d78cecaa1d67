"""Keeps Python's cycle collector from stalling a server process. Never used in a program that embeds a space.

Young collections run as usual. A full one walks every entry, so it runs only when that is cheap, when nobody is
waiting, or as a last resort after a long time without either.
"""

import asyncio
import ctypes
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

from space.server.driver import Driver

THRESHOLDS = (10_000, 5, 2**31 - 1)
CHECK_SECONDS = 5.0
SMALL_HEAP_BLOCKS = 400_000
IDLE_STEPS = 10
"""Timers alone cause a few steps between two checks."""
LAST_RESORT_SECONDS = 3600.0


@contextmanager
def recovering() -> Iterator[None]:
    """Suspend collection during recovery, which makes many objects and no garbage."""
    gc.freeze()
    gc.set_threshold(*THRESHOLDS)
    gc.disable()
    try:
        yield
    finally:
        gc.collect(1)
        gc.enable()
        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # glibc keeps what recovery has freed
            trim(0)


async def collect_when_harmless(driver: Driver) -> None:
    collected_at, steps_when_collected = monotonic(), driver.steps
    while True:
        steps = driver.steps
        await asyncio.sleep(CHECK_SECONDS)
        if driver.steps == steps_when_collected:
            continue
        work_has_ended = driver.steps - steps <= IDLE_STEPS < steps - steps_when_collected - IDLE_STEPS
        overdue = monotonic() - collected_at > LAST_RESORT_SECONDS
        if work_has_ended or overdue or sys.getallocatedblocks() < SMALL_HEAP_BLOCKS:
            gc.collect()
            collected_at, steps_when_collected = monotonic(), driver.steps
