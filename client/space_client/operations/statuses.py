"""The status of an entry, from the meta that an answer carries."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Generic, Literal, cast

from space.wire.codec.values import unpack
from space.wire.results import EntryMeta, State
from space_client.operations.queries import E
from space_client.operations.rows import wall_time

EntryState = Literal["ready", "delayed", "held", "dead", "done"]


@dataclass(frozen=True, slots=True)
class Status(Generic[E]):
    """Where an entry is in its life."""

    state: EntryState
    entry: E
    attempt: int
    """How many attempts have been made, the one under way included."""
    reason: str | None
    """Why the last attempt failed."""
    due_at: datetime | None
    """When this state ends by itself."""
    result: Any


def status_of(entry: E, meta: EntryMeta, skew: float) -> Status[E]:
    due, skew = (meta.due, skew) if meta.due_by_wall is None else (meta.due_by_wall, 0.0)
    return Status(
        cast(EntryState, meta.state.name.lower()),
        entry,
        meta.attempts + (meta.state in (State.HELD, State.DONE)),
        meta.reason,
        None if due is None else wall_time(due, skew),
        None if meta.result is None else unpack(meta.result),
    )
