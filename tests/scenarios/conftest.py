"""The SDK suite's fixtures, on one partition, for scenarios that are about the engine's rules more than the doors."""

import pytest

from tests.support.interfaces import address, connect, other, space  # noqa: F401


@pytest.fixture(params=[("blocking", "socket"), ("asyncio", "grpc"), ("blocking", "embedded")], ids="-".join)
def way(request):
    return request.param


@pytest.fixture
def sdk(way):
    return way[0]


@pytest.fixture
def door(way):
    return way[1]
