"""The data folder of a space with several partitions: a folder for each, and a file that says how many there are."""

import os
import time
from contextlib import ExitStack, closing
from pathlib import Path

from space.cluster.nodes.layout import MEMBERSHIP_FILE
from space.journal import Journal
from space.journal.sqlite import SqliteJournal, has_flushed
from space.system.files import write_durably
from space.wire.errors import StorageError

COUNT_FILE = "partitions"


def partition_folder(directory: Path, partition: int) -> Path:
    return directory / f"partition-{partition}"


def stored_count(directory: Path) -> int | None:
    """How many partitions the space in a folder has, or None if it holds no space."""
    if os.path.exists(directory / MEMBERSHIP_FILE):
        raise StorageError(f"{directory} belongs to a node of a cluster. Serve it with --cluster.")
    path = directory / COUNT_FILE
    if not os.path.exists(path):
        if os.path.exists(partition_folder(directory, 0) / "journal.db"):
            raise StorageError(f"{path} is missing. Write the number of partition-* folders into it.")
        return 1 if os.path.exists(directory / "journal.db") else None
    text = path.read_text("ascii", errors="replace").strip()
    if not text.isdecimal() or len(text) > 9:
        raise StorageError(f"{path} is damaged. Write the number of partition-* folders into it.")
    return int(text)


def check_count(directory: Path, count: int) -> None:
    if (stored := stored_count(directory)) not in (None, count):
        raise StorageError(
            f"the space in {directory} has {stored} partition{'s' * (stored != 1)}, not {count}. Serve it with "
            f"--partitions {stored}. To change the number, run `space backup`, and then "
            f"`space restore --partitions {count}` into an empty folder."
        )


def check_whole(directory: Path, count: int) -> None:
    """A partition whose folder is gone or empty, like a volume that is not mounted, must not start afresh."""
    folders = [partition_folder(directory, partition) for partition in range(count)]
    has_records = any(map(has_flushed, folders))
    for folder in folders:
        if not os.path.exists(needed := folder / "journal.db" if has_records else folder):
            raise StorageError(f"{needed} is missing, and part of the space with it. Put it back, or restore a backup.")


def restore(backup: Path, directory: Path, count: int) -> int:
    """Fill an empty folder from a backup of any layout, and give the number of entries."""
    from space.cluster.restore import restore_partitions

    with ExitStack() as stack:
        folders = [partition_folder(directory, partition) for partition in range(count)]
        journals: list[Journal] = [stack.enter_context(closing(SqliteJournal(folder))) for folder in folders]
        entries = restore_partitions(backup, journals, time.time())
    record_count(directory, count)
    return entries


def record_count(directory: Path, count: int) -> None:
    write_durably(directory / COUNT_FILE, b"%d\n" % count)
