"""Runs, the unit in which entries are handled, and what their marks imply."""

from msgspec import Struct

from space.engine.storage.state_store import Record
from space.index.keyed import Key
from space.wire.results import Marks, State

READY, DELAYED, HELD, DEAD, DONE = State
PLAIN = Marks()


class Run(Struct, gc=False):
    """Some entries of one type that have the same marks."""

    seqs: list[int]
    rows: list[bytes]
    records: list[Record]
    """Empty if nothing has needed the rows decoded."""
    marks: Marks = PLAIN
    ids: list[Key] | None = None
    """The records' keys in the table's `Identity`, if they are at hand."""

    def ascending(self) -> "Run":
        if len(self.seqs) == 1 or self.seqs == sorted(self.seqs):
            return self
        return self.at(sorted(range(len(self.seqs)), key=self.seqs.__getitem__))

    def at(self, positions: list[int]) -> "Run":
        seqs, rows, records = self.seqs, self.rows, self.records
        return Run(
            [seqs[i] for i in positions],
            [rows[i] for i in positions],
            [records[i] for i in positions] if records else [],
            self.marks,
        )


def in_play(marks: Marks) -> bool:
    """Ready, held or backing off: what groups, watchers and `drain` count."""
    return marks.state in (READY, HELD) or (marks.state is DELAYED and marks.started)


def timer_of(marks: Marks) -> float | None:
    if marks.state is READY:
        return marks.expires
    if marks.state is DELAYED and marks.expires is not None and marks.due is not None:
        return min(marks.due, marks.expires)
    return marks.due


def carried_bytes(marks: Marks) -> int:
    """Of the reason, the result and the successor."""
    reason = marks.reason or ""
    text = len(reason) * (1 if reason.isascii() else 4)
    return text + len(marks.result or b"") + (len(marks.successor.row) if marks.successor else 0)
