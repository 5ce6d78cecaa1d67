"""A waiting call gets entries of a type that is defined, or defined again, after it began to wait."""

import time

import pytest

from tests.engine.samples import Chore, defaulted, of_type, version
from tests.support import eventually
from tests.support.entries import background

pytestmark = pytest.mark.interfaces


def test_a_take_waits_for_a_type_that_is_defined_later(space, other):
    waiting = background(other.take, "Chore", "size > ?", 1, timeout=20)
    time.sleep(0.1)  # Nothing shows a waiter for a type that does not exist.
    space.write_many([Chore(1, 1), Chore(2, 2)])
    assert waiting.result() == {"id": 2, "size": 2}


def test_a_take_by_name_waits_for_a_subclass_that_is_defined_later(space, other):
    base = version(("id", int))
    space.define(base)
    waiting = background(other.take, "Job", timeout=20)
    eventually(lambda: of_type(space, "Job")["waiters"])
    space.write(version(defaulted("zone", str, "home"), name="Rush", bases=(base,))(1))
    assert waiting.result() == {"id": 1, "zone": "home"}


def test_a_waiting_subscriber_outlasts_the_dropping_of_its_type(space, other):
    with other.subscribe(Chore, member="one") as claims:
        waiting = background(claims.poll, timeout=20)
        time.sleep(0.05)
        space.drop_type(Chore)
        space.write(Chore(1))
        assert waiting.result().entry == Chore(1)
