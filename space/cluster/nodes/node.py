"""One node's part in a cluster, short of serving: its folder, its nats-server, its heartbeat, and the founding."""

import fcntl
import logging
import os
import secrets
import shutil
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from msgspec import DecodeError, msgpack

from space.cluster.nodes import nats_server
from space.cluster.nodes.layout import Layout, Membership, Stage
from space.cluster.nodes.ownership import BEAT_SECONDS, Beat, Roster
from space.journal import Deposed, Journal
from space.journal.files import open_private
from space.journal.jetstream import JetStreamJournal
from space.journal.streams import Nats, Stream
from space.wire import limits
from space.wire.errors import Conflict, SpaceError, StorageError

log = logging.getLogger("space.cluster")

BEATS = "beats"
LIFE_BYTES = 8
LOCK_SECONDS = 2.0
"""The nats-server of a node that was killed takes a moment to follow it."""
DISK_RESERVE_BYTES = 2 * limits.COMMIT_BYTES
"""JetStream stores a message twice for a while, and does not recover well from a full disk."""

Restore = Callable[[list[Journal]], object]


def lock_folder(directory: Path) -> int:
    try:
        directory.mkdir(0o700, parents=True, exist_ok=True)
        lock = open_private(directory / "cluster.lock")
    except OSError as error:
        raise StorageError(f"cannot use the data folder {directory}: {error.strerror}") from None
    deadline = time.monotonic() + LOCK_SECONDS
    while True:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return lock
        except BlockingIOError:
            if time.monotonic() > deadline:
                os.close(lock)
                raise StorageError(f"another node is using {directory}; give each node its own --data") from None
            time.sleep(0.02)


class Node:
    """`failure` is set, from any thread, when the node cannot go on."""

    def __init__(self, directory: Path, layout: Layout, node: int, restore: Restore | None) -> None:
        self._directory, self._restore = directory, restore
        if not (stored := Membership.stored(directory)) and any(directory.rglob("journal.db")):
            raise Conflict(
                f"{directory} holds the space of a single server. Back it up, and start this node in an empty folder "
                "with --restore FILE."
            )
        self._membership = stored or Membership(layout, node)
        self._membership.check_same(layout, node, directory)
        formed = self._membership.stage == Stage.FORMED
        self.roster = Roster(Beat(layout, node, secrets.token_bytes(LIFE_BYTES), formed, restore is not None))
        self.failure: SpaceError | None = None
        self._changed = threading.Event()
        self._closed = False
        self._strangers: set[Layout] = set()
        self._resources = ExitStack()
        if formed:
            self._check_not_restoring()

    def start(self, launch: Callable[[], nats_server.NatsServer]) -> None:
        with ExitStack() as resources:
            self._server = launch()
            resources.callback(self._server.close)
            self._nats = Nats(self._server.url, nats_server.USER, self._server.password, self._server.check_running)
            resources.callback(self._nats.close)
            self._nats.listen(BEATS, self._hear)
            for job in (self._beat, self._join):
                thread = threading.Thread(target=self.run, args=(job,), name=f"space{job.__name__}", daemon=True)
                thread.start()
                resources.callback(thread.join)
            self._resources = resources.pop_all()

    def journal(self, partition: int) -> JetStreamJournal:
        return JetStreamJournal(self._stream(partition), self.roster.has_room)

    def announce(self) -> None:
        """Beat now, since `roster.mine` has changed."""
        self._changed.set()

    def leave(self) -> None:
        """Give up every partition, and take no other."""
        self.roster.mine.leaving = True
        self.announce()

    def close(self) -> None:
        self._closed = True
        self.leave()
        self._resources.close()

    def _stream(self, partition: int) -> Stream:
        return Stream(self._nats, f"partition{partition}", self.roster.in_majority)

    def run(self, job: Callable[[], None]) -> None:
        """The body of a thread without which the node cannot go on."""
        try:
            job()
        except SpaceError as error:
            self.failure = error
        except Exception as error:
            log.exception("the node has failed")
            self.failure = SpaceError(f"the node cannot go on: {error}")

    def _beat(self) -> None:
        mine, closed, present = self.roster.mine, False, {self.roster.mine.node}
        while not closed:
            self._changed.wait(BEAT_SECONDS)
            self._changed.clear()
            closed = self._closed
            self._server.check_running()
            mine.has_room = shutil.disk_usage(self._directory).free > DISK_RESERVE_BYTES
            self._nats.announce(BEATS, msgpack.encode(mine))
            before, present = present, set(self.roster.beats())
            for node in before ^ present:
                log.info("the node %s is %s", mine.layout.nodes[node], "here" if node in present else "gone")

    def _hear(self, data: bytes) -> None:
        try:
            beat = msgpack.decode(data, type=Beat)
        except DecodeError as error:
            log.warning("ignoring a heartbeat that cannot be read: %s", error)
            return
        mine = self.roster.mine
        if beat.layout == mine.layout:
            self.roster.hear(beat)
        elif beat.layout not in self._strangers:
            self._strangers.add(beat.layout)
            message = f"the node {beat.layout.nodes[beat.node]} has {beat.layout}, and this one {mine.layout}"
            if beat.formed and not mine.formed:
                self.failure = Conflict(message)
            else:
                log.error("%s", message)

    def _join(self) -> None:
        mine = self.roster.mine
        if not mine.formed:
            log.info("a new cluster starts once all its nodes are here, with the same token and certificates")
        while not mine.formed and not self._closed:
            if any(beat.formed for beat in self.roster.beats().values()):
                self._check_not_restoring()
            elif not (self.roster.founder() == mine.node and self._found()):
                time.sleep(BEAT_SECONDS / 5)
                continue
            self._enter(Stage.FORMED)
            mine.formed = True
            self.announce()

    def _found(self) -> bool:
        partitions = range(self.roster.layout.partitions)
        try:
            for partition in partitions:
                self._stream(partition).create()
        except Deposed as error:
            log.warning("%s", error)
            return False
        if self._restore:
            self._enter(Stage.RESTORING)
            self._restore([self.journal(partition) for partition in partitions])
        return True

    def _enter(self, stage: Stage) -> None:
        self._membership.stage = stage
        self._membership.save(self._directory)

    def _check_not_restoring(self) -> None:
        if self._restore:
            raise Conflict("the cluster already holds a space; --restore is for one node of a new cluster")
