"""A server's full collections wait for a harmless moment, and do come."""

import asyncio
import gc
import sys
import weakref
from types import SimpleNamespace

import pytest

from space.server.launch import garbage


class Cycle:
    def __init__(self):
        self.me = self


@pytest.mark.parametrize(("heap", "freed_while_busy"), [("small", True), ("large", False)])
def test_an_old_cycle_is_freed_at_once_in_a_small_heap_and_after_the_work_in_a_large_one(
    monkeypatch, heap, freed_while_busy
):
    monkeypatch.setattr(garbage, "CHECK_SECONDS", 0)
    monkeypatch.setattr(garbage, "SMALL_HEAP_BLOCKS", sys.maxsize if heap == "small" else 0)

    async def turns(driver, steps_each):
        for _ in range(4):
            driver.steps += steps_each
            await asyncio.sleep(0)

    async def scenario():
        driver = SimpleNamespace(steps=0)
        collector = asyncio.create_task(garbage.collect_when_harmless(driver))
        cycle = weakref.ref(Cycle())
        await turns(driver, 1000)
        assert (cycle() is None) == freed_while_busy
        await turns(driver, 0)
        assert cycle() is None
        collector.cancel()

    gc.disable()
    try:
        asyncio.run(scenario())
    finally:
        gc.enable()
