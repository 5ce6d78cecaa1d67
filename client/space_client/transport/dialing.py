"""From an address to a link on which the space has answered the greeting. Dialing blocks, and never retries."""

import os
import re
from collections import deque
from collections.abc import Callable
from contextlib import closing
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

from msgspec import structs

from space.wire import limits, tokens
from space.wire.errors import ProtocolError, QueryError, SpaceError, Unavailable
from space.wire.frames import Hello
from space.wire.results import Failure, PartitionAddress, Reply, Welcome
from space_client.operations.arguments import seconds
from space_client.transport.conversation import log
from space_client.transport.links import Link, Untrusted
from space_client.transport.links.nearby import is_loopback, is_own_port, socket_of_port
from space_client.transport.links.unix import HAS_UNIX_SOCKETS, UnixLink

if TYPE_CHECKING:
    from space_client.transport.links.stream import StreamLink

Address = str | os.PathLike[str] | None
Authority = str | bytes | os.PathLike[str] | None
Sync = Literal["commit", "second"]

DEFAULT_PORT = 7410
DEFAULT_ADDRESS = f"localhost:{DEFAULT_PORT}"
GREETING_SECONDS = (2.0, 10.0)
"""One attempt may take `retry_for`, brought within these bounds."""
NODE_GREETING_SECONDS = 3.0
"""The most where there is another node to try."""

_attempts = count(1)
_NODE = re.compile(r"(?:(grpcs?)://)?(\[[0-9A-Za-z:.%]+\]|\w[\w.-]*)(?::([0-9]{1,5}))?/?")


class Dialer(Protocol):
    name: str
    """For messages."""

    @property
    def address(self) -> str:
        """What another process can connect to."""

    def dial(self, hello: Hello) -> tuple[Link, list[Reply]]:
        """The first reply is the answer to the greeting. `Unavailable` means that a later attempt may succeed."""

    def refusal_in_child(self) -> str | None:
        """Why a forked child cannot dial, if it cannot."""

    def close(self) -> None: ...


def patience(retry_for: Any) -> float:
    """`retry_for` in seconds. None is as long as the space remembers a client."""
    wanted = seconds(retry_for, "retry_for")
    return limits.RETRY_FOR_SECONDS if wanted is None else min(wanted, limits.RETRY_FOR_SECONDS)


def dialer_for(address: Address, token: str | None, ca: Authority, sync: Sync, retry_for: float, clock: Any) -> Dialer:
    if sync not in ("commit", "second"):
        raise QueryError(f'sync must be "commit" or "second", not {sync!r}')
    if address is None:
        address = os.environ.get("SPACE_ADDRESS") or DEFAULT_ADDRESS
    if not isinstance(address, str | os.PathLike):
        raise QueryError(f'an address is text such as "{DEFAULT_ADDRESS}", or a Path, not {address!r}')
    if isinstance(address, str) and address != "memory:" and not address.startswith("file:"):
        token = token or os.environ.get("SPACE_TOKEN") or None
        return RemoteDialer(address, token, _certificates(ca or os.environ.get("SPACE_CA")), retry_for)

    from space_client.transport.links.embedded import EmbeddedDialer

    if address == "memory:":
        return EmbeddedDialer(None, sync, clock)
    if isinstance(address, str) and not (address := address.removeprefix("file:").removeprefix("//")):
        raise QueryError('"file:" must be followed by a folder')
    return EmbeddedDialer(Path(address).expanduser().absolute(), sync, clock)


def dial(dialer: Dialer, hello: Hello) -> tuple[Link, Welcome, list[Reply]]:
    """A welcomed link, and the replies that came along with the welcome."""
    link, replies = dialer.dial(hello)
    try:
        return link, _welcome_in(replies), replies[1:]
    except SpaceError:
        link.close()
        raise


def _welcome_in(replies: list[Reply]) -> Welcome:
    match replies:
        case [(0, Welcome() as welcome), *_]:
            return welcome
        case [(0, Failure() as failure), *_]:
            raise failure.error()
    raise ProtocolError("the other end did not answer the greeting as a space does")


