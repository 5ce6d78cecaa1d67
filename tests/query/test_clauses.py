"""A clause that is tested in parts, with pauses."""

import random

import pytest

from space.query import bound, like, prepare
from space.query.cost import finish

from .samples import OPEN


@pytest.mark.parametrize("seed", range(20))
def test_a_test_with_pauses_gives_the_same_answer(monkeypatch, seed):
    monkeypatch.setattr(bound, "PAUSE_MICROS", 0)
    monkeypatch.setattr(like, "PAUSE_MICROS", 0.03)
    rng = random.Random(seed)

    def text(letters, most):
        return "".join(rng.choices(letters, k=rng.randrange(most)))

    def condition(depth):
        if not depth:
            return f"{rng.choice(['a', 'b[*]'])} {rng.choice(['LIKE', 'ILIKE', 'NOT ILIKE'])} '%{text('aB_%', 6)}'"
        parts = [condition(depth - 1) for _ in range(rng.randint(1, 3))]
        return f"{rng.choice(['', 'NOT '])}({rng.choice([' AND ', ' OR ']).join(parts)})"

    for _ in range(30):
        clause = prepare(OPEN, condition(rng.randrange(3))).bind(()).clause
        for _ in range(10):
            record = {"a": rng.choice([None, text("abB", 20)]), "b": [text("abB", 9) for _ in range(rng.randrange(3))]}
            assert finish(clause.matches_with_pauses(record, 100)) == clause.matches(record)
