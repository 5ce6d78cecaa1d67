"""Pages against a plain dict."""

import random

import pytest

from space.index.pages import Pages
from tests.index.samples import flat, some_absent, some_present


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
