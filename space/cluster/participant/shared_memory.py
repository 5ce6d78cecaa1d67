"""What the partitions of one machine share, and the write order that follows from it."""

from collections.abc import MutableSequence
from typing import Protocol

from msgspec import structs

from space.cluster.placement import Place
from space.engine.engine import Engine
from space.engine.runtime.core import SEQS_PER_SECOND
from space.wire.peers import Clock


class SharedMemory(Protocol):
    """What the partitions of one machine share."""

    counters: MutableSequence[int]
    """This partition's own (`gauges.py`)."""

    def reserve(self, first: int, count: int, remainder: int | None = None) -> int:
        """The first of `count` seqs in a row: from `first` on, and later than any that a partition has been given.

        With `remainder`, it leaves that when divided by the number of partitions.
        """

    def declare(self, digest: int) -> None:
        """Say which types this partition knows."""

    def unanimous(self) -> bool:
        """All partitions have declared the same."""


def share_seqs(engine: Engine, place: Place, shared_memory: SharedMemory) -> None:
    """Take every seq from the common counter.

    A write's seqs lie in a row, so that they run ahead of the time no sooner than in a space with one partition.
    A lone seq may name a hold or a subscription, and its remainder must then say where that is.
    """
    core, clock = engine.core, engine.handlers[Clock]

    def reserve(count: int, remainder: int | None) -> int:
        first = shared_memory.reserve(max(core.last_seq + 1, int(core.now * SEQS_PER_SECOND)), count, remainder)
        core.last_seq = first + count - 1
        return first

    def new_seqs(count: int) -> list[int]:
        first = reserve(count, None)
        return list(range(first, first + count))

    core.new_seqs = new_seqs  # type: ignore[method-assign]
    core.new_seq = lambda: reserve(1, place.partition)  # type: ignore[method-assign]
    # A router spaces out the seqs that it has set aside, as it must in a cluster.
    engine.handlers[Clock] = lambda space, session, command: clock(
        space, session, structs.replace(command, reserve=command.reserve * place.partitions)
    )
    reserve(0, None)
