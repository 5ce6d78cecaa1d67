"""Random calls: each is a command for the space, and the same thing said to the model."""

from itertools import count

from msgspec import msgpack

from space.wire import commands
from space.wire.commands import Batch, Ending, Query
from space.wire.results import Failure, Refusals, Selected, spread
from space.wire.schema import Field, Kind, Schema
from space.wire.values import pack, unpack
from space_client.conversation import Call
from tests.simulation.inspection import to_row
from tests.simulation.model import TYPES, Row, Search, identity

FIELDS = tuple(Field(name, Kind("int", optional=name == "code")) for name in Row._fields)
SCHEMAS = {
    "Item": Schema("Item", FIELDS, id="id", unique=(("code",),)),
    "Job": Schema("Job", FIELDS, id="id", group="g"),
    "Log": Schema("Log", FIELDS),
}
INDEXES = [("p",), ("g",), ("g", "p")]
GROUPS = 3
TRANSACTION_ACTIONS = ["get", "change", "count", "read", "select", "clear", *["take", "end"] * 3, *["write"] * 4]
STATES = ["ready"] * 4 + ["any", "any", "delayed", "held", "dead", "done"]


def rows_of(answer):
    return [to_row(row) for row in answer.rows if row] if answer else []


def claims_of(answer):
    marks = spread(answer.marks, len(answer.rows)) if answer else []
    return [(row, mark.attempts + 1, mark.redelivered) for row, mark in zip(rows_of(answer), marks)]


def table_of(answer: Selected):
    return [list(row) for part in answer.parts for row in unpack(part)]


def query(search, state="ready"):
    return msgpack.encode(Query(search.type, where=search.where or None, state=state))


def totals_of(search, state="ready", transaction=0):
    sql = f"SELECT g, count(*), sum(p) FROM {search.type} {search.where and 'WHERE'} {search.where} GROUP BY g"
    return commands.Select(0, f"{sql} ORDER BY g", None, state, transaction)


class Op:
    """`step(model)` must give what `plain(answer)` does. `then(answer)` keeps the client's books.

    `if_cancelled` lists the runs of steps that may come of it if its caller goes away; None if the caller stays.
    """

    def __init__(self, client, command, step, plain=None, then=None, if_cancelled=None, waits_for=None):
        self.client, self.call, self.step = client, Call(command), step
        self.plain, self.then, self.if_cancelled, self.waits_for = plain, then, if_cancelled, waits_for
        self.cancelled = False
        self.needs_untaken = None
        """For a change or a clear, which waits for transactions: its search and state."""

    @property
    def outcome(self):
        answer = self.call.answer
        if isinstance(answer, Refusals):
            answer = answer.endings[0][1]
        return answer.code if isinstance(answer, Failure) else self.plain(answer) if self.plain else answer

    def __repr__(self):
        return f"{self.client.name}: {self.call.command} -> {'cancelled' if self.cancelled else self.outcome}"


