"""The live state as effects, a slice at a time. Checkpoints and backups are made of these.

A slice is cut by what it holds, since a type's average says nothing of a few large entries among many small ones.
"""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate

from space.engine.runtime.effects import Answered, Effect, Put, SetSystemRow
from space.engine.session import size_of
from space.engine.state import Space
from space.engine.storage.runs import carried_bytes
from space.engine.storage.state_store import SLICE_BYTES
from space.engine.storage.table import PLAIN, Table
from space.wire.codec.rows import total_bytes

LONGEST_SLICE_BYTES = 2 * SLICE_BYTES
"""Only a slice's last entry, system row or outcome can carry it past this."""
FACT_BYTES = 500
"""A system row or an outcome is as much work as this many bytes more."""


def dump_state(space: Space) -> Iterator[list[Effect]]:
    """Each slice is true at the moment that it is asked for, and must be stored after all effects up to then."""
    for table in [*space.catalog.tables.values(), space.collections.table]:
        for seqs in table.slices():
            while seqs:
                puts, count = _first_entries(table, seqs)
                yield puts
                seqs = [seq for seq in seqs[count:] if table.row_of(seq)]
    facts: list[Effect] = []
    room = LONGEST_SLICE_BYTES
    for fact, size in _facts(space):
        facts.append(fact)
        if (room := room - size) < 0:
            yield facts
            facts, room = [], LONGEST_SLICE_BYTES
    yield facts


def _first_entries(table: Table, seqs: list[int]) -> tuple[list[Effect], int]:
    """The effects for as many of these entries as fit in a slice, and how many that is."""
    puts: list[Effect] = []
    count, room = 0, LONGEST_SLICE_BYTES
    for meta, some in table.by_meta(seqs):
        rows = table.stores[meta.state].rows.get_many(some)
        if (size := total_bytes(rows)) > room:
            fitting = 1 + bisect_right(list(accumulate(map(len, rows))), room)
            some, rows = some[:fitting], rows[:fitting]
        puts.append(Put(table.name, some, rows, None if meta is PLAIN else meta))
        count += len(some)
        if (room := room - size - carried_bytes(meta)) < 0:
            break
    return puts, count


def _facts(space: Space) -> Iterator[tuple[Effect, int]]:
    """The system rows and the outcomes, with their sizes, each as it is when asked for."""
    for topic, rows in list(space.core.system_rows.items()):
        for key in list(rows):
            if (value := rows.get(key)) is not None:
                yield SetSystemRow(topic, key, value), FACT_BYTES + len(value)
    for client, session in list(space.sessions.items()):
        for number in list(session.outcomes):
            if number in session.outcomes:
                outcome = session.outcomes[number]
                yield Answered(client, [number], [outcome]), FACT_BYTES + size_of(outcome)
