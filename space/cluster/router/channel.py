"""A router's end of a conversation with a partition, over a socket: each message after its 4-byte length."""

import asyncio
from typing import cast

from space.cluster.router.peers import Listener
from space.wire import limits
from space.wire.frames import LENGTH, Frame, Hello, Unframer, encode


class SocketChannel(asyncio.Protocol):
    """A `Channel` to a partition over a socket."""

    def __init__(self, listener: Listener) -> None:
        self.congested = False
        self._listener: Listener | None = listener
        self._unframer = Unframer()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(limits.UNREAD_REPLY_BYTES)

    def data_received(self, data: bytes) -> None:
        if self._listener is not None and (replies := self._unframer.feed(data)):
            self._listener.received(replies)

    def connection_lost(self, exc: Exception | None) -> None:
        listener, self._listener = self._listener, None
        if listener is not None:
            listener.dropped()

    def pause_writing(self) -> None:
        self.congested = True

    def resume_writing(self) -> None:
        self.congested = False

    def send(self, frame: Frame | Hello) -> None:
        if not self._transport.is_closing():
            message = encode(frame)
            self._transport.write(LENGTH.pack(len(message)) + message)

    def set_reading(self, reading: bool) -> None:
        if self._transport.is_closing():
            return
        if reading:
            self._transport.resume_reading()
        else:
            self._transport.pause_reading()

    def close(self) -> None:
        """Close only the sending side, or a reply to a closed socket could make the partition drop calls unread."""
        self._listener = None
        if not self._transport.is_closing():
            self._transport.resume_reading()
            self._end_sending()

    def _end_sending(self) -> None:
        self._transport.write_eof()
