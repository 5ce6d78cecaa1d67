"""One node's part in a cluster, short of serving: its folder, its nats-server, its heartbeat, and the founding."""

import logging
import secrets
import shutil
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from msgspec import DecodeError, msgpack

from space.cluster.nodes import nats_server
from space.cluster.nodes.layout import NODES, Layout, Membership, Stage, stream_name
from space.cluster.nodes.news import News
from space.cluster.nodes.ownership import BEAT_SECONDS, Heartbeat, Roster
from space.cluster.nodes.repair import Repair, log_damage
from space.journal import Deposed, Journal
from space.journal.jetstream import JetStreamJournal
from space.journal.streams import Nats, Stream
from space.wire import limits
from space.wire.errors import Conflict, SpaceError

log = logging.getLogger("space.cluster")

BEATS, REPORTS = "beats", "damage"
LIFE_BYTES = 8
DISK_RESERVE_BYTES = 2 * limits.COMMIT_BYTES
"""JetStream stores a message twice for a while, and does not recover well from a full disk."""

_decode_beat = msgpack.Decoder(tuple[Heartbeat, float]).decode
_decode_report = msgpack.Decoder(tuple[int, str]).decode

Restore = Callable[[list[Journal]], object]


class Node:
    """`failure` is set, from any thread, when the node cannot go on. `news` tells of that, and of any in `roster`."""

    def __init__(
        self, directory: Path, layout: Layout, node: int, restore: Restore | None, memory_ceiling: int
    ) -> None:
        self._directory, self._restore = directory, restore
        if not (stored := Membership.stored(directory)) and any(directory.rglob("journal.db")):
            raise Conflict(
                f"{directory} holds the space of a single server. Back it up, and start this node in an empty folder "
                "with --restore FILE."
            )
        self._membership = stored or Membership(layout, node)
        self._membership.check_same(layout, node, directory)
        formed = self._membership.stage == Stage.FORMED
        self.roster = Roster(Heartbeat(layout, node, secrets.token_bytes(LIFE_BYTES), formed, restore is not None))
        self.roster.mine.memory_ceiling = memory_ceiling
        self.failure: SpaceError | None = None
        self.news = News()
        self._changed = threading.Event()
        self._closed = threading.Event()
        self._strangers: set[Layout] = set()
        self._resources = ExitStack()
        if formed:
            self._check_not_restoring()

    def start(self, launch: Callable[[Path, bool], nats_server.NatsServer]) -> None:
        """`launch` is given a folder, and told whether the server is to store."""
        with ExitStack() as resources:
            folder, stream = self._directory / "nats", partial(self._stream, worth_waiting=lambda: False)
            self._repair = Repair(folder, partial(launch, folder), self.roster, stream)
            resources.callback(self._repair.close)
            server = self._repair.server
            self._nats = Nats(server.url, nats_server.USER, server.password, self._repair.check_running)
            resources.callback(self._nats.close)
            self.journals = self._new_journals()
            self._nats.listen(BEATS, self._hear)
            self._nats.listen(REPORTS, lambda data: self._hear_report(*_decode_report(data)))
            for job in (self._beat, self._join, self._bridge, self._tend):
                thread = threading.Thread(target=self.run, args=(job,), name=f"space{job.__name__}", daemon=True)
                thread.start()
                resources.callback(thread.join)
            self._resources = resources.pop_all()

    def announce(self) -> None:
        """Beat now, since `roster.mine` has changed."""
        self._changed.set()
        self.news.tell()

    def leave(self) -> None:
        """Give up every partition, and take no other."""
        self.roster.mine.leaving = True
        self.announce()

    def close(self) -> None:
        self._closed.set()
        self.leave()
        self._resources.close()

    def stream_leader(self, partition: int) -> int | None:
        """The node whose copy answers reads."""
        with suppress(Deposed, ValueError):
            names = [nats_server.server_name(node) for node in range(NODES)]
            return names.index(self._stream(partition, worth_waiting=lambda: False).leader())
        return None

    def report_damage(self, node: int, damage: str) -> None:
        """Tell a node that a read of its copy has failed."""
        self._nats.announce(REPORTS, msgpack.encode((node, damage)))
        self._hear_report(node, damage)

    def _hear_report(self, node: int, damage: str) -> None:
        if node == self.roster.mine.node:
            self._repair.report(damage)

    def _new_journals(self) -> list[JetStreamJournal]:
        partitions = range(self.roster.layout.partitions)
        return [JetStreamJournal(self._stream(partition), self.roster.has_room) for partition in partitions]

    def _stream(self, partition: int, worth_waiting: Callable[[], bool] | None = None) -> Stream:
        return Stream(self._nats, stream_name(partition), worth_waiting or self.roster.eligible)

    def run(self, job: Callable[[], None]) -> None:
        """The body of a thread without which the node cannot go on."""
        try:
            job()
        except SpaceError as error:
            self.failure = error
        except Exception as error:
            log.exception("the node has failed")
            self.failure = SpaceError(f"the node cannot go on: {error}")
        self.news.tell()

    def _beat(self) -> None:
        roster, closed = self.roster, False
        while not closed:
            self._changed.wait(BEAT_SECONDS)
            self._changed.clear()
            closed = self._closed.is_set()
            if self._take_stock() or not roster.serving():  # A partition without an owner may be waiting on time alone.
                self.news.tell()
            self._nats.announce(BEATS, msgpack.encode((roster.mine, time.time())))

    def _tend(self) -> None:
        while not self._closed.wait(BEAT_SECONDS / 2):
            self._repair.tend()

    def _take_stock(self) -> bool:
        """Bring this node's beat up to date. True if its links have changed."""
        mine = self.roster.mine
        heard, sidelined = mine.hears, mine.sidelined
        self.roster.reflect()
        mine.has_room = shutil.disk_usage(self._directory).free > DISK_RESERVE_BYTES
        mine.ends = {partition: self.journals[partition].end for partition in list(mine.epochs)}
        for node in (heard ^ mine.hears) - {mine.node}:
            log.info("the node %s is %s", mine.layout.nodes[node], "here" if node in mine.hears else "gone")
        if mine.sidelined and not sidelined:
            log.warning("the link to one node has failed, so the node that reaches both will own every partition")
        return (heard, sidelined) != (mine.hears, mine.sidelined)

    def _hear(self, data: bytes) -> None:
        try:
            beat, wall = _decode_beat(data)
        except DecodeError as error:
            log.warning("ignoring a heartbeat that cannot be read: %s", error)
            return
        mine = self.roster.mine
        if beat.layout == mine.layout:
            before = self.roster.beats().get(beat.node)
            if beat.damage and not (before and before.damage):
                log_damage(beat.layout.nodes[beat.node], beat.damage)
            if self.roster.hear(beat, wall):
                self.news.tell()
        elif beat.layout not in self._strangers:
            self._strangers.add(beat.layout)
            message = f"the node {beat.layout.nodes[beat.node]} has {beat.layout}, and this one {mine.layout}"
            if beat.formed and not mine.formed:
                self.failure = Conflict(message)
                self.news.tell()
            else:
                log.error("%s", message)

    def _bridge(self) -> None:
        """A stream's leader at one end of a failed link would be voted out by the other end, again and again."""
        name = nats_server.server_name(self.roster.mine.node)
        with self.news.heard_by((told := threading.Event()).set):
            while not self._closed.is_set():
                told.wait(BEAT_SECONDS if self.roster.is_bridge() else None)
                told.clear()
                for partition in range(self.roster.layout.partitions) if self.roster.is_bridge() else ():
                    with suppress(Deposed):
                        stream = self._stream(partition, worth_waiting=lambda: False)
                        if stream.leader() not in ("", name):
                            stream.step_down()

    def _join(self) -> None:
        mine = self.roster.mine
        while not mine.formed and not self._closed.is_set():
            if any(beat.formed for beat in self.roster.beats().values()):
                self._check_not_restoring()
            elif not (mine.votes and self.roster.founder() == mine.node and self._found()):
                time.sleep(BEAT_SECONDS / 5)
                continue
            self._enter(Stage.FORMED)
            mine.formed = True
            self.announce()

    def _found(self) -> bool:
        try:
            for partition in range(self.roster.layout.partitions):
                self._stream(partition).create()
        except Deposed as error:
            log.warning("%s", error)
            return False
        if self._restore:
            self._enter(Stage.RESTORING)
            self._restore([*self._new_journals()])
        return True

    def _enter(self, stage: Stage) -> None:
        self._membership.stage = stage
        self._membership.save(self._directory)

    def _check_not_restoring(self) -> None:
        if self._restore:
            raise Conflict("the cluster already holds a space; --restore is for one node of a new cluster")
