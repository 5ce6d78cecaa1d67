"""A node's checks of its own files, on those that a real nats-server has written."""

import os
import random
import shutil
from contextlib import closing

import pytest

from space.cluster.nodes import nats_server
from space.cluster.nodes.blocks import records
from space.cluster.nodes.layout import MEMBERSHIP_FILE, NATS_OFFSET, Layout, Membership, Stage
from space.cluster.nodes.store import StreamStore
from space.journal.jetstream import JetStreamJournal
from space.journal.streams import Nats, Stream
from tests.support import eventually
from tests.support.nats import nats_program
from tests.support.server import free_port

BLOCK = "jetstream/$G/streams/partition0/msgs/1.blk"


def lone_server(folder):
    layout = Layout((f"127.0.0.1:{free_port() - NATS_OFFSET}",) * 3, 1)
    config = nats_server.configuration(layout, 0, "127.0.0.1", "token", None)
    del config["cluster"]
    return closing(nats_server.NatsServer(nats_program(), folder, config))


@pytest.fixture
def journal(tmp_path):
    with (
        lone_server(tmp_path) as server,
        closing(Nats(server.url, nats_server.USER, server.password, server.check_running)) as connection,
    ):
        (stream := Stream(connection, "partition0")).create(replicas=1)
        list((journal := JetStreamJournal(stream)).replay())
        journal.server = server
        yield journal


def test_growth_and_purges_are_not_damage(tmp_path, journal):
    store, rng = StreamStore(tmp_path, 1), random.Random(0)
    for _ in range(150):
        number = journal.append(bytes(rng.choice([0, 100, 700_000])))
        if rng.random() < 0.1:
            journal.trim(number - rng.randrange(3))
            journal.maintain()
        assert (store.damage_in_streams(), store.ends) == (None, [journal.end])
    assert not (tmp_path / BLOCK).exists()
    assert StreamStore(tmp_path, 1).ends == [journal.end]


def test_a_flip_in_any_message_and_any_cut_is_found(tmp_path, journal):
    for _ in range(3):
        journal.append(b"record")
    store, block = StreamStore(tmp_path, 1), tmp_path / BLOCK
    assert store.damage_in_streams() is None
    whole = block.read_bytes()
    ours = [at for _, message, end in records(whole) for at in range(end - 8 - len(message), end - 8)]
    for at in range(len(whole)):
        block.write_bytes(whole[:at] + bytes([whole[at] ^ 16]) + whole[at + 1 :])
        assert StreamStore(tmp_path, 1).damage_in_streams() or at not in ours
        block.write_bytes(whole[:at])
        assert StreamStore(tmp_path, 1).damage_in_streams()
        assert StreamStore(tmp_path, 1).ends == [4]
    block.unlink()
    assert "message 1 is damaged or missing" in store.damage_in_streams()


def test_after_a_clean_stop_a_change_to_any_file_is_found(tmp_path, journal):
    journal.append(b"record")
    journal.server.close()
    (tmp_path / "jetstream/$SYS/_js_/_meta_/snapshots").mkdir(parents=True)
    (tmp_path / "jetstream/$SYS/_js_/_meta_/snapshots/snap.1.1").write_bytes(b"of a cluster")
    (store := StreamStore(tmp_path, 1)).seal()
    for path in [path for path in store.path.rglob("*") if path.is_file()]:
        whole = path.read_bytes()
        assert store.damage_at_rest() is None
        path.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
        assert str(path) in store.damage_at_rest()
        path.unlink()
        assert str(path) in store.damage_at_rest()
        path.write_bytes(whole)
    store.unseal()
    shutil.rmtree(store.path / "$SYS")
    assert "neither a snapshot nor" in store.damage_at_rest()
    store.discard()
    assert StreamStore(tmp_path, 1).damage_at_rest() is None


def test_what_nats_server_finds_corrupt_is_heard_of_and_a_strangers_words_are_not(tmp_path, journal):
    journal.server.close()
    with (tmp_path / "nats.log").open("a") as log:
        log.write('[7] 2027/01/02 18:41:23.289984 [ERR] 127.0.0.1:1 - rid:2 - authentication error - User "corrupt"\n')
    assert journal.server.corruption() is None
    os.truncate(tmp_path / "jetstream/$G/streams/partition0/meta.inf", 100)
    with lone_server(tmp_path) as server:
        assert "meta.inf" in eventually(server.corruption)


def test_a_damaged_membership_is_never_taken_for_another(tmp_path):
    (saved := Membership(Layout(("a:1", "b:1", "c:1"), 3), 1, Stage.FORMED)).save(tmp_path)
    whole = (tmp_path / MEMBERSHIP_FILE).read_bytes()
    assert Membership.stored(tmp_path) == saved
    for at in range(len(whole)):
        for bit in range(8):
            (tmp_path / MEMBERSHIP_FILE).write_bytes(whole[:at] + bytes([whole[at] ^ 1 << bit]) + whole[at + 1 :])
            found = Membership.stored(tmp_path)
            assert found is None or (found.layout, found.node, found.stage) == (saved.layout, 1, Stage.FORMED)
