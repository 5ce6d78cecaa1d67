"""Where a server listens, and what it takes to listen there safely."""

import errno
import ipaddress
import os
import socket
import ssl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from space.server.auth import Tokens
from space.wire.errors import SpaceError
from space.wire.frames import ALPN_NAME

LAST_PORT = 65535
BACKLOG = socket.SOMAXCONN


class CannotServe(SpaceError):
    """The server's settings are unsafe, or name something that it cannot have."""


class Endpoint(NamedTuple):
    """An IP address and a TCP port."""

    ip: str
    port: int

    @classmethod
    def resolve(cls, address: str) -> "Endpoint":
        """Pick one address for HOST:PORT, IPv4 if possible."""
        host, _, port = address.rpartition(":")
        if not (host and port.isdecimal() and len(port) <= 5 and int(port) <= LAST_PORT):
            raise CannotServe(f"{address!r} is not HOST:PORT, such as 127.0.0.1:7410")
        try:
            found = socket.getaddrinfo(host.strip("[]"), None, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            raise CannotServe(f"cannot find the host {host!r}: {error}") from None
        return cls(str(min(found, key=lambda choice: choice[0] != socket.AF_INET)[4][0]), int(port))

    def __str__(self) -> str:
        return f"[{self.ip}]:{self.port}" if ":" in self.ip else f"{self.ip}:{self.port}"

    def listen(self, dual_stack: bool = False) -> socket.socket:
        """Listen here. With `dual_stack`, `0.0.0.0` and `::` both stand for every address, of either family."""
        if dual_stack and ipaddress.ip_address(self.ip).is_unspecified and socket.has_dualstack_ipv6():
            return socket.create_server(("::", self.port), family=socket.AF_INET6, backlog=BACKLOG, dualstack_ipv6=True)
        return socket.create_server(self, family=socket.AF_INET6 if ":" in self.ip else socket.AF_INET, backlog=BACKLOG)

    def check_free(self, option: str = "--listen") -> None:
        """Fail now, with the reason, rather than after a long recovery and without one."""
        try:
            self.listen().close()
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                raise CannotServe(f"the port {self} is in use. Stop what is using it, or change {option}.") from None
            raise CannotServe(f"cannot listen on {self}: {error.strerror}") from None

    def check_safe(self, tokens: Tokens, tls: "Tls | None") -> None:
        missing = [] if tokens.given.required else ["a token (--token-file)"]
        missing += [] if tls else ["TLS (--tls-cert and --tls-key)"]
        if missing and not ipaddress.ip_address(self.ip).is_loopback:
            raise CannotServe(
                f"other machines can reach {self}, so it needs {' and '.join(missing)}. "
                "On a network that you trust, pass --insecure."
            )


@dataclass(frozen=True)
class Tls:
    """A server's certificate chain and private key, in PEM."""

    certificate: bytes
    key: bytes = field(repr=False)

    @classmethod
    def load(cls, certificate: Path, key: Path) -> "Tls":
        try:
            # gRPC would report a bad pair only as a port that it could not bind.
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
            return cls(certificate.read_bytes(), key.read_bytes())
        except OSError as error:
            raise CannotServe(
                f"{certificate} and {key} are not a PEM certificate and its unencrypted key: {error}"
            ) from None

    def context(self) -> ssl.SSLContext:
        """The context for accepting the SDK's frames."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.num_tickets = 0
        context.set_alpn_protocols([ALPN_NAME])
        with _nameless_file(self.certificate) as certificate, _nameless_file(self.key) as key:
            context.load_cert_chain(certificate, key)
        return context


@contextmanager
def _nameless_file(content: bytes) -> Iterator[str]:
    """A path to these bytes, since `ssl` reads keys only from files. On Linux they never reach a disk."""
    with open(os.memfd_create("pem"), "w+b") if hasattr(os, "memfd_create") else tempfile.TemporaryFile() as file:
        file.write(content)
        file.seek(0)
        yield f"/dev/fd/{file.fileno()}"
