"""A journal in a replicated JetStream stream, which many may follow and one may write.

Every message is stored at the place after the last that its writer knows of, or not at all, and one is in flight at a
time. So whoever stores an epoch message has read all that came before, and no earlier writer can store anything again.
A record is one message, or several if it is long; one that an epoch interrupts was never committed. Each message
continues the checksum of the one before, and says where replay starts.
"""

import secrets
import struct
from array import array
from collections import deque
from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import NamedTuple
from zlib import crc32

from space.journal import Deposed, unknown_format
from space.journal.streams import Stream
from space.wire.errors import StorageError
from space.wire.limits import KIB, MIB

FORMAT_VERSION = 1
PART_BYTES = 512 * KIB
"""Still under NATS's limit of 1 MiB when it is read back in base64."""
READ_AHEAD = 32
PURGE_BYTES = 64 * MIB
"""A stream takes no message during a purge, so a long one is cut into slices of about this size."""
PURGE_PAUSE_SECONDS = 0.02
CHECKSUM = struct.Struct(">I")
HEADER = struct.Struct(">BBQQIQQI")


class MessageKind(IntEnum):
    """What a message in the stream is: a new writer's claim, part of a record, or a trim."""

    EPOCH = 0
    PART = 1
    TRIM = 2


class MessageHeader(NamedTuple):
    """The fields that open every message in the stream."""

    format: int
    kind: int
    writer: int
    """Random, so that two writers never make the same message."""
    committed: int
    """The number of the last whole record before this message."""
    parts_left: int
    first: int
    """The number of the record at which replay starts. `first_seq` is its place in the stream."""
    first_seq: int
    checksum_before: int


class Overtaken(StorageError):
    """What a follower was about to read has been trimmed and purged. The follower must `rewind`."""


class Damaged(StorageError):
    """The copy that answered a read has lost a message. The next `follow` asks for that message again."""


def header_of(message: bytes | memoryview) -> MessageHeader | None:
    """A message's header, or None if the message fails its checksum."""
    content = memoryview(message)[: -CHECKSUM.size]
    if len(content) < HEADER.size or message[-CHECKSUM.size :] != CHECKSUM.pack(crc32(content)):
        return None
    return MessageHeader(*HEADER.unpack_from(content))


