"""The framing of a backup file: a header, records under a checksum chain, and a trailer that proves it is whole."""

import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO
from zlib import crc32

from space.journal import unknown_format
from space.wire.errors import StorageError

MAGIC = b"spacegrid backup"
FORMAT_VERSION = 1
HEADER = struct.Struct(f">{len(MAGIC)}sI")
ENVELOPE = struct.Struct(">II")
"""A record's length, and the checksum of all records up to and including it."""
END = 0xFFFFFFFF
"""In place of a length, marks the trailer."""


class BackupWriter:
    """Gives the bytes of a backup file: those of each `piece` in turn, then those of `end`."""

    def __init__(self) -> None:
        self._header = HEADER.pack(MAGIC, FORMAT_VERSION)
        self._checksum = 0

    def piece(self, record: bytes) -> bytes:
        self._checksum = crc32(record, self._checksum)
        return self._frame(len(record), record)

    def end(self) -> bytes:
        return self._frame(END, b"")

    def _frame(self, length: int, record: bytes) -> bytes:
        header, self._header = self._header, b""
        return b"".join((header, ENVELOPE.pack(length, self._checksum), record))


def read_backup(path: Path | str) -> Iterator[bytes]:
    """A backup's records, verified. The file is known to be whole only once the iteration has ended."""
    try:
        with open(path, "rb") as file:
            yield from _records(file, path)
    except OSError as error:
        raise StorageError(f"cannot read the backup {path}: {error.strerror}") from None


def _records(file: BinaryIO, path: Path | str) -> Iterator[bytes]:
    header = file.read(HEADER.size)
    if len(header) < HEADER.size or not header.startswith(MAGIC):
        raise StorageError(f"{path} is not a backup. `space backup` makes one.")
    if (version := HEADER.unpack(header)[1]) != FORMAT_VERSION:
        raise unknown_format(f"the backup {path}", version, FORMAT_VERSION)
    size = os.fstat(file.fileno()).st_size
    number, chain = 1, 0

    def damaged(how: str) -> StorageError:
        return StorageError(f"the backup {path} is damaged: record {number} {how}. Use another copy, or an older one.")

    def read(length: int) -> bytes:
        if length > size - file.tell():
            raise damaged("is cut short")
        return file.read(length)

    while True:
        length, checksum = ENVELOPE.unpack(read(ENVELOPE.size))
        record = b"" if length == END else read(length)
        if checksum != (chain := crc32(record, chain)):
            raise damaged("fails its checksum")
        if length == END:
            if file.read(1):
                raise damaged("follows the end")
            return
        yield record
        number += 1
