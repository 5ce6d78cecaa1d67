"""A type that has reached its capacity makes a write wait, refuses it, or evicts an entry."""

import pytest

from space_client import Full
from tests.support.entries import Order, background, ids

pytestmark = pytest.mark.interfaces


def test_a_full_type_waits_refuses_or_evicts(space, other):
    space.regulate(Order, capacity=2)
    space.write_many([Order(1), Order(2)])
    with pytest.raises(Full, match="capacity is 2"):
        space.write(Order(3), timeout=0.02)
    assert space.write(Order(2, 1))
    writing = background(other.write, Order(3), timeout=10)
    assert space.take(Order).id == 1
    assert writing.result(10)
    space.regulate(Order, when_full="evict")
    space.write(Order(4))
    assert ids(space.read_many(Order)) == [3, 4]


def test_a_write_that_takes_no_room_evicts_nothing(space):
    space.write_many([Order(1), Order(2), Order(3)])
    space.regulate(Order, capacity=2, when_full="evict")
    space.write(Order(1, 5))
    assert ids(space.read_many(Order)) == [1, 2, 3]
    space.write(Order(4))
    assert ids(space.read_many(Order)) == [3, 4]
