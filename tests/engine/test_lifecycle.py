"""Two rules of the engine's structure, checked while the simulation runs every feature."""

import sys

import pytest

from space.engine.planning.planner import Plan
from space.engine.queueing.collections import ValueTable
from space.engine.storage.table import Table
from space.engine.writes.write_set import WriteSet
from tests.simulation.run import simulate

SEEDS = range(4)


def spy(monkeypatch, cls, name, look):
    method = getattr(cls, name)

    def spying(self, *args, **options):
        look(self, sys._getframe(1).f_globals["__name__"])
        return method(self, *args, **options)

    monkeypatch.setattr(cls, name, spying)


def test_only_the_lifecycle_changes_entries(monkeypatch):
    callers = set()
    for name in ("insert", "remove", "take", "set_meta", "replace", "edit"):
        spy(monkeypatch, Table, name, lambda table, caller: type(table) is ValueTable or callers.add(caller))
    for seed in SEEDS:
        simulate(seed)
    assert callers - {Table.__module__} == {"space.engine.lifecycle"}


@pytest.mark.parametrize(("reader", "method", "core_of"), [(Plan, "find", "store"), (WriteSet, "write", "catalog")])
def test_no_query_or_write_sees_a_stale_index(monkeypatch, reader, method, core_of):
    pending = set()
    spy(monkeypatch, reader, method, lambda self, _: pending.add(getattr(self, core_of).core.unflushed is not None))
    for seed in SEEDS:
        simulate(seed)
    assert pending == {False}
