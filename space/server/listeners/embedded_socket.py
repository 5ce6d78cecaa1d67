"""The Unix socket door of an embedded space, through which other processes reach it. It runs on a thread of its own."""

import asyncio
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from space.partition.link import Link
from space.server.driver import Driver
from space.server.listeners.conversation import ListenerConfig
from space.server.listeners.unix import UnixDoor
from space.system.greenlets import own_event_loop
from space.wire.errors import Unavailable
from space.wire.frames import Frame, Hello
from space.wire.results import Reply

CLOSE_GRACE_SECONDS = 0.5
BACKLOG_CHECK_SECONDS = 0.005


class Host(Protocol):
    def post(self, *messages: tuple[Link, Hello | Frame | None], wait: bool = False) -> None: ...

    def backlogged(self, link: Link) -> bool: ...


class GuestDoor:
    def __init__(self, host: Host, identity: str) -> None:
        self._door = UnixDoor(identity)
        self.path = self._door.path
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._run, args=(host,), name="space-guests", daemon=True)
        self._opened = threading.Event()
        self._abandoned = False
        self._thread.start()
        self._opened.wait()

    @own_event_loop()
    def _run(self, host: Host) -> None:
        loop = self._loop
        try:
            driver = Driver(SharedService(host, loop), loop, on_fatal=lambda _: loop.stop())
            loop.run_until_complete(self._door.open(ListenerConfig(driver)))
            loop.call_soon(self._opened.set)
            loop.run_forever()
            self._door.stop_listening()
            driver.stop()
            loop.run_until_complete(self._door.close(CLOSE_GRACE_SECONDS))
        finally:
            self._opened.set()
            loop.close()

    def close(self) -> None:
        _call_on(self._loop, self._loop.stop)
        self._thread.join()

    def abandon(self) -> None:
        """In a forked child: let go of the sockets, or guests would not notice the parent's death."""
        if not self._abandoned:
            self._abandoned = True
            with open(os.devnull) as nothing:
                for descriptor in self._door.descriptors():
                    with suppress(OSError):  # The number stays taken, since an inherited object will close it.
                        os.dup2(nothing.fileno(), descriptor, inheritable=False)


class SharedService:
    """The host, as a `Service` for the door's loop. Other threads step it too, so replies cross over to the loop."""

    def __init__(self, host: Host, loop: asyncio.AbstractEventLoop) -> None:
        self._host = host
        self._loop = loop
        self._relays: dict[Link, Relay] = {}
        self._messages: list[tuple[Link, Hello | Frame | None]] = []
        self._recent: set[Relay] = set()

    def attach(self, link: Link, hello: Hello, read_only: bool) -> None:
        self._relays[link] = Relay(link, self._loop, self._relays)
        self._messages.append((self._relays[link], hello))

    def submit(self, link: Link, frame: Frame) -> None:
        self._messages.append((self._relays[link], frame))
        self._recent.add(self._relays[link])

    def backlogged(self, link: Link) -> bool:
        return self._relays.get(link) in self._recent

    def detach(self, link: Link) -> None:
        if relay := self._relays.pop(link, None):
            self._messages.append((relay, None))

    def step(self) -> float | None:
        messages, self._messages = self._messages, []
        with suppress(Unavailable):
            self._host.post(*messages, wait=True)
        self._recent = {relay for relay in self._recent if self._host.backlogged(relay)}
        # The host keeps its own timers, but would not tell this loop when a backlog has been worked off.
        return BACKLOG_CHECK_SECONDS if any(not relay.congested for relay in self._recent) else None

    def close(self) -> None:
        """The host closes the real service."""


class Relay:
    """A link that any thread may use, in front of one that belongs to a loop."""

    def __init__(self, link: Link, loop: asyncio.AbstractEventLoop, relays: "dict[Link, Relay]") -> None:
        self._link = link
        self._loop = loop
        self._relays = relays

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
        self._relays.pop(self._link, None)


def _call_on(loop: asyncio.AbstractEventLoop, callback: Callable[[], object]) -> None:
    with suppress(RuntimeError):  # The loop has closed, and its connections with it.
        loop.call_soon_threadsafe(callback)
