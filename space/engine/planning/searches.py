"""What a transaction keeps of each query that it runs, so that its commit can run the query again and compare."""

from collections.abc import Callable
from itertools import chain
from typing import Literal

from msgspec import Struct, msgpack

from space.engine.planning.selection import Part, Selection
from space.wire.codec.rows import overlay, split_row
from space.wire.commands import StateName
from space.wire.results import Entries

Verb = Literal["read", "take", "scan", "count", "select", "change", "clear"]
Statement = tuple[str, bytes | None, StateName]
"""A `select`: its text, packed parameters and state."""
Last = tuple[str, int, bytes]
"""An entry's type, its seq, and a row with at least the fields that the query orders by."""


class Search(Struct, omit_defaults=True):
    """One query of a transaction, and its answer. This is a stored format."""

    verb: Verb
    query: bytes | Statement
    after: int = 0
    """The seq from which a scan went on."""
    last: Last | None = None
    """Where the answer was cut off by a limit. Later matches make no difference to it."""
    seqs: list[int] = []
    """The entries that it gave. A count gives none."""
    count: int | None = None
    """How many stored entries of this partition it found, if that is known."""
    chose: bool = False
    """A take that had entries to choose from. It relies only on there being no better one."""
    types: list[str] = []


def last_of(entries: Entries | None, limit: int | None) -> Last | None:
    """The last entry of an answer that has reached its limit."""
    if entries is None or len(entries.seqs) != limit:
        return None
    return entries.types[-1], entries.seqs[-1], entries.rows[-1]


def trimmed(selection: Selection, last: Last) -> Last:
    name, seq, row = last
    bound = selection.bound
    return name, seq, msgpack.encode(overlay({}, bound.fields, split_row(row))) if bound.sort_key else b""


def matching_successors(part: Part) -> list[int]:
    """The seqs of held entries whose successors match. Those may be of another class than the held entry."""
    table, plan = part.table, part.plan(part.table.coming)
    if not plan.by_id or table.identity is None:
        return plan.sift(list(chain.from_iterable(table.coming.rows.after(0))), None)
    keys = part.bound.conditions[table.identity.column.path].values or ()
    named = (
        seq for relative in table.id_family if relative.identity for key in keys for seq in relative.identity.find(key)
    )
    return plan.sift([seq for seq in named if table.coming.rows.get(seq)], None)


class Cursor:
    """Finds a query's first visible matches. While the matches stay the same and hidden ones stay hidden, it can be
    asked again, and does not step over the same ones twice.
    """

    def __init__(self) -> None:
        self.skipped = 0
        """How many of the first matches are hidden."""
        self._found: list[int] = []
        self._has_all = False

    def first(
        self, find: Callable[[int | None], list[int]], is_hidden: Callable[[int], bool], limit: int | None
    ) -> list[int]:
        """`find` is given how many of the first matches to find."""
        visible, position = list[int](), self.skipped
        while len(visible) != limit:
            if position == len(self._found):
                if self._has_all:
                    break
                asked = None if limit is None else max(limit, 4 * position)
                self._found = find(asked)
                self._has_all = asked is None or len(self._found) < asked
                continue
            if not is_hidden(seq := self._found[position]):
                visible.append(seq)
            elif not visible:
                self.skipped += 1
            position += 1
        return visible
