"""Who should own which partition, judged from the nodes' heartbeats. No I/O.

This is only a hint. The journal decides who the owner is, so a wrong or stale view costs time and never data.
"""

import time
from math import inf
from typing import NamedTuple

from msgspec import Struct

from space.cluster.nodes.layout import NODES, Layout
from space.partition.partition import Clock

HEARTBEAT_SECONDS = 0.5
SILENCE_SECONDS = 3.0
"""A node that has not been heard for this long is taken for lost."""
SETTLE_SECONDS = 3 * HEARTBEAT_SECONDS
"""Two nodes may disagree about the third for this long, merely because one has noticed a change first."""
DEFERENCE_SECONDS = 1.0
"""How long a standby that has only just caught up waits for a better choice to do the same."""


class Heartbeat(Struct):
    """What a node tells the others about itself, twice a second and whenever it changes."""

    layout: Layout
    node: int
    life: bytes
    """Random for each start of the node."""
    formed: bool = False
    restores: bool = False
    leaving: bool = False
    has_room: bool = True
    hears: set[int] = set()
    sidelined: bool = False
    """The node's link to another has failed, while the third reaches both. So only the third should own anything."""
    epochs: dict[int, int] = {}
    """The epoch of each partition that the node owns."""
    ends: dict[int, int] = {}
    """How far the node has written those partitions' journals."""
    warm: set[int] = set()
    """The partitions that the node has followed to the end, and could serve at once."""
    votes: bool = True
    """The node's nats-server has its copy of the streams open."""
    damage: str = ""
    """What is wrong with that copy."""
    stored: list[int] = []
    """How far that copy of each partition's journal has been seen to go."""
    memory_ceiling: float = inf


class Owner(NamedTuple):
    """The node that claims a partition. Of two claims, the one with the later epoch wins."""

    epoch: int
    node: int


