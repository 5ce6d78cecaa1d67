"""The embedded listener: a space inside the program that uses it. Loads no grpc, and leaves the garbage collector
alone.

A caller puts its frame in the inbox and steps the service itself. If another thread is already stepping, the frame
waits for the next step, and shares its commit with all that arrived meanwhile. A daemon thread runs that step, and
those that timers ask for.
"""

import _signal  # type: ignore[import-not-found]  # `signal` wraps it in enum look-ups that cost more than a write
import logging
import os
import secrets
import threading
from collections import deque
from contextlib import suppress
from math import inf
from pathlib import Path
from queue import Empty, SimpleQueue
from time import monotonic
from typing import TYPE_CHECKING, Any

from space.partition.link import Link
from space.server.launch.service import SpaceSettings, open_service
from space.wire import limits
from space.wire.errors import SpaceError, Unavailable
from space.wire.frames import Frame, Hello

if TYPE_CHECKING:
    from space.server.listeners.embedded_socket import EmbeddedSocket

log = logging.getLogger("space.server")

TIMER_RESOLUTION_SECONDS = 0.001
LONGEST_SLEEP_SECONDS = 3600.0
RETRY_STEP_SECONDS = 1.0


class Embedded:
    """A space that runs on the threads of the program that opened it."""

    def __init__(self, directory: Path | None, sync: str = "commit", clock: Any = None) -> None:
        # Whoever held entries when the folder was last open has almost surely died with it, so the grace is short.
        self._service = open_service(SpaceSettings(directory, sync, limits.RECONNECT_GRACE_SECONDS), clock)
        self._identity = secrets.token_hex(16) if directory is None else str(Path(directory).resolve())
        self._inbox: deque[tuple[Link, Hello | Frame | None]] = deque()
        self._links: set[Link] = set()
        self._lock = threading.RLock()
        self._stepping = self._closed = self._inherited = False
        self._due = 0.0
        self._alarms: SimpleQueue[None] = SimpleQueue()
        self._socket: EmbeddedSocket | None = None
        self._socket_lock = threading.RLock()
        _open_spaces.add(self)
        threading.Thread(target=self._keep_time, name="space-timers", daemon=True).start()

    @property
    def usable(self) -> bool:
        return not (self._closed or self._inherited)

    @property
    def address(self) -> str:
        """Where other processes reach this space."""
        if self.usable and self._socket is None:
            from space.server.listeners.embedded_socket import EmbeddedSocket  # asyncio is slow to import.

            with self._socket_lock:
                try:
                    self._socket = self._socket or EmbeddedSocket(self, self._identity)
                except OSError as error:
                    raise Unavailable(f"cannot open a socket for other processes: {error}") from None
        if self._socket is None or self._closed:
            raise Unavailable("the embedded space is closed, or has no socket for other processes")
        return f"unix:{self._socket.path}"

    def post(self, *messages: tuple[Link, Hello | Frame | None], wait: bool = False) -> None:
        """Attach a link with a `Hello`, submit its `Frame`, or with None detach it.

        The replies have usually been delivered when this returns, and with `wait` a step has surely run.
        """
        if self._inherited:
            raise SpaceError(
                "an embedded space belongs to the process that opened it. From this one, use connect(space.address)."
            )
        if self._closed:
            raise Unavailable("the embedded space is closed")
        self._inbox.extend(messages)
        self._step_uninterrupted(wait)

    def poke(self) -> None:
        """Run what is due now, for instance after a test has moved the clock."""
        while self.usable and self._step_uninterrupted(wait=True) == 0:
            pass

    def backlogged(self, link: Link) -> bool:
        with self._lock:
            return not self._closed and self._service.backlogged(link)

    def _step_uninterrupted(self, wait: bool) -> float | None:
        """Ctrl-C in the middle of a step would leave it half done, so it is held back until the step has ended."""
        if threading.get_ident() != threading.main_thread().ident or not callable(_signal.getsignal(_signal.SIGINT)):
            return self._step(wait)
        interrupts: dict[int, object] = {}
        handler = _signal.signal(_signal.SIGINT, interrupts.__setitem__)
        try:
            return self._step(wait)
        finally:
            _signal.signal(_signal.SIGINT, handler)
            if interrupts:
                handler(*interrupts.popitem())

    def _step(self, wait: bool) -> float | None:
        if not self._lock.acquire(wait):
            return None
        if self._stepping or self._closed:  # A callback or a finalizer has called in from within this thread's step.
            self._lock.release()
            return None
        delay: float | None = RETRY_STEP_SECONDS
        try:
            self._stepping = True
            self._empty_inbox()
            delay = self._service.step()
            return delay
        finally:
            self._stepping = False
            due = inf if delay is None else monotonic() + delay
            sooner = due < self._due - TIMER_RESOLUTION_SECONDS
            if sooner:
                self._due = due
            self._lock.release()
            if sooner or self._inbox:
                self._alarms.put(None)

    def _empty_inbox(self) -> None:
        for position in range(len(self._inbox)):
            link, message = self._inbox[0]
            if message is None and position:
                return  # What the link said before it left is run first, in a step of its own.
            self._inbox.popleft()
            if isinstance(message, Frame):
                self._service.submit(link, message)
            elif message is None:
                self._links.discard(link)
                self._service.detach(link)
            else:
                self._links.add(link)
                self._service.attach(link, message, False)

    def _keep_time(self) -> None:
        while not self._closed:
            with suppress(Empty):
                self._alarms.get(timeout=min(max(0.0, self._due - monotonic()), LONGEST_SLEEP_SECONDS))
            with self._lock:
                is_due = monotonic() >= self._due
                if is_due:
                    self._due = inf
            if is_due or self._inbox:
                try:
                    self._step(wait=True)
                except Exception:
                    log.exception("a step of the embedded space failed")

    def close(self) -> None:
        """Does nothing in a forked child: the space is still its parent's."""
        if not self.usable:
            return
        with self._socket_lock:
            if self._socket:
                self._socket.close()
        with self._lock:
            if self._closed:
                return
            try:
                self._step(wait=True)
            finally:
                self._closed = True
                _open_spaces.discard(self)
                self._alarms.put(None)
                self._service.close()
        for link in self._links:
            link.close()


_open_spaces: set[Embedded] = set()


def _before_fork() -> None:
    for space in list(_open_spaces):
        with suppress(Unavailable):
            _ = space.address  # Only the parent can open the socket, and the child may want to connect.


def _in_forked_child() -> None:
    for space in _open_spaces:
        if space._socket and not space._inherited:
            space._socket.abandon()
        space._inherited = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_forked_child)
