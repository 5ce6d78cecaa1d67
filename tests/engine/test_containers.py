"""The index containers against plain dicts and sorted lists."""

import random
from itertools import chain

import pytest

from space.index.keyed import OrderedIndex
from space.index.pages import Pages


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
def test_pages_keep_write_order_and_snapshots_stay_as_they_were(tiny, seed):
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
        assert flat(pages.after(after)) == sorted(seq for seq in model if seq > after)
        assert pages.size == len(model)
    for snapshot, then in snapshots:
        assert {seq: snapshot.get(seq) for seq in flat(snapshot.after(0))} == then


@pytest.mark.parametrize("keys", [3, 10_000])
@pytest.mark.parametrize("seed", range(10))
def test_an_ordered_index_walks_by_key_then_seq(tiny, seed, keys):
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
