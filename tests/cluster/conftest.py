from contextlib import contextmanager

import pytest

from space_client import connect


@contextmanager
def emptied_afterwards(address):
    with connect(address) as space:
        yield space
        for schema in sorted(space.describe(), key=lambda schema: -len(schema.bases)):
            space.drop_type(schema.name)


@pytest.fixture
def space(partitioned_server):
    """On four partitions, and left without types."""
    with emptied_afterwards(partitioned_server.address) as space:
        yield space


@pytest.fixture(params=[1, 4])
def one_or_four(request, partitioned_server):
    """A space with that many partitions."""
    with emptied_afterwards("memory:" if request.param == 1 else partitioned_server.address) as space:
        yield space
