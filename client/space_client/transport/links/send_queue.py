"""Frames on their way to the gRPC stream, where a message costs each end far more than the calls in it.

While the space has messages to work on, further frames wait for a reply, and then leave as one.
"""

import queue
from collections import deque
from collections.abc import Iterator
from time import monotonic

from space.wire import limits
from space.wire.frames import Frame, encode
from space.wire.heartbeat import CLIENT_HEARTBEAT, HEARTBEAT_SECONDS, BurstMeter

MESSAGES_AHEAD = 2
"""How many messages may be unanswered: one for the space to work on, and one for it to find next."""
HOLD_SECONDS = 0.001
"""The longest that a frame waits. No reply may be due: the space could be far away, or its calls could be blocked."""
JOIN_BYTES = 256 * limits.KIB


class SendQueue:
    """The queue of a gRPC stream's outgoing messages. Any thread may fill it, and one empties it by iterating."""

    def __init__(self) -> None:
        self._waiting: deque[tuple[bytes, Frame | None]] = deque()
        self._wakeups: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._sent: deque[int] = deque(maxlen=MESSAGES_AHEAD)
        """The number of the first call in each of the latest messages."""
        self._answered = 0
        self._meter = BurstMeter()
        self._holding = self._closed = self._has_heartbeats = False

    def put(self, message: bytes, frame: Frame | None = None) -> None:
        """Queue a message. If its frame is given, it may be joined to others."""
        if frame is not None and not self._has_heartbeats and self._meter.is_burst(len(message)):
            self.start_heartbeats()
        self._waiting.append((message, frame))
        if not self._holding:
            self._wakeups.put(None)

    def start_heartbeats(self) -> None:
        """Send heartbeats from now on. The first asks the space to send its own."""
        if not self._has_heartbeats:
            self._has_heartbeats = True
            self.put(CLIENT_HEARTBEAT)

    def answered(self, number: int) -> None:
        """Note that the space has got as far as this call."""
        if number > self._answered:
            self._answered = number
            if self._holding:
                self._wakeups.put(None)

    def close(self) -> None:
        self._closed = True
        self._wakeups.put(None)

    def __iter__(self) -> Iterator[bytes]:
        sent, sent_at = self._sent, 0.0
        while not self._closed:
            if not self._waiting:
                try:
                    self._wakeups.get(timeout=HEARTBEAT_SECONDS if self._has_heartbeats else None)
                except queue.Empty:
                    self.put(CLIENT_HEARTBEAT)
                continue
            idle = not sent or sent[-1] <= self._answered
            if not idle and len(sent) == MESSAGES_AHEAD:
                self._hold(sent[0], sent_at + HOLD_SECONDS)
            # An idle space can start on one frame while the next is on its way.
            message, frame = self._waiting.popleft() if idle else self._joined()
            if frame is not None and frame.calls:
                sent.append(frame.calls[0].number)
                sent_at = monotonic()
            yield message
            del message, frame  # An idle stream must not keep its last frame alive.

    def _hold(self, number: int, deadline: float) -> None:
        self._holding = True
        try:
            while self._answered < number:
                self._wakeups.get(timeout=max(0.0, deadline - monotonic()))
        except queue.Empty:
            self._sent.clear()
        self._holding = False

    def _joined(self) -> tuple[bytes, Frame | None]:
        waiting = self._waiting
        message, first = waiting.popleft()
        frames, size = [] if first is None else [first], len(message)
        while frames and waiting and (frame := waiting[0][1]) and (size := size + len(waiting[0][0])) <= JOIN_BYTES:
            frames.append(frame)
            waiting.popleft()
        if len(frames) <= 1:
            return message, first
        calls = [call for frame in frames for call in frame.calls]
        joined = Frame(calls, [number for frame in frames for number in frame.confirmed])
        return encode(joined), joined
