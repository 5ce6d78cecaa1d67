"""Who should own which partition, judged from the nodes' heartbeats. No I/O.

This is only a hint. The journal decides who the owner is, so a wrong or stale view costs time and never data.
"""

import time
from math import inf
from typing import NamedTuple

from msgspec import Struct

from space.cluster.nodes.layout import NODES, Layout
from space.partition.partition import Clock

BEAT_SECONDS = 0.5
SILENCE_SECONDS = 3.0
"""A node that has not been heard for this long is taken for lost."""
SETTLE_SECONDS = 3 * BEAT_SECONDS
"""Two nodes may disagree about the third for this long, merely because one has noticed a change first."""
DEFERENCE_SECONDS = 1.0
"""How long a standby that has only just caught up waits for a better choice to do the same."""


class Heartbeat(Struct):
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
    """Its link to one node has failed, while the third reaches both. So only that one should own anything."""
    epochs: dict[int, int] = {}
    """The partitions that it owns."""
    ends: dict[int, int] = {}
    """How far it has written their journals."""
    warm: set[int] = set()
    """Those that it has followed to the end, and could serve at once."""
    votes: bool = True
    """Its nats-server has its copy of the streams open."""
    damage: str = ""
    """What is wrong with that copy."""
    stored: list[int] = []
    """How far that copy of each partition's journal has been seen to go."""
    memory_ceiling: float = inf


class Owner(NamedTuple):
    epoch: int
    node: int


