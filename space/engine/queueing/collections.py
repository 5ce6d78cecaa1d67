"""Collections: their values are the entries of one table outside the catalog, and each has two indexes on its own.

A value's *ticket* is its seq, negated if it was pushed at the front. Tickets sort in pop order and are never used
twice, so a value that is given back always finds its place free. In a priority queue the place is (score, ticket).
Every operation costs O(log n) a value. Nothing here refuses a change: the handlers check first.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from functools import partial
from hashlib import blake2b
from itertools import islice
from math import nan
from typing import Any

from msgspec import msgpack
from sortedcontainers import SortedList

from space.engine.runtime.alarms import Alarm
from space.engine.runtime.core import SLICE_ENTRIES, WaitQueue
from space.engine.runtime.effects import Image
from space.engine.storage.table import Run, Storage, Table
from space.index.keyed import HashIndex
from space.wire.codec.schema import Schema
from space.wire.codec.values import encode_packable, packable, unpack
from space.wire.collections import VALUES_TYPE, CollectionKind, Label, checked_name, decode_labels
from space.wire.commands import WallTime
from space.wire.errors import Conflict
from space.wire.results import Entries

LIFETIME_TOPIC = "lifetime"
REMAINS_TOPIC = "remains"
"""By name: entries up to this seq belong to a destroyed collection, and are still to be swept away."""
DIGEST_BYTES = 32
COLLECTION_OVERHEAD_BYTES = 1500
VALUE_INDEX_BYTES = 150

Place = Any
"""A ticket, or (score, ticket)."""

_EXACT = Context(MAX_PREC, Emin=MIN_EMIN, Emax=MAX_EMAX, traps=[])


def key_of(packed: bytes) -> bytes:
    """What untrusted packed data is found by. A long one is a digest, so that the index holds no second copy."""
    key = encode_packable(_canonical(unpack(packed)))
    return key if len(key) < DIGEST_BYTES else blake2b(key, digest_size=DIGEST_BYTES).digest()


def _canonical(value: Any) -> Any:
    cls = type(value)
    if cls is str or cls is int:
        return value
    if cls is dict:
        items = {encode_packable(_canonical(key)): item for key, item in value.items()}
        return {key: _canonical(items[key]) for key in sorted(items)}
    if cls is list:
        return list(map(_canonical, value))
    if cls is tuple:
        return {None: list(map(_canonical, value))}
    if cls is float:
        return value + 0.0 if value == value else nan  # adding turns -0.0 into 0.0
    return packable((value.normalize(_EXACT) or Decimal(0)) if cls is Decimal else value)


class Collection:
    __slots__ = ("alarm", "by_key", "kind", "name", "order", "scored")

    def __init__(self, name: str, kind: CollectionKind) -> None:
        self.name = name
        self.kind = kind
        self.scored = kind is CollectionKind.PRIORITY_QUEUE
        self.order: SortedList[Place] = SortedList()
        self.by_key = HashIndex()
        """Tickets."""
        self.alarm: Alarm | None = None

    @property
    def deadline(self) -> float | None:
        return None if self.alarm is None else self.alarm[0]

    def seqs(self, places: Iterable[Place]) -> list[int]:
        return [place[1] for place in places] if self.scored else list(map(abs, places))

    def __iter__(self) -> Iterator[int]:
        """Its seqs."""
        for place in self.order:
            yield place[1] if self.scored else abs(place)

    def add_to_indexes(self, seqs: list[int], labels: list[Label]) -> None:
        places: list[Place]
        if self.scored:
            places = [(label.rank, seq) for seq, label in zip(seqs, labels)]
            self.by_key.add([label.key for label in labels], seqs)
        else:
            keys = {seq if label.rank > 0 else -seq: label.key for seq, label in zip(seqs, labels)}
            places = sorted(keys)
            self.by_key.add([keys[ticket] for ticket in places], places)
        if len(places) == 1:
            self.order.add(places[0])
        else:
            self.order.update(places)

    def add_again(self, popped: Run) -> None:
        run = popped.ascending()
        self.add_to_indexes(run.seqs, run.records)

    def remove_from_indexes(self, seqs: list[int], labels: list[Label]) -> None:
        tickets = [seq if self.scored or label.rank > 0 else -seq for seq, label in zip(seqs, labels)]
        self.by_key.discard([label.key for label in labels], tickets)
        for ticket, label in zip(tickets, labels):
            self.order.remove((label.rank, ticket) if self.scored else ticket)

    def move(self, seqs: list[int], old: list[Label], new: list[Label]) -> None:
        """To other scores."""
        for seq, before, after in zip(seqs, old, new):
            self.order.remove((before.rank, seq))
            self.order.add((after.rank, seq))


class ValueTable(Table):
    """The values of all collections. A value's record is its label."""

    def __init__(self, storage: Storage) -> None:
        super().__init__(storage, Schema(VALUES_TYPE))
        self.entry_bytes += VALUE_INDEX_BYTES

    def records_of(self, rows: list[bytes]) -> list[Label]:
        return decode_labels(rows)


