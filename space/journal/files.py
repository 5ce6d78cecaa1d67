"""The files beside a journal's database: its write-ahead log, the high-water mark, the boot mark and the reserve."""

import os
import shutil
import struct
import sys
import time
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import psutil

from space.system.disk import flush
from space.wire import limits
from space.wire.errors import StorageError

MARK = struct.Struct("<qq")
"""A record's number and its complement."""
BOOT_MARK = struct.Struct("<16sq")
NO_BOOT = bytes(16)
BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
RESERVE_SLACK_BYTES = 4 * limits.MIB
"""Room that must remain beside the reserve, or a full disk would take back the reserve that it had just released."""
RESERVE_RETRY_SECONDS = 0.25


def _open_private(path: Path) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o600)


class _OpenFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = _open_private(path)

    def close(self) -> None:
        os.close(self._file)


class WriteAheadLog(_OpenFile):
    """Our own descriptor of SQLite's write-ahead log, for what SQLite has no call for."""

    _flush_failed = False

    def size(self) -> int:
        return os.fstat(self._file).st_size

    def grow_to(self, size: int) -> None:
        """Pad the log with zeros, which SQLite ignores: a flush that grows a file costs several that overwrite."""
        end = self.size()
        with suppress(OSError):
            os.pwrite(self._file, bytes(max(0, size - end)), end)

    def flush(self, has_unflushed_records: bool) -> None:
        # Linux marks the pages of a failed flush as clean, so the next flush would succeed without storing them.
        if self._flush_failed and has_unflushed_records:
            for offset in range(0, self.size(), limits.MIB):
                os.pwrite(self._file, os.pread(self._file, limits.MIB, offset), offset)
        self._flush_failed = True
        flush(self._file)
        self._flush_failed = False

    def error_of_write(self, offset: int, length: int) -> OSError | None:
        """Try a write at or beyond the end. SQLite has one error for a quota, a file size limit and a failing disk."""
        end = self.size()
        try:
            try:
                os.pwrite(self._file, b"\0", max(end, offset) + length)
            finally:
                os.ftruncate(self._file, end)
        except OSError as error:
            return error
        return None


class HighWaterMark(_OpenFile):
    """A file with the number of the last record known to be flushed.

    SQLite takes a damaged write-ahead log for one that a crash cut short, and drops its tail in silence. The mark tells
    the two apart. It is never flushed itself: after a power cut it may be too low, but never too high.
    """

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


def boot_id() -> bytes:
    """An id that differs from machine to machine, and after each boot. Only Linux has a file for it."""
    text = BOOT_ID.read_text() if BOOT_ID.exists() else f"{os.uname().nodename} {psutil.boot_time()}"
    return sha256(text.encode()).digest()[: len(NO_BOOT)]


class BootMark(_OpenFile):
    """Names the boot whose page cache may hold a journal's unflushed records. Under any other boot, they are lost."""

    def __init__(self, path: Path, last: int) -> None:
        """`last` is the number of the journal's last record."""
        super().__init__(path)
        self._stored = os.pread(self._file, BOOT_MARK.size, 0)
        self.known = len(self._stored) == BOOT_MARK.size
        boot, cut_after = BOOT_MARK.unpack(self._stored) if self.known else (NO_BOOT, -1)
        self.cut_after: int = cut_after if boot in (NO_BOOT, boot_id()) else last
        """The last record before the latest loss. It is stored, in case nothing is appended before the next start."""

    def write(self, may_hold_unflushed: bool) -> None:
        content = BOOT_MARK.pack(boot_id() if may_hold_unflushed else NO_BOOT, self.cut_after)
        if content != self._stored:
            try:
                os.pwrite(self._file, content, 0)
                flush(self._file)
                self._stored = content
            except OSError:  # A full disk must still open, to be drained. No mark is better than a false one.
                os.ftruncate(self._file, 0)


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
        with open(_open_private(self._path), "wb") as file:
            if sys.platform == "darwin":
                file.write(bytes(limits.DISK_RESERVE_BYTES))
            else:
                os.posix_fallocate(file.fileno(), 0, limits.DISK_RESERVE_BYTES)
