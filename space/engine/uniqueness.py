"""Unique indexes: hash indexes whose keys are checked before a write. Null keys and finished entries do not count."""

from collections.abc import Container, Iterator
from itertools import chain

from space.engine.shelf import IndexName, Record
from space.engine.table import DONE, Table
from space.index.keyed import Key
from space.query import NULL
from space.wire.errors import Conflict


def keys_of(table: Table, name: IndexName, record: Record) -> list[Key]:
    keys = table.ready.indexes[name].keys_of(record)
    return [key for key in keys if (key is not NULL if len(name.paths) == 1 else NULL not in key)]


def owners(table: Table, name: IndexName, key: Key, leaving: Container[int] = ()) -> Iterator[int]:
    """The seqs that have this key now, or will once their holds end."""
    for peer in table.uniques[name]:
        for shelf in peer.shelves[:DONE]:
            yield from (seq for seq in chain.from_iterable(shelf.indexes[name].store.under(key)) if seq not in leaving)
        for seq in peer.successors:
            successor = peer.marks[seq].successor
            assert successor is not None
            if key in keys_of(peer, name, peer.codec.decode([successor.row])[0]):
                yield seq


def clash(table: Table, name: IndexName, record: Record) -> Conflict:
    values = ", ".join(f"{column.path} = {column.value(record)!r:.200}" for column in table.ready.indexes[name].columns)
    return Conflict(f"two entries of {table.name} would have {values}, which is declared unique; nothing was changed")


def verify(table: Table, name: IndexName) -> Iterator[None]:
    """Check the stored entries, in slices. New writes are already being checked."""
    for seqs in table.slices():
        if name not in table.uniques:
            return
        for run in table.runs(seqs):
            for seq, record in zip(run.seqs, run.records) if run.marks.state is not DONE else ():
                if any(owner != seq for key in keys_of(table, name, record) for owner in owners(table, name, key)):
                    raise clash(table, name, record)
        yield
