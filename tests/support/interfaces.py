"""A pytest plugin that runs a test through each SDK and each interface, which is a way of reaching a space.

`connect` runs a test once for each SDK, and `address` once for each interface. Parametrize `sdk` or `interface` to run
fewer. A folder that wants both defines its `space` as `connect(address)`: elsewhere, `space` is the SDK's own fixture.
"""

from contextlib import ExitStack

import pytest

import space_client
from space_client import aio
from tests.support.bridge import Loop
from tests.support.direct import eager_direct_connections
from tests.support.three_nodes import Cluster

SDKS = ["blocking", "asyncio"]
INTERFACES = {
    "socket": lambda request: request.getfixturevalue("shared_server").address,
    "tcp": lambda request: request.getfixturevalue("shared_server").tcp_address,
    "grpc": lambda request: request.getfixturevalue("shared_server").grpc_address,
    "embedded": lambda request: "memory:",
    "4 partitions": lambda request: request.getfixturevalue("partitioned_server").address,
    "4 partitions, direct": lambda request: request.getfixturevalue("direct_server").address,
    "3 nodes": lambda request: request.getfixturevalue("shared_cluster").address,
}
"""How each interface gets its address."""


@pytest.fixture(params=SDKS)
def sdk(request):
    return request.param


@pytest.fixture(scope="session")
def shared_cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
def direct_server(partitioned_server):
    """The partitioned server, with every call going straight to a partition if it can."""
    with eager_direct_connections(partitioned_server.address):
        yield partitioned_server


@pytest.fixture(params=[pytest.param(name, marks=[pytest.mark.soak] * (name == "3 nodes")) for name in INTERFACES])
def interface(request):
    return request.param


@pytest.fixture
def address(request, interface):
    """The address of an empty space."""
    address = INTERFACES[interface](request)
    yield address
    if interface != "embedded":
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
def other(space, connect):
    """A second client of the same space."""
    return connect(space.address)