class ClusterView:
    """A node's view of the cluster, from its own heartbeat and the latest of the others.

    Any thread may ask. One calls `hear`, one `update_links`, and a partition's own thread sets its part of `mine`.
    """

    def __init__(self, mine: Heartbeat, clock: Clock | None = None) -> None:
        self.mine = mine
        self.layout = mine.layout
        self._clock, self._wall = (clock or time).monotonic, (clock or time).time
        self._heard: dict[int, tuple[float, Heartbeat]] = {}
        self._lives: dict[bytes, float] = {}
        self._alone_until, self._left_out_since = -inf, inf
        self._warm_since: dict[int, float] = {}
        self._clock_leads: dict[int, tuple[int, float]] = {}
        """For each partition: the latest epoch heard of, and how far this node's clock is ahead of its owner's."""
        self._leads_over_nodes: dict[int, float] = {}

    def hear(self, heartbeat: Heartbeat, wall: float) -> bool:
        """`wall` is the sender's time. True if the heartbeat says something new."""
        if heartbeat.node == self.mine.node:
            return False
        now, before = self._clock(), self.heartbeats()
        if len(before) == 1:
            self._alone_until = now
        self._leads_over_nodes[heartbeat.node] = lead = self._wall() - wall
        for partition, epoch in heartbeat.epochs.items():
            if epoch >= self._clock_leads.get(partition, (0,))[0]:
                self._clock_leads[partition] = epoch, lead
        self._heard[heartbeat.node] = now, heartbeat
        self._lives[heartbeat.life] = now
        return before.get(heartbeat.node) != heartbeat

    def update_links(self) -> None:
        """Bring what this node says of its links up to date, before each of its heartbeats."""
        now = self._clock()
        self._left_out_since = min(self._left_out_since, now) if self._left_out() else inf
        self.mine.hears = set(self.heartbeats())
        self.mine.sidelined = now - self._left_out_since >= SETTLE_SECONDS

    def set_warm(self, partition: int, warm: bool) -> bool:
        """Say whether this node could serve a partition at once. True if that is a change."""
        if changed := warm != (partition in self.mine.warm):
            self._warm_since[partition] = self._clock()
            self.mine.warm ^= {partition}
        return changed

    def took_over(self, partition: int, epoch: int) -> float:
        """Record that this node owns a partition. Gives how far its clock is ahead of the last owner's.

        A heartbeat's delay can only make that seem more. If no owner has been heard, as when all nodes have restarted,
        the slowest clock is taken for the owner's.
        """
        lead = self._clock_leads.get(partition, (0, max([0.0, *self._leads_over_nodes.copy().values()])))[1]
        self._clock_leads[partition] = epoch, 0.0
        self.mine.epochs[partition] = epoch
        return lead

    def heartbeats(self) -> dict[int, Heartbeat]:
        since = self._clock() - SILENCE_SECONDS
        recent = {node: heartbeat for node, (at, heartbeat) in self._heard.copy().items() if at > since}
        return recent | {self.mine.node: self.mine}

    def present(self) -> list[Heartbeat]:
        """The heartbeats of the nodes that are here, this one included."""
        return list(self.heartbeats().values())

    def any_formed(self) -> bool:
        return any(node.formed for node in self.present())

    def silence_of(self, life: bytes) -> float:
        return 0.0 if life == self.mine.life else self._clock() - self._lives.setdefault(life, self._clock())

    def in_majority(self) -> bool:
        return not self.mine.leaving and 2 * sum(not node.leaving for node in self.present()) > NODES

    def serving(self) -> bool:
        return all(self.owner(partition) for partition in range(self.layout.partitions))

    def eligible(self) -> bool:
        return self.in_majority() and not self.mine.sidelined

    def is_bridge(self) -> bool:
        """Whether both others reach this node, and not each other."""
        return not self.mine.leaving and sum(node.sidelined for node in self.present()) == NODES - 1

    def may_store(self) -> bool:
        """Whether a node with an empty disk may vote, although it could elect a copy that lacks acknowledged data."""
        present = self.present()
        return len(present) == NODES and (self.serving() or not any(node.formed for node in present))

    def others_are_sound(self) -> bool:
        """Whether both others are here, and vote with copies in which they have found no damage."""
        return self._soundness_of_others() == [True] * (NODES - 1)

    def another_is_unsound(self) -> bool:
        """Whether both others are here and one has no sound copy, so that this node's cannot be replaced."""
        return len(sound := self._soundness_of_others()) == NODES - 1 and not all(sound)

    def _soundness_of_others(self) -> list[bool]:
        return [node.votes and not node.damage for node in self.present() if node is not self.mine and not node.leaving]

    def all_linked(self) -> bool:
        return all(len(node.hears) == NODES for node in self.present())

    def stored(self, partition: int) -> int:
        """The furthest that any node has seen its copy of a partition's journal go."""
        return max((node.stored[partition] for node in self.present() if node.stored), default=0)

    def memory_ceiling(self) -> float:
        """The lowest of the nodes', absent ones included, since any node may come to hold every partition."""
        return min([self.mine.memory_ceiling, *(node.memory_ceiling for _, node in self._heard.copy().values())])

    def has_room(self) -> bool:
        """Whether every node's disk has room, since each stores every partition."""
        return all(node.has_room for node in self.present())

    def founder(self) -> int | None:
        """Who creates the streams. Nobody does before all are heard, as any one might know that they exist."""
        heartbeats = self.heartbeats()
        if len(heartbeats) < NODES or any(heartbeat.formed for heartbeat in heartbeats.values()):
            return None
        return min(heartbeats, key=lambda node: (not heartbeats[node].restores, node))

    def owner(self, partition: int) -> Owner | None:
        if not self.in_majority():
            return None
        epochs = [(heartbeat.epochs.get(partition), node) for node, heartbeat in self.heartbeats().items()]
        return max((Owner(epoch, node) for epoch, node in epochs if epoch), default=None)

    def end(self, partition: int) -> int:
        return max(node.ends.get(partition, 0) for node in self.present())

    def standbys(self, partition: int) -> list[int]:
        heartbeats = self.heartbeats()
        return [node for node in self._candidates(partition, heartbeats) if partition in heartbeats[node].warm]

    def should_follow(self, partition: int) -> bool:
        return self.in_majority() and self.mine.node in self._candidates(partition, self.heartbeats())[:2]

    def should_claim(self, partition: int) -> bool:
        if not self.eligible() or self.owner(partition) or self._outranked(partition) or self._left_out():
            return False
        now, heartbeats = self._clock(), self.heartbeats()
        # A node that has just found the others may not have heard the owner yet.
        informed = len(heartbeats) == NODES or now > self._alone_until + SILENCE_SECONDS
        first_choice = self._candidates(partition, heartbeats)[:1] == [self.mine.node]
        return informed and (first_choice or now > self._warm_since.get(partition, -inf) + DEFERENCE_SECONDS)

    def should_keep(self, partition: int) -> bool:
        owner = self.owner(partition)
        return owner is not None and owner.node == self.mine.node and not self._outranked(partition)

    def _left_out(self) -> bool:
        """Whether another node hears one that this one does not, which may well be serving still."""
        heartbeats = self.heartbeats()
        return any(node.hears - heartbeats.keys() for node in heartbeats.values() if node is not self.mine)

    def _candidates(self, partition: int, heartbeats: dict[int, Heartbeat]) -> list[int]:
        willing = {node for node, heartbeat in heartbeats.items() if not (heartbeat.leaving or heartbeat.sidelined)}
        return [node for node in self.layout.preference(partition) if node in willing]

    def _outranked(self, partition: int) -> bool:
        rank = self.layout.preference(partition).index
        return any(self.mine.sidelined or rank(node) < rank(self.mine.node) for node in self.standbys(partition))
