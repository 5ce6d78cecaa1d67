"""Makes sure that `space work` is gone when `grace` ends, even if a handler holds the GIL and so no Python can run.

Run as a script, this is a small process that reads the numbers of its parent's signals, and kills the parent if that
outstays them. It imports little, and exits with its parent.
"""

import os
import select
import signal
import sys
import time
from math import inf

MARGIN_SECONDS = 3.0
"""The parent has this long after `grace`, or after a second signal, to exit by itself."""
POLL_SECONDS = 1.0


def start(grace: float) -> None:
    """Start the watchdog process. Does nothing on Windows, where signals do not reach a pipe."""
    import subprocess

    from space_client.pools.signals import copy_signals_to

    if os.name == "posix":
        theirs, ours = os.pipe()
        os.set_blocking(ours, False)
        command = [sys.executable, "-P", __file__, str(os.getpid()), str(grace)]
        process = subprocess.Popen(command, stdin=theirs, stdout=subprocess.DEVNULL, start_new_session=True)
        process.returncode = 0  # The watchdog outlives this process, so `Popen` must not warn that it still runs.
        os.close(theirs)
        copy_signals_to(ours)


def _watch(parent: int, grace: float) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A service manager signals every process of the service.
    deadline = inf
    while os.getppid() == parent:
        if (left := deadline - time.monotonic()) <= 0:
            _kill(parent)
            return
        if select.select([sys.stdin], [], [], min(left, POLL_SECONDS))[0]:
            if not (number := os.read(sys.stdin.fileno(), 1)):
                return
            if number[0] in (signal.SIGTERM, signal.SIGINT):
                deadline = min(deadline, time.monotonic() + grace + MARGIN_SECONDS)
                grace = 0


def _kill(parent: int) -> None:
    from contextlib import suppress

    import psutil

    others = [process for process in psutil.Process(parent).children(recursive=True) if process.pid != os.getpid()]
    for process in (psutil.Process(parent), *others):
        with suppress(psutil.Error):
            process.kill()
    print("space work was still running after its grace, and has been killed", file=sys.stderr)


if __name__ == "__main__":
    _watch(int(sys.argv[1]), float(sys.argv[2]))
