"""Building the `Entries` of a reply, and waiting when there are none."""

from space.engine.planning.selection import Selection
from space.engine.runtime.core import Wait, WaitQueue
from space.engine.writes.transactions import Transaction
from space.wire.results import Entries, EntryMeta

AnswerPart = tuple[str, list[int], list[bytes], EntryMeta | None]
"""Entries of one type that have the same meta: the type's name, their seqs and rows, and that meta."""


def entries_of(selection: Selection, parts: list[AnswerPart]) -> Entries:
    skew = selection.catalog.core.skew
    if len(parts) == 1:
        name, seqs, rows, meta = parts[0]
        return Entries([name], seqs, rows, None if meta is None else [meta], selection.schemas, skew)
    entries = Entries([], [], [], None, selection.schemas, skew)
    for name, seqs, rows, _ in parts:
        entries.types += [name] * len(seqs)
        entries.seqs += seqs
        entries.rows += rows
    if len({part[0] for part in parts}) == 1:
        del entries.types[1:]
    if any(part[3] is not None for part in parts):
        entries.meta = [meta for _, seqs, _, meta in parts for _ in seqs]
    return entries


def wait_for_match(queue: WaitQueue, timeout: float | None, tx: Transaction | None) -> Wait:
    return Wait(queue, timeout) if tx is None else tx.wait(queue, timeout)
