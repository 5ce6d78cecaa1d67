"""The state of one claimed entry, which users see through a `Claim` and pools work on directly."""

from typing import Any

from msgspec import Struct

from space.wire.commands import Batch, Ending, How
from space.wire.results import EntryMeta
from space_client.operations.queries import Kind


class Reject(Exception):
    """Raise this while working on a claim to fail the entry for good, with no further attempt."""


class HeldEntry(Struct, eq=False):
    """A claimed entry, its hold, and the writes that are to be stored when it is done."""

    space: object
    """Referred to so that it stays open."""
    connection: Any
    entry: Any
    type: str
    seq: int
    meta: EntryMeta
    skew: float
    ended: bool = False
    ended_lost: bool = False
    writes: list[Batch] = []
    kinds: list[Kind] = []
    """The classes of `writes`, which the space may not know yet."""

    def is_lost(self) -> bool:
        if not self.meta.holder:
            return False
        return self.ended_lost if self.ended else not self.connection.conversation.holds(self.meta.hold, self.seq)

    def ending(self, how: How) -> Ending:
        return Ending(self.type, self.meta.hold, [self.seq], how)
