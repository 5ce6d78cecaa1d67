"""A shelf is the entries of one type in one state. Listings (indexes and views) follow what comes and goes on it."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import compress, product
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from space.engine.core import SLICE_ENTRIES, Alarm, Core, Line
from space.engine.sieve import Sieve
from space.index.keyed import HashIndex, Key, OrderedIndex
from space.index.pages import Pages
from space.query import Column, Condition
from space.wire.schema import Paths, Schema

if TYPE_CHECKING:
    from space.engine.table import Table

Record = Any
Loaded = tuple[list[bytes], list[Record]]
_Entries = tuple[list[int], list[bytes], list[Record]]
Test = Callable[[list[int], list[bytes], list[Record]], list[bool]]
"""Which of these seqs, rows and records match."""

VIEWS_PER_SHELF = 256
VIEW_IDLE_SECONDS = 600.0
SLICE_BYTES = 2 * 1024 * 1024


class Store(Protocol):
    def add(self, keys: list[Key], ascending: list[int]) -> None: ...

    def discard(self, keys: list[Key], seqs: list[int]) -> None: ...


class Listing:
    """Keeps a store in step with a shelf. It can be built in slices while the shelf goes on changing."""

    def __init__(self, store: Store, keys: Callable[[list[Record]], list[Key]], test: Test | None = None) -> None:
        self.store = store
        self.keys = keys
        self.test = test
        self.fields: frozenset[str] | None = None
        """All that `keys` and `test` read, if that is known."""
        self.built = False
        self.dropped = False
        self.line = Line()
        self._arrived: set[int] = set()  # since the build began, so the build must pass over them

    def add(self, seqs: list[int], rows: list[bytes], records: list[Record]) -> None:
        if not self.built:
            self._arrived.update(seqs)
        self._apply(self.store.add, seqs, rows, records)

    def remove(self, seqs: list[int], rows: list[bytes], records: list[Record]) -> None:
        self._apply(self.store.discard, seqs, rows, records)

    def build(self, shelf: "Shelf", candidates: list[int] | None = None) -> Iterator[None]:
        for seqs in shelf.slices(candidates):
            if self.dropped:
                return
            if self._arrived:
                seqs = [seq for seq in seqs if seq not in self._arrived]
            if seqs:
                self._apply(self.store.add, seqs, *shelf.load(seqs, self.fields))
            if len(seqs) > SLICE_ENTRIES // 2 or shelf.rows.size > SLICE_ENTRIES:
                yield
        self.built = True
        self._arrived = set()
        shelf.core.wake(self.line)

    def _apply(
        self, action: Callable[[list[Key], list[int]], None], seqs: list[int], rows: list[bytes], records: list[Record]
    ) -> None:
        if self.test is not None:
            wanted = self.test(seqs, rows, records)
            seqs, records = list(compress(seqs, wanted)), list(compress(records, wanted))
        if seqs:
            action(self.keys(records), seqs)


class IndexName(NamedTuple):
    paths: Paths
    ordered: bool

    def __str__(self) -> str:
        return f"{'ordered' if self.ordered else 'hashed'} index on ({', '.join(self.paths)})"


class Index(Listing):
    store: HashIndex

    def __init__(self, name: IndexName, schema: Schema) -> None:
        super().__init__(OrderedIndex() if name.ordered else HashIndex(), self._compound_keys)
        self.name = name
        self.adopt(schema)

    def adopt(self, schema: Schema) -> None:
        self.columns = [Column(schema, path) for path in self.name.paths]
        self.fields = frozenset(column.field for column in self.columns)
        self.many = any(column.many for column in self.columns)
        self.keys = self.columns[0].keys if len(self.columns) == 1 else self._compound_keys

    def keys_of(self, record: Record) -> list[Key]:
        parts = [column.key(record) if column.many else (column.key(record),) for column in self.columns]
        return list(parts[0] if len(parts) == 1 else product(*parts))

    def _compound_keys(self, records: list[Record]) -> list[Key]:
        if len(records) != 1:
            return list(zip(*[column.keys(records) for column in self.columns]))
        key: tuple[Key, ...] = ()
        for column in self.columns:
            key += (column.key(records[0]),)
        return [key]

    def _apply(
        self, action: Callable[[list[Key], list[int]], None], seqs: list[int], rows: list[bytes], records: list[Record]
    ) -> None:
        if not self.many:
            action(self.keys(records), seqs)
        elif pairs := [(key, seq) for seq, record in zip(seqs, records) for key in self.keys_of(record)]:
            action([key for key, _ in pairs], [seq for _, seq in pairs])


class View(Listing):
    """Just one query's matches, in its order. It goes once keeping it has cost more than building it again would."""

    key: Hashable = None
    used_at = 0.0
    allowance = float("inf")


