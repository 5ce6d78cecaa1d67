"""Keeping one partition of a real server down."""

import fcntl
import os
from contextlib import contextmanager

import psutil

from space.server.launch.folder import partition_folder


@contextmanager
def down(server, partitions, partition):
    """`partitions` are as in `stats`. Its next process waits for the folder's lock."""
    process, folder = (
        psutil.Process(int(partitions[partition]["owner"].split()[-1])),
        os.open(partition_folder(server.data, partition), os.O_RDONLY),
    )
    router = psutil.Process(server.pid)
    router.suspend()
    try:
        process.kill()
        fcntl.flock(folder, fcntl.LOCK_EX)
        router.resume()
        yield
    finally:
        router.resume()
        os.close(folder)
