"""A transaction: takes that are held, writes kept in a draft of its own, and what it read, to check at the commit.

All of it is noted in the journal, so a transaction survives a restart as a claim does.
"""

from hashlib import blake2b
from itertools import count, islice

from msgspec import Struct, msgpack

from space.engine.catalog import Catalog
from space.engine.core import Alarm
from space.engine.draft import Draft, Options, Pending, describe
from space.engine.lifecycle import Lifecycle
from space.engine.planner import Plan
from space.engine.shelf import Record, Shelf, first_of
from space.engine.table import DELAYED, DONE, READY, Run, Table
from space.query import NULL
from space.wire.errors import Conflict, HoldLost, SpaceError
from space.wire.values import pack, unpack

TOPIC = "transaction"
STEP_TOPIC = "transaction step"


class Header(Struct, array_like=True):
    holder: str
    deadline: float | None


class Step(Struct, omit_defaults=True):
    """What one call added to a transaction."""

    writes: list[tuple[str, int, bytes, Options, str | None, int]] = []
    """The fields of `Pending`, with names for tables."""
    dropped: list[int] = []
    taken: list[tuple[str, int]] = []
    read: list[tuple[str, int, bytes]] = []
    absent: list[tuple[str, bytes]] = []
    """A type, with a packed id and perhaps routing value."""
    doomed: str | None = None
    unheld: list[int] = []
    """Taken by way of its own write, from a state that cannot be held."""


def digest(table: Table, seq: int, row: bytes) -> bytes:
    return blake2b(row, digest_size=12, salt=b"done" if table.marks_of(seq).state is DONE else b"").digest()


def _namesake(pending: Pending) -> tuple[Table, int] | None:
    """The stored entry that has a write's id now, which may have come since the write."""
    if (identity := pending.table.identity) is None:
        return (pending.old, pending.seq) if pending.old and pending.old.row_of(pending.seq) else None
    (key,) = identity.keys([pending.record])
    return next(((kin, seq) for kin in pending.table.kin if kin.identity and (seq := kin.identity.seqs.get(key))), None)


