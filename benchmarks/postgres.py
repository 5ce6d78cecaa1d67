"""A PostgreSQL server of the benchmark's own, which flushes every commit."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.peers import program

PACKAGES = ["postgresql-15", "libpq5"]


@contextmanager
def postgres_server(folder: Path) -> Iterator[str]:
    """Gives the folder of its Unix socket. The user `postgres` needs no password there."""
    user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.

    def run(name: str, *args: str) -> None:
        command = [*program(name, "postgresql", PACKAGES), "-D", str(folder / "data"), *args]
        subprocess.run(command, user=user, cwd=folder, stdout=subprocess.DEVNULL, check=True)

    with tempfile.TemporaryDirectory() as sockets:
        for path in (folder, sockets) if user else ():
            shutil.chown(path, user)
        run("initdb", "--username=postgres", "--auth=trust", "--no-sync", "--locale=C")
        options = f"-k {sockets} -c listen_addresses= -c shared_buffers=512MB -c jit=off"
        run("pg_ctl", "start", "--wait", "--log", str(folder / "log"), "--options", options)
        try:
            yield sockets
        finally:
            run("pg_ctl", "stop", "--mode=immediate")
