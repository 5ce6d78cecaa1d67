"""A node's place at one partition, on a thread of its own: it stands by, claims the journal, serves, and resigns."""

import asyncio
import gc
import logging
import socket
import ssl
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

import uvloop

from space.cluster.nodes.node import LIFE_BYTES, Node
from space.cluster.nodes.ownership import SILENCE_SECONDS
from space.cluster.nodes.peers import CLIENT_LEFT
from space.journal import Deposed
from space.journal.jetstream import JetStreamJournal, Overtaken
from space.partition.link import Service
from space.partition.records import Replay
from space.server.access import Tokens
from space.server.conversation import GREETING_SECONDS, Entrance
from space.server.driver import Driver
from space.server.network import Endpoint
from space.server.unix import UnixConversation
from space.wire.errors import StorageError
from space.wire.frames import decode_hello

log = logging.getLogger("space.cluster")

LOOK_SECONDS = 0.05
FOLLOW_SECONDS = 0.25
RETRY_DAMAGED_SECONDS = 5.0
LAST_REPLIES_SECONDS = 0.2


@dataclass(frozen=True)
class SeatSettings:
    tokens: Tokens
    tls: ssl.SSLContext | None
    forsaken_seconds: float
    """How long the clients of a silent node count as connected, which gives them time to find another."""
    open_partition: Callable[[int, JetStreamJournal, Replay], Service]


class PeerConversation(UnixConversation):
    """A router's conversation for one of its clients, over TCP. The `Beat.life` of the router's node comes first."""

    probe_needs_token = True

    def __init__(self, entrance: Entrance, connections: dict[UnixConversation, int]) -> None:
        super().__init__(entrance, connections)
        self._deadline.cancel()  # There is nothing to refuse on until TLS is set up, and it may never be.
        self.life = b""
        self.interrupted = True
        self.resumable: bool | None = None
        """None until it is admitted."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._deadline = self._driver.loop.call_later(GREETING_SECONDS, self.abort)

    def data_received(self, data: bytes) -> None:
        if missing := LIFE_BYTES - len(self.life):
            self.life, data = self.life + data[:missing], data[missing:]
        super().data_received(data)

    def receive(self, message: bytes | memoryview) -> None:
        self.interrupted = message != CLIENT_LEFT
        super().receive(message)

    def _greet(self, message: bytes | memoryview) -> None:
        super()._greet(message)
        if self._admitted:
            self.resumable = bool(decode_hello(message).client)


class Seat:
    def __init__(self, node: Node, partition: int, endpoint: Endpoint, settings: SeatSettings) -> None:
        self._node, self._roster = node, node.roster
        self._partition, self._endpoint, self._settings = partition, endpoint, settings
        self._journal = node.journal(partition)
        self._replay = Replay()
        self.thread = threading.Thread(target=node.run, args=(self._run,), name=f"space-{partition}", daemon=True)
        """It ends once the node is leaving."""

    def _run(self) -> None:
        while not self._roster.mine.leaving:
            try:
                self._stand_by()
            except Deposed as error:
                log.warning("partition %d: %s", self._partition, error)
                self._set_warm(False)
            except Overtaken:
                self._start_over()
            except (StorageError, OSError) as error:
                log.error("this node cannot serve partition %d: %s", self._partition, error)
                self._start_over()
                self._wait(RETRY_DAMAGED_SECONDS, lambda: False)

    def _stand_by(self) -> None:
        roster, partition = self._roster, self._partition
        if not (roster.mine.formed and roster.in_majority()):
            self._set_warm(False)
            time.sleep(LOOK_SECONDS)
        elif not roster.should_follow(partition):
            self._start_over()
            time.sleep(LOOK_SECONDS)
        else:
            for number, record in self._journal.follow():
                self._replay.add(number, record)
                if roster.mine.leaving:
                    return
            self._set_warm(True)
            if roster.should_claim(partition):
                if uvloop.run(self._claim()) and not roster.mine.leaving:
                    gc.collect()  # The engine is one great cycle, and full collections are otherwise rare here.
            else:
                self._wait(FOLLOW_SECONDS, lambda: roster.should_claim(partition))

    async def _claim(self) -> bool:
        """Serve for as long as this node should. False if it could not begin."""
        connections: dict[UnixConversation, int] = {}
        ended: list[Exception] = []
        mine, partition = self._roster.mine, self._partition
        # Connections wait in the port's queue until the engine is built.
        with self._endpoint.listen() as listener:
            if not self._journal.claim():
                return False
            log.info("this node owns partition %d", partition)
            mine.epochs[partition] = self._journal.epoch
            self._node.announce()
            try:
                loop = asyncio.get_running_loop()
                replay, self._replay = self._replay, Replay()
                driver = Driver(self._settings.open_partition(partition, self._journal, replay), loop, ended.append)
                del replay
                entrance = Entrance(driver, self._settings.tokens)
                tls = self._settings.tls
                server = await loop.create_server(
                    lambda: PeerConversation(entrance, connections),
                    sock=listener.dup(),
                    backlog=socket.SOMAXCONN,
                    ssl=tls,
                    ssl_handshake_timeout=GREETING_SECONDS if tls else None,
                )
                try:
                    while self._journal.epoch and not ended and self._roster.should_keep(partition):
                        self._drop_forsaken(connections)
                        await asyncio.sleep(LOOK_SECONDS)
                finally:
                    server.close()
                    driver.stop()
                    self._journal.close()
            finally:
                log.info("this node has given up partition %d%s", partition, f": {ended[0]}" if ended else "")
                self._start_over()
                del mine.epochs[partition]
                self._node.announce()
                await _hang_up(connections)
        return True

    def _drop_forsaken(self, connections: dict[UnixConversation, int]) -> None:
        for one in list(connections):
            assert isinstance(one, PeerConversation)
            patience = self._settings.forsaken_seconds if one.resumable else SILENCE_SECONDS
            if one.resumable is not None and self._roster.silence_of(one.life) > patience:
                one.abort()

    def _start_over(self) -> None:
        self._set_warm(False)
        self._journal.close()
        self._journal.rewind()
        self._replay = Replay()

    def _set_warm(self, warm: bool) -> None:
        mine = self._roster.mine
        if warm != (self._partition in mine.warm):
            mine.warm ^= {self._partition}
            self._node.announce()

    def _wait(self, seconds: float, until: Callable[[], bool]) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not self._roster.mine.leaving and not until():
            time.sleep(LOOK_SECONDS)


async def _hang_up(connections: dict[UnixConversation, int]) -> None:
    deadline = time.monotonic() + LAST_REPLIES_SECONDS
    while connections and time.monotonic() < deadline:
        await asyncio.sleep(0.005)
    for conversation in list(connections):
        conversation.abort()
    await asyncio.sleep(0)
