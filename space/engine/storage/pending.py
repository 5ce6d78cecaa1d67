"""A write that has been checked and not yet applied, as a write set hands it to the lifecycle."""

from msgspec import Struct

from space.engine.storage.state_store import Record
from space.engine.storage.table import READY, Table
from space.wire.commands import Delay
from space.wire.results import State


class Options(Struct, frozen=True, array_like=True):
    """How an entry is written. This is a stored format."""

    ttl: float | None = None
    delay: Delay = None
    awaited: bool = False
    edited: bool = False
    """A `change`: the entry stays in its state."""
    state: State = READY
    """That state, as a transaction goes on seeing it."""


class Pending(Struct, gc=False):
    """One entry to store, with the stored entry that it replaces."""

    table: Table
    seq: int
    row: bytes
    record: Record
    options: Options
    old: Table | None = None
    """Where the stored entry that this replaces is."""
    old_seq: int = 0
    """Its seq, which is this one's too unless it had finished."""
    place: int = 0
    """Where it comes among the call's writes, in case it cannot keep the place of what it replaces."""
