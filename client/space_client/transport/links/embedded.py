"""A space inside this process. Importing this module loads the server, so it is imported on first need."""

from collections.abc import Callable
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from space.server.listeners.embedded import Embedded
from space.wire.errors import Unavailable
from space.wire.frames import Frame, Hello
from space.wire.results import Reply
from space_client.transport.links import Deliver, Dialer, Link


class _ServerEnd:
    """A link as the embedded space sees it. Both callbacks run on whichever thread is stepping the space."""

    congested = False

    def __init__(self, deliver: Deliver, closed: Callable[[], None]) -> None:
        self.deliver: Any = deliver
        self.close: Any = closed


class InProcessLink:
    """A link to an embedded space. A frame's replies have usually been delivered when `send` returns."""

    def __init__(self, embedded: Embedded, hello: Hello) -> None:
        self.early: SimpleQueue[list[Reply]] = SimpleQueue()
        """The replies that come before `listen`. An empty list is a hang-up."""
        self._embedded = embedded
        self._end = _ServerEnd(self.early.put, lambda: self.early.put([]))
        embedded.post((self._end, hello), wait=True)

    def send(self, frame: Frame) -> list[Reply]:
        self._embedded.post((self._end, frame))
        return []

    def listen(self, deliver: Deliver, closed: Callable[[], None]) -> None:
        self._end.deliver, self._end.close = deliver, closed
        while not self.early.empty():
            deliver(self.early.get())

    def close(self) -> None:
        if self._embedded.usable:
            self._embedded.post((self._end, None), wait=True)


class EmbeddedDialer(Dialer):
    """Opens a space in this process, and links to it."""

    refusal_in_child = (
        "an embedded space belongs to the process that opened it; in this one, use connect(space.address)"
    )

    def __init__(self, directory: Path | None, sync: Any, clock: Any) -> None:
        self.name = "memory:" if directory is None else f"file:{directory}"
        self.embedded = Embedded(directory, sync, clock)

    @property
    def address(self) -> str:
        return self.embedded.address

    def dial(self, hello: Hello) -> tuple[Link, list[Reply]]:
        link = InProcessLink(self.embedded, hello)
        if replies := link.early.get():
            return link, replies
        raise Unavailable("the embedded space has stopped")

    def close(self) -> None:
        self.embedded.close()
