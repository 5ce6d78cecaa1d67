"""Puts the entries that several partitions have answered with into one order."""

import heapq
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import accumulate, chain, count, groupby, repeat
from math import isqrt
from operator import itemgetter
from typing import Any, TypeVar

from space.cluster.router.catalog_cache import CatalogCache
from space.cluster.router.sessions.client import ClientSession
from space.engine.planning.selection import Selection
from space.index.keyed import Key
from space.wire.errors import SpaceError
from space.wire.results import Entries, EntryMeta, spread

T = TypeVar("T")
Item = tuple[Any, int, int, str, bytes, EntryMeta | None]
"""An entry's sort key, seq, partition, type, row and meta."""


async def order_of(
    catalog_cache: CatalogCache, client: ClientSession, query: bytes, answers: dict[int, Entries]
) -> Selection | None:
    """The selection that sorts these entries. None if their type has been dropped: they are handed over unsorted."""
    names = {name for entries in answers.values() for name in entries.types}
    with suppress(SpaceError):
        if not names <= catalog_cache.space.catalog.tables.keys():
            await catalog_cache.refresh()
        if names <= catalog_cache.space.catalog.tables.keys():
            return catalog_cache.select(client, query)
    return None


def records_of(selection: Selection, entries: Entries, fields: frozenset[str] | None) -> Iterator[Any]:
    tables, start = selection.catalog.tables, 0
    for name, some in groupby(spread(entries.types, len(entries.rows))):
        end, codec = start + len(list(some)), tables[name].codec
        yield from (codec.decode if fields is None else codec.decoder(fields))(entries.rows[start:end])
        start = end


def items_of(partition: int, entries: Entries) -> Iterator[Item]:
    names, meta = spread(entries.types, len(entries.seqs)), _meta_of(entries)
    return zip(repeat(0), entries.seqs, repeat(partition), names, entries.rows or repeat(b""), meta)


def _meta_of(entries: Entries) -> list[EntryMeta | None]:
    return spread(entries.meta or [None], len(entries.seqs))


def has_groups(selection: Selection) -> bool:
    return any(part.table.groups is not None for part in selection.parts)


def merge_order(keys: list[list[Key]] | None, seqs: list[list[int]], keep_each: bool) -> list[int]:
    """The positions of several partitions' entries, counted through them all, by sort key and then by seq.

    `keep_each` keeps each partition's own order, which for the entries of a group need not be the query's.
    """
    all_seqs = _joined(seqs)
    if len(seqs) <= 1:
        return list(range(len(all_seqs)))
    with suppress(TypeError):  # the keys are of two versions of a type that is just being changed
        if keep_each:
            starts = accumulate(map(len, seqs), initial=0)
            sources = map(zip, keys or repeat(repeat(0)), seqs, map(count, starts))
            return list(map(itemgetter(2), heapq.merge(*sources)))
        order = sorted(range(len(all_seqs)), key=all_seqs.__getitem__)
        return order if keys is None else sorted(order, key=_joined(keys).__getitem__)
    return merge_order(None, seqs, keep_each)


def _joined(lists: Iterable[list[T]]) -> list[T]:
    return list(chain.from_iterable(lists))


def fair_share(limit: int, partitions: int) -> int:
    """How many entries to ask each partition for at first: nearly always enough, if they are spread evenly."""
    share = limit // partitions
    return min(limit, share + 4 * isqrt(share) + 8)


def as_entries(items: list[Item], sources: Iterable[Entries]) -> Entries:
    seqs, names, rows, meta = (list(map(itemgetter(at), items)) for at in (1, 3, 4, 5))
    return _like(
        sources, Entries(names[:1] if len(set(names)) == 1 else names, seqs, rows, meta if any(meta) else None)
    )


def gathered(sources: list[Entries], positions: list[int]) -> Entries:
    """The entries at these positions, counted through all the sources."""

    def column(lists: Iterable[list[T]]) -> list[T]:
        return list(map(_joined(lists).__getitem__, positions))

    names = list({name for source in sources for name in source.types})
    if len(names) > 1:
        names = column(spread(source.types, len(source.seqs)) for source in sources)
    meta = column(map(_meta_of, sources)) if any(source.meta for source in sources) else None
    seqs, rows = column(source.seqs for source in sources), column(source.rows for source in sources)
    return _like(sources, Entries(names, seqs, rows, meta))


def _like(sources: Iterable[Entries], entries: Entries) -> Entries:
    """Give `entries` the schemas and the skew of the answers that they came from."""
    for source in sources:
        entries.skew = source.skew
        if source.schemas is not None:
            entries.schemas = (entries.schemas or {}) | source.schemas
    return entries


def merged(
    selection: Selection | None, answers: dict[int, Entries], limit: int | None, keep_each: bool = False
) -> Entries | None:
    if len(answers) <= 1:
        return next(iter(answers.values()), None)
    sources, keys = list(answers.values()), None
    if selection is not None and (sort_key := selection.bound.sort_key) is not None:
        keys = [list(map(sort_key, records_of(selection, one, selection.bound.fields))) for one in sources]
    order = merge_order(keys, [one.seqs for one in sources], keep_each or selection is None or has_groups(selection))
    return gathered(sources, order[:limit])


def found(partitions: Iterable[int], answers: Iterable[Any]) -> dict[int, Entries]:
    """The answers that have entries, by partition."""
    return {partition: answer for partition, answer in zip(partitions, answers) if isinstance(answer, Entries)}
