"""Reads JetStream's block files, to learn which of a journal's messages this node's disk really holds.

JetStream has no call for that: it notices damage only when it happens to read a message, and then drops messages in
silence. A file that cannot be understood simply holds no messages here.
"""

import struct
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

from space.journal.jetstream import header_of

RECORD = struct.Struct("<IQqH")
"""A record's length, its number, its time and the length of its subject. JetStream's own hash ends it."""
HEADERS_LENGTH = struct.Struct("<I")
HASH_BYTES = 8
HAS_HEADERS = 1 << 31
DELETED = 3 << 62
"""In a record's number: the marks of an erased message and of a tombstone."""
REREAD_SECONDS = 600.0
"""A disk can damage a file without changing its size or its time."""


class MessageRange(NamedTuple):
    """Whole messages with consecutive numbers."""

    first: int
    last: int
    replay_from: int
    """Where the last message says that a replay of the journal starts."""


def records(data: bytes, offset: int = 0) -> Iterator[tuple[int, memoryview, int]]:
    """Each record's number, its message, and the offset of the next. Ends at the first that is cut short."""
    view = memoryview(data)
    while offset + RECORD.size + HASH_BYTES <= len(data):
        length, seq, _, subject_bytes = RECORD.unpack_from(data, offset)
        start, end = offset + RECORD.size + subject_bytes, offset + (length & ~HAS_HEADERS)
        if not start + HASH_BYTES <= end <= len(data):
            return
        if length & HAS_HEADERS:
            start += HEADERS_LENGTH.size + HEADERS_LENGTH.unpack_from(data, start)[0]
        yield seq, view[start : end - HASH_BYTES], end
        offset = end


def _extend(ranges: list[MessageRange], more: MessageRange) -> None:
    if ranges and ranges[-1].last + 1 == more.first:
        ranges[-1] = MessageRange(ranges[-1].first, more.last, more.replay_from)
    else:
        ranges.append(more)


@dataclass
class Block:
    """What is known of one block file. While the file only grows, only its new records are parsed."""

    ranges: list[MessageRange] = field(default_factory=list)
    _version: tuple[int, ...] = ()
    _read_at: float = 0.0
    _parsed_bytes: int = 0
    _checksum: int = 0

    def refresh(self, path: Path) -> None:
        status, now = path.stat(), time.monotonic()
        version = status.st_ino, status.st_size, status.st_ctime_ns
        if version == self._version and now < self._read_at + REREAD_SECONDS:
            return
        data = path.read_bytes()
        view, start = memoryview(data), self._parsed_bytes
        if crc32(view[:start]) != self._checksum:
            self.ranges, self._checksum, start = [], 0, 0
        self._version, self._read_at, self._parsed_bytes = version, now, start
        for seq, message, end in records(data, start):
            if message and not seq & DELETED:
                if (header := header_of(message)) is None:
                    break
                _extend(self.ranges, MessageRange(seq, seq, header.first_seq))
            self._parsed_bytes = end
        self._checksum = crc32(view[start : self._parsed_bytes], self._checksum)


class StreamFiles:
    """The block files of one stream, which nats-server may be writing."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._blocks: dict[Path, Block] = {}

    def ranges(self) -> list[MessageRange]:
        paths = sorted(self.folder.glob("*.blk"), key=lambda path: (len(path.name), path.name))
        known, self._blocks = self._blocks, {}
        ranges: list[MessageRange] = []
        for path in paths:
            with suppress(OSError):  # It has just been purged, or the disk cannot read it.
                (block := known.get(path) or Block()).refresh(path)
                self._blocks[path] = block
                for more in block.ranges:
                    _extend(ranges, more)
        return ranges