class Shelf:
    def __init__(self, table: "Table", core: Core) -> None:
        self.table = table
        self.core = core
        self.rows = Pages()
        self.indexes: dict[IndexName, Index] = {}
        self.views: dict[Hashable, View] = {}
        self._view_sieve = Sieve[View]()
        self._sweep_alarm: Alarm | None = None

    def add(self, ascending: list[int], rows: list[bytes], records: list[Record]) -> None:
        self.rows.add(ascending, rows)
        self.enlist(ascending, rows, records)

    def remove(self, seqs: list[int], rows: list[bytes], records: list[Record]) -> None:
        self.rows.remove(seqs)
        self.unlist(seqs, rows, records)

    def replace(self, ascending: list[int], old: Loaded, new: Loaded) -> None:
        self.rows.replace(ascending, new[0])
        for index in self.indexes.values():
            if index.many or not index.built or index.keys(old[1]) != index.keys(new[1]):
                index.remove(ascending, *old)
                index.add(ascending, *new)
        if self.views:
            self._remove_from_views(ascending, *old)
            self._add_to_views(ascending, *new)

    def load(self, seqs: list[int], fields: frozenset[str] | None = None) -> Loaded:
        """With `fields`, the records may have no others."""
        rows, codec = self.rows.get_many(seqs), self.table.codec
        return rows, codec.decode(rows) if fields is None else codec.decoder(fields)(rows)

    def slices(self, candidates: list[int] | None = None) -> Iterator[list[int]]:
        """Ascending seqs, each slice as it is when asked for. Entries that arrive later may be left out."""
        cursor, last = 0, self.core.last_seq
        while cursor < (last if candidates is None else len(candidates)):
            if candidates is None:
                seqs = first_of(self.rows.after(cursor), self.slice_size())
                cursor = seqs[-1] if seqs else last
            else:
                seqs = candidates[cursor : cursor + self.slice_size()]
                cursor += len(seqs)
                seqs = [seq for seq in seqs if self.rows.get(seq)]
            if seqs:
                yield seqs

    def slice_size(self) -> int:
        return max(1, min(SLICE_ENTRIES, SLICE_BYTES // self.table.average_row_bytes()))

    def add_view(
        self, key: Hashable, view: View, conditions: dict[str, Condition], candidates: list[int] | None
    ) -> None:
        """Its entries all meet the conditions. A small one is built at once."""
        if len(self.views) >= VIEWS_PER_SHELF and (built := [key for key, old in self.views.items() if old.built]):
            self.drop_view(min(built, key=lambda key: self.views[key].used_at))
        self.views[key] = view
        self._view_sieve.add(view, conditions, self.table.schema)
        view.key, view.used_at = key, self.core.now
        building = view.build(self, candidates)
        for _ in range(2):
            next(building, None)
        if not view.built:
            self.core.tasks.append(building)
        if self._sweep_alarm is None:
            self._sweep()

    def restart(self) -> None:
        """Keep only the rows and the finished indexes, for a core that is about to restart (`undo.py`)."""
        for key in list(self.views):
            self.drop_view(key)
        self._sweep_alarm = None
        self.indexes = {name: index for name, index in self.indexes.items() if index.built}

    def drop_view(self, key: Hashable) -> None:
        view = self.views.pop(key)
        self._view_sieve.remove(view)
        view.dropped = True
        self.core.wake(view.line)

    def _sweep(self) -> None:
        now = self.core.now
        for key in [key for key, view in self.views.items() if view.used_at + VIEW_IDLE_SECONDS <= now]:
            self.drop_view(key)
        self._sweep_alarm = self.core.arm(now + VIEW_IDLE_SECONDS, self._sweep) if self.views else None

    def enlist(self, ascending: list[int], rows: list[bytes], records: list[Record]) -> None:
        for index in self.indexes.values():
            if index.built and not index.many:
                index.store.add(index.keys(records), ascending)
            else:
                index.add(ascending, rows, records)
        if self.views:
            self._add_to_views(ascending, rows, records)

    def unlist(self, seqs: list[int], rows: list[bytes], records: list[Record]) -> None:
        for index in self.indexes.values():
            if index.many:
                index.remove(seqs, rows, records)
            else:
                index.store.discard(index.keys(records), seqs)
        if self.views:
            self._remove_from_views(seqs, rows, records)

    def _add_to_views(self, ascending: list[int], rows: list[bytes], records: list[Record]) -> None:
        for view, some in self._concerned(ascending, rows, records):
            view.allowance -= len(some[0])
            if view.allowance < 0:
                self.drop_view(view.key)
            else:
                view.add(*some)

    def _remove_from_views(self, seqs: list[int], rows: list[bytes], records: list[Record]) -> None:
        for view, some in self._concerned(seqs, rows, records):
            view.remove(*some)

    def _concerned(self, seqs: list[int], rows: list[bytes], records: list[Record]) -> Iterable[tuple[View, _Entries]]:
        """The views that might have some of these entries, each with those."""
        sieve = self._view_sieve
        shares = dict.fromkeys(sieve.loose, (seqs, rows, records))
        for view, position in sieve.candidates(records) if sieve.finders else ():
            share = shares.get(view) or shares.setdefault(view, ([], [], []))
            share[0].append(seqs[position])
            share[1].append(rows[position])
            share[2].append(records[position])
        return shares.items()


def first_of(chunks: Iterator[list[int]], limit: int | None) -> list[int]:
    seqs: list[int] = []
    for chunk in chunks:
        if limit is not None and len(seqs) + len(chunk) >= limit:
            seqs += chunk[: limit - len(seqs)]
            break
        seqs += chunk
    return seqs
