"""Building the `Entries` of a reply, and waiting when there are none."""

from space.engine.planning.selection import Selection
from space.engine.runtime.core import Line, Wait
from space.engine.writes.transactions import Transaction
from space.wire.results import Entries, Marks

Share = tuple[str, list[int], list[bytes], Marks | None]
"""Entries of one type with the same marks."""


def entries_of(selection: Selection, shares: list[Share]) -> Entries:
    skew = selection.catalog.core.skew
    if len(shares) == 1:
        name, seqs, rows, marks = shares[0]
        return Entries([name], seqs, rows, None if marks is None else [marks], selection.schemas, skew)
    entries = Entries([], [], [], None, selection.schemas, skew)
    for name, seqs, rows, _ in shares:
        entries.types += [name] * len(seqs)
        entries.seqs += seqs
        entries.rows += rows
    if len({share[0] for share in shares}) == 1:
        del entries.types[1:]
    if any(share[3] is not None for share in shares):
        entries.marks = [marks for _, seqs, _, marks in shares for _ in seqs]
    return entries


def wait_for_match(line: Line, timeout: float | None, tx: Transaction | None) -> Wait:
    return Wait(line, timeout) if tx is None else tx.wait(line, timeout)
