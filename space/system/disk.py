"""Flushes that outlast a power cut, of a file's content and of a folder's list of names."""

import os
import sys
from pathlib import Path


def flush(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":  # There, fsync stops at the drive's own cache.
        import errno
        import fcntl

        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.EINVAL, errno.ENOTTY):  # as on a network share
                raise


def flush_folder(folder: Path) -> None:
    if sys.platform != "win32":  # Windows cannot open a folder.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            flush(descriptor)
        finally:
            os.close(descriptor)


def make_folder(folder: Path) -> None:
    """Create a folder that is private to its user, with any missing parents, and flush the name of each."""
    missing = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(0o700, parents=True, exist_ok=True)
    for path in missing:
        flush_folder(path.parent)
