"""What the links over Unix and TCP sockets share. Each message follows its length."""

import os
import select
import socket
from collections.abc import Callable
from contextlib import suppress
from weakref import WeakSet

from msgspec import structs

from space.wire import limits
from space.wire.frames import LENGTH, Frame, Hello, Unframer, encode
from space.wire.results import Reply
from space_client.transport.links import Link, send_cut
from space_client.transport.process import at_fork

SMALL_READ_BYTES = 64 * limits.KIB
"""A read of this size is too small to make the allocator map fresh pages."""

_open: "WeakSet[SocketLink]" = WeakSet()


class SocketLink(Link):
    """A link over a socket, which the connection's callers or its event loop read."""

    seal: Callable[[bytes], bytes] | None = None
    unseal: Callable[[bytes], bytes] | None = None
    """What bytes pass through on their way to the socket and from it, if anything."""

    def __init__(self, connection: socket.socket) -> None:
        self.unframer = Unframer()
        self.token: str | None = None
        self.socket = connection
        _open.add(self)

    def greet(self, hello: Hello, timeout: float) -> list[Reply]:
        self.socket.settimeout(timeout)
        self._write(encode(structs.replace(hello, token=self.token)))
        while not (replies := self.receive()):
            pass
        self.socket.settimeout(None)
        return replies

    def send(self, frame: Frame) -> list[Reply]:
        return send_cut(frame, self._write)

    def _write(self, message: bytes, _: Frame | None = None) -> None:
        data = LENGTH.pack(len(message)) + message
        self.socket.sendall(self.seal(data) if self.seal else data)

    def receive(self) -> list[Reply]:
        data = self.socket.recv(limits.MIB if self.unframer.partial else SMALL_READ_BYTES)
        if not data:
            raise ConnectionResetError("the space closed the connection")
        return self.unframer.feed(self.unseal(data) if self.unseal else data)

    def readable(self, timeout: float) -> bool:
        if not hasattr(select, "poll"):  # Windows, whose `select` takes a descriptor of any number.
            return bool(select.select([self.socket], [], [], timeout)[0])
        poll = select.poll()
        poll.register(self.socket, select.POLLIN)
        return bool(poll.poll(timeout * 1000))

    def drain(self, timeout: float) -> None:
        """Wait until the space has read what was sent, if `close` could overtake that."""

    def close(self) -> None:
        # The descriptor stays until no thread can be about to use it, since its number would be reused.
        if self in _open:
            with suppress(OSError):
                self.socket.shutdown(socket.SHUT_RDWR)

    def __del__(self) -> None:
        with suppress(AttributeError):  # The connection was never made.
            self.socket.close()


def _disown_inherited() -> None:
    """In a forked child: let go of the parent's sockets, so that its holds end when it does.

    Each descriptor is pointed elsewhere and not closed, because an inherited event loop still knows its number.
    """
    with open(os.devnull, "rb") as nothing:
        for link in list(_open):
            if link.socket.fileno() >= 0:
                os.dup2(nothing.fileno(), link.socket.fileno(), inheritable=False)
    _open.clear()


at_fork(after_in_child=_disown_inherited)
