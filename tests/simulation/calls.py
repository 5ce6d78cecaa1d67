"""Random calls: each is a command for the space, and the same thing said to the model."""

from itertools import count

from msgspec import msgpack

from space.wire import commands
from space.wire.codec.schema import Schema
from space.wire.codec.values import pack
from space.wire.commands import Ending, Query
from space.wire.results import spread
from tests.simulation.model import TYPES, Row, Search, identity
from tests.simulation.ops import FIELDS, SCHEMAS, Op, batch, claims_of, query, rows_of, table_of

INDEXES = [("p",), ("g",), ("g", "p")]
GROUPS = 3
TRANSACTION_ACTIONS = ["get", "change", "count", "read", "select", "clear", *["take", "end"] * 3, *["write"] * 4]
STATES = ["ready"] * 4 + ["any", "any", "delayed", "held", "dead", "done"]


def totals_of(search, state="ready", transaction=0):
    sql = f"SELECT g, count(*), sum(p) FROM {search.target} {search.where and 'WHERE'} {search.where} GROUP BY g"
    return commands.Select(0, f"{sql} ORDER BY g", None, state, transaction)


class Caller:
    def __init__(self, rng, features):
        self.rng, self.features = rng, features
        self.ids = rng.choice([3, 8, 30])
        self.types = rng.choice([TYPES, TYPES, ["Job"], ["Item"], ["Item", "Job"]])
        self.stamps = count(1)
        self._weights = {make: weight * rng.choice([0.3, 1, 1, 2]) for make, weight in self.weights().items()}
        self.model, self._busy = None, set()

    def weights(self):
        return {
            self.write: 8, self.take: 2, self.claim: 5, self.finish: 7, self.change: 2, self.clear: 0.4,
            self.revive: 1, self.read: 2, self.count: 1, self.get: 1, self.select: 1, self.scan: 1,
            self.transact: 10, self.reindex: 0.5,
        }  # fmt: skip

    def begin_episode(self, model):
        self.model, self._busy = model, set()

    def once(self, *what):
        """True the first time in an episode."""
        is_new = what not in self._busy
        self._busy.add(what)
        return is_new

    def some(self, client):
        """One call, or a run of alike ones for the engine to serve together."""
        (make,) = self.rng.choices(list(self._weights), self._weights.values())
        if make in (self.transact, self.scan, self.reindex) and not self.once(make, make == self.reindex or client):
            return []
        if make in (self.take, self.claim) and self.rng.random() < 0.2:
            search = self.search()
            return [make(client, search, 1) for _ in range(self.rng.randint(2, 3))]
        if make == self.write and self.rng.random() < 0.15:
            type = self.rng.choice(self.types)
            return [make(client, (type, [self.row()], None, None, "replace")) for _ in range(self.rng.randint(2, 3))]
        return [op] if (op := make(client)) else []

    def sometimes(self, chance, *values):
        return self.rng.choice(values) if self.rng.random() < chance else None

    def row(self, sub=0, x=0):
        pick = self.rng.randrange
        return Row(pick(self.ids), pick(GROUPS), pick(5), self.sometimes(0.3, *range(8)), next(self.stamps), sub, x)

    def subclass(self, chance):
        return int("subclasses" in self.features and self.rng.random() < chance)

    def writing(self, most, versions=(None, 1, 2)):
        """`versions` are the values that `x` may have."""
        sub, x = self.subclass(0.4), self.rng.choice(versions) if "schema changes" in self.features else 0
        x = x if self.model.evolved or x is None else 0
        rows = [self.row(sub, x) for _ in range(self.rng.choice([1, 1, 2, most]) if most > 1 else 1)]
        if_exists, type = self.sometimes(0.2, "skip", "skip", "fail") or "replace", self.rng.choice(self.types)
        if_exists = "replace" if type == "Log" else if_exists  # it has no id
        return type, rows, self.sometimes(0.2, 1.5, 7), self.sometimes(0.15, 0.75, 3), if_exists

    def search(self, types=None, ordered=True, lasting=False):
        """One that is `lasting` may outlive a power cut, which can undo the schema change."""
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
                *[("x = 1", lambda row: row.x == 1)] * (self.model.evolved and not lasting),
            ]
        )
        sub = self.subclass(0.2)
        orders = [(" ORDER BY p", lambda row: row.p), (" ORDER BY p DESC, g", lambda row: (-row.p, row.g))]
        order, rank = self.sometimes(0.4 * ordered, *orders) or ("", None)
        by_id = id if where.startswith("id") and type != "Log" else None
        target = f"Sub{type}" if sub else type
        return Search(type, target, (where + order).strip(), lambda row: row.sub >= sub and test(row), rank, by_id)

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
        rules = self.model.rules
        waits = writing is None and rules.capacity and not rules.evicts and self.rng.random() < 0.2
        writing = writing or (self.writing(1, (None, 0)) if waits else self.writing(7))

        def step(model):
            return model.write(*writing)

        def must_wait(model):
            return writing[0] == rules.limited and len(model.occupants()) >= rules.capacity

        command = commands.Write(0, [batch(*writing)], None if waits else 0)
        return Op(client, command, step, if_cancelled=[[], [step]], must_wait=must_wait if waits else None)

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
        """The query, limit and timeout of a take or claim, and its `must_wait`."""
        waits = search is None and self.rng.random() < 0.2
        search, limit = search or self.search(lasting=waits), limit or self.rng.choice([1, 1, 2, 5])
        return (search, limit, None, lambda model: not model.choose(search, 1)) if waits else (search, limit, 0, None)

    def take(self, client, search=None, limit=None):
        (search, limit, timeout, must_wait), name = self.handing(search, limit), next(self.stamps)
        undone = [lambda model: model.take(search, limit, name), lambda model: model.put_back(name)]
        command = commands.Take(0, query(search), limit, timeout)
        return Op(client, command, lambda model: model.take(search, limit), rows_of, None, [[], undone], must_wait)

    def claim(self, client, search=None, limit=None):
        time_limit = None if search else self.sometimes(0.3, 1.25, 6)
        (search, limit, timeout, must_wait), hold = self.handing(search, limit), next(self.stamps)

        def step(model):
            return model.claim(client.name, hold, search, limit, time_limit)

        def then(answer):
            if answer:
                stamps = [row.n for row in rows_of(answer)]
                entries = list(zip(spread(answer.types, len(stamps)), answer.seqs, stamps))
                client.claims.append((hold, answer.meta[0].hold, entries))

        command = commands.Claim(0, query(search), limit, timeout, time_limit)
        undone = [step, lambda model: model.release(hold)]
        return Op(client, command, step, claims_of, then, [[], undone], must_wait)

    def finish(self, client):
        if not client.claims:
            return None
        claim = hold, real_hold, entries = self.rng.choice(client.claims)
        some = self.rng.choice([entries[:], entries[:1], entries[:1], [self.rng.choice(entries)]])
        type = some[0][0]
        some = [entry for entry in some if entry[0] == type]
        entries[:] = [entry for entry in entries if entry not in some]
        if not entries:
            client.claims.remove(claim)
        how = self.rng.choice(["done"] * 4 + ["fail", "fail", "release", "reject", "died"])
        delay = self.sometimes(0.3, 0, 2.25) if how in ("fail", "release") else None
        writing = self.writing(3) if how == "done" and self.rng.random() < 0.5 else None
        stamps = [stamp for *_, stamp in some]
        results = stamps if how == "done" and self.rng.random() < 0.5 else []
        ending = Ending(type, real_hold, [seq for _, seq, _ in some], how, list(map(pack, results)) or None)
        ending.writes, ending.delay = writing and [batch(*writing)], delay

        def step(model):
            return model.finish(hold, stamps, how, delay, writing, results)

        def then(_):
            if op.outcome in ("Conflict", "Full"):
                client.claims.append((hold, real_hold, some))

        op = Op(client, commands.Finish(0, [ending]), step, then=then)
        return op

    def transact(self, client):
        model = self.model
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
            type, rows, *options = self.writing(1, (0, 1))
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
        has_jobs = search.type == "Job" and any(key[0] == "Job" for key in tx.writes)
        if action == "take" and not has_jobs and search.type != model.rules.rated:
            return Op(client, commands.Take(0, query(search), 1, 0, real), lambda m: m.tx_take(name, search), rows_of)
        if action == "change":
            edits, edit = self.edit()
            command = commands.Change(0, query(search), pack(edits), None, real)
            return Op(client, command, lambda model: model.tx_change(name, search, edit))
        return Op(client, commands.Count(0, query(search), real), lambda model: model.tx_count(name, search))

    def begin(self, client):
        name = next(self.stamps)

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
