"""`space` runs a test with each SDK, on a server and embedded."""

from uuid import uuid4

import pytest

from space_client import aio, connect
from tests.support.bridge import Bridged, Loop


class BridgedCollections(Bridged):
    def __getattr__(self, name):
        if name not in ("queue", "stack", "deque", "priority_queue"):
            return super().__getattr__(name)
        return lambda *args, **options: Bridged(self.loop, getattr(self.target, name)(*args, **options))


@pytest.fixture(params=["blocking socket", "asyncio grpc", "blocking embedded", "asyncio embedded"])
def space(request):
    sdk, interface = request.param.split()
    address = "memory:"
    if interface != "embedded":
        server = request.getfixturevalue("shared_server")
        address = server.address if interface == "socket" else server.grpc_address
    if sdk == "blocking":
        with connect(address) as space:
            yield space
        return
    loop = Loop()
    with loop.call(aio.connect, address) as space:
        yield BridgedCollections(loop, space.target)
    loop.close()


@pytest.fixture
def name():
    return uuid4().hex
