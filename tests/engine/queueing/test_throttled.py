"""A `per` rule: takes get what a naive walk would give them, without the walk."""

import random
from collections import Counter
from dataclasses import dataclass

import pytest

from space.engine.storage.limiter import BURST_SECONDS, Limiter
from space_client import connect, entry

URGENT = "ORDER BY priority"


@entry(id="id", ordered=["priority"])
@dataclass
class Export:
    id: int
    tenant: int
    priority: int = 1


@pytest.mark.parametrize("rule", [{"concurrency": 1}, {"rate": 0.001}])
def test_a_claim_does_not_step_over_throttled_values(space, monkeypatch, rule):
    space.regulate(Export, per="tenant", **rule)
    space.write_many(Export(id, tenant=id // 2) for id in range(2000))
    asked, allowance = [], Limiter.allowance
    monkeypatch.setattr(Limiter, "allowance", lambda *args: asked.append(1) or allowance(*args))
    assert [space.claim(Export, URGENT).entry.id for _ in range(1000)] == list(range(0, 2000, 2))
    assert space.claim(Export, URGENT) is None
    assert len(asked) <= 3000


@pytest.mark.parametrize("seed", range(12))
def test_takes_and_claims_agree_with_a_walk(clock, seed):
    rng = random.Random(seed)
    rate, concurrency = [(None, 1), (None, 2), (0.3, None), (0.3, 1)][seed % 4]
    ready, claims, spent = {}, {}, {}

    def first_allowed(to_hold):
        held = Counter(claim.entry.tenant for claim in claims.values())
        for export in sorted(ready.values(), key=lambda export: (export.priority, export.id)):
            full = to_hold and concurrency and held[export.tenant] >= concurrency
            if not full and spent.get(export.tenant, 0) <= clock.elapsed:
                if rate:
                    spent[export.tenant] = max(spent.get(export.tenant, 0), clock.elapsed - BURST_SECONDS) + 1 / rate
                return ready.pop(export.id)
        return None

    clock.elapsed = 1
    with connect("memory:", _clock=clock) as space:
        space.regulate(Export, per="tenant", rate=rate, concurrency=concurrency)
        for step in range(400):
            match rng.choice(["write"] * 4 + ["claim"] * 4 + ["take", "end", "end", "move", "wait", "define"]):
                case "write":
                    space.write(ready.setdefault(step, Export(step, rng.randrange(6), rng.randrange(3))))
                case "claim":
                    expected, claim = first_allowed(True), space.claim(Export, URGENT)
                    assert (claim and claim.entry) == expected
                    claims |= {claim.entry.id: claim} if claim else {}
                case "take":
                    assert space.take(Export, URGENT) == first_allowed(False)
                case "end" if claims:
                    claim = claims.pop(rng.choice(list(claims)))
                    if rng.random() < 0.5:
                        claim.done()
                    else:
                        claim.release()
                        ready[claim.entry.id] = claim.entry
                case "move" if ready:
                    id = rng.choice(list(ready))
                    ready[id] = Export(id, rng.randrange(6), rng.randrange(3))
                    space.write(ready[id])
                case "wait":
                    clock.elapsed += 1
                case "define" if rng.random() < 0.2:
                    space.define(f"Other{step}")
