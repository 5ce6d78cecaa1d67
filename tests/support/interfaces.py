"""`space` runs a test once for each SDK and each way in. It starts empty."""

from contextlib import ExitStack

import pytest

import space_client
from space_client import aio
from tests.support.bridge import Loop
from tests.support.direct import eager_lanes
from tests.support.three_nodes import Cluster

SDKS = ["blocking", "asyncio"]
DOORS = {
    "socket": lambda request: request.getfixturevalue("shared_server").address,
    "grpc": lambda request: request.getfixturevalue("shared_server").grpc_address,
    "embedded": lambda request: "memory:",
    "4 partitions": lambda request: request.getfixturevalue("partitioned_server").address,
    "4 partitions, direct": lambda request: request.getfixturevalue("directly").address,
    "3 nodes": lambda request: request.getfixturevalue("shared_cluster").address,
}
"""Each gives an address. Another layout of the server is one more line."""


@pytest.fixture(params=SDKS)
def sdk(request):
    return request.param


@pytest.fixture(scope="session")
def shared_cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
def directly(partitioned_server):
    with eager_lanes(partitioned_server.address):
        yield partitioned_server


@pytest.fixture(params=[pytest.param(door, marks=[pytest.mark.soak] * (door == "3 nodes")) for door in DOORS])
def door(request):
    return request.param


@pytest.fixture
def address(request, door):
    address = DOORS[door](request)
    yield address
    if door != "embedded":
        with space_client.connect(address) as space:
            for schema in sorted(space.describe(), key=lambda schema: -len(schema.bases)):
                space.drop_type(schema.name)


@pytest.fixture
def connect(sdk):
    """`connect` of the SDK under test. What it opens is closed after the test."""
    with ExitStack() as stack:
        if sdk == "asyncio":
            loop = Loop()
            stack.callback(loop.close)

        def connect(*args, **options):
            if sdk == "blocking":
                return stack.enter_context(space_client.connect(*args, **options))
            return stack.enter_context(loop.call(aio.connect, *args, **options))

        yield connect


@pytest.fixture
def space(address, connect):
    return connect(address)


@pytest.fixture
def other(space, connect):
    """A second client of the same space."""
    return connect(space.address)
