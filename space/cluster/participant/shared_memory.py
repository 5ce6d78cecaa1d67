"""What the partitions of one machine share, and the write order that follows from it."""

from collections.abc import MutableSequence
from typing import Protocol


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
