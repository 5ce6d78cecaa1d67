"""Turns batches of matching records into the rows of a SELECT, in slices so that other calls can run between."""

import sys
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from heapq import merge
from itertools import islice
from typing import Any, NamedTuple

from space.index.sharded import ShardedMap
from space.query.cost import key_bytes
from space.query.keys import Getter, Key, Predicate, Record, identity_of, plain, present
from space.query.select.aggregates import Fold, SeenKeys

CHUNK_ROWS = 2000
_CHUNK_MICROS = 10_000
_CELL_MICROS = 0.3
_RECORD_BYTES, _FIELD_BYTES, _GROUP_BYTES, _FOLD_BYTES = 150, 60, 130, 50

Row = list[Any]


class Window(NamedTuple):
    """The DISTINCT, OFFSET and LIMIT of a SELECT; `identity` reads the key that DISTINCT compares."""

    identity: Getter | None
    offset: int
    limit: int | None


class Accumulator:
    """Builds the result of one SELECT from the batches of records that match it: by default, a row for each."""

    def __init__(self, outputs: Sequence[Getter], window: Window) -> None:
        self._outputs = outputs
        self._identity = window.identity
        self._seen = SeenKeys()
        self._to_skip = window.offset
        self._room = sys.maxsize if window.limit is None else window.limit
        self._bytes = 0

    @property
    def full(self) -> bool:
        """Whether further records would change nothing."""
        return self._room == 0

    @property
    def bytes(self) -> int:
        return self._bytes + self._seen.bytes

    def add(self, records: Sequence[Record], row_bytes: int) -> list[Row]:
        """Return the rows of the result that are known already. `row_bytes` is the size of the records' rows."""
        return self._rows(records)

    def finish(self) -> Iterator[list[Row]]:
        """The rest of the result in chunks, each a small amount of work. A chunk may be empty."""
        yield from self._seen.keys.release()

    def _admit(self, sources: Sequence[Any]) -> Sequence[Any]:
        """Apply the window to records or groups that arrive in their final order."""
        if self._identity is not None:
            sources = self._seen.unseen(sources, map(self._identity, sources))
        admitted = sources[self._to_skip : self._to_skip + self._room]
        self._to_skip = max(0, self._to_skip - len(sources))
        self._room -= len(admitted)
        return admitted

    def _rows(self, sources: Sequence[Any]) -> list[Row]:
        """The rows for those of some records or groups that the window admits."""
        sources = self._admit(sources)
        if not self._outputs:
            return [[] for _ in sources]
        return list(map(list, zip(*[map(output, sources) for output in self._outputs])))


class OpenProjection(Accumulator):
    """The accumulator for `SELECT *` on an open type, whose columns are the fields that its records have."""

    def __init__(self, columns: list[str], window: Window) -> None:
        super().__init__((), window)
        self._columns = columns
        self._batches: deque[Sequence[Record]] = deque()
        self._fields: dict[str, Any] = {}

    @staticmethod
    def identity(record: Record) -> Key:
        """A missing field and a null one give the same row."""
        return identity_of({name: value for name, value in record.items() if present(value) is not None})

    def add(self, records: Sequence[Record], row_bytes: int) -> list[Row]:
        if admitted := self._admit(records):
            self._batches.append(admitted)
            for record in admitted:
                self._fields.update(record)
            self._bytes += _RECORD_BYTES * len(admitted) + _FIELD_BYTES * sum(map(len, admitted))
            self._bytes += row_bytes * len(admitted) // len(records)
        return []

    def finish(self) -> Iterator[list[Row]]:
        names = self._columns[:] = list(self._fields)
        yield from self._seen.keys.release()
        while self._batches:
            for chunk in _drain(list(self._batches.popleft()), _chunk_rows(_CELL_MICROS * len(names))):
                yield [[plain(present(record.get(name))) for name in names] for record in chunk]


def _chunk_rows(row_micros: float) -> int:
    return max(1, min(CHUNK_ROWS, int(_CHUNK_MICROS / (1 + row_micros))))


def _drain(records: list[Record], size: int) -> Iterator[list[Record]]:
    """Lets go of each chunk as it is handed out, so that the records are not all freed in one pause."""
    for start in range(0, len(records), size):
        chunk = records[start : start + size]
        records[start : start + size] = [None] * len(chunk)
        yield chunk


@dataclass(slots=True)
class GroupPlan:
    """How to group records, and how to read a finished group: a list of the grouped values and the folds' results."""

    identity: Getter | None
    """Reads the key of a record's group. None: all records are one group, even if there are none."""
    grouped: Sequence[Getter]
    folds: Sequence[Fold]
    sort_key: Getter | None
    row_micros: float
    """The cost of finishing one group."""


class Grouping(Accumulator):
    """The accumulator that makes a row of each group. Groups that tie come in the order of their first records."""

    def __init__(self, plan: GroupPlan, having: Predicate | None, outputs: Sequence[Getter], window: Window) -> None:
        super().__init__(outputs, window)
        self._having = having
        self._plan = plan
        self._chunk_rows = _chunk_rows(plan.row_micros)
        self._adders = [(slot, fold.add) for slot, fold in enumerate(plan.folds, len(plan.grouped))]
        self._growing = [(slot, fold.bytes) for slot, fold in enumerate(plan.folds, len(plan.grouped)) if fold.bytes]
        self._blank = [None] * len(plan.folds)
        self._by_key: ShardedMap[Row] = ShardedMap()
        self._groups: list[Row] = []
        if plan.identity is None:
            self.add([], 0)

    def add(self, records: Sequence[Record], row_bytes: int) -> list[Row]:
        plan = self._plan
        batches: dict[Key, Any] = {(): records}
        if plan.identity is not None:
            batches = defaultdict(list)
            for key, record in zip(map(plan.identity, records), records):
                batches[key].append(record)
        new_keys = []
        for key, batch in batches.items():
            if (group := self._by_key.get(key)) is None:
                group = [get(batch[0]) for get in plan.grouped] + self._blank
                self._by_key.add(key, group)
                self._groups.append(group)
                new_keys.append(key)
            for slot, size in self._growing:
                self._bytes -= size(group[slot])
            for slot, add in self._adders:
                group[slot] = add(group[slot], batch)
            for slot, size in self._growing:
                self._bytes += size(group[slot])
        self._bytes += key_bytes(new_keys) + len(new_keys) * (_GROUP_BYTES + _FOLD_BYTES * len(plan.folds))
        return []

    def finish(self) -> Iterator[list[Row]]:
        plan = self._plan
        yield from self._by_key.release()
        chunks = self._finished_groups()
        if plan.sort_key is not None:
            runs = []
            for chunk in chunks:
                runs.append(iter(sorted(chunk, key=plan.sort_key)))
                yield []
            rows = merge(*runs, key=plan.sort_key)
            chunks = iter(lambda: list(islice(rows, self._chunk_rows)), [])
        for chunk in chunks:
            yield self._rows(chunk)
            if self.full:
                return

    def _finished_groups(self) -> Iterator[list[Row]]:
        plan = self._plan
        for chunk in _drain(self._groups, self._chunk_rows):
            for slot, fold in enumerate(plan.folds, len(plan.grouped)):
                for group in chunk:
                    group[slot] = fold.result(group[slot])
            yield chunk if self._having is None else list(filter(self._having, chunk))
