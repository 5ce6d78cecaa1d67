"""Time limits that pass together, and are dealt with in slices."""

from dataclasses import dataclass

from space.engine.storage import state_store
from space_client import connect, entry
from tests.support import eventually


@entry(id="id", group="lane")
@dataclass
class Lap:
    id: int
    lane: int = 0


def test_only_the_first_of_a_group_pays_wherever_a_slice_ends(monkeypatch):
    monkeypatch.setattr(state_store, "SLICE_ENTRIES", 1)
    with connect("memory:") as space:
        space.regulate(Lap, backoff=0)
        space.write_many([Lap(1), Lap(2)])
        space.claim(Lap).fail("no", retry=False)
        space.revive(Lap)  # The older entry is now the later of its group.
        assert [claim.entry.id for claim in space.claim_many(Lap, time_limit=0.05)] == [2, 1]
        eventually(lambda: space.count(Lap) == 2)
        assert [space.status(Lap, id).attempt for id in (2, 1)] == [1, 0]
