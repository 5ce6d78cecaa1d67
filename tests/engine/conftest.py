"""`space` is embedded and blocking, unless the test or its module has the `interfaces` marker."""

import pytest

from space.engine.planning import access, planner
from space.engine.storage import state_store
from space.engine.storage.state_store import StateStore

USUAL_INTERFACES = ("blocking-socket", "asyncio-grpc", "blocking-embedded")


def pytest_generate_tests(metafunc):
    marker = metafunc.definition.get_closest_marker("interfaces")
    if marker and "interface" in metafunc.fixturenames:
        metafunc.parametrize(("sdk", "interface"), [pair.split("-") for pair in marker.args or USUAL_INTERFACES])


@pytest.fixture
def sdk():
    return "blocking"


@pytest.fixture
def interface():
    return "embedded"


@pytest.fixture
def space(address, connect):
    return connect(address)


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
def tiny(tiny_containers, monkeypatch):
    """Sizes at which a hundred entries cross every page, chunk, shard and slice boundary."""
    for module, name, value in [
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
