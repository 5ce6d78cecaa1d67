"""Building the `Entries` of a reply, and waiting when there are none."""

from space.engine.planning.selection import Selection
from space.engine.runtime.core import Wait, WaitQueue
from space.engine.writes.transactions import Transaction
from space.wire.results import Entries, EntryMeta

Share = tuple[str, list[int], list[bytes], EntryMeta | None]
"""Entries of one type with the same marks."""


def entries_of(selection: Selection, shares: list[Share]) -> Entries:
    skew = selection.catalog.core.skew
    if len(shares) == 1:
        name, seqs, rows, meta = shares[0]
        return Entries([name], seqs, rows, None if meta is None else [meta], selection.schemas, skew)
    entries = Entries([], [], [], None, selection.schemas, skew)
    for name, seqs, rows, _ in shares:
        entries.types += [name] * len(seqs)
        entries.seqs += seqs
        entries.rows += rows
    if len({share[0] for share in shares}) == 1:
        del entries.types[1:]
    if any(share[3] is not None for share in shares):
        entries.meta = [meta for _, seqs, _, meta in shares for _ in seqs]
    return entries


def wait_for_match(queue: WaitQueue, timeout: float | None, tx: Transaction | None) -> Wait:
    return Wait(queue, timeout) if tx is None else tx.wait(queue, timeout)
