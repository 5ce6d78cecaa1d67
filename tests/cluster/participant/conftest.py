"""A server of three partitions, for the tests of direct connections."""

import pytest

import space_client
from tests.cluster.participant.tenants import PARTITIONS, Account, Job, Receipt
from tests.support import Server
from tests.support.direct import eager_direct_connections


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("direct"), "--partitions", PARTITIONS) as server:
        yield server


@pytest.fixture
def server(shared):
    yield shared
    with space_client.connect(shared.address) as space:
        for schema in space.describe():
            space.drop_type(schema.name)


@pytest.fixture
def eager(server):
    """With its types defined, so that even first calls go straight."""
    with space_client.connect(server.address) as space:
        for kind in (Job, Receipt, Account):
            space.define(kind)
    with eager_direct_connections(server.address):
        yield server
