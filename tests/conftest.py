"""Markers, and the fixtures that tests in several folders use."""

import os
import secrets
import signal
import tempfile
from contextlib import ExitStack, closing

import pytest

from space.index import keyed, ordered, pages, seqs, sharded
from space.system import greenlets
from tests.support import Server
from tests.support.nats import nats_program
from tests.support.server import free_port

pytest_plugins = ["tests.support.interfaces", "tests.support.quick_tier"]


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "interfaces(*pairs): in tests/engine, runs a test through each 'sdk-interface', or the usual three"
    )
    # A shell's background job ignores SIGINT, and so would the tests of Ctrl-C and the programs that they start.
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    # The settings of whoever runs the tests must not lead them to a real space, or to the real user's token.
    folder = tempfile.TemporaryDirectory(prefix="spacegrid-config-")
    config.add_cleanup(folder.cleanup)
    os.environ["XDG_CONFIG_HOME"] = folder.name
    for name in [name for name in os.environ if name.startswith("SPACE_")]:
        del os.environ[name]


def pytest_runtest_setup(item):
    if greenlets.is_patched() and item.get_closest_marker("real_threads"):
        pytest.skip("under gevent, threads are greenlets")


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


@pytest.fixture(scope="session")
def partitioned_server(tmp_path_factory):
    """Like `shared_server`, with four partitions."""
    with Server(tmp_path_factory.mktemp("partitioned"), "--partitions", 4) as server:
        yield server


@pytest.fixture
def world():
    """A simulated partition and one client, which the test drives call by call."""
    from tests.simulation.scripted import ScriptedWorld

    return ScriptedWorld()


@pytest.fixture
def tiny_containers(monkeypatch):
    """Sizes at which a hundred keys cross every page, chunk and shard boundary of the index containers."""
    for module, name, value in [
        (pages, "PAGE_ROWS", 8),
        (pages, "FEW_SEQS", 2),
        (seqs, "CHUNK_SEQS", 4),
        (ordered, "CHUNK_KEYS", 4),
        (keyed, "CHUNK_SEQS", 4),
        (sharded, "FIRST_KEYS", 64),
        (sharded, "RESIZE_RATIO", 1),
        (sharded, "SLOTS", 7),
        (sharded, "FEWEST_SLOTS", 2),
    ]:
        monkeypatch.setattr(module, name, value)


@pytest.fixture
def soak_seconds():
    return float(os.environ.get("SOAK_SECONDS", 600))


@pytest.fixture(scope="session")
def nats(tmp_path_factory):
    """A connection to a lone nats-server, configured as a node's is."""
    from space.cluster.nodes import nats_server
    from space.cluster.nodes.layout import NATS_OFFSET, Layout
    from space.journal.streams import Nats

    layout = Layout((f"127.0.0.1:{free_port() - NATS_OFFSET}",) * 3, 1)
    config = nats_server.configuration(layout, 0, "127.0.0.1", "token", None)
    del config["cluster"]
    folder = tmp_path_factory.mktemp("nats")
    (folder / "jetstream").mkdir()
    with (
        closing(nats_server.NatsServer(nats_program(), folder, config)) as server,
        closing(Nats(server.url, nats_server.USER, server.password, server.check_running)) as connection,
    ):
        yield connection


@pytest.fixture
def nats_stream(nats):
    """A new, empty JetStream stream."""
    from space.journal.streams import Stream

    stream = Stream(nats, f"test{secrets.token_hex(6)}")
    stream.create(replicas=1)
    return stream
