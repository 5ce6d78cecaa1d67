"""Starting, stopping and restoring a cluster, and the errors for settings that would not be safe."""

import json
import shutil
import socket
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import dataclass

import pytest

from space.cluster.nodes.layout import NATS_OFFSET
from space_client import Denied, StorageError, Unavailable, connect, entry
from tests.chaos.workload import ROOT
from tests.support import eventually
from tests.support.server import SPACE, clean_environment
from tests.support.three_nodes import PATIENCE_SECONDS, REGISTERS, Cluster, RawPeer, Register

pytestmark = pytest.mark.timeout(300)


@entry
@dataclass
class Ballast:
    load: bytes


def refusal(node, *args, **env):
    """What the node says when it is started with more options or variables."""
    usual = node.args, node.env
    node.args, node.env = [*node.args, *map(str, args)], node.env | env
    said = len(node.log)
    try:
        with pytest.raises(ChildProcessError):
            node.start()
    finally:
        node.args, node.env = usual
    assert "Traceback" not in node.log
    return node.log[said:]


def stream_bytes(node):
    return sum(file.stat().st_size for file in node.data.glob("nats/**/streams/*/msgs/*.blk"))


@pytest.fixture
def lone(tmp_path):
    """A node that has not been started."""
    with closing(Cluster(tmp_path).nodes[0]) as node:
        yield node


def test_unsafe_or_senseless_settings_are_refused(lone):
    here, port = lone.address, lone.port
    assert "3 different addresses" in refusal(lone, "--cluster", f"{here},{here},127.0.0.1:1")
    assert "is not HOST:PORT" in refusal(lone, "--cluster", f"{here},127.0.0.1:1,localhost")
    assert "needs 6 ports" in refusal(lone, "--cluster", f"{here},127.0.0.1:{port + 1},127.0.0.1:1")
    assert "must be one of" in refusal(lone, "--listen", "127.0.0.1:1")
    assert "flushes every commit" in refusal(lone, "--sync", "second")
    assert "full token" in refusal(lone, "--read-token", "x")
    with socket.create_server(("127.0.0.1", port + NATS_OFFSET)):
        assert f"{port + NATS_OFFSET} is in use" in refusal(lone)


def test_a_node_on_loopback_is_refused_among_remote_ones(lone, tmp_path):
    nodes = f"{lone.address},192.0.2.1:7410,192.0.2.2:7410"
    without_nats = str(tmp_path)  # so that nothing could be dialled
    assert "which 192.0.2.1:7410 cannot reach" in refusal(lone, "--cluster", nodes, PATH=without_nats)


def test_what_is_missing_or_old_is_named(lone, tmp_path):
    assert "2.10.27 or later on the PATH, and there is none" in refusal(lone, PATH=str(tmp_path))
    program = tmp_path / "nats-server"
    program.write_text('#!/bin/sh\n[ "$1" = --version ] && echo "nats-server: v$VERSION" || { echo broken; exit 3; }')
    program.chmod(0o700)
    assert "says 'nats-server: v2.9.10'" in refusal(lone, PATH=str(tmp_path), VERSION="2.9.10")
    assert "ended with code 3" in refusal(lone, PATH=str(tmp_path), VERSION="2.11.0")
    without = "import sys; sys.modules['nats'] = None; from space_console.main import main; main()"
    command = [sys.executable, "-c", without, "serve", "--listen", lone.address, "--data", lone.data, *lone.args]
    ended = subprocess.run(command, env=clean_environment(**lone.env), capture_output=True, text=True)
    assert "spacegrid[cluster]" in ended.stderr


def test_a_backup_grows_into_a_cluster_that_keeps_its_shape(tmp_path, server):
    registers = [Register(id, id) for id in range(500)]
    with connect(server.address) as space:
        space.write_many(registers)
        space.backup(backup := tmp_path / "backup")
    server.stop()
    cluster = Cluster(tmp_path, partitions=4)
    first, second, restorer = cluster.nodes
    assert "holds the space of a single server" in refusal(first, "--data", server.data)
    usual, restorer.args = restorer.args, [*restorer.args, "--restore", str(backup)]
    with cluster:
        assert cluster.space.read_many(Register, limit=None) == registers
        assert all(partition["entries"] for partition in cluster.space.stats()["partitions"])
        shown = subprocess.check_output([*SPACE, "stats", "--address", cluster.address], text=True)
        assert f"{second.address} (standby {restorer.address})" in shown
        assert "is in use by another" in refusal(Cluster(tmp_path, partitions=4).nodes[0], "--data", first.data)
        assert restorer.stop() == 0
        assert "already holds a space" in refusal(restorer)
        restorer.args = usual
        assert "--partitions 4, and not" in refusal(restorer, "--partitions", 2)
        with pytest.raises(StorageError, match="a node of a cluster"):
            connect(restorer.data).count(Register)
        restorer.start()
        cluster.wait_until_balanced()
        cluster.stop(second)
        cluster.wait_until_balanced()
        cluster.check_fresh(cluster.space)
        print(dict(cluster.outages))


