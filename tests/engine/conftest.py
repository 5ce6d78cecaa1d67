import pytest

from space.engine.planning import access, planner
from space.engine.storage import state_store
from space.engine.storage.state_store import StateStore
from space.index import keyed, ordered, pages, seqs, sharded
from space_client import connect


class FakeClock:
    def __init__(self):
        self.elapsed = 0.0
        self.wall_step = 0.0

    def monotonic(self):
        return self.elapsed

    def time(self):
        return 1_800_000_000 + self.elapsed + self.wall_step


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def space():
    with connect("memory:") as space:
        yield space


@pytest.fixture
def tiny(monkeypatch):
    """Sizes at which a hundred entries cross every page, chunk, shard and slice boundary."""
    for module, name, value in [
        (pages, "PAGE_ROWS", 8),
        (pages, "FEW_SEQS", 2),
        (seqs, "CHUNK_SEQS", 4),
        (ordered, "CHUNK_KEYS", 4),
        (keyed, "CHUNK_SEQS", 4),
        (sharded, "FIRST_KEYS", 64),
        (sharded, "RESIZE_RATIO", 1),
        (sharded, "SLOTS", 7),
        (sharded, "FEWEST_SLOTS", 2),
        (state_store, "SLICE_ENTRIES", 16),
        (planner, "SLICE_ENTRIES", 16),
        (planner, "FEW_CANDIDATES", 4),
        (access, "MANY_KEYS", 20),
        (planner, "MANY_CANDIDATES", 40),
    ]:
        monkeypatch.setattr(module, name, value)


@pytest.fixture
def examined(monkeypatch):
    """Counts the entries that the engine decodes: the work that it does, without a stopwatch."""
    counts = []
    load = StateStore.load

    def counting(self, seqs, *fields):
        counts.append(len(seqs))
        return load(self, seqs, *fields)

    monkeypatch.setattr(StateStore, "load", counting)
    return counts
