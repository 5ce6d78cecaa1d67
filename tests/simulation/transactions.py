"""The model's transactions. Each is named by a number, which is also the hold on what it takes."""

from collections import namedtuple

from msgspec import Struct
from msgspec.structs import replace

from tests.simulation.model import TYPES, Entry, Model, Refused, identity, ranked

Own = namedtuple("Own", "entry ttl delay edited")
"""A write that only its transaction sees."""


class Transaction(Struct, frozen=True):
    client: str
    writes: dict = {}
    taken: dict = {}
    """By identity: whether it is held, or was only replaced by a write that the transaction then took."""
    seen: frozenset = frozenset()
    absent: frozenset = frozenset()
    doomed: bool = False


def sight(entry, row):
    return identity(entry.type, row), entry.order, row, entry.state == "done"


def without(mapping, key):
    return {other: value for other, value in mapping.items() if other != key}


class FullModel(Model):
    def begin(self, client, number):
        self.transactions[number] = Transaction(client)

    def open(self, number):
        if number not in self.transactions:
            raise Refused("Conflict")
        return self.transactions[number]

    def update(self, number, **fields):
        self.transactions[number] = replace(self.transactions[number], **fields)

    def saw(self, number, entry, row):
        self.update(number, seen=self.open(number).seen | {sight(entry, row)})

    def visible(self, number, search, stored):
        tx = self.open(number)
        if search.id is not None and all(e.row.id != search.id or e.state == "done" for e in self.of_type(search.type)):
            self.update(number, absent=tx.absent | {(search.type, search.id)})
        own = [write.entry for write in tx.writes.values()]
        return ranked(
            search,
            [e for e in stored if identity(e.type, e.row) not in tx.writes | tx.taken]
            + [e for e in own if e.type == search.type and e.state == "ready" and search.test(e.row)],
        )

    def tx_count(self, number, search):
        return len(self.visible(number, search, self.matches(search)))

    def tx_get(self, number, key):
        tx, entry = self.open(number), self.entries.get(key)
        if key in tx.writes:
            return [tx.writes[key].entry.row]
        if key in tx.taken:
            return []
        if entry is None or entry.state == "done":
            self.update(number, absent=tx.absent | {key})
            return []
        self.saw(number, entry, entry.latest)
        return [entry.latest]

    def tx_write(self, number, type, row, ttl, delay, if_exists):
        tx, key = self.open(number), identity(type, row)
        stored = self.entries.get(key)
        if key in tx.taken and not (tx.taken[key] and stored and stored.hold == number and stored.successor):
            stored = None  # a successor, which another has written meanwhile, is not what it took
        old = tx.writes[key].entry if key in tx.writes else stored
        if if_exists != "replace" and old:
            if if_exists == "fail":
                raise Refused("Conflict")
            if old is stored:
                self.saw(number, stored, stored.latest)
            return 0
        if if_exists != "replace":
            self.update(number, absent=tx.absent | {key})
        order = old.order if old and old.state != "done" else self.next_number()
        entry = Entry(type, order, row, state="delayed" if delay else "ready")
        self.update(number, writes=without(tx.writes, key) | {key: Own(entry, ttl, delay, False)})
        return 1

    def tx_change(self, number, search, edit):
        found = self.visible(number, search._replace(rank=None), self.editable(search, "ready"))
        for entry in found:
            tx, key = self.open(number), identity(entry.type, entry.row)
            if key not in tx.writes:
                self.saw(number, entry, entry.latest)
            own = tx.writes.get(key, Own(None, None, None, True))
            own = own._replace(entry=Entry(entry.type, entry.order, edit(entry.latest)))
            self.update(number, writes=without(tx.writes, key) | {key: own})
        return len(found)

    def tx_take(self, number, search):
        tx = self.open(number)
        found = self.visible(number, search, self.offered(search))
        if not found:
            if search.id is not None and any(entry.hold != number for entry in self.matches(search, "held")):
                raise Refused("Conflict")
            return []
        key = identity(found[0].type, found[0].row)
        stored = self.entries.get(key)
        self.update(number, writes=without(tx.writes, key))
        if stored and stored.state != "done" and key not in tx.taken:
            if stored.hold:
                self.update(number, doomed=True)
            else:
                self.saw(number, stored, stored.row)
                self.update(number, taken=tx.taken | {key: stored.state == "ready"})
                if stored.state == "ready":
                    self.hold(stored, tx.client, number)
        return [found[0].row]

    def objection(self, number):
        """Why the transaction could not commit now, apart from its writes."""
        tx = self.transactions[number]
        live = {key: entry for key, entry in self.entries.items() if entry.state != "done"}
        if tx.doomed:
            return "Conflict"
        if any(held and (key not in live or live[key].hold != number) for key, held in tx.taken.items()):
            return "HoldLost"
        if tx.seen - {sight(entry, entry.latest) for entry in self.entries.values()}:
            return "Conflict"
        if any(not held and live[key].hold for key, held in tx.taken.items()):
            return "Conflict"
        appeared = any(key in tx.absent or key[:2] in tx.absent for key in live if key not in tx.taken)
        return "Conflict" if appeared else None

    def commit(self, number):
        tx, attempt = self.open(number), self.copy()

        def write():
            for key, own in tx.writes.items():
                if own.edited:
                    attempt.edit(attempt.entries[key], own.entry.row, None)
                else:
                    attempt.put(own.entry.type, own.entry.row, own.ttl, own.delay)
            attempt.check_unique(tx.writes.keys())

        try:
            if why := self.objection(number):
                raise Refused(why)
            attempt.done([self.entries[key] for key in tx.taken], write)
        except Refused as refusal:
            self.rollback(number)
            return refusal.args[0]
        self.__dict__ = attempt.__dict__
        del self.transactions[number]
        return None

    def rollback(self, number):
        if self.transactions.pop(number, None):
            self.release(number)

    def bury(self, client):
        for number in [number for number, tx in self.transactions.items() if tx.client == client]:
            self.rollback(number)
        super().bury(client)

    def after_power_cut(self, now):
        """No client can be trusted to know what it holds."""
        model = self.copy()
        model.now = now
        for client in {tx.client for tx in self.transactions.values()} | {e.holder for e in self.entries.values()}:
            if client:
                model.bury(client)
        return model

    def contents(self):
        """In the form of `inspection.contents`."""
        entries = []
        for e in (entry for type in TYPES for entry in self.of_type(type)):
            lease = e.state != "done" and e.expires
            entries.append((e.type, e.row, e.state, e.attempts, e.redelivered, e.due, lease, e.holder, e.successor))
        members = sorted((e for e in self.of_type("Job") if e.in_play), key=lambda e: (e.row.g, e.place))
        return entries, [entry.row for entry in members], sorted(tx.client for tx in self.transactions.values())

    def fingerprint(self):
        """Equal for models with equal contents that will also behave alike."""
        marks = [(own.entry.type, own.entry.order) for tx in self.transactions.values() for own in tx.writes.values()]
        marks += [("Log", cursor) for cursor in self.cursors.values()]
        marks += [(entry.type, entry.order) for entry in self.entries.values()]
        rank = {mark: position for position, mark in enumerate(sorted(set(marks)))}
        return repr(
            [
                [rank["Log", cursor] for _, cursor in sorted(self.cursors.items())],
                [entry.hold for type in TYPES for entry in self.of_type(type)],
                [
                    (
                        [(own.entry.row, rank[own.entry.type, own.entry.order]) for own in tx.writes.values()],
                        sorted(repr((row, rank.get((key[0], order)))) for key, order, row, _ in tx.seen),
                        (tx.taken, sorted(tx.absent), tx.doomed),
                    )
                    for _, tx in sorted(self.transactions.items())
                ],
            ]
        )
