"""Random batches of seqs, for comparing a container with a plain dict."""

from itertools import chain


def flat(chunks):
    return list(chain.from_iterable(chunks))


def some_absent(rng, model, highest):
    if rng.random() < 0.6:
        return list(range(highest + 1, highest + 1 + rng.randint(1, 30)))
    return sorted({rng.randint(1, highest + 1) for _ in range(10)} - model.keys())


def some_present(rng, model):
    count = rng.randint(1, min(40, len(model)))
    return sorted(model)[:count] if rng.random() < 0.4 else rng.sample(sorted(model), count)
