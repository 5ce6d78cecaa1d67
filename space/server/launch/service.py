"""The one place that decides what stands behind the doors."""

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
    directory: Path | None = None
    """None keeps nothing."""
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
