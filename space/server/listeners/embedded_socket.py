"""The Unix socket through which other processes reach an embedded space."""

import asyncio
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from space.partition.link import Link
from space.server.driver import Driver
from space.server.listeners.conversation import ListenerConfig
from space.server.listeners.unix import UnixListener
from space.system.greenlets import own_event_loop
from space.wire.errors import Unavailable
from space.wire.frames import Frame, Hello
from space.wire.results import Reply

CLOSE_GRACE_SECONDS = 0.5
BACKLOG_CHECK_SECONDS = 0.005


class Host(Protocol):
    """What the socket needs of an `Embedded` space."""

    def post(self, *messages: tuple[Link, Hello | Frame | None], wait: bool = False) -> None: ...

    def backlogged(self, link: Link) -> bool: ...


class EmbeddedSocket:
    """A `UnixListener` for an embedded space, with an event loop and a thread of its own."""

    def __init__(self, host: Host, identity: str) -> None:
        self._loop = loop = asyncio.new_event_loop()
        driver = Driver(SharedService(host, loop), loop, on_fatal=lambda _: loop.stop())
        try:
            self._listener = UnixListener(ListenerConfig(driver), identity)
        except OSError:
            loop.close()
            raise
        self.path = self._listener.path
        self._thread = threading.Thread(target=self._run, args=(driver,), name="space-socket", daemon=True)
        self._opened = threading.Event()
        self._thread.start()
        self._opened.wait()

    @own_event_loop()
    def _run(self, driver: Driver) -> None:
        loop = self._loop
        try:
            loop.run_until_complete(self._listener.open())
            loop.call_soon(self._opened.set)
            loop.run_forever()
            driver.stop()
            loop.run_until_complete(self._listener.close(CLOSE_GRACE_SECONDS))
        finally:
            self._opened.set()
            loop.close()

    def close(self) -> None:
        _call_on(self._loop, self._loop.stop)
        self._thread.join()

    def abandon(self) -> None:
        """In a forked child, once: let go of the sockets, or their clients would not notice the parent's death."""
        with open(os.devnull) as nothing:
            for descriptor in self._listener.descriptors():
                with suppress(OSError):  # The number stays taken, since an inherited object will close it.
                    os.dup2(nothing.fileno(), descriptor, inheritable=False)


class SharedService:
    """An embedded space as a `Service` for the socket's loop, although other threads step that space too."""

    def __init__(self, host: Host, loop: asyncio.AbstractEventLoop) -> None:
        self._host = host
        self._loop = loop
        self._proxies: dict[Link, ThreadSafeLink] = {}
        self._messages: list[tuple[Link, Hello | Frame | None]] = []
        self._recent: set[ThreadSafeLink] = set()

    def attach(self, link: Link, hello: Hello, read_only: bool) -> None:
        self._proxies[link] = ThreadSafeLink(link, self._loop, self._proxies)
        self._messages.append((self._proxies[link], hello))

    def submit(self, link: Link, frame: Frame) -> None:
        self._messages.append((self._proxies[link], frame))
        self._recent.add(self._proxies[link])

    def backlogged(self, link: Link) -> bool:
        return self._proxies.get(link) in self._recent

    def detach(self, link: Link) -> None:
        if proxy := self._proxies.pop(link, None):
            self._messages.append((proxy, None))

    def step(self) -> float | None:
        messages, self._messages = self._messages, []
        with suppress(Unavailable):
            self._host.post(*messages, wait=True)
        self._recent = {proxy for proxy in self._recent if self._host.backlogged(proxy)}
        # The host keeps its own timers, but would not tell this loop when a backlog has been worked off.
        return BACKLOG_CHECK_SECONDS if any(not proxy.congested for proxy in self._recent) else None

    def close(self) -> None:
        """The host closes the real service."""


class ThreadSafeLink:
    """A link that any thread may use, in front of one that belongs to a loop."""

    def __init__(self, link: Link, loop: asyncio.AbstractEventLoop, proxies: "dict[Link, ThreadSafeLink]") -> None:
        self._link = link
        self._loop = loop
        self._proxies = proxies

    @property
    def congested(self) -> bool:
        return self._link.congested

    @congested.setter
    def congested(self, congested: bool) -> None:
        self._link.congested = congested

    def deliver(self, replies: list[Reply]) -> None:
        _call_on(self._loop, lambda: self._link.deliver(replies))

    def close(self) -> None:
        _call_on(self._loop, self._close)

    def _close(self) -> None:
        self._link.close()
        self._proxies.pop(self._link, None)


def _call_on(loop: asyncio.AbstractEventLoop, callback: Callable[[], object]) -> None:
    with suppress(RuntimeError):  # The loop has closed, and its connections with it.
        loop.call_soon_threadsafe(callback)
