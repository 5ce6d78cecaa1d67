"""A pool for blocking callers: the asyncio one, on a thread of its own."""

import asyncio
import atexit
import multiprocessing.util  # noqa: F401 (its exit hook joins children, so it must be older than ours, and run later)
import threading
from collections.abc import Coroutine
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from time import monotonic
from typing import Any, Self, TypeVar

from space.wire.errors import SpaceError
from space_client.aio.connection import call_soon
from space_client.operations.arguments import Duration
from space_client.operations.queries import ABSENT
from space_client.pools import loops
from space_client.pools.plan import Plan
from space_client.pools.running import AsyncPool
from space_client.transport.process import at_fork

T = TypeVar("T")

SIGNAL_POLL_SECONDS = 0.2
"""A signal that another thread receives does not wake the main one."""
STUCK_SECONDS = 1.0
"""Once `grace` has ended, the caller waits this long for a loop that a handler is blocking."""

open_pools: dict["Pool", None] = {}
"""Those whose end the caller has not seen."""


class Pool:
    """Running workers. Leaving its `with` block stops them gracefully."""

    def __init__(self, space: Any, plan: Plan) -> None:
        self._pool = AsyncPool(space, plan)
        self._loop = asyncio.new_event_loop()
        self._lock = threading.Lock()
        self._accepting = True
        self._calls: list[Future[Any]] = []
        self._started: Future[None] = Future()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=loops.run, args=(self._loop, self._serve()), name="space-pool")
        self._thread.daemon = True
        self._thread.start()
        open_pools[self] = None
        try:
            self._started.result()
        except BaseException:
            self.stop(0)
            raise

    def drain(self, *, timeout: Duration | None = None) -> bool:
        """Wait until no match is ready, held or backing off; False if `timeout` passes first.

        Raises `Conflict` if only paused or blocked matches remain.
        """
        self._refuse_own_thread()
        return self._run(self._pool.drain(timeout=timeout))

    def wait(self) -> None:
        """Run until SIGTERM, Ctrl-C or `stop`. The first signal stops the pool gracefully, and a second at once."""
        self._refuse_own_thread()
        with self._pool._stopping_on_signals():
            in_time = self._wait_until_stopped()
        self._conclude(in_time)

    def stop(self, grace: Duration = ABSENT) -> None:
        """Claim no more, give running work `grace` (by default the pool's) to finish, and give back the rest."""
        self._refuse_own_thread()
        self._pool._order_stop(grace)
        try:
            in_time = self._wait_until_stopped()
        except KeyboardInterrupt:
            self._pool._order_stop(0)
            self._conclude(self._wait_until_stopped())
            raise
        self._conclude(in_time)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _wait_until_stopped(self) -> bool:
        """False if `grace` has ended and an async handler is blocking the loop."""
        while not self._stopped.wait(SIGNAL_POLL_SECONDS):
            if (stop_by := self._pool._orders.stop_by) is not None and monotonic() >= stop_by:
                answered = threading.Event()
                call_soon(self._loop, answered.set)
                if not (answered.wait(STUCK_SECONDS) or self._stopped.is_set()):
                    self._pool._orders.cut_off = True
                    return False
        return True

    def _conclude(self, in_time: bool) -> None:
        """Raises what ended the pool, if the caller has not seen that yet."""
        open_pools.pop(self, None)
        if in_time:
            if self._pool._afterlife is None:
                self._thread.join(STUCK_SECONDS)
            self._run_after_the_end(self._pool._join())

    def _refuse_own_thread(self) -> None:
        if threading.current_thread() is self._thread:
            raise SpaceError("an async handler cannot wait for its own pool; use asyncio.to_thread")

    def _run(self, call: Coroutine[Any, Any, T]) -> T:
        with self._lock:
            future = asyncio.run_coroutine_threadsafe(call, self._loop) if self._accepting else None
            if future is not None:
                self._calls = [future, *(earlier for earlier in self._calls if not earlier.done())]
        if future is None:
            return self._run_after_the_end(call)
        try:
            return future.result()
        except KeyboardInterrupt:
            future.cancel()
            raise

    def _run_after_the_end(self, call: Coroutine[Any, Any, T]) -> T:
        """A pool that has ended has nothing to wait for, so the call finishes in one step."""
        try:
            call.send(None)
        except StopIteration as stop:
            result: T = stop.value
            return result
        raise AssertionError("a pool that has ended was waited for")

    async def _serve(self) -> None:
        try:
            await self._pool
            self._started.set_result(None)
        except Exception as error:
            self._started.set_exception(error)
        await asyncio.wait([self._pool._started()])
        with self._lock:
            self._accepting = False
        while not all(call.done() for call in self._calls):
            await asyncio.sleep(0)
        self._stopped.set()
        if self._pool._afterlife is not None:
            await self._pool._afterlife


@atexit.register
def _stop_all() -> None:
    for pool in list(open_pools):
        with suppress(SpaceError, CancelledError):
            pool.stop()


at_fork(after_in_child=open_pools.clear)
