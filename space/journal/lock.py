"""The lock that keeps a data folder to one owner."""

import os
import time
import weakref
from pathlib import Path

from space.system.disk import make_folder
from space.wire.errors import StorageError

RETRY_SECONDS = 0.02


class FolderLock:
    """An `flock` on a data folder, which is created if it is missing. A forked child does not inherit the lock.

    SQLite's own lock is not enough: a process loses that by closing any descriptor of the database, as a copy does.
    """

    def __init__(self, directory: Path, wait_seconds: float = 0.0) -> None:
        try:
            import fcntl
        except ImportError:
            raise StorageError(
                "a data folder needs flock, which this system lacks. Connect to a server, or to memory:."
            ) from None
        deadline = time.monotonic() + wait_seconds
        try:
            make_folder(directory)
            self.descriptor = os.open(directory, os.O_RDONLY)
            self._close_descriptor = weakref.finalize(self, os.close, self.descriptor)
            self._close_descriptor.atexit = False  # The journal may still be in use by a later exit handler.
            _locks.add(self)
            while True:
                try:
                    fcntl.flock(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    return
                except BlockingIOError:
                    if time.monotonic() >= deadline:
                        self._close_descriptor()
                        raise in_use(directory) from None
                    time.sleep(RETRY_SECONDS)
        except OSError as error:
            raise StorageError(f"cannot use the data folder {directory}: {error.strerror}") from None

    def close(self) -> None:
        if self._close_descriptor.alive:
            import fcntl

            fcntl.flock(self.descriptor, fcntl.LOCK_UN)  # A child that is starting may still have a copy of it.
            self._close_descriptor()


def in_use(directory: Path) -> StorageError:
    return StorageError(
        f"the data folder {directory} is in use by another server or embedded space. "
        "Connect to that one, or choose another folder."
    )


_locks: weakref.WeakSet[FolderLock] = weakref.WeakSet()


def _close_inherited_descriptors() -> None:
    """Keep a child that outlives its parent from holding the lock. Unlocking would release the parent's too."""
    for lock in _locks:
        lock._close_descriptor()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_inherited_descriptors)
