"""Seeded random calls agree with `collections.deque` and a sorted list, across restarts and checkpoints."""

import random
from collections import deque

import pytest

from space.partition import partition
from space_client import Full, connect

VALUES = [*range(25), 1.0, True, "1", None, [1], (1,), {"a": 1}, "long" * 20]
SCORES = [0, 1, 1.0, 2, -1.5, 2**53, 2**53 + 1, float(2**53)]


class Clock:
    now = 1_800_000_000.0

    def monotonic(self):
        return self.now

    time = monotonic


class Model:
    """It holds values as their reprs, which tell 1 from 1.0 and True."""

    def __init__(self, kind):
        self.kind = kind
        self.items = deque()
        """In a priority queue, (score, arrival, value)."""
        self.arrivals = 0
        self.deadline = None

    def shown(self, items):
        if self.kind == "priority_queue":
            return [f"({value}, {score!r})" for score, _, value in items]
        return list(items)

    def values(self):
        return [item[2] for item in self.items] if self.kind == "priority_queue" else list(self.items)

    def push(self, pairs, front, unique, only_if, capacity, overflow):
        if only_if == ("absent" if self.items else "exists"):
            return len(self.items), 0, []
        before = self.items.copy()
        for value, score in pairs:
            inside = repr(value) in self.values()
            if inside and unique:
                continue
            if self.kind != "priority_queue":
                (self.items.appendleft if front else self.items.append)(repr(value))
                continue
            arrival = self.arrivals = self.arrivals + 1
            if inside:
                position = self.values().index(repr(value))
                arrival = self.items[position][1]
                del self.items[position]
            self.items = deque(sorted([*self.items, (score, arrival, repr(value))]))
        added = len(self.items) - len(before)
        excess = max(0, len(self.items) - capacity) if added and capacity is not None else 0
        if excess and not overflow:
            self.items = before
            return Full
        evicted = self.pop(excess, front or self.kind == "priority_queue")
        return len(self.items), added, evicted

    def pop(self, limit, back):
        popped = [self.items.pop() if back else self.items.popleft() for _ in range(min(limit, len(self.items)))]
        if not self.items:
            self.deadline = None
        return self.shown(popped)


def reprs(values):
    return list(map(repr, values))


def push(rng, space, model):
    kind, capacity = model.kind, rng.choice([None, None, rng.randrange(25)])
    overflow = capacity is not None and kind != "stack" and rng.random() < 0.5
    real = getattr(space, kind)(kind, capacity=capacity, overflow=overflow)
    pairs = [(rng.choice(VALUES), rng.choice(SCORES)) for _ in range(rng.choice([0, 1, 1, 3, 12]))]
    options = {"unique": rng.random() < 0.3, "only_if": rng.choice([None, None, None, "exists", "absent"])}
    front = kind == "deque" and rng.random() < 0.5
    arguments = [pairs] if kind == "priority_queue" else [value for value, _ in pairs]
    try:
        length, added, evicted = (real.push_front if front else real.push)(*arguments, **options)
        outcome = length, added, reprs(evicted)
    except Full:
        outcome = Full
    assert outcome == model.push(pairs, front or kind == "stack", *options.values(), capacity, overflow)


def step(rng, space, model, clock):
    real, chance = getattr(space, model.kind)(model.kind), rng.random()
    if model.deadline is not None and model.deadline <= clock.now:
        model.pop(len(model.items), False)
    if chance < 0.55:
        push(rng, space, model)
    elif chance < 0.9:
        back, limit = model.kind == "deque" and rng.random() < 0.5, rng.choice([0, 1, 1, 2, 7])
        assert reprs((real.pop_back_many if back else real.pop_many)(limit)) == model.pop(limit, back)
    elif chance < 0.99:
        after = rng.choice([None, 3, 50])
        assert real.expire(after) == bool(model.items)
        model.deadline = clock.now + after if after and model.items else None
    else:
        assert real.destroy() == len(model.pop(len(model.items), False))
    assert (len(real), reprs(real[:])) == (len(model.items), model.shown(model.items))
    assert real.ttl() == (model.deadline and model.deadline - clock.now)
    where = slice(*(rng.choice([None, rng.randint(-30, 30)]) for _ in "ab"), rng.choice([None, None, 2, -1, -3]))
    assert reprs(real[where]) == model.shown(model.items)[where]
    sought, values = rng.sample(VALUES, 5), model.values()
    assert real.index_many(sought) == [values.index(value) if value in values else None for value in reprs(sought)]
    if model.kind == "priority_queue":
        low, high = rng.choices(SCORES, k=2)
        assert reprs(real.between(low, high)) == model.shown(item for item in model.items if low <= item[0] <= high)


def agree(seed, folder, monkeypatch):
    rng, clock = random.Random(seed), Clock()
    models = [Model(kind) for kind in ("queue", "stack", "deque", "priority_queue")]
    monkeypatch.setattr(partition, "FLOOR_BYTES", 4000)
    for _ in range(6):
        with connect(folder, sync="second", _clock=clock) as space:
            for _ in range(150):
                clock.now += rng.random() < 0.2
                step(rng, space, rng.choice(models), clock)
    with connect(folder, _clock=clock) as space:
        for model in models:
            getattr(space, model.kind)(model.kind).destroy()
        left = space.stats()["memory_bytes"]
    with connect("memory:") as empty:
        assert left == empty.stats()["memory_bytes"]


@pytest.mark.parametrize("seed", range(5))
def test_random_calls_agree_with_the_model(seed, tmp_path, monkeypatch):
    agree(seed, tmp_path, monkeypatch)


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(5, 200))
def test_many_more_seeds(seed, tmp_path, monkeypatch):
    agree(seed, tmp_path, monkeypatch)


def test_a_long_deque_with_repeats_agrees_too():
    """Long enough for the indexes to split into chunks and shards."""
    rng, model = random.Random(1), deque()
    with connect("memory:") as space:
        real = space.deque("long")
        for turn in range(40):
            values = [rng.choice([0, 1, rng.randrange(10**6), rng.random()]) for _ in range(8000)]
            if turn < 20 and turn % 2:
                real.push_front(*values)
                model.extendleft(values)
            elif turn < 20:
                real.push_back(*values)
                model.extend(values)
            elif turn % 2:
                assert real.pop_front_many(7900) == [model.popleft() for _ in range(7900)]
            else:
                assert real.pop_back_many(7900) == [model.pop() for _ in range(7900)]
            sought = [0, 1, rng.choice(model)]
            assert real.index_many(sought) == list(map(model.index, sought))
        assert real[:] == list(model)
