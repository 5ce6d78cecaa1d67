"""A router's way to the partitions of a cluster: a TCP connection to the owner for each conversation."""

import asyncio
import ssl

from msgspec import structs

from space.cluster.nodes.layout import FIRST_PARTITION_OFFSET
from space.cluster.nodes.ownership import ClusterView, Owner
from space.cluster.router.channel import SocketChannel
from space.cluster.router.peers import Channel, Listener
from space.wire.errors import Unavailable
from space.wire.frames import LENGTH, Hello
from space.wire.results import Failure

CONNECT_SECONDS = 3.0
CLIENT_LEFT, TURNED_AWAY = b"\0", b"\1"


class PeerChannel(SocketChannel):
    """A `Channel` to a partition's owner, which first says which start of which node it comes from."""

    def __init__(self, listener: Listener, life: bytes, channels: "set[PeerChannel]") -> None:
        super().__init__(listener)
        self._life, self._channels, self._speaks_for = life, channels, listener

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._transport.write(self._life)
        self._channels.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._channels.discard(self)
        super().connection_lost(exc)

    def abort(self) -> None:
        self._transport.abort()

    def _end_sending(self) -> None:
        """TLS cannot be half closed. A last word is no frame, so the owner runs what came before and hangs up."""
        last_word = CLIENT_LEFT if self._speaks_for.client_left else TURNED_AWAY
        self._transport.write(LENGTH.pack(len(last_word)) + last_word)


class ClusterPeers:
    """The `Peers` of a cluster, each reached at the node that owns it."""

    def __init__(self, view: ClusterView, tokens: dict[bool, str], tls: ssl.SSLContext | None) -> None:
        """`tokens` has the owners' token for each value of `read_only`."""
        self.count = view.layout.partitions
        self._view, self._tokens, self._tls = view, tokens, tls
        self._channels: dict[tuple[int, Owner], set[PeerChannel]] = {}

    async def open(self, partition: int, hello: Hello, read_only: bool, listener: Listener) -> Channel:
        view = self._view
        if not view.in_majority():
            error = Unavailable("this node cannot reach a majority of the cluster")
            listener.received([(0, Failure.of(error))])  # At once: the client had better try another node.
            raise error
        if (owner := view.owner(partition)) is None:
            raise Unavailable(f"partition {partition} has no owner at the moment")
        channels = self._channels.setdefault((partition, owner), set())
        async with asyncio.timeout(CONNECT_SECONDS):
            _, channel = await asyncio.get_running_loop().create_connection(
                lambda: PeerChannel(listener, view.mine.life, channels),
                *view.layout.address(owner.node, FIRST_PARTITION_OFFSET + partition),
                ssl=self._tls,
            )
        if self._channels.get((partition, owner)) is not channels:
            channel.abort()
            raise Unavailable(f"partition {partition} is moving")
        channel.send(structs.replace(hello, token=self._tokens[read_only]))
        return channel

    def drop_moved(self) -> None:
        """Call this whenever the view changes: an owner that has frozen or been cut off never hangs up by itself."""
        for partition, owner in list(self._channels):
            if self._view.owner(partition) != owner:
                for channel in list(self._channels.pop((partition, owner))):
                    channel.abort()

    def owners(self) -> list[str]:
        return [self._describe(partition) for partition in range(self.count)]

    def _describe(self, partition: int) -> str:
        names, owner = self._view.layout.nodes, self._view.owner(partition)
        if owner is None:
            return "no owner"
        standbys = [names[node] for node in self._view.standbys(partition) if node != owner.node]
        return f"{names[owner.node]} ({'standby ' + standbys[0] if standbys else 'no standby'})"
