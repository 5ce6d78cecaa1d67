import pytest

from space_client import connect


@pytest.fixture
def space(partitioned_server):
    """On four partitions, and left without types."""
    with connect(partitioned_server.address) as space:
        yield space
        for schema in sorted(space.describe(), key=lambda schema: -len(schema.bases)):
            space.drop_type(schema.name)
