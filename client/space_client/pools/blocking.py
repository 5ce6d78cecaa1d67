"""A pool for blocking callers: the asyncio one, on a thread of its own."""

import asyncio
import atexit
import multiprocessing.util  # noqa: F401 (its exit hook joins children, so it must be older than ours, and run later)
import os
import threading
from collections.abc import Coroutine
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from typing import Any, Self, TypeVar

from space.wire.errors import SpaceError
from space_client.arguments import Duration
from space_client.pools.plan import Plan
from space_client.pools.running import AsyncPool
from space_client.queries import ABSENT

T = TypeVar("T")

SIGNAL_POLL_SECONDS = 0.2
"""A signal that another thread receives does not wake the main one."""
JOIN_SECONDS = 5.0
"""A task that ignores its cancellation must not hang the caller."""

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
        self._ended = asyncio.Event()
        self._thread = threading.Thread(target=self._run_loop, name="space-pool", daemon=True)
        self._thread.start()
        open_pools[self] = None
        try:
            self._run(self._start())
        except BaseException:
            self.stop(0)
            raise

    def drain(self, *, timeout: Duration | None = None) -> bool:
        """Wait until no match is ready, held or backing off; False if `timeout` passes first.

        Raises `Conflict` if only paused or blocked matches remain.
        """
        return self._run(self._pool.drain(timeout=timeout))

    def wait(self) -> None:
        """Run until SIGTERM, Ctrl-C or `stop`. The first signal stops the pool gracefully, and a second at once."""
        with self._pool._stopping_on_signals():
            while self._thread.is_alive():
                self._thread.join(SIGNAL_POLL_SECONDS)
        self.stop()

    def stop(self, grace: Duration = ABSENT) -> None:
        """Claim no more, give running work `grace` (by default the pool's) to finish, and give back the rest."""
        try:
            self._run(self._pool.stop(grace))
        finally:
            if self._pool._orders.stop_by is not None:
                open_pools.pop(self, None)
                self._thread.join(JOIN_SECONDS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    async def _start(self) -> None:
        try:
            await self._pool
        finally:
            self._pool._started().add_done_callback(lambda _: self._ended.set())

    def _run(self, call: Coroutine[Any, Any, T]) -> T:
        if threading.current_thread() is self._thread:
            call.close()
            raise SpaceError("an async handler cannot wait for its own pool; use asyncio.to_thread")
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

    def _run_loop(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._ended.wait())
            with self._lock:
                self._accepting = False
            while not all(call.done() for call in self._calls):
                runner.run(asyncio.sleep(0))


@atexit.register
def _stop_all() -> None:
    for pool in list(open_pools):
        with suppress(SpaceError, CancelledError):
            pool.stop()


os.register_at_fork(after_in_child=open_pools.clear)
