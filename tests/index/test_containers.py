"""The index containers against plain dicts and sorted lists."""

import random
import sys
from itertools import chain

import pytest

from space.index import ordered
from space.index import sharded as sharded_module
from space.index.keyed import OrderedIndex
from space.index.pages import Pages
from space.index.sharded import ShardedMap


def flat(chunks):
    return list(chain.from_iterable(chunks))


def some_absent(rng, model, highest):
    if rng.random() < 0.6:
        return list(range(highest + 1, highest + 1 + rng.randint(1, 30)))
    return sorted({rng.randint(1, highest + 1) for _ in range(10)} - model.keys())


def some_present(rng, model):
    count = rng.randint(1, min(40, len(model)))
    return sorted(model)[:count] if rng.random() < 0.4 else rng.sample(sorted(model), count)


@pytest.mark.parametrize("seed", range(20))
def test_pages_keep_write_order_and_snapshots_stay_as_they_were(tiny_containers, seed):
    rng = random.Random(seed)
    pages, model, highest, snapshots = Pages(), {}, 0, []
    for step in range(200):
        if not model or rng.random() < 0.5:
            if seqs := some_absent(rng, model, highest):
                highest = max(highest, seqs[-1])
                model.update((seq, b"%d" % step) for seq in seqs)
                pages.add(seqs, [model[seq] for seq in seqs])
        elif rng.random() < 0.3:
            seqs = some_present(rng, model)
            model.update((seq, b"new %d" % step) for seq in seqs)
            pages.replace(seqs, [model[seq] for seq in seqs])
        else:
            seqs = some_present(rng, model)
            assert pages.get_many(seqs) == [model.pop(seq) for seq in seqs]
            pages.remove(seqs)
        if rng.random() < 0.05:
            snapshots.append((pages.snapshot(), dict(model)))
        after = rng.choice([0, rng.randint(0, highest)])
        if rng.random() < 0.3:  # walking sorts the pages, and they must also work unsorted
            assert flat(pages.after(after)) == sorted(seq for seq in model if seq > after)
        assert pages.size == len(model)
    for snapshot, then in snapshots:
        assert [(seq, snapshot.get(seq)) for seq in flat(snapshot.after(0))] == sorted(then.items())


@pytest.mark.parametrize("keys", [3, 200, 10_000])
@pytest.mark.parametrize("seed", range(10))
def test_an_ordered_index_walks_by_key_then_seq(tiny_containers, seed, keys):
    rng = random.Random(seed)
    index, model, highest = OrderedIndex(), {}, 0
    for step in range(200):
        if not model or rng.random() < (0.7 if step < 100 else 0.3):
            if seqs := some_absent(rng, model, highest):
                highest = max(highest, seqs[-1])
                model.update((seq, rng.randrange(keys)) for seq in seqs)
                index.add([model[seq] for seq in seqs], seqs)
        else:
            seqs = some_present(rng, model)
            index.discard([*(model.pop(seq) for seq in seqs), 0], [*seqs, highest + 5])
        assert flat(index.walk(iter(index.keys))) == sorted(model, key=lambda seq: (model[seq], seq))
        assert (index.size, list(index.keys)) == (len(model), sorted(set(model.values())))
        limit, low = rng.randint(0, 30), rng.randrange(keys)
        assert index.head(limit, low) == flat(index.walk(index.keys.irange(low)))[:limit]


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