class Roster:
    """Any thread may ask. One calls `hear`, one `reflect`, and a partition's own thread sets its part of `mine`."""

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

    def hear(self, beat: Heartbeat, wall: float) -> bool:
        """`wall` is the sender's time. True if the beat says something new."""
        if beat.node == self.mine.node:
            return False
        now, before = self._clock(), self.beats()
        if len(before) == 1:
            self._alone_until = now
        self._leads_over_nodes[beat.node] = lead = self._wall() - wall
        for partition, epoch in beat.epochs.items():
            if epoch >= self._clock_leads.get(partition, (0,))[0]:
                self._clock_leads[partition] = epoch, lead
        self._heard[beat.node] = now, beat
        self._lives[beat.life] = now
        return before.get(beat.node) != beat

    def reflect(self) -> None:
        """Before each of its own beats: bring what this node says of its links up to date."""
        now = self._clock()
        self._left_out_since = min(self._left_out_since, now) if self._left_out() else inf
        self.mine.hears = set(self.beats())
        self.mine.sidelined = now - self._left_out_since >= SETTLE_SECONDS

    def set_warm(self, partition: int, warm: bool) -> bool:
        """True if that is a change."""
        if changed := warm != (partition in self.mine.warm):
            self._warm_since[partition] = self._clock()
            self.mine.warm ^= {partition}
        return changed

    def take(self, partition: int, epoch: int) -> float:
        """Gives how far this node's clock is ahead of the last owner's. A beat's delay can only make it seem more.

        If no owner has been heard, as when all nodes have restarted, the slowest clock is taken for the owner's.
        """
        lead = self._clock_leads.get(partition, (0, max([0.0, *self._leads_over_nodes.copy().values()])))[1]
        self._clock_leads[partition] = epoch, 0.0
        self.mine.epochs[partition] = epoch
        return lead

    def beats(self) -> dict[int, Heartbeat]:
        since = self._clock() - SILENCE_SECONDS
        return {node: beat for node, (at, beat) in self._heard.copy().items() if at > since} | {
            self.mine.node: self.mine
        }

    def silence_of(self, life: bytes) -> float:
        return 0.0 if life == self.mine.life else self._clock() - self._lives.setdefault(life, self._clock())

    def in_majority(self) -> bool:
        return not self.mine.leaving and 2 * sum(not beat.leaving for beat in self.beats().values()) > NODES

    def serving(self) -> bool:
        return all(self.owner(partition) for partition in range(self.layout.partitions))

    def eligible(self) -> bool:
        return self.in_majority() and not self.mine.sidelined

    def is_bridge(self) -> bool:
        """Both others reach this node, and not each other."""
        return not self.mine.leaving and sum(beat.sidelined for beat in self.beats().values()) == NODES - 1

    def may_store(self) -> bool:
        """For a node with an empty disk, whose vote could elect a replica that lacks what has been acknowledged."""
        beats = self.beats()
        return len(beats) == NODES and (self.serving() or not any(beat.formed for beat in beats.values()))

    def others_are_sound(self) -> bool:
        """Both are here, and vote with copies in which they have found no damage."""
        return self._soundness_of_others() == [True] * (NODES - 1)

    def another_is_unsound(self) -> bool:
        """Both are here, and one has no sound copy. So this node's cannot be replaced."""
        return len(sound := self._soundness_of_others()) == NODES - 1 and not all(sound)

    def _soundness_of_others(self) -> list[bool]:
        others = [beat for beat in self.beats().values() if beat is not self.mine and not beat.leaving]
        return [beat.votes and not beat.damage for beat in others]

    def all_linked(self) -> bool:
        return len(self.mine.hears) == NODES and all(len(beat.hears) == NODES for beat in self.beats().values())

    def stored(self, partition: int) -> int:
        """The journal has had at least this many messages."""
        return max((beat.stored[partition] for beat in self.beats().values() if beat.stored), default=0)

    def memory_ceiling(self) -> float:
        """The lowest of the nodes', absent ones included, since any node may come to hold every partition."""
        return min([self.mine.memory_ceiling, *(beat.memory_ceiling for _, beat in self._heard.copy().values())])

    def has_room(self) -> bool:
        """Every node stores every partition."""
        return all(beat.has_room for beat in self.beats().values())

    def founder(self) -> int | None:
        """Who creates the streams. Nobody does before all are heard, as any one might know that they exist."""
        beats = self.beats()
        if len(beats) < NODES or any(beat.formed for beat in beats.values()):
            return None
        return min(beats, key=lambda node: (not beats[node].restores, node))

    def owner(self, partition: int) -> Owner | None:
        if not self.in_majority():
            return None
        epochs = [(beat.epochs.get(partition), node) for node, beat in self.beats().items()]
        return max((Owner(epoch, node) for epoch, node in epochs if epoch), default=None)

    def end(self, partition: int) -> int:
        return max(beat.ends.get(partition, 0) for beat in self.beats().values())

    def standbys(self, partition: int) -> list[int]:
        beats = self.beats()
        return [node for node in self._candidates(partition, beats) if partition in beats[node].warm]

    def should_follow(self, partition: int) -> bool:
        return self.in_majority() and self.mine.node in self._candidates(partition, self.beats())[:2]

    def should_claim(self, partition: int) -> bool:
        if not self.eligible() or self.owner(partition) or self._outranked(partition) or self._left_out():
            return False
        now, beats = self._clock(), self.beats()
        # A node that has just found the others may not have heard the owner yet.
        informed = len(beats) == NODES or now > self._alone_until + SILENCE_SECONDS
        first_choice = self._candidates(partition, beats)[:1] == [self.mine.node]
        return informed and (first_choice or now > self._warm_since.get(partition, -inf) + DEFERENCE_SECONDS)

    def should_keep(self, partition: int) -> bool:
        owner = self.owner(partition)
        return owner is not None and owner.node == self.mine.node and not self._outranked(partition)

    def _left_out(self) -> bool:
        """Another node hears one that this one does not, which may well be serving still."""
        beats = self.beats()
        return any(beat.hears - beats.keys() for node, beat in beats.items() if node != self.mine.node)

    def _candidates(self, partition: int, beats: dict[int, Heartbeat]) -> list[int]:
        willing = {node for node, beat in beats.items() if not (beat.leaving or beat.sidelined)}
        return [node for node in self.layout.preference(partition) if node in willing]

    def _outranked(self, partition: int) -> bool:
        rank = self.layout.preference(partition).index
        return any(self.mine.sidelined or rank(node) < rank(self.mine.node) for node in self.standbys(partition))
