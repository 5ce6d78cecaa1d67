"""SortedKeys against a sorted list."""

import random

import pytest

from space.index import ordered
from tests.index.samples import some_present


@pytest.mark.parametrize("chunk", [4, 64])
@pytest.mark.parametrize("seed", range(15))
def test_sorted_keys_answer_ranges_however_seldom_they_are_looked_at(monkeypatch, seed, chunk):
    monkeypatch.setattr(ordered, "CHUNK_KEYS", chunk)
    monkeypatch.setattr(ordered, "MANY_PER_CHUNK", seed % 3)
    rng = random.Random(seed)
    keys, model = ordered.SortedKeys(), set()
    for step in range(300):
        if not model or rng.random() < (0.7 if step < 150 else 0.3):
            if new := list({rng.randrange(1000) for _ in range(rng.choice([1, 3, 30]))} - model):
                model.update(new)
                keys.add(new)
        else:
            gone = some_present(rng, model)
            if rng.random() < 0.3:
                gone = [key for key in gone if rng.random() < 0.9]
            model.difference_update(gone)
            keys.remove(gone)
        low, high = (rng.choice([None, rng.randrange(1000), rng.randrange(1000)]) for _ in range(2))
        inclusive, count = (rng.random() < 0.5, rng.random() < 0.5), rng.choice([0, 1, 5, 100])
        closed = [key for key in sorted(model) if (low is None or low <= key) and (high is None or key <= high)]
        within = [key for key in closed if (inclusive[0] or key != low) and (inclusive[1] or key != high)]
        match rng.randrange(12):
            case 0:
                assert keys.lowest(count, low, high, inclusive) == within[:count]
            case 1:
                assert keys.highest(count, low, high, inclusive) == within[::-1][:count]
            case 2:
                assert list(keys.irange(low, high, inclusive)) == within
            case 3:
                assert list(keys.irange(low, high, inclusive, reverse=True)) == within[::-1]
            case 4 if high is not None:
                assert keys.count(low, high, inclusive) == len(within)
    assert list(keys) == sorted(model)


def test_keys_that_leave_from_all_over_do_not_sort_the_whole_index():
    rng = random.Random(0)
    keys, values = ordered.SortedKeys(), [rng.random() for _ in range(300_000)]
    for start in range(0, len(values), 1000):
        keys.add(values[start : start + 1000])
    unsorted = sum(map(len, keys._tails))
    keys.remove([*values[:250], *values[-250:]])
    assert sum(map(len, keys._tails)) > unsorted * 0.75 > 10_000
    assert list(keys) == sorted(values[250:-250])
