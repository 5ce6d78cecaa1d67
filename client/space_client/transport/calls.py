"""What a connection carries: operations, and the calls that they make."""

from collections.abc import Generator
from typing import Any, Final, TypeVar

from msgspec import Struct

from space.wire.commands import Command, Ping

T = TypeVar("T")

Operation = Generator[Command, Any, T]
"""A use of an SDK method: a generator that yields commands, is sent their answers, and returns the result."""

PENDING: Final = object()


class Greeting(Ping):
    """A ping that is never sent, and is answered as soon as the space has welcomed the client."""


class Call(Struct, eq=False):
    """A command on its way to the space, and then its answer."""

    command: Command
    answer: Any = PENDING
    number: int = 0
    started: float = 0.0
    interrupted: float | None = None
    """When the call first found the link broken. `retry_for` counts from here."""
    sent: bool = False
    attended: bool = True
    """A caller is waiting for the answer."""
    waiter: Any = None
    """What the connection wakes that caller with."""
