"""A node's part in a cluster, short of serving: its folder, its nats-server, its heartbeat, and the founding."""

import logging
import secrets
import shutil
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache, partial
from pathlib import Path

from msgspec import DecodeError, Struct, msgpack

from space.cluster.nodes import nats_server
from space.cluster.nodes.layout import NODES, Layout, Membership, Stage, stream_name
from space.cluster.nodes.notifier import Notifier
from space.cluster.nodes.ownership import HEARTBEAT_SECONDS, ClusterView, Heartbeat
from space.cluster.nodes.repair import Repair, log_damage
from space.journal import Deposed, Journal
from space.journal.jetstream import JetStreamJournal
from space.journal.streams import Nats, Stream
from space.wire import limits
from space.wire.errors import Conflict, SpaceError

log = logging.getLogger("space.cluster")

HEARTBEATS, REPORTS = "beats", "damage"
"""The subjects on which nodes talk. They never change, so that nodes of different versions notice each other."""
LIFE_BYTES = 8
DISK_RESERVE_BYTES = 2 * limits.COMMIT_BYTES
"""JetStream stores a message twice for a while, and does not recover well from a full disk."""
PROTOCOL = 2
"""The version of all that nodes say to each other, `wire/peers.py` and `wire/coordination.py` included."""

Restore = Callable[[list[Journal]], object]


class _Announcement(Struct, array_like=True):
    """A heartbeat as it is sent. A node of protocol 1 sends only the first two fields, and cannot read three."""

    heartbeat: Heartbeat
    wall: float
    protocol: int = 1


