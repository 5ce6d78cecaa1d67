"""A small disk of a test's own."""

import subprocess
from contextlib import contextmanager

import pytest


@contextmanager
def small_disk(path, mebibytes):
    """Mounts a tmpfs, or skips the test where that is not allowed."""
    path.mkdir()
    mount = subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={mebibytes}m", "tmpfs", path], capture_output=True)
    if mount.returncode:
        pytest.skip(f"cannot mount a tmpfs: {mount.stderr.decode().strip()}")
    try:
        yield path
    finally:
        subprocess.run(["umount", "--lazy", path], check=True)
