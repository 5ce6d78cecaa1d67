import pytest

from space_client import connect


@pytest.fixture
def space():
    with connect("memory:") as space:
        yield space


@pytest.fixture
def read_back(space):
    """Writes an entry, checks that it is read as equal, and gives what was read."""

    def read_back(written):
        space.write(written)
        read = space.take(type(written))
        assert read == written
        assert type(read) is type(written)
        space.drop_type(type(written))
        return read

    return read_back


@pytest.fixture
def as_result(space):
    """Gives what a future returns for a job's result."""

    def as_result(result, returns):
        space.define("Job")
        future = space.submit({}, type="Job", returns=returns)
        space.claim("Job").done(result)
        return future.result(10)

    return as_result
