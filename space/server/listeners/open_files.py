"""The process's limit on open files, of which each connection takes one."""

import asyncio
import logging
import os
from contextlib import suppress
from math import inf
from time import monotonic

log = logging.getLogger("space.server")

WANTED_FILES = (2**20, 10_240)
"""The limits to try where there is no hard limit. macOS may refuse the first."""
RESERVED_FILES = 32
"""Files that clients may not use up, since the journal needs some too."""
CHECK_SECONDS = 1.0
WARN_SECONDS = 60.0

_warned_at = -inf


def raise_limit() -> None:
    """Raise the soft limit to the hard one. The processes of partitions and nats-server inherit it."""
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in WANTED_FILES if hard == resource.RLIM_INFINITY else (hard,):
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
            return


def shortage() -> str | None:
    """Why there is no file to spare for a new client, if there is none. Logs the reason too."""
    limit = os.sysconf("SC_OPEN_MAX")
    with suppress(OSError):
        os.close(lowest_free := os.open(os.devnull, os.O_RDONLY))
        if not 0 < limit <= lowest_free + RESERVED_FILES:
            return None
    return warn(f"the server is at its limit of {limit} open files; raise it with `ulimit -n` or LimitNOFILE")


def warn(reason: str) -> str:
    """Log, now and then, why new clients are turned away."""
    global _warned_at
    if monotonic() > _warned_at + WARN_SECONDS:
        _warned_at = monotonic()
        log.warning("new clients are turned away: %s", reason)
    return reason


async def watch() -> None:
    """Keep checking for a shortage: a connection that cannot even be accepted leaves no other trace."""
    while True:
        await asyncio.sleep(CHECK_SECONDS)
        shortage()
