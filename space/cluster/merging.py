"""Puts the entries that several partitions have answered with into one order."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import chain, groupby, islice, repeat
from math import isqrt
from operator import itemgetter
from typing import Any

from space.engine.selection import Selection
from space.wire.results import Entries, Marks, spread

Item = tuple[Any, int, int, str, bytes, Marks | None]
"""An entry's sort key, seq, partition, type, row and marks."""


def records_of(selection: Selection, entries: Entries, fields: frozenset[str] | None) -> Iterator[Any]:
    tables, start = selection.catalog.tables, 0
    for name, some in groupby(spread(entries.types, len(entries.rows))):
        end, codec = start + len(list(some)), tables[name].codec
        yield from (codec.decode if fields is None else codec.decoder(fields))(entries.rows[start:end])
        start = end


def items_of(partition: int, entries: Entries, keys: Iterable[Any] = repeat(0)) -> Iterator[Item]:
    count = len(entries.seqs)
    given: list[Marks | None] = entries.marks or [None]
    names, marks = spread(entries.types, count), spread(given, count)
    return zip(keys, entries.seqs, repeat(partition), names, entries.rows or repeat(b""), marks)


def ranked(selection: Selection | None, answers: dict[int, Entries], limit: int | None) -> list[Item]:
    """Each partition's own order is kept, which for the entries of a group need not be the query's."""
    sources = []
    for partition, entries in answers.items():
        if selection is None or selection.bound.sort_key is None or len(answers) == 1:
            sources.append(items_of(partition, entries))
        else:
            records = records_of(selection, entries, selection.bound.fields)
            sources.append(items_of(partition, entries, map(selection.bound.sort_key, records)))
    if selection is not None and all(part.table.groups is None for part in selection.parts):
        return sorted(chain.from_iterable(sources))[:limit]  # the same, and quicker
    return list(islice(heapq.merge(*sources), limit))


def fair_share(limit: int, partitions: int) -> int:
    """How many to ask each partition for at first. It is nearly always enough if the entries are spread evenly."""
    share = limit // partitions
    return min(limit, share + 4 * isqrt(share) + 8)


def as_entries(items: list[Item], sources: Iterable[Entries]) -> Entries:
    seqs, names, rows, marks = (list(map(itemgetter(at), items)) for at in (1, 3, 4, 5))
    merged = Entries(names[:1] if len(set(names)) == 1 else names, seqs, rows, marks if any(marks) else None)
    for source in sources:
        merged.skew = source.skew
        if source.schemas is not None:
            merged.schemas = (merged.schemas or {}) | source.schemas
    return merged


def merged(selection: Selection | None, answers: dict[int, Entries], limit: int | None) -> Entries | None:
    if len(answers) <= 1:
        return next(iter(answers.values()), None)
    return as_entries(ranked(selection, answers, limit), answers.values())


def found(partitions: Iterable[int], answers: Iterable[Any]) -> dict[int, Entries]:
    return {partition: answer for partition, answer in zip(partitions, answers) if isinstance(answer, Entries)}
