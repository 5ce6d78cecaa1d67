"""The partition processes of a real server: listing them, keeping one down, and restoring a backup into them."""

import fcntl
import os
import subprocess
from contextlib import contextmanager

import psutil

from space.server.launch.folder import partition_folder
from tests.support.server import SPACE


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


def children_of(server):
    return psutil.Process(server.pid).children()


def restore(file, folder, partitions):
    command = [*SPACE, "restore", file, "--data", folder, "--partitions", str(partitions)]
    return subprocess.run(command, capture_output=True, text=True)
