"""`connect(lazy=True)`: a program starts while its server is down."""

import pytest

from space_client import Denied, QueryError, Unavailable
from tests.support import Server
from tests.support.entries import Order, background
from tests.support.waiting import eventually


@pytest.mark.parametrize("partitions", [1, 4])
def test_a_lazy_space_works_once_its_server_is_up(connect, partitions):
    server = Server(None, "--partitions", partitions)
    hasty, patient = connect(server.address, lazy=True, retry_for=0), connect(server.address, lazy=True)
    with pytest.raises(Unavailable, match="space serve") as raised:
        hasty.write(Order(0))
    assert not raised.value.may_have_happened
    writer = background(patient.write, Order(1))
    with server:
        assert writer.result(30)
        assert eventually(lambda: background(hasty.read_many, Order).exception() is None)
        assert hasty.read_many(Order) == [Order(1)]
        if partitions > 1:
            eventually(lambda: patient.get(Order, 1) and patient._connection.conversation.direct)
        hasty.close(), patient.close()


def test_a_lazy_space_checks_its_address_at_once_and_its_token_at_the_first_call(connect, start_server):
    with pytest.raises(QueryError):
        connect("http://localhost", lazy=True)
    space = connect(start_server("--token", "right", data=None).address, token="wrong", lazy=True)
    with pytest.raises(Denied):
        space.describe()
    assert connect("memory:", lazy=True).describe() == []
