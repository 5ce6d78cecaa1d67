"""A space inside this process. Importing this module loads the server, so it is imported on first need."""

from collections.abc import Callable
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from space.server.listeners.embedded import Embedded
from space.wire.errors import Unavailable
from space.wire.frames import Frame, Hello
from space.wire.results import Reply
from space_client.transport.links import Deliver, Link


class InProcessLink:
    def __init__(self, embedded: Embedded, hello: Hello) -> None:
        self.early: SimpleQueue[list[Reply]] = SimpleQueue()
        self._deliver: Deliver = self.early.put
        self._closed: Callable[[], None] = lambda: self.early.put([])
        self._link = embedded.connect(lambda replies: self._deliver(replies), lambda: self._closed(), hello)

    def send(self, frame: Frame) -> list[Reply]:
        self._link.send(frame)
        return []

    def listen(self, deliver: Deliver, closed: Callable[[], None]) -> None:
        self._deliver, self._closed = deliver, closed
        while not self.early.empty():
            deliver(self.early.get())

    def close(self) -> None:
        self._link.close()


class EmbeddedDialer:
    def __init__(self, directory: Path | None, sync: Any, clock: Any) -> None:
        self.name = "memory:" if directory is None else f"file:{directory}"
        self._embedded = Embedded(directory, sync, clock)

    @property
    def address(self) -> str:
        return self._embedded.address

    def dial(self, hello: Hello) -> tuple[Link, list[Reply]]:
        link = InProcessLink(self._embedded, hello)
        if replies := link.early.get():
            return link, replies
        raise Unavailable("the embedded space has stopped")

    def refusal_in_child(self) -> str | None:
        return "an embedded space belongs to the process that opened it; in this one, use connect(space.address)"

    def close(self) -> None:
        self._embedded.close()