class JetStreamJournal:
    """A node's handle on a replicated journal, as a follower or as the only writer.

    Become the writer with `replay`, or with `follow` and then `claim`. Any failure to write ends that role.
    """

    durable = True

    def __init__(self, stream: Stream, has_room: Callable[[], bool] = lambda: True) -> None:
        self._stream = stream
        self.has_room = has_room
        self.epoch = 0
        """While this is the writer: the place of its epoch message, which is greater for each new writer."""
        self._writer = 0
        self._seen = self._purged = self._purgeable = 0
        self.rewind()

    def rewind(self) -> None:
        """Make the next `follow` start from the last trim."""
        self.end = 0
        """The place of the last message that this journal has read or written."""
        self._committed = self._checksum = 0
        self._first = self._first_seq = 1
        self._starts = array("Q")  # of the records from `_first` on
        self._parts: list[bytes] = []
        self._slice_ends: deque[int] = deque()
        self._slice_bytes = 0

    def follow(self) -> Iterator[tuple[int, bytes]]:
        """The records that have been committed since the last call."""
        end, message = self._stream.last() or (0, b"")
        if end <= self.end:
            return
        last = self._parse(end, message)[0]
        cold = self.end == 0
        if cold:
            self._first, self._first_seq, self.end = last.first, last.first_seq, last.first_seq - 1
            self._committed = last.first - 1
        while self.end < end:
            seqs = range(self.end + 1, min(self.end + READ_AHEAD, end) + 1)
            try:
                messages = self._stream.read(seqs)
                if cold and messages[0] is not None:
                    self._checksum, cold = self._parse(seqs[0], messages[0])[0].checksum_before, False
            finally:
                if cold:
                    self.rewind()
            for seq, found in zip(seqs, messages):
                if found is None:
                    raise self._missing(seq)
                header, body, checksum = self._parse(seq, found)
                if header.checksum_before != self._checksum or header.committed != self._committed:
                    raise self._damaged(seq, "does not continue the one before")
                if (record := self._advance(header, body, checksum)) is not None:
                    yield self._committed, record

    def claim(self, known_end: int = 0) -> bool:
        """Depose the writer and take its place. False if there is more to follow first.

        `known_end` is a message that some copy was seen to have, before the last `follow`.
        """
        if self.end < (seen := max(self._seen, known_end)):
            raise Damaged(f"the stream {self._stream.name} ends at message {self.end}, and once had {seen}")
        self.epoch, self._writer = 0, secrets.randbits(64)
        if self._put(self._header(MessageKind.EPOCH)):
            self.epoch = self.end
        return bool(self.epoch)

    def replay(self) -> Iterator[tuple[int, bytes]]:
        was_writer, end = self._writer != 0, self.end
        self.rewind()
        yield from self.follow()
        if was_writer:
            # A deposed writer must not take over here: its caller would rerun what a later writer may have run.
            if not self.epoch or self.end != end:
                raise self._deposed()
            return
        while not self.claim():
            yield from self.follow()

    def append(self, record: bytes) -> int:
        parts = max(1, -(-len(record) // PART_BYTES))
        for part in range(parts):
            header = self._header(MessageKind.PART, parts - part - 1)
            self._write(header, record[part * PART_BYTES : (part + 1) * PART_BYTES])
        return self._committed

    def trim(self, first: int) -> None:
        first = min(first, self._committed + 1)
        if first > self._first:
            first_seq = self._starts[first - self._first] if first <= self._committed else self.end + 1
            self._write(self._header(MessageKind.TRIM)._replace(first=first, first_seq=first_seq))

    def may_have_lost(self, since: float) -> bool:
        return False

    def maintain(self) -> float | None:
        """Purges only up to the trim before the last, which leaves followers time to read on."""
        if self.epoch and self._purgeable > self._purged:
            ends = self._slice_ends
            self._purged = ends.popleft() if ends and ends[0] < self._purgeable else self._purgeable
            self._stream.purge_before(self._purged)
            return PURGE_PAUSE_SECONDS if self._purged < self._purgeable else None
        return None

    def close(self) -> None:
        self.epoch = 0

    def _header(self, kind: MessageKind, parts_left: int = 0) -> MessageHeader:
        start = self._first, self._first_seq
        return MessageHeader(FORMAT_VERSION, kind, self._writer, self._committed, parts_left, *start, self._checksum)

    def _write(self, header: MessageHeader, body: bytes = b"") -> None:
        epoch, self.epoch = self.epoch, 0  # The epoch stays 0 after any exception: the message may yet be stored.
        if not (epoch and self._put(header, body)):
            raise self._deposed()
        self.epoch = epoch

    def _put(self, header: MessageHeader, body: bytes = b"") -> bool:
        content = HEADER.pack(*header) + body
        checksum = crc32(content)
        stored = self._stream.put(self.end + 1, content + CHECKSUM.pack(checksum))
        if stored:
            self._advance(header, body, checksum)
        return stored

    def _advance(self, header: MessageHeader, body: bytes, checksum: int) -> bytes | None:
        """Move past a message. Gives the record that it completes."""
        self.end += 1
        self._seen, self._checksum = max(self._seen, self.end), checksum
        self._slice_bytes += len(body)
        if self._slice_bytes >= PURGE_BYTES:
            self._slice_ends.append(self.end)
            self._slice_bytes = 0
        if header.first > self._first:
            while self._slice_ends and self._slice_ends[0] <= self._purgeable:  # A follower purges nothing itself.
                self._slice_ends.popleft()
            del self._starts[: header.first - self._first]
            self._purgeable, self._first, self._first_seq = self._first_seq, header.first, header.first_seq
        if header.kind != MessageKind.PART:
            self._parts = []
            return None
        self._parts.append(body)
        if header.parts_left:
            return None
        parts, self._parts = self._parts, []
        self._committed += 1
        self._starts.append(self.end - len(parts) + 1)
        return b"".join(parts)

    def _parse(self, seq: int, message: bytes) -> tuple[MessageHeader, bytes, int]:
        if (header := header_of(message)) is None:
            raise self._damaged(seq, "is damaged")
        if header.format != FORMAT_VERSION:
            raise unknown_format(self._stream.name, header.format, FORMAT_VERSION)
        return header, message[HEADER.size : -CHECKSUM.size], CHECKSUM.unpack(message[-CHECKSUM.size :])[0]

    def _missing(self, seq: int) -> StorageError:
        if (last := self._stream.last()) and self._parse(*last)[0].first_seq > seq:
            return Overtaken(f"{self._stream.name} was trimmed faster than it was read")
        return self._damaged(seq, "is missing")

    def _damaged(self, seq: int, how: str) -> StorageError:
        return Damaged(f"message {seq} of the stream {self._stream.name} {how}")

    def _deposed(self) -> Deposed:
        self.epoch = 0
        return Deposed(f"another node has taken over {self._stream.name}")
