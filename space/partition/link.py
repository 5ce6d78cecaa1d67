"""What a listener and the service behind it ask of each other. Neither is thread-safe."""

from typing import Protocol

from space.wire.frames import Frame, Hello
from space.wire.results import Reply


class Link(Protocol):
    """One client's connection, as a listener implements it. Hashable by identity.

    A link that ends through a fault of the space's own may set `interrupted = True`. Its client's holds then wait as
    long as after a restart. A link that has come straight to one partition of several has `direct = True`.
    """

    congested: bool
    """True while the client is not reading. None of its calls run until a `step` finds this False."""

    def deliver(self, replies: list[Reply]) -> None:
        """Send replies, which are durable by now. Called only within `step`; must not call back into the service."""

    def close(self) -> None:
        """Hang up after what was delivered. The service has already detached the link."""


class Service(Protocol):
    """What stands behind the listeners: a partition, or a router."""

    def attach(self, link: Link, hello: Hello, read_only: bool) -> None:
        """Admit an authenticated client. The next `step` delivers `(0, Welcome)`, which the listener completes."""

    def submit(self, link: Link, frame: Frame) -> None:
        """Queue a frame's calls for the next `step`."""

    def backlogged(self, link: Link) -> bool:
        """True if some of the link's calls are still queued after a step, so that no more should be read from it."""

    def detach(self, link: Link) -> None:
        """The connection has ended. Harmless if the link is not attached."""

    def step(self) -> float | None:
        """Run what is queued or due, commit it all at once, and deliver the replies.

        Call it after any of the above, once for everything that arrived together. Gives the seconds until it must be
        called again regardless (0: after looking for new input), or None.
        """

    def close(self) -> None: ...
