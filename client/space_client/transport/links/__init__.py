"""The ways to a space. A link is one connection: it carries frames, and is replaced when it breaks."""

from collections.abc import Callable
from typing import Protocol, runtime_checkable

from space.wire import limits
from space.wire.errors import QueryError, SpaceError, TooLarge, Unavailable
from space.wire.frames import Frame, encode
from space.wire.results import Failure, Reply

Deliver = Callable[[list[Reply]], None]


class Untrusted(Unavailable):
    """Something answers at the address, and TLS cannot be set up with it."""


class Link(Protocol):
    def send(self, frame: Frame) -> list[Reply]:
        """Gives the answers to calls that cannot be sent. Raises `OSError` or `SpaceError` if the link is broken."""

    def close(self) -> None:
        """From any thread; it ends a `send` or a read that is under way."""


@runtime_checkable
class PushingLink(Protocol):
    """Every link but the Unix socket, which callers read themselves."""

    def listen(self, deliver: Deliver, closed: Callable[[], None]) -> None:
        """Have replies pushed, from any thread."""


def send_cut(frame: Frame, write: Callable[[bytes, Frame], object]) -> list[Reply]:
    """Write a frame as one message, or as many as the limit demands. A call that fits in none fails alone."""
    error: SpaceError
    try:
        message = encode(frame)
    except (TypeError, ValueError, OverflowError) as cause:
        error = QueryError(f"an argument cannot be sent: {cause}")
    else:
        if len(message) <= limits.FRAME_BYTES:
            write(message, frame)
            return []
        del message
        error = TooLarge(f"the call is larger than {limits.FRAME_BYTES // limits.MIB} MiB; send less at a time")
    calls = frame.calls
    if len(calls) == 1:
        send_cut(Frame([], frame.confirmed), write)
        return [(calls[0].number, Failure.of(error))]
    half = len(calls) // 2
    return send_cut(Frame(calls[:half], []), write) + send_cut(Frame(calls[half:], frame.confirmed), write)
