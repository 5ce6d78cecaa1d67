"""Which entries a unique index covers, and adding one to a type that has entries."""

import pytest
from msgspec import msgpack

from space.wire import commands
from space.wire.codec.values import pack
from space.wire.commands import Claim, Ending, Finish
from space_client import Conflict
from tests.engine.samples import Person
from tests.simulation.scripted import ITEMS, write

pytestmark = pytest.mark.interfaces


def test_a_unique_key_holds_in_every_state_but_not_for_null(space):
    space.write_many([Person(1, "a"), Person(2, None), Person(3, None)])
    claim = space.claim(Person)
    space.write(Person(1, "b"))
    for email in "ab":
        with pytest.raises(Conflict):
            space.write(Person(4, email))
    claim.done()
    assert space.write(Person(4, "a"))


def test_a_unique_index_that_the_entries_break_is_not_added(space):
    space.define("Event", id="key")
    space.write_many(({"key": key, "code": key % 4999} for key in range(5000)), type="Event")
    with pytest.raises(Conflict, match="code = 0"):
        space.define("Event", id="key", unique=["code"])
    assert space.write({"key": -1, "code": 7}, type="Event")
    space.clear("Event", "key IN (-1, 4999)")
    space.define("Event", id="key", unique=["code"])
    with pytest.raises(Conflict):
        space.write({"key": -1, "code": 7}, type="Event")
    space.drop_index("Event", "code")
    assert space.write({"key": -1, "code": 7}, type="Event")
    assert "index" not in space.explain("Event", "code = 7")


def test_a_finished_entry_may_be_changed_to_a_unique_key_that_is_in_use(world):
    world.ask(commands.Regulate(0, "Item", pack({"keep_done": 60})))
    world.ask(write(1))
    held = world.ask(Claim(0, ITEMS))
    world.ask(Finish(0, [Ending("Item", held.meta[0].hold, held.seqs)]))
    world.ask(write(2, code=7))
    finished = msgpack.encode(commands.Query("Item", state="done"))
    assert world.ask(commands.Change(0, finished, pack({"set": {"code": 7}}))) == 1