def _certificates(ca: Authority) -> bytes | None:
    if not ca:
        return None
    try:
        pem = ca if isinstance(ca, bytes) else Path(ca).expanduser().read_bytes()
    except OSError as error:
        raise QueryError(f"ca must be a PEM file's path, or its bytes: {error}") from None
    if b"-----BEGIN " not in pem:
        raise QueryError(f"{'ca' if isinstance(ca, bytes) else ca} holds no certificate in PEM")
    return pem


def _ticket_target(dialed: str, challenger: str, tls: bool) -> str | None:
    """Where a ticket can go. Another user's listener may have passed on the challenge of one of this user's servers."""
    port = dialed.rpartition(":")[2]
    if challenger.rpartition(":")[2] == port and is_loopback(challenger):
        return dialed if tls else challenger  # "localhost" is two addresses, which may have two owners.
    return dialed if is_own_port(int(port)) else None


class Node(NamedTuple):
    scheme: str | None
    """"unix", "grpc", "grpcs", or None for gRPC that may move to a socket."""
    target: str

    @classmethod
    def parse(cls, text: str) -> "Node":
        if text.startswith("unix:") and (path := text.removeprefix("unix:").removeprefix("//")):
            if not HAS_UNIX_SOCKETS:
                raise QueryError(f"this system has no Unix sockets, so it cannot reach {text}; give host:port")
            return cls("unix", os.path.abspath(path))
        if (match := _NODE.fullmatch(text)) and 0 < (port := int(match[3] or DEFAULT_PORT)) < 65536:
            return cls(match[1], f"{match[2]}:{port}")
        raise QueryError(
            f"{text!r} is not an address; give host:port, grpc://host:port, grpcs://host:port, unix:PATH,"
            " file:FOLDER or memory:"
        )


