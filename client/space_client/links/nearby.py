"""Finds the socket of a server on a loopback port without asking it through gRPC, which is slow to load."""

import os
import socket
import sys
from contextlib import suppress

from space.wire.sockets import socket_path
from space_client.links.unix import HAS_UNIX_SOCKETS, UnixLink


def socket_of_port(target: str, timeout: float) -> UnixLink | None:
    """A live server has the port that its socket is named after, but only in its own network namespace."""
    host, _, port = target.rpartition(":")
    if sys.platform == "linux" and HAS_UNIX_SOCKETS and host in ("localhost", "127.0.0.1"):
        with suppress(OSError):
            link = UnixLink(str(socket_path(f"127.0.0.1:{port}")), timeout)
            pid = link.socket.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED)  # The first of three numbers.
            if os.path.samefile(f"/proc/{pid}/ns/net", "/proc/self/ns/net"):
                return link
    return None
