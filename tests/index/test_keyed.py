"""An ordered index against a sorted dict."""

import random

import pytest

from space.index.keyed import OrderedIndex
from tests.index.samples import flat, some_absent, some_present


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
