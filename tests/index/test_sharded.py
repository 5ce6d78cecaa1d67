"""ShardedMap against a plain dict."""

import random
import sys

import pytest

from space.index import sharded as sharded_module
from space.index.sharded import ShardedMap
from tests.index.samples import some_present


@pytest.mark.parametrize("seed", range(10))
def test_a_sharded_map_is_a_dict_as_it_grows_and_shrinks(tiny_containers, seed):
    rng = random.Random(seed)
    sharded, model = ShardedMap(), {}
    for step in range(200):
        if not model or rng.random() < (0.7 if step % 100 < 40 else 0.2):
            new = {key: step for key in rng.sample(range(1000), rng.choice([1, 20, 70])) if key not in model}
            assert not sharded.has_any(new)
            model.update(new)
            if len(new) == 1:
                sharded.add(*new.popitem())
            elif rng.random() < 0.5:
                sharded.add_many(list(new), list(new.values()))
            else:
                keys = [*new, *rng.sample(sorted(model), min(3, len(model)))]
                assert sharded.set_defaults(keys, [step] * len(keys)) == [model[key] for key in keys]
        else:
            gone = some_present(rng, model)
            assert sharded.get_many(gone) == [model.pop(key) for key in gone]
            assert sharded.has_any([-1, gone[-1]])
            sharded.delete_many(gone)
        assert len(sharded) == len(model)
        assert all(sharded.get(key) == model.get(key) for key in range(0, 1000, 7))


def test_no_batch_makes_much_of_a_sharded_map_resize(monkeypatch):
    monkeypatch.setattr(sharded_module, "FIRST_KEYS", 20_000)
    sharded, most = ShardedMap(), 0
    for start in range(0, 400_000, 1000):
        sizes = list(map(sys.getsizeof, sharded._shards))
        sharded.add_many(range(start, start + 1000), range(1000))
        most = max(most, sum(len(one) for one, size in zip(sharded._shards, sizes) if sys.getsizeof(one) != size))
    assert 0 < most < 40_000