class RemoteDialer:
    def __init__(self, address: str, token: str | None, ca: bytes | None, retry_for: float) -> None:
        self.name = self.address = address
        parts = [address] if address.startswith("unix:") else address.split(",")
        self._nodes = deque(Node.parse(part.strip()) for part in parts)
        """The likeliest first. Several threads may dial at once."""
        self._token = token
        self._ca = ca
        longest = NODE_GREETING_SECONDS if len(self._nodes) > 1 else GREETING_SECONDS[1]
        self._timeout = min(max(retry_for, GREETING_SECONDS[0]), longest)
        self._offer: Welcome | None = None
        self.partitions = 1
        """How many there were at the last welcome. Only those with doors of their own count."""

    def dial(self, hello: Hello) -> tuple[Link, list[Reply]]:
        causes, untrusted = [], True
        for node in list(self._nodes):
            try:
                link, replies = self._reach(node, structs.replace(hello, attempt=next(_attempts)))
                if replies and isinstance(replies[0][1], Failure):  # It may be cut off from the other nodes.
                    self._nodes.rotate(-1)
                elif replies and isinstance(welcome := replies[0][1], Welcome):
                    self.partitions = len(welcome.partitions) or 1
                return link, replies
            except (OSError, Unavailable) as error:
                causes.append(f"{node.target}: {error}" if len(self._nodes) > 1 else str(error))
                untrusted &= isinstance(error, Untrusted)
                self._nodes.rotate(-1)
        raise (Untrusted if untrusted else Unavailable)("; ".join(causes))

    def _reach(self, node: Node, hello: Hello) -> tuple[Link, list[Reply]]:
        link: UnixLink | StreamLink | None = None
        try:
            if node.scheme == "unix":
                link = UnixLink(node.target, self._timeout)
            # An instance's id is no secret, so a given token goes only to a socket that gRPC has just vouched for.
            elif self._token is None and (link := self._known_socket(node)):
                pass
            else:
                link = self._stream_to(node)
                if node.scheme is None:
                    offer = _welcome_in(link.greet(Hello(probe=True), self._timeout))
                    self._offer = None
                    if socket := self._socket_of(offer):
                        link.close()
                        link, self._offer = socket, offer
            return link, self._greet(link, hello)
        except BaseException:
            if link is not None:
                link.close()
            raise

    def _greet(self, link: "UnixLink | StreamLink", hello: Hello) -> list[Reply]:
        if isinstance(link, UnixLink):
            link.token = self._token or (tokens.user_token() if link.is_own() else None)
        return link.greet(hello, self._timeout)

    def _known_socket(self, node: Node) -> UnixLink | None:
        if self._offer:
            return self._socket_of(self._offer)
        return socket_of_port(node.target, self._timeout) if node.scheme is None and self._ca is None else None

    def dial_partition(self, partition: int, count: int, hello: Hello) -> tuple[Link, list[Reply]]:
        """By the kind of link that reaches the router, which is asked each time: a restart moves the doors."""
        to_router, offer, _ = dial(self, Hello(probe=True))
        to_router.close()
        if len(offer.partitions) != count or partition >= count:
            raise Unavailable("the space has been replaced by one with another number of partitions")
        door = offer.partitions[partition]
        on_socket = isinstance(to_router, UnixLink)
        link = self._socket_of(Welcome(door.instance, door.socket)) if on_socket else self._stream_of(door)
        if link is None:
            raise Unavailable("the partition is not at its door")
        try:
            _welcome_in(replies := self._greet(link, structs.replace(hello, attempt=next(_attempts))))
        except BaseException:
            link.close()
            raise
        return link, replies

    def _stream_to(self, node: Node, instance: str | None = None) -> "StreamLink":
        """With `instance`, the port gets a token only once it has named that: behind a tunnel it may be anyone's."""
        from space_client.transport.links.stream import StreamLink

        target, token, nearby = node.target, self._token, is_loopback(node.target)
        tls = node.scheme == "grpcs" or self._ca is not None or (node.scheme is None and bool(token) and not nearby)
        own = tokens.user_token() if nearby and not token else None
        if own or instance:
            with closing(StreamLink(target, tls, self._ca, None)) as probe:
                replies = probe.greet(Hello(probe=True), self._timeout)
                challenge = probe.challenge()
            if instance and _welcome_in(replies).instance != instance:
                raise Unavailable("the partition is not at its door")
            if own and challenge and (safe := _ticket_target(target, tokens.challenger(challenge), tls)):
                target, token = safe, tokens.ticket(own, challenge)
        return StreamLink(target, tls, self._ca, token)

    def _stream_of(self, door: PartitionAddress) -> "StreamLink":
        scheme, router = self._nodes[0]
        return self._stream_to(Node(scheme, f"{router.rpartition(':')[0]}:{door.port}"), door.instance)

    def _socket_of(self, offer: Welcome) -> UnixLink | None:
        """The port may be a tunnel, and the offered path may then lead to another server, or to none."""
        if not (offer.socket and HAS_UNIX_SOCKETS):
            return None
        try:
            link = UnixLink(offer.socket, self._timeout)
            same = _welcome_in(link.greet(Hello(probe=True), self._timeout)).instance == offer.instance
        except (OSError, SpaceError):
            return None
        return link if same else None

    def refusal_in_child(self) -> str | None:
        return None

    def close(self) -> None:
        pass


class PartitionDialer:
    """Dials one of the `count` partitions of the space that `router` reaches.

    It calls `give_up` if its first attempt fails, or once the space has another number of partitions.
    """

    def __init__(
        self, router: RemoteDialer, partition: int, count: int, give_up: "Callable[[PartitionDialer], None]"
    ) -> None:
        self.name = f"{router.name} (partition {partition})"
        self.address = router.address
        self.partition = partition
        self.count = count
        self.up = False
        """An attempt has succeeded, and no other has begun. A connection begins one as soon as its link breaks."""
        self.failing = False
        """The last attempt to end has failed."""
        self._router = router
        self._give_up = give_up
        self._reached = self._given_up = False

    def dial(self, hello: Hello) -> tuple[Link, list[Reply]]:
        self.up = False
        if self._given_up:
            raise Unavailable("the partition has been given up")
        try:
            dialed = self._router.dial_partition(self.partition, self.count, hello)
        except Exception as error:
            self.failing = True
            if not self._reached or self._router.partitions != self.count:
                self._given_up = True
                log.info("calls for %s stay with the router, since it cannot be reached: %s", self.name, error)
                self._give_up(self)
            raise
        self.failing = False
        self.up = self._reached = True
        return dialed

    def refusal_in_child(self) -> str | None:
        return None

    def close(self) -> None:
        self.up = False
