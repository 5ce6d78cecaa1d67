"""Fixtures for real server processes."""

import os
from contextlib import ExitStack

import pytest

from tests.support import Server


def pytest_configure():
    """The settings of whoever runs the tests must not lead them to a real space."""
    for name in [name for name in os.environ if name.startswith("SPACE_")]:
        del os.environ[name]


@pytest.fixture
def start_server(tmp_path):
    """`start_server("--token", "x")` starts a server with a new folder; `data=None` keeps nothing."""
    servers = []
    with ExitStack() as stack:

        def start(*args, **options):
            servers.append(Server(options.pop("data", tmp_path / f"data-{len(servers)}"), *args, **options))
            stack.callback(servers[-1].close)
            return servers[-1].start()

        yield start


@pytest.fixture
def server(start_server):
    """A durable server of this test's own, which it may kill and restart."""
    return start_server()


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    """A durable server for tests that leave it running and keep to type names of their own."""
    with Server(tmp_path_factory.mktemp("shared")) as server:
        yield server


@pytest.fixture
def soak_seconds():
    return float(os.environ.get("SOAK_SECONDS", 600))