class Node:
    """A member of a cluster, with the threads that keep it one.

    Any of them sets `failure` if the node cannot go on. `notifier` tells of that, and of any change in `view`.
    """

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
        self.view = ClusterView(Heartbeat(layout, node, secrets.token_bytes(LIFE_BYTES), formed, restore is not None))
        self.view.mine.memory_ceiling = memory_ceiling
        self.failure: SpaceError | None = None
        self.notifier = Notifier()
        self._changed = threading.Event()
        self._closed = threading.Event()
        self._log_once = cache(partial(log.error, "%s"))
        self._resources = ExitStack()
        if formed:
            self._check_not_restoring()

    def start(self, launch: Callable[[Path, bool], nats_server.NatsServer]) -> None:
        """`launch` is given a folder, and told whether the server is to store."""
        with ExitStack() as resources:
            folder = self._directory / "nats"
            self._repair = Repair(folder, partial(launch, folder), self.view, self._stream)
            resources.callback(self._repair.close)
            server = self._repair.server
            self._nats = Nats(server.url, nats_server.USER, server.password, self._repair.check_running)
            resources.callback(self._nats.close)
            self.journals = self._new_journals()
            self._nats.listen(HEARTBEATS, self._hear)
            self._nats.listen(REPORTS, lambda data: self._hear_report(*msgpack.decode(data, type=tuple[int, str])))
            for job in (self._send_heartbeats, self._join, self._bridge, self._keep_repairing):
                thread = threading.Thread(target=self.run, args=(job,), name=f"space{job.__name__}", daemon=True)
                thread.start()
                resources.callback(thread.join)
            self._resources = resources.pop_all()

    def announce(self) -> None:
        """Send a heartbeat now, since `view.mine` has changed."""
        self._changed.set()
        self.notifier.notify()

    def leave(self) -> None:
        """Give up every partition, and take no other."""
        self.view.mine.leaving = True
        self.announce()

    def close(self) -> None:
        self._closed.set()
        self.leave()
        self._resources.close()

    def stream_leader(self, partition: int) -> int | None:
        """The node whose copy answers reads."""
        with suppress(Deposed, ValueError):
            names = [nats_server.server_name(node) for node in range(NODES)]
            return names.index(self._stream(partition).leader())
        return None

    def report_damage(self, node: int, damage: str) -> None:
        """Tell a node that a read of its copy has failed."""
        self._nats.announce(REPORTS, msgpack.encode((node, damage)))
        self._hear_report(node, damage)

    def _hear_report(self, node: int, damage: str) -> None:
        if node == self.view.mine.node:
            self._repair.report(damage)

    def _new_journals(self) -> list[JetStreamJournal]:
        streams = [self._stream(partition, self.view.eligible) for partition in range(self.view.layout.partitions)]
        return [JetStreamJournal(stream, self.view.has_room) for stream in streams]

    def _stream(self, partition: int, worth_waiting: Callable[[], bool] = lambda: False) -> Stream:
        return Stream(self._nats, stream_name(partition), worth_waiting)

    def run(self, job: Callable[[], None]) -> None:
        """The body of a thread without which the node cannot go on."""
        try:
            job()
        except SpaceError as error:
            self.failure = error
        except Exception as error:
            log.exception("the node has failed")
            self.failure = SpaceError(f"the node cannot go on: {error}")
        self.notifier.notify()

    def _send_heartbeats(self) -> None:
        view, closed = self.view, False
        while not closed:
            self._changed.wait(HEARTBEAT_SECONDS)
            self._changed.clear()
            closed = self._closed.is_set()
            # A partition without an owner may be waiting on time alone.
            if self._update_heartbeat() or not view.serving():
                self.notifier.notify()
            self._nats.announce(HEARTBEATS, msgpack.encode(_Announcement(view.mine, time.time(), PROTOCOL)))

    def _keep_repairing(self) -> None:
        while not self._closed.wait(HEARTBEAT_SECONDS / 2):
            self._repair.tend()

    def _update_heartbeat(self) -> bool:
        """Bring this node's heartbeat up to date. True if its links have changed."""
        mine = self.view.mine
        heard, sidelined = mine.hears, mine.sidelined
        self.view.update_links()
        mine.has_room = shutil.disk_usage(self._directory).free > DISK_RESERVE_BYTES
        mine.ends = {partition: self.journals[partition].end for partition in list(mine.epochs)}
        for node in (heard ^ mine.hears) - {mine.node}:
            log.info("the node %s is %s", mine.layout.nodes[node], "here" if node in mine.hears else "gone")
        if mine.sidelined and not sidelined:
            log.warning("the link to one node has failed, so the node that reaches both will own every partition")
        return (heard, sidelined) != (mine.hears, mine.sidelined)

    def _hear(self, data: bytes) -> None:
        try:
            heard = msgpack.decode(data, type=_Announcement)
        except DecodeError as error:
            log.warning("ignoring a heartbeat that cannot be read: %s", error)
            return
        theirs, mine = heard.heartbeat, self.view.mine
        name = theirs.layout.nodes[theirs.node]
        if heard.protocol != PROTOCOL:
            self._log_once(
                f"the node {name} runs {'an older' if heard.protocol < PROTOCOL else 'a newer'} version of spacegrid, "
                "so it and this node ignore each other. Only two nodes of one version can serve: upgrade all three."
            )
        elif theirs.layout != mine.layout:
            message = f"the node {name} has {theirs.layout}, and this one {mine.layout}"
            if theirs.formed and not mine.formed:
                self.failure = Conflict(message)
                self.notifier.notify()
            else:
                self._log_once(message)
        else:
            before = self.view.heartbeats().get(theirs.node)
            if theirs.damage and not (before and before.damage):
                log_damage(name, theirs.damage)
            if self.view.hear(theirs, heard.wall):
                self.notifier.notify()

    def _bridge(self) -> None:
        """Lead every stream while only this node reaches both others, which would vote each other out for ever."""
        name = nats_server.server_name(self.view.mine.node)
        with self.notifier.listening((notified := threading.Event()).set):
            while not self._closed.is_set():
                notified.wait(HEARTBEAT_SECONDS if self.view.is_bridge() else None)
                notified.clear()
                if self.view.is_bridge():
                    self._repair.unseat(lambda leader: leader not in ("", name))

    def _join(self) -> None:
        mine = self.view.mine
        while not mine.formed and not self._closed.is_set():
            if self.view.any_formed():
                self._check_not_restoring()
            elif not (mine.votes and self.view.founder() == mine.node and self._found()):
                time.sleep(HEARTBEAT_SECONDS / 5)
                continue
            self._enter(Stage.FORMED)
            mine.formed = True
            self.announce()

    def _found(self) -> bool:
        try:
            for partition in range(self.view.layout.partitions):
                self._stream(partition, self.view.eligible).create()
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
