"""Upkeep stays out of the callers' way, and still gets done. Work is counted, not timed."""

import pytest
from msgspec import msgpack

from space.engine.dump import dump_state
from space.engine.runtime.effects import Put
from space.engine.storage import state_store
from space.engine.storage.table import Table
from space.index.pages import Pages
from space.partition import backups, checkpoints
from space.wire.codec.schema import Schema
from space.wire.codec.values import pack, unpack
from space.wire.commands import Backup, Batch, Begin, Change, Claim, Clear, Define, Ending, Finish, Query, Take, Write
from space.wire.limits import MIB
from tests.simulation.inspection import check_replay, check_structures, stored
from tests.simulation.test_findings import ITEMS, Stage, write
from tests.simulation.world import Wire


@pytest.fixture
def stage():
    stage = Stage()
    stage.partition.checkpoint_floor = checkpoints.FLOOR_BYTES
    return stage


@pytest.fixture
def checkpointing(stage, monkeypatch):
    """It has begun, and has about 19 slices to go."""
    monkeypatch.setattr(state_store, "SLICE_ENTRIES", 500)
    for _ in range(3):
        stage.ask(write(*range(10_000)))
    stage.partition.checkpoint_floor = 0
    stage.ask(write(0))
    stage.partition.checkpoint_floor = checkpoints.FLOOR_BYTES
    return stage


def spy(monkeypatch, cls, name, events):
    method = getattr(cls, name)
    monkeypatch.setattr(cls, name, lambda *args: events.append(name) or method(*args))


def test_listings_follow_once_the_reply_has_gone(stage, monkeypatch):
    events = []
    spy(monkeypatch, Wire, "deliver", events)
    spy(monkeypatch, Table, "flush_indexes", events)
    stage.ask(write(1, 2, 3))
    stage.ask(Take(0, ITEMS))
    held = stage.ask(Claim(0, ITEMS))
    stage.ask(Finish(0, [Ending("Item", held.meta[0].hold, held.seqs)]))
    assert events[-6:] == ["deliver", "flush_indexes"] * 3
    check_structures(stage.space)


def test_claims_out_of_write_order_sort_nothing(stage, monkeypatch):
    stage.ask(write(*range(50)))
    sorts = []
    spy(monkeypatch, Pages, "_sort", sorts)
    for id in reversed(range(50)):
        stage.ask(Claim(0, msgpack.encode(Query("Item", where=f"id = {id}"))))
    assert not sorts
    assert stage.ids("held") == list(range(50))


def test_a_checkpoint_gives_way_to_light_calls_and_ends_when_they_pause(checkpointing):
    stage, records = checkpointing, len(checkpointing.disk.records)
    for _ in range(20):
        stage.ask(Take(0, ITEMS))
    assert len(stage.disk.records) - records <= 25
    stage.clock.now += checkpoints.QUIET_SECONDS * 2
    stage.settle()
    assert stage.tally["checkpoint"] == 1
    check_replay(stage.space, stage.disk)


def test_a_checkpoint_gives_way_to_the_slices_of_a_long_call(checkpointing):
    stage, records = checkpointing, len(checkpointing.disk.records)
    stage.space.core.tasks.append(iter(range(10)))
    while stage.space.core.tasks:
        stage.clock.now += checkpoints.QUIET_SECONDS * 0.75
        stage.partition.step()
    assert len(stage.disk.records) - records <= 1


def test_a_checkpoint_outruns_heavy_writes_that_never_pause(checkpointing):
    stage = checkpointing
    for _ in range(25):
        stage.ask(write(*range(200)))
    assert stage.tally["checkpoint"] == 1
    check_replay(stage.space, stage.disk)


def blobs(ids, size):
    return Write(0, [Batch("Blob", [pack({"id": id, "n": 0, "data": bytes(size)}) for id in ids])])


def journal_bytes(stage):
    return sum(len(record) for _, record in stage.disk.records_kept())


@pytest.fixture
def with_blobs(stage):
    stage.ask(Define(0, [Schema("Blob", id="id")]))
    return stage


def test_commits_larger_than_a_slice_do_not_outgrow_a_checkpoint(with_blobs, monkeypatch):
    monkeypatch.setattr(state_store, "SLICE_ENTRIES", 100)
    stage, most = with_blobs, 0
    stage.partition.checkpoint_floor = 50_000
    stage.ask(blobs(range(10_000), 10))
    for _ in range(100):
        stage.ask(blobs([0], 50_000))
        most = max(most, journal_bytes(stage))
    assert stage.tally["checkpoint"] > 1
    assert most < 4 * (stage.space.core.stored_bytes + 16 * 10_000) + 3 * 50_000
    check_replay(stage.space, stage.disk)


def test_large_entries_among_small_ones_are_restated_a_few_at_a_time(with_blobs):
    stage = with_blobs
    stage.ask(blobs(range(30), MIB))
    stage.ask(blobs(range(30, 30_000), 1))
    slices = dump_state(stage.space)
    first = next(slices)
    stage.ask(Clear(0, msgpack.encode(Query("Blob", where="id = 20"))))
    slices = [first, *slices]
    assert max(len(msgpack.encode(some)) for some in slices) < 6 * MIB
    assert sum(len(put.rows) for some in slices for put in some if type(put) is Put) == 29_999


def test_a_long_transaction_is_restated_in_slices_and_not_over_and_over(with_blobs):
    stage, transaction = with_blobs, with_blobs.ask(Begin(0))
    stage.partition.checkpoint_floor = 200_000
    for id in range(100):
        stage.ask(Write(0, blobs([id], 100_000).batches, 0, transaction))
        stage.clock.now += checkpoints.LONGEST_PAUSE_SECONDS
        stage.settle()
    assert sum(map(len, stage.disk.records)) < 4 * 100 * 100_000
    assert max(len(msgpack.encode(some)) for some in dump_state(stage.space)) < 5 * MIB
    check_replay(stage.space, stage.disk)


def test_patches_on_either_side_of_a_slice_reach_the_checkpoint_and_a_backup(with_blobs, monkeypatch, tmp_path):
    monkeypatch.setattr(state_store, "SLICE_ENTRIES", 2)
    stage, pieces = with_blobs, []
    for _ in range(3):
        stage.ask(blobs(range(40), 2000))
    stage.partition.checkpoint_floor = 0
    while (piece := stage.ask(Backup(0, len(pieces)))) is not None:
        pieces.append(piece.packed)
        if len(pieces) < 5:
            stage.ask(Change(0, msgpack.encode(Query("Blob")), pack({"add": {"n": 1}})))
    stage.clock.now += 1
    stage.settle()
    assert stage.tally["checkpoint"] and any(b"Patch" in record for _, record in stage.disk.records_kept())
    check_replay(stage.space, stage.disk)
    (tmp_path / "backup").write_bytes(b"".join(pieces))
    restored = backups.load(tmp_path / "backup", stage.clock.now).catalog.tables["Blob"]
    assert [unpack(row)["n"] for _, row, _ in stored(restored)] == [4] * 40