class Transaction:
    def __init__(self, catalog: Catalog, number: int, header: Header) -> None:
        self.catalog = catalog
        self.number = number
        """Also the hold on what it takes."""
        self.holder = header.holder
        self.alarm: Alarm | None = None
        self.taken: dict[int, str] = {}
        self.draft = Draft(catalog, self.taken.keys())
        self.steps = 0
        self._shelves: dict[Shelf, Shelf] = {}
        self._read: dict[int, tuple[str, bytes]] = {}
        self._absent: set[tuple[str, bytes]] = set()
        self._doomed: str | None = None
        self._unheld: set[int] = set()
        self._written_types: set[str | None] = set()

    def record(self, step: Step) -> None:
        if step != Step():
            self.catalog.core.note(STEP_TOPIC, f"{self.number} {self.steps}", step)
            self.replay(step)

    def replay(self, step: Step) -> None:
        self.steps += 1
        tables = self.catalog.tables
        for seq in [*step.dropped, *(write[1] for write in step.writes)]:
            if seq in self.draft.pending:
                self._shelf_of(self.draft.drop(seq)).rows.remove([seq])
        for name, seq, row, options, old, old_seq in step.writes:
            pending = Pending(
                tables[name], seq, row, tables[name].codec.decode([row])[0], options, tables.get(old or ""), old_seq
            )
            self.draft.add(pending)
            self._written_types.update((name, old))
            self._shelf_of(pending).rows.add([seq], [row])
        self.taken.update({seq: name for name, seq in step.taken})
        for name, seq, seen in step.read:
            self._read.setdefault(seq, (name, seen))
        self._absent.update(step.absent)
        self._unheld.update(step.unheld)
        self._doomed = self._doomed or step.doomed

    @property
    def may_conflict(self) -> bool:
        """Its commit depends on something that it has read or taken."""
        return bool(self.taken or self._read or self._absent or self._doomed)

    def concerns(self, table: Table) -> bool:
        """Even a write that it has taken back counts, since a restart plays all its steps again."""
        return table.name in self._written_types

    def find(self, plan: Plan, limit: int | None, after: int) -> list[int]:
        """The plan's first matches, stepping over those that it hides."""
        table, asked = plan.shelf.table, limit
        while True:
            found = plan.find(asked, after)
            visible = list(islice((seq for seq in found if not self.hides(table, seq)), limit))
            if asked is None or len(found) < asked or len(visible) == limit:
                return visible
            asked *= 4

    def hides(self, table: Table, seq: int) -> bool:
        """It has taken this stored entry, or written over its id, perhaps before the entry came."""
        if seq in self.taken or seq in self.draft.pending:
            return True
        if table.identity is None or not self.draft.by_id:
            return False
        return (table.kin[0].name, table.identity.keys(table.runs([seq])[0].records)[0]) in self.draft.by_id

    def shelf_like(self, shelf: Shelf) -> Shelf | None:
        """Its own writes that would be on this shelf."""
        table = shelf.table
        return self._shelves.get(table.ready if shelf is table.offered else shelf)

    def candidates(self, plan: Plan, after: int) -> list[int]:
        """Those on one of its own shelves that a query must examine."""
        rows, table = plan.shelf.rows, plan.shelf.table
        if not plan.by_id or table.identity is None or table.identity.routing is not None:
            return first_of(rows.after(after), None)
        keys = plan.bound.conditions[table.identity.column.path].values or ()
        named = (self.draft.by_id.get((table.kin[0].name, key)) for key in keys)
        return [pending.seq for pending in named if pending and pending.seq > after and rows.get(pending.seq)]

    def owns(self, shelf: Shelf) -> bool:
        return shelf in self._shelves.values()

    def own(self, tables: list[Table], id_value: object, routing: list[object]) -> list[Pending]:
        """Its writes that have this id."""
        found = {}
        for table in tables:
            if (identity := table.identity) is None or id_value is None:
                continue
            key, family = identity.column.key_of(id_value), table.kin[0].name
            if identity.routing is None or routing:
                whole = key if identity.routing is None else (key, identity.routing.key_of(routing[0]))
                candidates = [self.draft.by_id.get((family, whole))]
            else:
                candidates = [
                    p for p in self.draft.pending.values() if p.table is table and identity.column.key(p.record) == key
                ]
            found.update({pending.seq: pending for pending in candidates if pending and pending.table is table})
        return list(found.values())

    def child(self) -> Draft:
        """For one call's writes, which join the transaction only if they all can."""
        return Draft(self.catalog, self.taken.keys(), self.draft)

    def absorb(self, child: Draft) -> None:
        child.check_room()
        self.draft.bytes += child.bytes
        self.record(
            Step(
                writes=[
                    (p.table.name, p.seq, p.row, p.options, p.old.name if p.old else None, p.old_seq)
                    for p in child.pending.values()
                ],
                read=[(table.name, seq, digest(table, seq, table.latest(seq)[1])) for table, seq in child.consulted],
                absent=[
                    (table.name, _packed_id(table, record)) for table, record in child.found_absent if table.identity
                ],
            )
        )

    def saw(self, table: Table, seqs: list[int], rows: list[bytes]) -> None:
        fresh = [(seq, row) for seq, row in zip(seqs, rows) if seq not in self._read and seq not in self.draft.pending]
        self.record(Step(read=[(table.name, seq, digest(table, seq, row)) for seq, row in fresh]))

    def looked_for(self, plan: Plan) -> None:
        """A query by id relies on the absence of those that it does not find, as `get` does."""
        table = plan.shelf.table
        if plan.by_id and table.identity is not None:
            column = table.identity.column
            keys = plan.bound.conditions[column.path].values or ()
            absent = [key for key in keys if key is not NULL and not any(_has_live(kin, key) for kin in table.kin)]
            found = [(table.name, pack([key[1] if column.dynamic else key])) for key in absent]
            self.record(Step(absent=[one for one in found if one not in self._absent]))

    def take(self, lifecycle: Lifecycle, shelf: Shelf, seqs: list[int]) -> None:
        """Hold stored entries. Of its own writes forget these, and hold what they would have replaced."""
        stored = [(shelf.table, seq) for seq in seqs]
        dropped = [seq for seq in seqs if seq in self.draft.pending]
        if dropped:
            pendings = [self.draft.pending[seq] for seq in dropped]
            stored = [pair for pair in stored if pair[1] not in self.draft.pending]
            stored += filter(None, map(_namesake, pendings))
        taken, read, unheld, doomed = [], [], [], None
        for table, seq in stored:
            (run,) = table.runs([seq])
            if run.marks.state is DONE or seq in self.taken:
                continue
            if run.marks.hold:
                doomed = f"{describe(table, run.records[0])} is held by another"
                continue
            if run.marks.state is READY:
                lifecycle.hold(table, run, self.number, self.holder, None)
            else:
                unheld.append(seq)  # a rollback must leave it as it is
            taken.append((table.name, seq))
            read.append((table.name, seq, digest(table, seq, run.rows[0])))
        self.record(Step(dropped=dropped, taken=taken, read=read, doomed=doomed, unheld=unheld))

    def prepare(self) -> tuple[Draft, list[tuple[Table, list[Run]]]]:
        """Check everything, and give the writes to apply and the held entries to finish first."""
        tables = self.catalog.tables
        if self._doomed is not None:
            raise Conflict(self._doomed)
        held: dict[Table, list[int]] = {}
        for seq, name in self.taken.items():
            if name not in tables or (tables[name].marks_of(seq).hold != self.number and seq not in self._unheld):
                raise HoldLost(f"an entry of {name} that the transaction took is no longer held by it")
            held.setdefault(tables[name], []).append(seq)
        for seq, (name, seen) in self._read.items():
            table = tables.get(name)
            if table is None or digest(table, seq, table.latest(seq)[1]) != seen:
                raise Conflict(f"an entry of {name} that the transaction read has changed since")
            if seq in self._unheld and table.marks_of(seq).hold:
                raise Conflict(f"an entry of {name} that the transaction took is held by another")
        for name, packed in self._absent:
            self._check_absent(name, unpack(packed))
        draft = Draft(self.catalog, self.taken.keys())
        for pending in self.draft.pending.values():
            if pending.options.edited:
                draft.edit(pending.table, [pending.seq], [pending.row], pending.options.ttl)
            else:
                draft.put(pending.table, pending.row, pending.table.codec.decode([pending.row])[0], pending.options)
        draft.check()
        return draft, [(table, table.runs(seqs)) for table, seqs in held.items()]

    def _check_absent(self, name: str, values: list[object]) -> None:
        tables = self.catalog.tables
        for table in {*self.catalog.family(name), *(tables[name].kin if name in tables else ())}:
            for seq in table.identity.lookup(*values) if table.identity else ():
                if seq not in self.taken and table.marks_of(seq).state is not DONE:
                    raise Conflict(
                        f"{name} {values[0]!r:.200}, which the transaction found absent, has been written since"
                    )

    def _shelf_of(self, pending: Pending) -> Shelf:
        like = next((shelf for shelf, own in self._shelves.items() if own.rows.get(pending.seq)), None)
        if like is None:
            like = pending.table.shelves[DELAYED if pending.options.delay else pending.options.state]
        if like not in self._shelves:
            self._shelves[like] = Shelf(pending.table, self.catalog.core)
        return self._shelves[like]


