"""The two small files that stand beside a journal's database: the high-water mark and the disk reserve."""

import os
import shutil
import struct
import sys
import time
from contextlib import suppress
from pathlib import Path

from space.wire import limits
from space.wire.errors import StorageError

MARK = struct.Struct("<qq")
"""A record's number and its complement."""
RESERVE_SLACK_BYTES = 4 * limits.MIB
"""Room that must remain beside the reserve, or a full disk would take back the reserve that it had just released."""
RESERVE_RETRY_SECONDS = 0.25


def open_private(path: Path) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o600)


class HighWaterMark:
    """The number of the last record known to be flushed.

    SQLite takes a damaged write-ahead log for one that a crash cut short, and drops its tail in silence. The mark tells
    the two apart. It is never flushed itself: after a power cut it may be too low, but never too high.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = open_private(path)

    def read(self) -> int:
        stored = os.pread(self._file, MARK.size, 0)
        if not any(stored):
            return 0
        number, complement = MARK.unpack(stored.ljust(MARK.size, b"\0"))
        if number != ~complement:
            raise StorageError(f"{self.path} is damaged. It holds no entries: delete it, and start again.")
        return int(number)

    def write(self, number: int) -> None:
        try:  # noqa: SIM105 (this runs on every commit)
            os.pwrite(self._file, MARK.pack(number, ~number), 0)
        except OSError:
            pass  # The record is committed, so its append must not fail. A mark that lags is still true.

    def close(self) -> None:
        os.close(self._file)


class Reserve:
    """Disk that is set aside, and given up when the disk fills so that the space can still be drained."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._retry_at = 0.0
        self.held = path.exists() and path.stat().st_size >= limits.DISK_RESERVE_BYTES

    def release(self) -> None:
        self.held = False
        self._retry_at = time.monotonic() + RESERVE_RETRY_SECONDS
        with suppress(OSError):
            self._path.unlink()

    def regain(self) -> bool:
        """Set the room aside if it is there. Looks at the disk a few times a second at most."""
        if not self.held and time.monotonic() >= self._retry_at:
            try:
                self.held = self.free_bytes() >= limits.DISK_RESERVE_BYTES + RESERVE_SLACK_BYTES
                if self.held:
                    self._allocate()
            except OSError:
                self.release()
            self._retry_at = time.monotonic() + RESERVE_RETRY_SECONDS
        return self.held

    def free_bytes(self) -> int:
        return shutil.disk_usage(self._path.parent).free

    def _allocate(self) -> None:
        with open(open_private(self._path), "wb") as file:
            if sys.platform == "darwin":
                file.write(bytes(limits.DISK_RESERVE_BYTES))
            else:
                os.posix_fallocate(file.fileno(), 0, limits.DISK_RESERVE_BYTES)