class Collections:
    def __init__(self, storage: Storage, image: Image) -> None:
        self.core = storage.core
        self.table = ValueTable(storage)
        self.named: dict[str, Collection] = {}
        self.lines: dict[str, WaitQueue] = {}
        """Pops that wait, by name."""
        self._remains: dict[str, list[Iterable[int]]] = {}
        """By name, the seqs of each destroyed collection that is still being swept away."""
        self._restore(image.rows.pop(VALUES_TYPE, {}))

    def start(self) -> None:
        """Set the lifetimes and the sweeps going, in a core that has just started or restarted."""
        self.lines = {}
        for name, note in list(self.core.system_rows[LIFETIME_TOPIC].items()):
            self.named[name].alarm = None
            self.set_deadline(self.named[name], msgpack.decode(note, type=float | WallTime))
        self.core.tasks.extend(self._sweep(name, seqs) for name, some in self._remains.items() for seqs in some)

    def memory_bytes(self) -> int:
        """Beyond its table's."""
        return len(self.named) * COLLECTION_OVERHEAD_BYTES

    def find(self, name: str, kind: CollectionKind) -> Collection | None:
        collection = self.named.get(name)
        if collection is None:
            checked_name(name)
        elif collection.kind is not kind:
            raise Conflict(
                f"{name!r} is a {collection.kind!s}, not a {kind!s}; use {collection.kind!s}({name!r}), or another name"
            )
        return collection

    def queue(self, name: str) -> WaitQueue:
        if name not in self.lines:
            self.lines[name] = WaitQueue(alike=True, on_empty=partial(self.lines.__delitem__, name))
        return self.lines[name]

    def rows(self, seqs: list[int]) -> list[bytes]:
        return self.table.ready.rows.get_many(seqs)

    def index(self, collection: Collection, key: bytes) -> int | None:
        ticket = collection.by_key.first(key)
        if ticket is None:
            return None
        place = (decode_labels(self.rows([ticket]))[0].rank, ticket) if collection.scored else ticket
        return collection.order.bisect_left(place)

    def add(self, run: Run) -> Collection:
        """Ascending new entries of one collection, whose records are labels."""
        self.table.insert(run)
        collection = self._add(run.seqs, run.records)
        self.core.undo_log.append((collection.remove_from_indexes, run.seqs, run.records))
        if queue := self.lines.get(collection.name):
            self.core.wake(queue)
        return collection

    def rescore(self, collection: Collection, new: Run) -> None:
        """Each value keeps its seq, and so its place among equal scores."""
        new = new.ascending()
        old = self._load(new.seqs)
        self.table.replace(old, new)
        collection.move(new.seqs, old.records, new.records)
        self.core.undo_log.append((collection.move, new.seqs, new.records, old.records))

    def pop(self, collection: Collection, count: int, back: bool) -> Run:
        """From one up to all of its values, the outermost first."""
        order, end = collection.order, -1 if back else 0
        places = [order.pop(end) for _ in range(count)]
        run = self._load(collection.seqs(places))
        self.table.remove(run)
        collection.by_key.discard([label.key for label in run.records], run.seqs if collection.scored else places)
        self.core.undo_log.append((collection.add_again, run))
        if not order:
            self._forget(collection)
        return run

    def destroy(self, collection: Collection) -> int:
        """It is gone at once. The entries of a long one are swept away in slices, between other calls."""
        length = len(collection.order)
        self._forget(collection)
        if length <= self.table.ready.slice_size():
            self.table.remove(self._load(list(collection)))
        else:
            self.core.set_system_row(REMAINS_TOPIC, collection.name, self.core.last_seq)
            self._set_remains(collection.name, [*self._remains.get(collection.name, ()), collection])
            self.core.tasks.append(self._sweep(collection.name, collection))
        return length

    def set_deadline(self, collection: Collection, deadline: float | WallTime | None) -> None:
        def end() -> None:
            self.destroy(collection)

        core = self.core
        core.set_system_row(LIFETIME_TOPIC, collection.name, deadline)
        core.on_wall_step.pop(collection, None)
        if isinstance(deadline, WallTime):
            core.on_wall_step[collection] = partial(self.set_deadline, collection, deadline)
            deadline = core.now + deadline.epoch_seconds - core.wall
        core.alarms.disarm(collection.alarm)
        core.undo_log.append((setattr, collection, "alarm", None))  # `start` arms those that have a note
        collection.alarm = None if deadline is None else core.alarms.arm(deadline, end)

    def put_back(self, popped: Entries) -> None:
        """Undo a pop whose caller never got it, unless what happened since has overtaken it."""
        run = Run(popped.seqs, popped.rows, decode_labels(popped.rows)).ascending()
        first = run.records[0]
        if run.seqs[0] <= self._last_destroyed(first.name):
            return
        deadline = popped.meta[0].expires if popped.meta and popped.meta[0] else None
        if (collection := self.named.get(first.name)) is None:
            if deadline is None or deadline > self.core.now:
                self.set_deadline(self.add(run), deadline)
        elif collection.kind is first.kind:
            if collection.scored:
                run = run.at([n for n, label in enumerate(run.records) if collection.by_key.first(label.key) is None])
            if run.seqs:
                self.add(run)

    def time_left(self, collection: Collection | None) -> float | None:
        if collection is None or collection.deadline is None:
            return None
        return max(0.0, collection.deadline - self.core.now)

    def stats(self) -> dict[str, dict[str, Any]]:
        """A name that only has waiters is of no kind yet."""
        return {
            name: {
                "kind": str(collection.kind) if (collection := self.named.get(name)) else None,
                "length": len(collection.order) if collection else 0,
                "waiters": len(self.lines[name].calls) if name in self.lines else 0,
                "ttl": self.time_left(collection),
            }
            for name in {**self.named, **self.lines}
        }

    def _load(self, seqs: list[int]) -> Run:
        rows = self.rows(seqs)
        return Run(seqs, rows, decode_labels(rows))

    def _last_destroyed(self, name: str) -> int:
        note = self.core.system_rows[REMAINS_TOPIC].get(name)
        return 0 if note is None else msgpack.decode(note, type=int)

    def _sweep(self, name: str, seqs: Iterable[int]) -> Iterator[None]:
        yield  # so that the reply to `destroy` goes first
        left = iter(seqs)
        while some := list(islice(left, self.table.ready.slice_size())):
            if present := [seq for seq in some if self.table.row_of(seq)]:  # it starts over after a failed commit
                self.table.remove(self._load(present))
            yield
        self._set_remains(name, [other for other in self._remains[name] if other is not seqs])
        if name not in self._remains:
            self.core.set_system_row(REMAINS_TOPIC, name, None)

    def _set_remains(self, name: str, remains: list[Iterable[int]]) -> None:
        self._assign(self._remains, name, remains or None)

    def _assign(self, mapping: dict[str, Any], name: str, value: object) -> None:
        """Set an item, or with None remove it, in a way that can be undone."""
        old = mapping.pop(name, None)
        self.core.undo_log.append((mapping.pop, name, None) if old is None else (mapping.__setitem__, name, old))
        if value is not None:
            mapping[name] = value

    def _add(self, ascending: list[int], labels: list[Label]) -> Collection:
        first = labels[0]
        if (collection := self.named.get(first.name)) is None:
            self._assign(self.named, first.name, collection := Collection(first.name, first.kind))
            self.core.memory.used += COLLECTION_OVERHEAD_BYTES
        collection.add_to_indexes(ascending, labels)
        return collection

    def _forget(self, collection: Collection) -> None:
        self._assign(self.named, collection.name, None)
        self.core.memory.used -= COLLECTION_OVERHEAD_BYTES
        if collection.alarm is not None:
            self.set_deadline(collection, None)

    def _restore(self, stored: dict[int, bytes]) -> None:
        ascending = sorted(stored)
        last_destroyed = {name: self._last_destroyed(name) for name in self.core.system_rows[REMAINS_TOPIC]}
        remains: dict[str, list[int]] = {name: [] for name in last_destroyed}
        for start in range(0, len(ascending), SLICE_ENTRIES):
            seqs = ascending[start : start + SLICE_ENTRIES]
            rows = [stored[seq] for seq in seqs]
            labels = [decode_labels([row])[0] for row in rows]  # one by one, since joining would copy large values
            self.table.restore(Run(seqs, rows, labels))
            by_name: defaultdict[str, dict[int, Label]] = defaultdict(dict)
            for seq, label in zip(seqs, labels):
                if seq > last_destroyed.get(label.name, 0):
                    by_name[label.name][seq] = label
                else:
                    remains[label.name].append(seq)
            for some in by_name.values():
                self._add(list(some), list(some.values()))
        self._remains = {name: [seqs] for name, seqs in remains.items()}
        self.core.undo_log.clear()
