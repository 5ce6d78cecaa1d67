"""Opens a partition from its data folder, for a server, a worker, or a program that embeds a space."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from space.engine.engine import Extension
from space.journal.memory import NoJournal
from space.journal.sqlite import SqliteJournal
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


def open_service(
    space: SpaceSettings, clock: Any = None, extension: Extension | None = None, lock_seconds: float = 0.0
) -> Partition:
    """Recover a partition, waiting up to `lock_seconds` for its folder. `clock` stands in for the time module."""
    if space.directory is not None:
        check_count(Path(space.directory), 1)
    journal = NoJournal() if space.directory is None else SqliteJournal(space.directory, space.sync, lock_seconds)
    try:
        grace, ceiling = space.restart_grace, space.memory_ceiling
        return Partition(journal, clock=clock, restart_grace=grace, memory_ceiling=ceiling, extension=extension)
    except BaseException:
        journal.close()
        raise
