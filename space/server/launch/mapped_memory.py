"""The memory that one machine's partitions share: the last seq, a digest of each one's types, and version counters.

One counter gives write order across partitions, whether a write came through the router or not. Nothing here outlasts
the server: each partition recovers its own last seq from its journal, and reserves from there before it serves.
"""

import mmap
import tempfile
from collections.abc import MutableSequence
from fcntl import LOCK_EX, LOCK_UN, lockf
from typing import IO, cast

from space.cluster.participant.version_counters import COUNTERS
from space.cluster.placement import Place

WORD_BYTES = 8


def create_shared_memory(partitions: int) -> IO[bytes]:
    """A nameless file, for the partitions' processes to inherit."""
    file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (its caller closes it)
    file.write(bytes(WORD_BYTES * (1 + partitions + partitions * COUNTERS)))
    return file


def _words(descriptor: int) -> memoryview:
    return memoryview(mmap.mmap(descriptor, 0)).cast("q")


def all_counters(descriptor: int, partitions: int) -> MutableSequence[int]:
    """The version counters of all the partitions, one partition after another."""
    return cast(MutableSequence[int], _words(descriptor)[1 + partitions :])


class MappedMemory:
    """A partition's `SharedMemory`, in a mapped file whose lock ends with the process that holds it."""

    def __init__(self, descriptor: int, place: Place) -> None:
        self._descriptor = descriptor
        self._place = place
        words = _words(descriptor)
        self._last_seq, self._digests = words[:1], words[1 : 1 + place.partitions]
        self.counters = all_counters(descriptor, place.partitions)[place.partition * COUNTERS :][:COUNTERS]

    def reserve(self, first: int, count: int, remainder: int | None = None) -> int:
        lockf(self._descriptor, LOCK_EX)
        try:
            first = max(first, self._last_seq[0] + 1)
            if remainder is not None:
                first += (remainder - first) % self._place.partitions
            self._last_seq[0] = first + count - 1
        finally:
            lockf(self._descriptor, LOCK_UN)
        return first

    def declare(self, digest: int) -> None:
        self._digests[self._place.partition] = digest

    def unanimous(self) -> bool:
        return len(set(self._digests)) == 1
