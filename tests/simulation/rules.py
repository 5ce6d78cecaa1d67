"""The model's capacities and rates. A type's rules govern its subclass too."""

from collections import namedtuple
from math import inf

from tests.simulation.model import Model, Refused

Rules = namedtuple("Rules", "limited capacity evicts rated rate", defaults=[None] * 5)
"""`limited` is the type that has the capacity, and `rated` the one that has the rate."""
BURST_SECONDS = 0.04


class RuledModel(Model):
    rules = Rules()
    spent_until = 0.0
    """The time up to which the rate has been used. It is so low that it allows one entry at a time."""

    def occupants(self):
        return [e for e in self.of_type(self.rules.limited) if e.state in ("ready", "delayed", "held")]

    def check_capacity(self, before, written, leaving):
        """`before` is the model before the commit, which wrote these keys and finished those entries."""
        occupied = {entry.key for entry in before.occupants()} - {e.key for e in leaving if not e.successor}
        new = [entry for entry in self.occupants() if entry.key in written and entry.key not in occupied]
        growth = len(new) + len(occupied) - len(before.occupants())
        total = len(before.occupants()) + growth
        if self.rules.evicts:
            total -= sum(entry.state == "ready" for entry in (*before.occupants(), *new))
        if growth > 0 and total > self.rules.capacity:
            raise Refused("Full")
        return bool(new)

    def evict(self):
        if self.rules.evicts:
            occupants = self.occupants()
            ready = [entry for entry in occupants if entry.state == "ready"]
            for entry in ready[: max(0, len(occupants) - self.rules.capacity)]:
                self.remove(entry)

    def choose(self, search, limit):
        if search.type != self.rules.rated:
            return super().choose(search, limit)
        return super().choose(search, 1) if self.now >= self.spent_until else []

    def handed_out(self, entries):
        if entries and entries[0].type == self.rules.rated:
            self.spent_until = max(self.spent_until, self.now - BURST_SECONDS) + 1 / self.rules.rate

    def set_spent(self, until):
        self.spent_until = until

    def next_timer(self):
        return min(super().next_timer(), self.spent_until if self.spent_until > self.now else inf)
