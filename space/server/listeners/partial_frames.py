"""Keeps the frames that have only partly arrived on a process's sockets within `limits.PARTIAL_FRAME_BYTES`."""

import asyncio
from typing import Protocol

from space.wire import limits

STALL_SECONDS = 2.5
STALL_BYTES = 256 * limits.KIB
"""While others wait for room, a sender that sends less than this in that time is hung up on. An SDK reconnects."""


class Sender(Protocol):
    """A connection on which part of a frame has arrived."""

    def set_waiting(self, waiting: bool) -> None:
        """Stop reading for want of room, or start again."""

    def abort(self) -> None: ...


class PartialFrames:
    """Counts the bytes of half-read frames, and past the limit pauses every sender but the oldest."""

    def __init__(self) -> None:
        self._sizes: dict[Sender, int] = {}
        """Oldest first. The oldest sender never waits, so a frame of any size arrives."""
        self._total = 0
        self._waiting: set[Sender] = set()
        self._earlier: dict[Sender, int] = {}
        """The sizes at the last check, of the frames that have been read ever since."""
        self._timer: asyncio.TimerHandle | None = None

    def grow(self, sender: Sender, size: int) -> None:
        """Record that the sender's frame has reached this size."""
        self._total += size - self._sizes.get(sender, 0)
        self._sizes[sender] = size
        if self._total > limits.PARTIAL_FRAME_BYTES and sender is not next(iter(self._sizes)):
            self._waiting.add(sender)
            self._earlier.pop(sender, None)
            sender.set_waiting(True)
            if not self._timer:
                self._watch_for_stalls()

    def remove(self, sender: Sender) -> None:
        """Stop counting the sender's frame, because it is whole or is no longer being read."""
        self._total -= self._sizes.pop(sender, 0)
        self._earlier.pop(sender, None)
        if sender in self._waiting:
            self._resume(sender)
        if self._waiting:
            room = self._total <= limits.PARTIAL_FRAME_BYTES
            for other in self._waiting.intersection(self._sizes if room else [next(iter(self._sizes))]):
                self._resume(other)

    def _resume(self, sender: Sender) -> None:
        self._waiting.remove(sender)
        sender.set_waiting(False)

    def _watch_for_stalls(self) -> None:
        self._earlier = {sender: size for sender, size in self._sizes.items() if sender not in self._waiting}
        self._timer = asyncio.get_running_loop().call_later(STALL_SECONDS, self._end_stalls)

    def _end_stalls(self) -> None:
        self._timer = None
        if self._waiting:
            stalled = [sender for sender, size in self._earlier.items() if self._sizes[sender] - size < STALL_BYTES]
            self._watch_for_stalls()
            for sender in stalled:
                sender.abort()
