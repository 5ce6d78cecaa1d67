"""The model's collections: a deque named "deque", and a priority queue named "scored"."""

from collections import namedtuple
from math import inf

from tests.simulation.model import Model, Refused

Value = namedtuple("Value", "score ticket value")
"""Values sort in the order in which they are popped. A deque's have the score 0."""


class CollectionModel(Model):
    def values(self, name):
        return self.collections.get(name, ())

    def keep(self, name, values):
        self.collections[name] = tuple(sorted(values))
        if not values:
            del self.collections[name]
            self.lifetimes.pop(name, None)

    def push(self, name, value, score, front, unique, capacity, overflow):
        """Gives the length, how many were added, and the values that were evicted."""
        values = list(self.values(name))
        if (same := [one for one in values if one.value == value]) and (unique or name == "scored"):
            if not unique:
                self.keep(name, [one._replace(score=score) if one in same else one for one in values])
            return len(values), 0, []
        excess = max(0, len(values) + 1 - (capacity or inf))
        if excess and not overflow:
            raise Refused("Full")
        self.keep(name, [*values, Value(score, self.next_number() * (-1 if front else 1), value)])
        evicted = self.pop(name, excess, front or name == "scored")
        return len(self.values(name)), 1, evicted

    def pop(self, name, limit, back, cancelled=None):
        values = self.values(name)[:: -1 if back else 1]
        if cancelled:
            self.in_transit[cancelled] = values[:limit], self.lifetimes.get(name)
        self.keep(name, values[limit:])
        return [one.value for one in values[:limit]]

    def unpop(self, name, cancelled):
        popped, lifetime = self.in_transit.pop(cancelled)
        if popped and lifetime and not self.values(name):
            self.lifetimes[name] = lifetime
        present = {one.value for one in self.values(name) if name == "scored"}
        self.keep(name, [*self.values(name), *(one for one in popped if one.value not in present)])

    def slice(self, name, start, stop):
        return [one.value for one in self.values(name)[start:stop]]

    def expire(self, name, seconds):
        self.lifetimes.pop(name, None)
        if seconds and self.values(name):
            self.lifetimes[name] = self.now + seconds
        return int(bool(self.values(name)))

    def destroy(self, name):
        length = len(self.values(name))
        self.keep(name, ())
        return length

    def next_timer(self):
        return min(super().next_timer(), *self.lifetimes.values(), inf)

    def advance(self, now):
        for name in [name for name, end in self.lifetimes.items() if end <= now]:
            self.destroy(name)
        super().advance(now)
