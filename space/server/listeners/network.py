"""Where a server listens, and what it takes to listen there safely."""

import errno
import ipaddress
import socket
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from space.server.auth import Tokens
from space.wire.errors import SpaceError

LAST_PORT = 65535


class CannotServe(SpaceError):
    """The server's settings are unsafe, or name something that it cannot have."""


class Endpoint(NamedTuple):
    """An IP address and a TCP port."""

    ip: str
    port: int

    @classmethod
    def resolve(cls, address: str) -> "Endpoint":
        """Pick one address for HOST:PORT, IPv4 if possible. Given a name, gRPC would settle for any that was free."""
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

    def listen(self) -> socket.socket:
        return socket.create_server(self, family=socket.AF_INET6 if ":" in self.ip else socket.AF_INET)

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
