"""Who should own which partition, judged from the nodes' heartbeats. No I/O.

This is only a hint. The journal decides who the owner is, so a wrong or stale view costs time and never data.
"""

from collections.abc import Callable
from math import inf
from time import monotonic
from typing import NamedTuple

from msgspec import Struct

from space.cluster.nodes.layout import NODES, Layout

BEAT_SECONDS = 0.25
SILENCE_SECONDS = 3.0
"""A node that has not been heard for this long is taken for lost."""


class Beat(Struct):
    layout: Layout
    node: int
    life: bytes
    """Random for each start of the node."""
    formed: bool = False
    restores: bool = False
    leaving: bool = False
    has_room: bool = True
    epochs: dict[int, int] = {}
    """The partitions that it owns."""
    warm: set[int] = set()
    """Those that it has followed to the end, and could serve at once."""


class Owner(NamedTuple):
    epoch: int
    node: int


class Roster:
    """Any thread may ask. One thread calls `hear`, and a partition's own thread sets its part of `mine`."""

    def __init__(self, mine: Beat, clock: Callable[[], float] = monotonic) -> None:
        self.mine = mine
        self.layout = mine.layout
        self._clock = clock
        self._heard: dict[int, tuple[float, Beat]] = {}
        self._lives: dict[bytes, float] = {}
        self._alone_until = -inf

    def hear(self, beat: Beat) -> None:
        if beat.node != self.mine.node:
            now = self._clock()
            if len(self.beats()) == 1:
                self._alone_until = now
            self._heard[beat.node] = now, beat
            self._lives[beat.life] = now

    def beats(self) -> dict[int, Beat]:
        since = self._clock() - SILENCE_SECONDS
        return {node: beat for node, (at, beat) in self._heard.copy().items() if at > since} | {
            self.mine.node: self.mine
        }

    def silence_of(self, life: bytes) -> float:
        return 0.0 if life == self.mine.life else self._clock() - self._lives.setdefault(life, self._clock())

    def in_majority(self) -> bool:
        return not self.mine.leaving and 2 * sum(not beat.leaving for beat in self.beats().values()) > NODES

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

    def standbys(self, partition: int) -> list[int]:
        beats = self.beats()
        return [node for node in self._candidates(partition, beats) if partition in beats[node].warm]

    def should_follow(self, partition: int) -> bool:
        return self.in_majority() and self.mine.node in self._candidates(partition, self.beats())[:2]

    def should_claim(self, partition: int) -> bool:
        # A node that has just found the others may not have heard the owner yet.
        informed = len(self.beats()) == NODES or self._clock() > self._alone_until + SILENCE_SECONDS
        return informed and self.in_majority() and self.owner(partition) is None and not self._outranked(partition)

    def should_keep(self, partition: int) -> bool:
        owner = self.owner(partition)
        return owner is not None and owner.node == self.mine.node and not self._outranked(partition)

    def _candidates(self, partition: int, beats: dict[int, Beat]) -> list[int]:
        return [node for node in self.layout.preference(partition) if node in beats and not beats[node].leaving]

    def _outranked(self, partition: int) -> bool:
        rank = self.layout.preference(partition).index
        return any(rank(node) < rank(self.mine.node) for node in self.standbys(partition))
