"""How a router reaches partitions, wherever they run. Everything here happens on the router's event loop.

`Router(peers)` (router.py) is a `Service`. Behind a conversation is a `Partition` whose extension is a `Participant`,
which speaks the frames of `wire/frames.py` and the commands of `wire/peers.py`. A conversation may drop at any time:
the router then hangs up on its client, which resumes and resends. Calls for a partition that cannot be reached wait.
"""

from typing import Protocol

from space.wire.frames import Frame, Hello
from space.wire.results import Reply


class Listener(Protocol):
    """The router's end of a conversation, to which a `Channel` gives what it receives."""

    client_left: bool
    """At `Channel.close`: the client ended a working conversation, and may be dead. Otherwise it was turned away."""

    def received(self, replies: list[Reply]) -> None:
        """The first reply is `(0, Welcome | Failure)`. Never called from within `Channel.send`."""

    def dropped(self) -> None:
        """The conversation has ended from the other side. Harmless if repeated, or after `Channel.close`."""


class Channel(Protocol):
    """The connection that carries one conversation to one partition. Frames arrive in order."""

    congested: bool
    """Much is waiting to be sent, so the router stops reading from its client."""

    def send(self, frame: Frame) -> None:
        """Called only after the welcome. The commands may share parts with those of other frames."""

    def set_reading(self, reading: bool) -> None:
        """Stop receiving while the client is not reading, or start again."""

    def close(self) -> None:
        """Hang up after what was sent, which still counts."""


class Peers(Protocol):
    """The partitions of a space, as a router reaches them."""

    count: int

    async def open(self, partition: int, hello: Hello, read_only: bool, listener: Listener) -> Channel:
        """Send the greeting, adding any token. One attempt: raises `Unavailable` or `OSError`, and may be cancelled."""

    def owners(self) -> list[str]:
        """For `stats`: where each partition runs, in words."""
