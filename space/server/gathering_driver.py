"""A driver for a partition whose every step is a replicated commit, which costs as much as some tens of calls."""

import asyncio
from collections.abc import Callable
from time import monotonic

from space.partition.link import Service
from space.server.driver import TIMER_RESOLUTION_SECONDS, Driver

LONGEST_GATHERING_SECONDS = 0.005
QUEUED_FRACTION = 1 / 8
"""RpcLink that are read within this much of a step's length after its end must have been waiting behind it."""


class GatheringDriver(Driver):
    """RpcLink that queued behind a commit wait half as long again, so that the callers whom it answered can join them.

    Otherwise the two crowds take turns, with a commit each. A lone caller never queues, and so never waits.
    """

    def __init__(self, service: Service, loop: asyncio.AbstractEventLoop, on_fatal: Callable[[Exception], None]):
        self._step_seconds = self._stepped_at = 0.0
        self._gathering: asyncio.TimerHandle | None = None
        super().__init__(service, loop, on_fatal)

    def run(self) -> None:
        if self._gathering:
            return
        if monotonic() - self._stepped_at < self._step_seconds * QUEUED_FRACTION:
            seconds = min(max(self._step_seconds / 2, TIMER_RESOLUTION_SECONDS), LONGEST_GATHERING_SECONDS)
            self._gathering = self.loop.call_later(seconds, self.wake)
        else:
            super().run()

    def _step(self) -> None:
        if self._gathering:
            self._gathering.cancel()
            self._gathering = None
        began = monotonic()
        super()._step()
        self._stepped_at = monotonic()
        self._step_seconds = self._stepped_at - began