class Caller:
    def __init__(self, rng):
        self.rng = rng
        self.ids = rng.choice([3, 8, 30])
        self.types = rng.choice([TYPES, TYPES, ["Job"], ["Item"], ["Item", "Job"]])
        self._stamps = count(1)
        weights = {
            self.write: 8, self.take: 2, self.claim: 5, self.finish: 7, self.change: 2, self.clear: 0.4,
            self.revive: 1, self.read: 2, self.count: 1, self.get: 1, self.select: 1, self.scan: 1,
            self.transact: 8, self.reindex: 0.5,
        }  # fmt: skip
        self._weights = {make: weight * rng.choice([0.3, 1, 1, 2]) for make, weight in weights.items()}

    def some(self, client, model, busy):
        """One call, or a run of alike ones for the engine to serve together."""
        (make,) = self.rng.choices(list(self._weights), self._weights.values())
        if make in (self.transact, self.scan, self.reindex):
            if (client, make) in busy or make in busy:
                return []
            busy.add(make if make == self.reindex else (client, make))
            return [self.transact(client, model) if make == self.transact else make(client)]
        if make in (self.take, self.claim) and self.rng.random() < 0.2:
            search = self.search()
            return [make(client, search, 1) for _ in range(self.rng.randint(2, 3))]
        if make == self.write and self.rng.random() < 0.15:
            type = self.rng.choice(self.types)
            return [make(client, (type, [self.row()], None, None, "replace")) for _ in range(self.rng.randint(2, 3))]
        return [op] if (op := make(client)) else []

    def sometimes(self, chance, *values):
        return self.rng.choice(values) if self.rng.random() < chance else None

    def row(self):
        pick = self.rng.randrange
        return Row(pick(self.ids), pick(GROUPS), pick(5), self.sometimes(0.3, *range(8)), next(self._stamps))

    def writing(self, most):
        rows = [self.row() for _ in range(self.rng.choice([1, 1, 2, most]) if most > 1 else 1)]
        if_exists, type = self.sometimes(0.2, "skip", "skip", "fail") or "replace", self.rng.choice(self.types)
        if_exists = "replace" if type == "Log" else if_exists  # it has no id
        return type, rows, self.sometimes(0.2, 1.5, 7), self.sometimes(0.15, 0.75, 3), if_exists

    def search(self, types=None, ordered=True):
        type = self.rng.choice(types or self.types)
        id, g, p = self.rng.randrange(self.ids), self.rng.randrange(GROUPS), self.rng.randint(1, 3)
        where, test = self.rng.choice(
            [
                ("", lambda row: True),
                ("", lambda row: True),
                (f"id = {id}", lambda row: row.id == id),
                (f"g = {g}", lambda row: row.g == g),
                (f"p >= {p}", lambda row: row.p >= p),
                (f"g = {g} AND p < {p}", lambda row: row.g == g and row.p < p),
                ("p = 0 OR code IS NOT NULL", lambda row: row.p == 0 or row.code is not None),
            ]
        )
        orders = [(" ORDER BY p", lambda row: row.p), (" ORDER BY p DESC, g", lambda row: (-row.p, row.g))]
        order, rank = self.sometimes(0.4 * ordered, *orders) or ("", None)
        return Search(
            type, (where + order).strip(), test, rank, id if where.startswith("id") and type != "Log" else None
        )

    def edit(self):
        value, code = self.rng.randrange(5), self.rng.randrange(8)
        return self.rng.choice(
            [
                ({"add": {"p": 1}}, lambda row: row._replace(p=row.p + 1)),
                ({"set": {"p": value}}, lambda row: row._replace(p=value)),
                ({"set": {"code": code}}, lambda row: row._replace(code=code)),
            ]
        )

    def write(self, client, writing=None):
        writing = writing or self.writing(7)

        def step(model):
            return model.write(*writing)

        return Op(client, commands.Write(0, [batch(*writing)]), step, if_cancelled=[[], [step]])

    def change(self, client):
        search, state, ttl = (
            self.search(ordered=False),
            self.sometimes(0.4, "any", "held", "dead") or "ready",
            self.sometimes(0.2, 5),
        )
        edits, edit = self.edit()

        def step(model):
            return model.change(search, state, edit, ttl)

        op = Op(client, commands.Change(0, query(search, state), pack(edits), ttl), step, if_cancelled=[[], [step]])
        op.needs_untaken = search, state
        return op

    def clear(self, client):
        search, state = self.search(ordered=False), self.rng.choice(STATES)
        op = Op(client, commands.Clear(0, query(search, state)), lambda model: model.clear(search, state))
        op.needs_untaken = search, state
        return op

    def revive(self, client):
        search = self.search(ordered=False)
        return Op(client, commands.Revive(0, query(search, "dead")), lambda model: model.revive(search))

    def read(self, client):
        search, state, limit = self.search(), self.rng.choice(STATES), self.rng.choice([1, 3, None])
        command = commands.Read(0, query(search, state), limit)
        return Op(client, command, lambda model: model.read(search, state, limit), rows_of)

    def count(self, client):
        search, state = self.search(), self.rng.choice(STATES)
        return Op(client, commands.Count(0, query(search, state)), lambda model: model.count(search, state))

    def by_id(self, transaction=0):
        type, row = self.rng.choice([type for type in self.types if type != "Log"]), self.row()
        routing = pack(row.g) if type == "Job" else None
        return commands.Get(0, msgpack.encode(Query(type)), pack([row.id]), routing, transaction), identity(type, row)

    def get(self, client):
        command, key = self.by_id()
        return Op(client, command, lambda model: model.get(key), rows_of)

    def select(self, client):
        search, state = self.search(ordered=False), self.rng.choice(STATES)
        command = totals_of(search, state)
        return Op(client, command, lambda model: model.totals(search, state), table_of)

    def scan(self, client):
        search, state, after = self.search([self.types[-1]], False), self.rng.choice(STATES), client.scanned

        def then(answer):
            client.scanned = answer.seqs[-1] if answer else 0

        def step(model):
            return model.scan(client.name, search, state, not after, len(op.outcome))

        op = Op(client, commands.Scan(0, query(search, state), after, 3), step, rows_of, then)
        return op

    def reindex(self, client):
        """Indexes come and go, and no answer may depend on them."""
        type, paths = self.rng.choice(self.types), self.rng.choice(INDEXES)
        if self.rng.random() < 0.3:
            return Op(client, commands.DropIndex(0, type, paths), None)
        old, kind = SCHEMAS[type], self.rng.choice(["hashed", "ordered"])
        schema = Schema(type, FIELDS, old.id, group=old.group, **{kind: (paths,)})
        return Op(client, commands.Define(0, [schema]), lambda model: None)

    def handing(self, search, limit):
        waits = search is None and self.rng.random() < 0.2
        return search or self.search(), limit or self.rng.choice([1, 1, 2, 5]), None if waits else 0

    def take(self, client, search=None, limit=None):
        (search, limit, timeout), name = self.handing(search, limit), next(self._stamps)
        undone = [lambda model: model.take(search, limit, name), lambda model: model.put_back(name)]
        command = commands.Take(0, query(search), limit, timeout)
        waits_for = search if timeout is None else None
        return Op(client, command, lambda model: model.take(search, limit), rows_of, None, [[], undone], waits_for)

    def claim(self, client, search=None, limit=None):
        time_limit = None if search else self.sometimes(0.3, 1.25, 6)
        (search, limit, timeout), hold = self.handing(search, limit), next(self._stamps)

        def step(model):
            return model.claim(client.name, hold, search, limit, time_limit)

        def then(answer):
            if answer:
                entries = [(seq, row.n) for seq, row in zip(answer.seqs, rows_of(answer))]
                client.claims.append((search.type, hold, answer.marks[0].hold, entries))

        command = commands.Claim(0, query(search), limit, timeout, time_limit)
        undone = [step, lambda model: model.release(hold)]
        return Op(client, command, step, claims_of, then, [[], undone], search if timeout is None else None)

    def finish(self, client):
        if not client.claims:
            return None
        claim = type, hold, real_hold, entries = self.rng.choice(client.claims)
        some = self.rng.choice([entries[:], entries[:1], entries[:1], [self.rng.choice(entries)]])
        entries[:] = [entry for entry in entries if entry not in some]
        if not entries:
            client.claims.remove(claim)
        how = self.rng.choice(["done"] * 4 + ["fail", "fail", "release", "reject", "died"])
        delay = self.sometimes(0.3, 0, 2.25) if how in ("fail", "release") else None
        writing = self.writing(3) if how == "done" and self.rng.random() < 0.5 else None
        ending = Ending(type, real_hold, [seq for seq, _ in some], how, None, writing and [batch(*writing)], "", delay)
        stamps = [stamp for _, stamp in some]

        def then(_):
            if op.outcome == "Conflict":
                client.claims.append((type, hold, real_hold, some))

        op = Op(client, commands.Finish(0, [ending]), lambda m: m.finish(hold, stamps, how, delay, writing), then=then)
        return op

    def transact(self, client, model):
        if client.transaction is None:
            return self.begin(client)
        name, real = client.transaction
        tx = model.transactions.get(name)
        action = self.rng.choice(TRANSACTION_ACTIONS)
        if action == "end" or tx is None or model.objection(name):
            return self.end(client, name, real)
        if action == "get":
            command, key = self.by_id(real)
            return Op(client, command, lambda model: model.tx_get(name, key), rows_of)
        if action == "write":
            type, rows, *options = self.writing(1)
            command = commands.Write(0, [batch(type, rows, *options)], 0, real)
            return Op(client, command, lambda model: model.tx_write(name, type, rows[0], *options))
        search = self.search(ordered=action in ("take", "read"))
        if action == "read":
            limit = self.rng.choice([1, 1, 3, None])
            command = commands.Read(0, query(search), limit, 0, real)
            return Op(client, command, lambda model: model.tx_read(name, search, limit), rows_of)
        if action == "select":
            return Op(client, totals_of(search, "ready", real), lambda model: model.tx_totals(name, search), table_of)
        if action == "clear" and search.type != "Job":
            return Op(client, commands.Clear(0, query(search), real), lambda model: model.tx_clear(name, search))
        if action == "take" and not (search.type == "Job" and any(key[0] == "Job" for key in tx.writes)):
            return Op(client, commands.Take(0, query(search), 1, 0, real), lambda m: m.tx_take(name, search), rows_of)
        if action == "change":
            edits, edit = self.edit()
            command = commands.Change(0, query(search), pack(edits), None, real)
            return Op(client, command, lambda model: model.tx_change(name, search, edit))
        return Op(client, commands.Count(0, query(search), real), lambda model: model.tx_count(name, search))

    def begin(self, client):
        name = next(self._stamps)

        def then(answer):
            client.transaction = name, answer

        def step(model):
            model.begin(client.name, name)

        undone = [step, lambda model: model.rollback(name)]
        return Op(client, commands.Begin(0), step, lambda _: None, then, [[], undone])

    def end(self, client, name, real):
        def commit(model):
            return model.commit(name, not op.cancelled and op.outcome == "Conflict")

        def rollback(model):
            model.rollback(name)

        client.transaction = None
        if self.rng.random() < 0.2:
            return Op(client, commands.Rollback(0, real), rollback, if_cancelled=[[rollback]])
        op = Op(client, commands.Commit(0, real), commit, if_cancelled=[[commit], [rollback]])
        return op


def batch(type, rows, ttl, delay, if_exists):
    return Batch(type, [pack(row._asdict()) for row in rows], ttl, delay, if_exists)
