"""Defining and dropping types: a refused definition harms nothing, and a dropped type leaves nothing."""

import gc
from typing import Any

import pytest

from space.engine.storage.table import Table
from space.wire import commands
from space.wire.commands import Begin, Commit, Take
from space_client import QueryError, SchemaError
from tests.engine.samples import Chore, version
from tests.simulation.scripted import ITEMS, write


@pytest.mark.parametrize("role", ["id", "group", "routing"])
def test_a_key_that_is_a_tuple_or_a_path_is_refused_and_harms_nothing(space, role):
    with pytest.raises(SchemaError, match="single value"):
        space.define("Cell", fields={"at": tuple[int, int]}, **{role: "at"})
    with pytest.raises(SchemaError, match="is a path"):
        space.define("Cell", **{role: "at.x"})
    assert space.write(Chore(1))


@pytest.mark.parametrize("rule_first", [True, False])
def test_a_rule_and_a_subclass_that_do_not_fit_are_refused_and_harm_nothing(space, rule_first):
    base = version(("id", int), ("tenant", Any))
    if rule_first:
        space.regulate(base, rate=5, per="tenant")
    narrow = version(("tenant", list[int]), name="Shared", bases=(base,))
    steps = [lambda: space.define(narrow), lambda: space.regulate(base, rate=5, per="tenant")]
    if not rule_first:
        steps.pop(0)()
    with pytest.raises(SchemaError if rule_first else QueryError, match="tenant is a list"):
        steps[0]()
    assert space.write(Chore(1))


def test_a_dropped_type_leaves_memory(space):
    space.define("Passing", id="id", group="id")
    space.write({"id": 1}, type="Passing", ttl=3600)
    space.take("Passing", "id = 2")
    space.drop_type("Passing")
    gc.collect()
    assert not [one for one in gc.get_objects() if type(one) is Table and one.name == "Passing"]


def test_the_space_starts_again_after_dropping_a_type_that_an_open_transaction_once_wrote(world):
    transaction = world.ask(Begin(0))
    world.ask(write(1, transaction=transaction))
    world.ask(Take(0, ITEMS, transaction=transaction))
    world.ask(commands.DropType(0, "Item"))
    world.restart()
    assert world.ask(Commit(0, transaction)).code == "Conflict"
