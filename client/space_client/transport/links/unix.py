"""The Unix socket, where each message follows its length."""

import os
import select
import socket
import struct
import sys
from contextlib import suppress
from pathlib import Path
from weakref import WeakSet

from msgspec import structs

from space.wire import limits
from space.wire.frames import LENGTH, Frame, Hello, Unframer, encode
from space.wire.results import Reply
from space.wire.sockets import sockets_folder
from space_client.transport.links import Link, send_cut
from space_client.transport.process import at_fork

SMALL_READ_BYTES = 64 * limits.KIB
"""A read of this size is too small to make the allocator map fresh pages."""

PEER = struct.Struct("iII")
HAS_UNIX_SOCKETS = hasattr(socket, "AF_UNIX")

_open: "WeakSet[UnixLink]" = WeakSet()


class UnixLink(Link):
    """A link over a Unix socket, which the connection's callers or its event loop read."""

    def __init__(self, path: str, timeout: float) -> None:
        self.unframer = Unframer()
        self.token: str | None = None
        self._path = path
        self.socket = socket.socket(socket.AF_UNIX)
        _open.add(self)
        self.socket.settimeout(timeout)
        self.socket.connect(path)

    def peer(self) -> tuple[int, ...]:
        """The process, user and group that listen. For Linux only."""
        return PEER.unpack(self.socket.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, PEER.size))

    def is_own(self) -> bool:
        """Whether this user is at the other end."""
        if sys.platform == "linux":
            return self.peer()[1] == os.geteuid()
        return Path(self._path).parent == sockets_folder()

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
        self.socket.sendall(LENGTH.pack(len(message)) + message)

    def receive(self) -> list[Reply]:
        data = self.socket.recv(limits.MIB if self.unframer.partial else SMALL_READ_BYTES)
        if not data:
            raise ConnectionResetError("the space closed the connection")
        return self.unframer.feed(data)

    def readable(self, timeout: float) -> bool:
        poll = select.poll()
        poll.register(self.socket, select.POLLIN)
        return bool(poll.poll(timeout * 1000))

    def close(self) -> None:
        # The descriptor stays until no thread can be about to use it, since its number would be reused.
        if self in _open:
            with suppress(OSError):
                self.socket.shutdown(socket.SHUT_RDWR)

    def __del__(self) -> None:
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
