"""The one account of an engine's memory. Whatever a client can make the engine keep reports its size here."""

from math import inf

from space.wire import limits
from space.wire.errors import Full

DRAINING_HEADROOM = 1.1
"""Work that also finishes entries may pass the ceiling by this much, or a full space could not drain."""


class Memory:
    """An estimate of the bytes in use. Unlike the process's size, it falls as soon as something is let go."""

    __slots__ = ("ceiling", "used")

    def __init__(self) -> None:
        self.ceiling: float = inf
        self.used = 0
        """A structure adds its bytes as it grows, and subtracts the same as it shrinks."""

    def has_room(self, more: float = 0, draining: bool = False) -> bool:
        return self.used + more <= (self.ceiling * DRAINING_HEADROOM if draining else self.ceiling)

    def check_room(self, more: float = 0, draining: bool = False) -> None:
        """Call it before anything has been changed."""
        if self.used + more > self.ceiling and not self.has_room(more, draining):
            raise Full(
                f"the space is at its memory ceiling of {self.ceiling / limits.MIB:.0f} MiB; "
                "take or clear some entries, or raise the ceiling"
            )
