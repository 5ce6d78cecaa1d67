"""A scan pages through entries while other calls change them."""

import pytest

from tests.support.entries import Order


@pytest.mark.interfaces
def test_a_scan_gives_each_entry_once_while_they_change_state(space):
    space.write_many(Order(id) for id in range(2500))
    seen = []
    for order in space.scan(Order, state="any"):
        if not seen:
            claims = space.claim_many(Order, "id < 10 OR id > 2490")
        elif len(seen) == 1500:
            claims[0].release()
        seen.append(order.id)
    assert seen == list(range(2500))
