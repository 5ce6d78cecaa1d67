"""The live state said again as effects, a slice at a time: what checkpoints and backups are made of."""

from collections.abc import Iterator

from space.engine.effects import Answered, Effect, Note, Put
from space.engine.state import Space
from space.engine.table import PLAIN


def restate(space: Space) -> Iterator[list[Effect]]:
    """Each slice is true at the moment that it is asked for, and must be stored after all effects up to then."""
    for table in [*space.catalog.tables.values(), space.collections.table]:
        for seqs in table.slices():
            yield [
                Put(table.name, some, table.shelves[marks.state].rows.get_many(some), None if marks is PLAIN else marks)
                for marks, some in table.by_marks(seqs)
            ]
    yield [
        *(Note(topic, key, value) for topic, notes in space.core.notes.items() for key, value in notes.items()),
        *(
            Answered(client, list(session.outcomes), list(session.outcomes.values()))
            for client, session in space.sessions.items()
            if session.outcomes
        ),
    ]
