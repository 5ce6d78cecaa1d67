"""Opens a space of one partition, for a server or for a program that embeds it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from space.journal.memory import NoJournal
from space.journal.sqlite import SqliteJournal
from space.partition.link import Service
from space.partition.partition import Partition
from space.server.launch.folder import check_count
from space.wire import limits


@dataclass(frozen=True)
class SpaceSettings:
    """Where and how a space keeps its entries."""

    directory: Path | None = None
    """None keeps nothing on disk."""
    sync: str = "commit"
    restart_grace: float = limits.RESTART_GRACE_SECONDS
    memory_ceiling: int | None = None
    """In bytes. None is a fraction of the machine's memory."""


def open_service(settings: SpaceSettings, clock: Any = None) -> Service:
    """Recover the space. A clock has `monotonic()` and `time()`, as the time module does."""
    if settings.directory is not None:
        check_count(Path(settings.directory), 1)
    journal = NoJournal() if settings.directory is None else SqliteJournal(settings.directory, settings.sync)
    try:
        return Partition(
            journal, clock=clock, restart_grace=settings.restart_grace, memory_ceiling=settings.memory_ceiling
        )
    except BaseException:
        journal.close()
        raise
