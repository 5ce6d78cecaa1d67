"""Wakes a node's threads and event loops when its view of the cluster changes, so that none of them has to poll."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial


class Notifier:
    """Calls its listeners whenever any thread notifies it."""

    def __init__(self) -> None:
        self._listeners: set[Callable[[], object]] = set()
        self._lock = threading.Lock()

    def notify(self) -> None:
        with self._lock:
            for listener in self._listeners:
                listener()

    @contextmanager
    def listening(self, listener: Callable[[], object]) -> Iterator[None]:
        """The listener is called on the notifier's thread, and never after the block has ended."""
        with self._lock:
            self._listeners.add(listener)
        try:
            yield
        finally:
            with self._lock:
                self._listeners.remove(listener)

    async def each(self, longest_seconds: float | None = None) -> AsyncGenerator[None, None]:
        """Yields at once, and then after each notification. Close it before its loop ends."""
        notified = asyncio.Event()
        with self.listening(partial(asyncio.get_running_loop().call_soon_threadsafe, notified.set)):
            while True:
                notified.clear()
                yield
                with suppress(TimeoutError):
                    async with asyncio.timeout(longest_seconds):
                        await notified.wait()
