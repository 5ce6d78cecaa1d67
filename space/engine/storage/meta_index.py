"""What follows from entries' marks: timers, holds, groups and wake-ups. A table calls these as entries come and go."""

from typing import TYPE_CHECKING, Any

from space.engine.storage.runs import DELAYED, HELD, PLAIN, READY, Run, carried_bytes, in_play, timer_of
from space.wire.results import Marks, Successor

if TYPE_CHECKING:
    from space.engine.storage.table import Table

MARKED_BYTES = 45
"""For an entry that has marks, which many may share."""
LISTED_BYTES = MARKED_BYTES + 60
TIMER_FACTOR = 3
"""Entries with a time of their own also have marks of their own, which take this many times as much as the timer."""
OWN_MARKS_BYTES = 300


def attach(table: "Table", run: Run) -> None:
    marks = run.marks
    if marks.state < HELD:
        table.arrivals += 1
    if marks is not PLAIN and marks != PLAIN:
        seqs = run.seqs
        _note(table.marks, seqs, marks)
        size = len(seqs) * _bytes_for(marks)
        if (marks.due is not None or marks.expires is not None) and (time := timer_of(marks)) is not None:
            size -= table.timers.bytes * TIMER_FACTOR
            table.timers.add([time] * len(seqs), seqs)
            size += table.timers.bytes * TIMER_FACTOR
            table.arm_timers()
        if marks.state is HELD:
            _note(table.core.holds.setdefault(marks.holder, {}), seqs, table)
            if marks.subscription:
                _note(table.core.dealt.setdefault(marks.subscription, {}), seqs, table)
            if marks.successor is not None:
                _expect_successor(table, seqs, marks.successor)
            for regulator in table.regulators:
                regulator.count_held(table, run.records, +1)
        elif marks.state is DELAYED:
            if marks.started:
                table.backing_off.update(seqs)
            if marks.due_by_wall is not None:
                _note(table.core.wall_timed, seqs, table)
        elif marks.state is READY and marks.since is not None:
            _note(table.ready_since, seqs, marks.since)
        table.mark_bytes += size
        table.core.memory.used += size
    if table.groups is not None and in_play(marks):
        table.groups.join(table, run)
    if marks.state is READY and table.waitlist.crowds:
        table.waitlist.offer(run.records, run.rows)


def detach(table: "Table", run: Run) -> None:
    marks = run.marks
    if marks is not PLAIN and run.seqs[0] in table.marks:
        seqs = run.seqs
        _forget(table.marks, seqs)
        size = len(seqs) * _bytes_for(marks)
        if (marks.due is not None or marks.expires is not None) and (time := timer_of(marks)) is not None:
            size += table.timers.bytes * TIMER_FACTOR
            table.timers.discard([time] * len(seqs), seqs)
            size -= table.timers.bytes * TIMER_FACTOR
        if marks.state is HELD:
            _let_go(table.core.holds, marks.holder, seqs)
            if marks.subscription:
                _let_go(table.core.dealt, marks.subscription, seqs)
                if stir := table.core.on_room.get(marks.subscription):
                    stir()
            if marks.successor is not None:
                _forget_successor(table, seqs)
            for regulator in table.regulators:
                regulator.count_held(table, run.records, -1)
        elif marks.state is DELAYED:
            table.backing_off.difference_update(seqs)
            if marks.due_by_wall is not None:
                _forget(table.core.wall_timed, seqs)
        elif marks.state is READY and marks.since is not None:
            _forget(table.ready_since, seqs)
        table.mark_bytes -= size
        table.core.memory.used -= size
        if marks.awaited and table.endings:
            for seq in seqs:
                if line := table.endings.get(seq):
                    table.core.wake(line)
    if table.groups is not None and in_play(marks):
        table.groups.leave(table, run)
    for regulator in table.regulators:
        table.core.wake(regulator.writers)


def _bytes_for(marks: Marks) -> int:
    """For each entry with these marks: its place among the holds or the like, and what the marks carry."""
    size = LISTED_BYTES if marks.state is HELD or marks.since is not None else MARKED_BYTES
    if marks.reason is not None or marks.result is not None or marks.successor is not None:
        size += OWN_MARKS_BYTES + carried_bytes(marks)
    return size


def _expect_successor(table: "Table", seqs: list[int], successor: Successor) -> None:
    table.successors.update(seqs)
    for heir in table.kin:
        if heir.name == successor.type:
            rows = [successor.row] * len(seqs)
            heir.coming.add(seqs, rows, heir.decode_keys(rows) if heir.coming.indexes else [])


def _forget_successor(table: "Table", seqs: list[int]) -> None:
    table.successors.difference_update(seqs)
    for heir in table.kin:
        if heir.coming.rows.get(seqs[0]):
            rows = heir.coming.rows.get_many(seqs)
            heir.coming.remove(seqs, rows, heir.decode_keys(rows) if heir.coming.indexes else [])


def _note(mapping: dict[int, Any], seqs: list[int], value: object) -> None:
    for seq in seqs:
        mapping[seq] = value


def _let_go(holds: dict[Any, dict[int, "Table"]], holder: str | int, seqs: list[int]) -> None:
    if len(holds[holder]) == len(seqs):
        holds.pop(holder).clear()
    else:
        _forget(holds[holder], seqs)


def _forget(mapping: dict[int, Any], seqs: list[int]) -> None:
    if len(seqs) == len(mapping):
        mapping.clear()  # also gives the memory back
        return
    for seq in seqs:
        del mapping[seq]
