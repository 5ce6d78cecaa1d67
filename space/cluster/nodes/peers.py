"""A router's way to the partitions of a cluster: a TCP connection to the owner for each conversation."""

import asyncio
import ssl
from typing import cast

from msgspec import structs

from space.cluster.nodes.layout import FIRST_PARTITION_OFFSET
from space.cluster.nodes.ownership import Owner, Roster
from space.cluster.peers import Channel, Listener
from space.wire import limits
from space.wire.errors import SpaceError, Unavailable
from space.wire.frames import LENGTH, Frame, Hello, decode_replies, encode
from space.wire.results import Failure

CONNECT_SECONDS = 3.0


class PeerChannel(asyncio.Protocol):
    def __init__(self, listener: Listener, channels: "set[PeerChannel]") -> None:
        self.congested = False
        self._listener = listener
        self._channels = channels
        self._unread = bytearray()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.transport.set_write_buffer_limits(limits.UNREAD_REPLY_BYTES)
        self._channels.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._channels.discard(self)
        self._listener.dropped()

    def data_received(self, data: bytes) -> None:
        unread = self._unread
        unread += data
        while len(unread) >= LENGTH.size and len(unread) >= (end := LENGTH.size + LENGTH.unpack_from(unread)[0]):
            try:
                replies = decode_replies(unread[LENGTH.size : end])
            except SpaceError:
                self.transport.abort()
                return
            del unread[:end]
            self._listener.received(replies)

    def pause_writing(self) -> None:
        self.congested = True

    def resume_writing(self) -> None:
        self.congested = False

    def send(self, frame: Frame | Hello) -> None:
        if not self.transport.is_closing():
            message = encode(frame)
            self.transport.writelines((LENGTH.pack(len(message)), message))

    def set_reading(self, reading: bool) -> None:
        if not self.transport.is_closing():
            (self.transport.resume_reading if reading else self.transport.pause_reading)()

    def close(self) -> None:
        self.transport.close()


class ClusterPeers:
    """`Peers`. Call `drop_moved` often: an owner that has frozen or been cut off never hangs up by itself."""

    def __init__(self, roster: Roster, tokens: dict[bool, str], tls: ssl.SSLContext | None) -> None:
        """`tokens` has the owners' token for each value of `read_only`."""
        self.count = roster.layout.partitions
        self._roster, self._tokens, self._tls = roster, tokens, tls
        self._channels: dict[tuple[int, Owner], set[PeerChannel]] = {}

    async def open(self, partition: int, hello: Hello, read_only: bool, listener: Listener) -> Channel:
        roster = self._roster
        if not roster.in_majority():
            error = Unavailable("this node cannot reach a majority of the cluster")
            listener.received([(0, Failure.of(error))])  # At once: the client had better try another node.
            raise error
        if (owner := roster.owner(partition)) is None:
            raise Unavailable(f"partition {partition} has no owner at the moment")
        channels = self._channels.setdefault((partition, owner), set())
        async with asyncio.timeout(CONNECT_SECONDS):
            _, channel = await asyncio.get_running_loop().create_connection(
                lambda: PeerChannel(listener, channels),
                *roster.layout.address(owner.node, FIRST_PARTITION_OFFSET + partition),
                ssl=self._tls,
            )
        if self._channels.get((partition, owner)) is not channels or channel.transport.is_closing():
            channel.transport.abort()
            raise Unavailable(f"partition {partition} is moving")
        channel.transport.write(roster.mine.life)
        channel.send(structs.replace(hello, token=self._tokens[read_only]))
        return channel

    def drop_moved(self) -> None:
        for partition, owner in list(self._channels):
            if self._roster.owner(partition) != owner:
                for channel in list(self._channels.pop((partition, owner))):
                    channel.transport.abort()

    def owners(self) -> list[str]:
        return [self._describe(partition) for partition in range(self.count)]

    def _describe(self, partition: int) -> str:
        names, owner = self._roster.layout.nodes, self._roster.owner(partition)
        if owner is None:
            return "no owner"
        standbys = [names[node] for node in self._roster.standbys(partition) if node != owner.node]
        return f"{names[owner.node]} ({'standby ' + standbys[0] if standbys else 'no standby'})"