def _has_live(table: Table, id_key: object) -> bool:
    seqs = table.identity.find(id_key) if table.identity else ()
    return any(table.marks_of(seq).state is not DONE for seq in seqs)


def _packed_id(table: Table, record: Record) -> bytes:
    assert table.identity is not None
    columns = (table.identity.column, table.identity.routing)
    return pack([column.value(record) for column in columns if column is not None])


class Transactions:
    def __init__(self, lifecycle: Lifecycle) -> None:
        self._lifecycle = lifecycle
        self._core = core = lifecycle.core
        self.open: dict[int, Transaction] = {}
        for key, note in core.notes[TOPIC].items():
            tx = self._open(int(key), msgpack.decode(note, type=Header))
            for position in count():
                if (step := core.notes[STEP_TOPIC].get(f"{key} {position}")) is None:
                    break
                tx.replay(msgpack.decode(step, type=Step))

    def begin(self, holder: str, time_limit: float | None) -> int:
        return self.join(self._core.new_seq(), holder, time_limit)

    def join(self, number: int, holder: str, time_limit: float | None) -> int:
        """Begin under a number that may be another partition's."""
        header = Header(holder, None if time_limit is None else self._core.now + time_limit)
        self._core.note(TOPIC, str(number), header)
        return self._open(number, header).number

    def get(self, holder: str, number: int) -> Transaction:
        tx = self.open.get(number)
        if tx is None or tx.holder != holder:
            raise Conflict("the transaction has ended: it finished, ran out of time, or lost its client for too long")
        return tx

    def commit(self, tx: Transaction) -> None:
        try:
            draft, held = tx.prepare()
        except SpaceError:
            self.rollback(tx)
            raise
        for table, runs in held:
            self._lifecycle.done(table, runs, {})
        self.close(tx)
        draft.apply()

    def rollback(self, tx: Transaction) -> None:
        for table, seqs in self._lifecycle.held_by(tx.holder, tx.number).items():
            self._lifecycle.give_back(table, [seq for seq in seqs if table.marks_of(seq).hold == tx.number], "release")
        self.close(tx)

    def _open(self, number: int, header: Header) -> Transaction:
        tx = self.open[number] = Transaction(self._lifecycle.catalog, number, header)
        if header.deadline is not None:
            tx.alarm = self._core.arm(header.deadline, lambda: self.rollback(tx))
        return tx

    def close(self, tx: Transaction) -> None:
        del self.open[tx.number]
        self._core.disarm(tx.alarm)
        self._core.note(TOPIC, str(tx.number), None)
        for position in range(tx.steps):
            self._core.note(STEP_TOPIC, f"{tx.number} {position}", None)
