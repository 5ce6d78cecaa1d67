"""Where a partition's records are kept. A journal knows nothing of what a record means."""

from collections.abc import Iterator
from typing import Protocol

from space.wire.errors import StorageError


class InDoubt(StorageError):
    """An append failed, and its record may be found all the same when the journal is next opened.

    The open journal goes on without the record, and once a later append has succeeded, it is gone for good.
    """


class Deposed(InDoubt):
    """The writer of a shared journal is not, or may no longer be, the only one. It must stop answering."""


class Journal(Protocol):
    """An append-only list of records, numbered from 1, whose old end can be cut off. Failures are `StorageError`s."""

    durable: bool
    """False if records are thrown away, so that there is no need to make them."""

    def replay(self) -> Iterator[tuple[int, bytes]]:
        """Every record from the last `trim` on, with its number, verified. Holds one at a time."""

    def append(self, record: bytes) -> int:
        """Store a record, whole or not at all, and give its number.

        After a `StorageError` other than `InDoubt`, the record is not stored and never will be. Either way the next
        append may follow at once, and gets the same number.
        """

    def trim(self, first: int) -> None:
        """Give up the records before `first`. `maintain` frees their room."""
        return

    def may_have_lost(self, since: float) -> bool:
        """Whether records may have vanished from the end, as unflushed ones do when the machine stops.

        `since` is the wall time of the last record that is there.
        """
        return False

    def has_room(self) -> bool:
        """False after the disk has filled and until the reserve is back: only what drains the space may be stored."""
        return True

    def maintain(self) -> float | None:
        """Do a few milliseconds of upkeep if any is due. Gives the seconds until more is, or None."""
        return None

    def close(self) -> None:
        return


def unknown_format(what: str, found: int, known: int) -> StorageError:
    return StorageError(
        f"{what} has format {found}, and this version of spacegrid reads up to {known}. Upgrade spacegrid."
    )
