"""Wakes a node's threads and event loops when its view of the cluster changes, so that none of them has to poll."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial


class News:
    def __init__(self) -> None:
        self._listeners: set[Callable[[], object]] = set()
        self._lock = threading.Lock()

    def tell(self) -> None:
        with self._lock:
            for listener in self._listeners:
                listener()

    @contextmanager
    def heard_by(self, listener: Callable[[], object]) -> Iterator[None]:
        """The listener is called on the teller's thread, and never after the block has ended."""
        with self._lock:
            self._listeners.add(listener)
        try:
            yield
        finally:
            with self._lock:
                self._listeners.remove(listener)

    async def each(self, longest_seconds: float | None = None) -> AsyncGenerator[None, None]:
        """Yields at once, and then after any news. Close it before its loop ends."""
        told = asyncio.Event()
        with self.heard_by(partial(asyncio.get_running_loop().call_soon_threadsafe, told.set)):
            while True:
                told.clear()
                yield
                with suppress(TimeoutError):
                    async with asyncio.timeout(longest_seconds):
                        await told.wait()
