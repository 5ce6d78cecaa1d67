"""Waiting for entries to end: one, for a future, or all of a query's, for a pool."""

from itertools import islice

from msgspec import structs

from space.engine.handlers.reading import ambiguous, locate
from space.engine.planning.selection import Part
from space.engine.runtime.core import Line, Wait
from space.engine.session import Session
from space.engine.state import Space, handles
from space.engine.storage.table import DEAD, DELAYED, DONE, HELD, Table
from space.wire.codec.values import pack, unpack
from space.wire.commands import Await, Drain, Expect, Withdraw
from space.wire.errors import Conflict, JobFailed
from space.wire.results import Data, Entries

DRAIN_POLL_SECONDS = 0.02


def holder_of(space: Space, name: str, seq: int) -> Table | None:
    table = space.catalog.tables.get(name)
    return None if table is None else next((kin for kin in table.kin if kin.row_of(seq)), None)


def expect_entry(table: Table, seq: int) -> None:
    for kin in table.kin:
        if not (marks := kin.marks_of(seq)).awaited and marks.state is not DONE and kin.row_of(seq):
            kin.mark(kin.runs([seq])[0], structs.replace(marks, awaited=True))


@handles(Expect)
def expect(space: Space, session: Session, command: Expect) -> Entries | None:
    selection, id_value = space.select(session, command.query), unpack(command.id, "the id")
    found = locate(selection, id_value, command.routing)
    if len(found) > 1:
        raise ambiguous(selection, id_value)
    if not found:
        return None
    table, seq = found[0]
    expect_entry(table, seq)
    return Entries([table.name], [seq], [])


@handles(Await)
def await_end(space: Space, session: Session, command: Await) -> Data | None:
    seq = command.seq
    table = holder_of(space, command.type, seq)
    if table is None:
        raise JobFailed(f"the {command.type} is gone with no result: it was taken, cleared, cancelled or it expired")
    marks = table.marks_of(seq)
    if marks.state is DEAD:
        raise JobFailed(f"the {command.type} is dead after {marks.attempts} attempt(s): {marks.reason}")
    if marks.state is DONE:
        if marks.awaited and not session.read_only:
            space.lifecycle.collected(table, seq)
        return Data(marks.result or pack(None))
    if command.timeout == 0:
        return None
    if seq not in table.endings:
        table.endings[seq] = Line(on_empty=lambda: table.endings.__delitem__(seq))
    raise Wait(table.endings[seq], command.timeout)


@handles(Withdraw)
def withdraw(space: Space, session: Session, command: Withdraw) -> int:
    table = holder_of(space, command.type, command.seq)
    if table is None or table.marks_of(command.seq).state in (HELD, DEAD, DONE):
        return 0
    table.remove(table.runs([command.seq])[0])
    return 1


def _backing_off(part: Part) -> bool:
    delayed, seqs = part.table.shelves[DELAYED], iter(part.table.backing_off)
    return any(part.plan(delayed).sift(some, 1) for some in iter(lambda: list(islice(seqs, 64)), []))


@handles(Drain)
def drain(space: Space, session: Session, command: Drain) -> int:
    """Checked at short intervals rather than at each change, which would tax the work that it waits for."""
    selection = space.match(session, command.query)
    moving = stuck = False
    for part in selection.readable:
        table = part.table
        paused = any(regulator.rules.paused for regulator in table.regulators)
        moving = moving or bool(
            part.plan(table.shelves[HELD]).find(1)
            or (not paused and part.plan(table.offered).find(1))
            or (not paused and _backing_off(part))
        )
        if not moving and part.plan(table.ready).find(1):
            stuck = True
            moving = not paused and table.groups is not None and table.groups.may_move()
    if stuck and not moving:
        raise Conflict(
            f"the {selection.name} entries that remain cannot be handed out: the type is paused, "
            "or their groups wait behind entries that this query does not match"
        )
    if not moving or command.timeout == 0:
        return int(not moving)
    line = Line()
    space.core.wake_at(space.core.now + DRAIN_POLL_SECONDS, line)
    raise Wait(line, command.timeout, 0)
