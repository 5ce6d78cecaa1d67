"""A checkpoint stays out of the callers' way, and still gets done. Work is counted, not timed."""

import pytest
from msgspec import msgpack

from space.cluster import restore
from space.engine.dump import dump_state
from space.engine.runtime.effects import Put
from space.engine.storage import state_store
from space.partition import checkpoints
from space.wire.codec.schema import Schema
from space.wire.codec.values import pack, unpack
from space.wire.commands import Backup, Batch, Begin, Change, Clear, Define, Query, Take, Write
from space.wire.limits import MIB
from tests.simulation.inspection import check_replay, stored
from tests.simulation.scripted import ITEMS, write


@pytest.fixture
def world(world):
    world.partition.checkpoint_floor = checkpoints.FLOOR_BYTES
    return world


@pytest.fixture
def checkpointing(world, monkeypatch):
    """A world in which a checkpoint has begun, and has about 19 slices to go."""
    monkeypatch.setattr(state_store, "SLICE_ENTRIES", 500)
    for _ in range(3):
        world.ask(write(*range(10_000)))
    world.partition.checkpoint_floor = 0
    world.ask(write(0))
    world.partition.checkpoint_floor = checkpoints.FLOOR_BYTES
    return world


def test_a_checkpoint_gives_way_to_light_calls_and_ends_when_they_pause(checkpointing):
    world, records = checkpointing, len(checkpointing.disk.records)
    for _ in range(20):
        world.ask(Take(0, ITEMS))
    assert len(world.disk.records) - records <= 25
    world.clock.now += checkpoints.QUIET_SECONDS * 2
    world.settle()
    assert world.tally["checkpoint"] == 1
    check_replay(world.space, world.disk)


def test_a_checkpoint_gives_way_to_the_slices_of_a_long_call(checkpointing):
    world, records = checkpointing, len(checkpointing.disk.records)
    world.space.core.tasks.append(iter(range(10)))
    while world.space.core.tasks:
        world.clock.now += checkpoints.QUIET_SECONDS * 0.75
        world.partition.step()
    assert len(world.disk.records) - records <= 1


def test_a_checkpoint_outruns_heavy_writes_that_never_pause(checkpointing):
    world = checkpointing
    for _ in range(25):
        world.ask(write(*range(200)))
    assert world.tally["checkpoint"] == 1
    check_replay(world.space, world.disk)


def blobs(ids, size):
    return Write(0, [Batch("Blob", [pack({"id": id, "n": 0, "data": bytes(size)}) for id in ids])])


def journal_bytes(world):
    return sum(len(record) for _, record in world.disk.records_kept())


@pytest.fixture
def with_blobs(world):
    world.ask(Define(0, [Schema("Blob", id="id")]))
    return world


def test_commits_larger_than_a_slice_do_not_outgrow_a_checkpoint(with_blobs, monkeypatch):
    monkeypatch.setattr(state_store, "SLICE_ENTRIES", 100)
    world, most = with_blobs, 0
    world.partition.checkpoint_floor = 50_000
    world.ask(blobs(range(10_000), 10))
    for _ in range(100):
        world.ask(blobs([0], 50_000))
        most = max(most, journal_bytes(world))
    assert world.tally["checkpoint"] > 1
    assert most < 4 * (world.space.core.stored_bytes + 16 * 10_000) + 3 * 50_000
    check_replay(world.space, world.disk)


def test_large_entries_among_small_ones_are_dumped_a_few_at_a_time(with_blobs):
    world = with_blobs
    world.ask(blobs(range(30), MIB))
    world.ask(blobs(range(30, 30_000), 1))
    slices = dump_state(world.space)
    first = next(slices)
    world.ask(Clear(0, msgpack.encode(Query("Blob", where="id = 20"))))
    slices = [first, *slices]
    assert max(len(msgpack.encode(some)) for some in slices) < 6 * MIB
    assert sum(len(put.rows) for some in slices for put in some if type(put) is Put) == 29_999


def test_a_long_transaction_is_dumped_in_slices_and_not_over_and_over(with_blobs):
    world, transaction = with_blobs, with_blobs.ask(Begin(0))
    world.partition.checkpoint_floor = 200_000
    for id in range(100):
        world.ask(Write(0, blobs([id], 100_000).batches, 0, transaction))
        world.clock.now += checkpoints.LONGEST_PAUSE_SECONDS
        world.settle()
    assert sum(map(len, world.disk.records)) < 4 * 100 * 100_000
    assert max(len(msgpack.encode(some)) for some in dump_state(world.space)) < 5 * MIB
    check_replay(world.space, world.disk)


def test_patches_on_either_side_of_a_slice_reach_the_checkpoint_and_a_backup(with_blobs, monkeypatch, tmp_path):
    monkeypatch.setattr(state_store, "SLICE_ENTRIES", 2)
    world, pieces = with_blobs, []
    for _ in range(3):
        world.ask(blobs(range(40), 2000))
    world.partition.checkpoint_floor = 0
    while (piece := world.ask(Backup(0, len(pieces)))) is not None:
        pieces.append(piece.packed)
        if len(pieces) < 5:
            world.ask(Change(0, msgpack.encode(Query("Blob")), pack({"add": {"n": 1}})))
    world.clock.now += 1
    world.settle()
    assert world.tally["checkpoint"] and any(b"Patch" in record for _, record in world.disk.records_kept())
    check_replay(world.space, world.disk)
    (tmp_path / "backup").write_bytes(b"".join(pieces))
    restored = restore.load(tmp_path / "backup", world.clock.now).catalog.tables["Blob"]
    assert [unpack(row)["n"] for _, row, _ in stored(restored)] == [4] * 40
