"""All parts of the model as one, and how it is compared with the space and with itself."""

from tests.simulation.futures import FutureModel
from tests.simulation.model import TYPES
from tests.simulation.queues import CollectionModel
from tests.simulation.rules import RuledModel
from tests.simulation.subscriptions import SubscribedModel
from tests.simulation.transactions import TransactionModel


class FullModel(SubscribedModel, TransactionModel, FutureModel, CollectionModel, RuledModel):
    def after_power_cut(self, now):
        """No client can be trusted to know what it holds."""
        model = self.copy()
        model.now = now
        clients = {one.client for one in (*self.transactions.values(), *self.members.values())}
        for client in sorted(clients | {entry.holder for entry in self.entries.values() if entry.holder}):
            model.bury(client)
        return model

    def contents(self):
        """In the form of `inspection.contents`."""
        entries = []
        for e in (entry for type in TYPES for entry in self.of_type(type)):
            lease, meta = e.state != "done" and e.expires, (e.holder, e.successor, e.awaited, e.result)
            entries.append((e.type, e.row, e.state, e.attempts, e.redelivered, e.due, lease, *meta))
        grouped = sorted((e for e in self.of_type("Job") if e.in_play), key=lambda e: (e.row.g, e.place))
        return (
            entries,
            [entry.row for entry in grouped],
            sorted(tx.client for tx in self.transactions.values()),
            sorted(member.client for member in self.members.values()),
            [(name, self.slice(name, None, None), self.lifetimes.get(name)) for name in sorted(self.collections)],
            [self.evolved],
        )

    def fingerprint(self):
        """Equal for models with equal contents that will also behave alike."""
        meta = [(own.entry.type, own.entry.order) for tx in self.transactions.values() for own in tx.writes.values()]
        meta += [(type, cursor) for type in TYPES for cursor in self.cursors.values()]
        meta += [(entry.type, entry.order) for entry in self.entries.values()]
        rank = {mark: position for position, mark in enumerate(sorted(set(meta)))}
        return repr(
            [
                [rank[type, cursor] for _, cursor in sorted(self.cursors.items()) for type in TYPES],
                [(entry.hold, entry.member) for type in TYPES for entry in self.of_type(type)],
                [entry and entry.row.n for entry in map(self.awaited, sorted(self.futures))],
                [
                    [(one.score, sorted(values, key=lambda one: one.ticket).index(one)) for one in values]
                    for _, values in sorted(self.collections.items())
                ],
                self.spent_until,
                [
                    (
                        [(own.entry.row, rank[own.entry.type, own.entry.order]) for own in tx.writes.values()],
                        sorted(repr((row, rank.get((key[0], order)))) for key, order, row, _ in tx.seen),
                        (tx.taken, sorted(tx.absent), tx.doomed, sorted(tx.others_read), sorted(tx.others_wrote)),
                        [answer for *_, answer in tx.calls],
                    )
                    for _, tx in sorted(self.transactions.items())
                ],
            ]
        )