def test_every_port_needs_the_token_and_a_node_ends_with_its_nats_server(tmp_path, monkeypatch):
    monkeypatch.setenv("SPACE_TOKEN", "full")
    with Cluster(tmp_path, "--token", "full", "--read-token", "reader") as cluster:
        node = cluster.nodes[0]
        cluster.write_everywhere()
        with connect(cluster.address, token="reader") as reader:
            cluster.check_fresh(reader)
            with pytest.raises(Denied):
                reader.write(Register(0, 0))
        with RawPeer(node, 0) as peer:
            assert peer.greet(token="wrong").code == "Denied"
        with socket.create_connection((node.host, node.port + NATS_OFFSET)) as stranger:
            stranger.sendall(b"CONNECT {}\r\n")
            assert b"Authorization Violation" in stranger.makefile("rb").read()
        config = node.data / "nats/nats.conf"
        assert json.loads(config.read_text())["jetstream"]["sync_interval"] == "always"
        assert config.stat().st_mode & 0o077 == 0
        next(child for child in node.family() if child.name() == "nats-server").terminate()
        assert node.process.wait(60) == 1
        assert "nats-server ended" in node.log


def test_holds_outlast_the_loss_of_a_node_but_not_of_their_client(tmp_path):
    with Cluster(tmp_path, "--restart-grace", 600) as cluster, cluster.client_of(node := cluster.nodes[0]) as stranded:
        claims = stranded.claim_many(Register, "id > 0", limit=REGISTERS)
        node.kill()
        eventually(lambda: node.address not in " ".join(cluster.owners()), PATIENCE_SECONDS)
        program = (
            "import os, sys; from space_client import connect; from tests.support.three_nodes import Register;"
            "space = connect(sys.argv[1]); claim = space.claim(Register); os._exit(claim.entry.id)"
        )
        assert subprocess.run([sys.executable, "-c", program, cluster.address], cwd=ROOT).returncode == 0
        assert [register.id for register in cluster.space.take_many(Register, timeout=PATIENCE_SECONDS)] == [0]
        node.start()
        for claim in claims:
            claim.done()
        assert (len(claims), cluster.space.count(Register, state="any")) == (REGISTERS - 1, 0)


def test_an_idle_cluster_stores_nothing_and_a_clock_that_is_ahead_ends_no_delay(tmp_path):
    def stays_the_same():
        before = stream_bytes(first)
        time.sleep(2)
        return stream_bytes(first) == before > 0

    cluster = Cluster(tmp_path, partitions=1)
    first, hasty, last = cluster.nodes
    an_hour_ahead = (
        "import sys, time; true_time = time.time; time.time = lambda: true_time() + 3600;"
        f"del sys.argv[1:{1 + len(SPACE)}]; from space_console.main import main; main()"
    )
    hasty.prefix = [sys.executable, "-c", an_hour_ahead]
    with cluster:
        cluster.space.write(Register(0, 0), delay=1800)
        eventually(stays_the_same, PATIENCE_SECONDS)
        first.stop()
        assert cluster.owners()[0].startswith(hasty.address)
        assert (cluster.space.count(Register), cluster.space.count(Register, state="delayed")) == (0, 1)
        assert last.healthy()
        hasty.kill()
        eventually(lambda: not last.healthy(), PATIENCE_SECONDS)


@pytest.mark.soak
def test_an_empty_disk_does_not_outvote_the_only_full_copy(tmp_path):
    with Cluster(tmp_path, partitions=1) as cluster:
        full, emptied, stale = cluster.nodes
        cluster.write_everywhere()
        stale.stop()
        cluster.write_everywhere()
        full.kill()
        emptied.kill()
        shutil.rmtree(emptied.data)
        stale.start()
        emptied.start()
        with pytest.raises(Unavailable), connect(cluster.address, retry_for=25) as space:
            space.count(Register)
        full.start()
        cluster.wait_until_balanced()
        cluster.check_fresh(cluster.space)
        eventually(lambda: stream_bytes(emptied) > 0, PATIENCE_SECONDS)


@pytest.mark.soak
def test_checkpoints_bound_the_streams_and_a_node_with_a_new_disk_catches_up(tmp_path):
    with Cluster(tmp_path, partitions=1) as cluster:
        cluster.write_everywhere()
        for _ in range(100):
            cluster.space.write(Ballast(bytes(2_000_000)))
            cluster.space.take(Ballast)
        eventually(lambda: 0 < stream_bytes(cluster.nodes[1]) < 60_000_000)
        cluster.nodes[0].kill()
        shutil.rmtree(cluster.nodes[0].data)
        cluster.nodes[0].start()
        cluster.wait_until_balanced()
        cluster.check_fresh(cluster.space)
        eventually(lambda: stream_bytes(cluster.nodes[0]) > 0, PATIENCE_SECONDS)
        cluster.nodes[2].kill()
        for turn in range(100):  # It comes back to streams that were purged beyond its end, and still are being.
            cluster.space.write(Ballast(bytes(2_000_000)))
            cluster.space.take(Ballast)
            if turn == 40:
                cluster.nodes[2].start()
        time.sleep(3)
        assert not any("damaged" in node.log for node in cluster.nodes)
