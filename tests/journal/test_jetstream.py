"""What only a shared journal has: followers, takeovers, lost acknowledgements and damage, on a real nats-server."""

import random

import nats.errors
import pytest

from space.journal import Deposed
from space.journal.jetstream import PART_BYTES, JetStreamJournal, Overtaken
from space.journal.streams import Stream
from space.wire.errors import StorageError

TIMEOUT = nats.errors.TimeoutError


def writer_of(stream):
    journal = JetStreamJournal(stream)
    list(journal.replay())
    return journal


def test_a_claim_succeeds_only_after_everything_is_read(nats_stream):
    owner, standby = writer_of(nats_stream), JetStreamJournal(nats_stream)
    owner.append(b"a")
    assert not standby.claim()
    assert list(standby.follow()) == [(1, b"a")]
    owner.append(b"b")
    assert not standby.claim()
    assert list(standby.follow()) == [(2, b"b")]
    assert standby.claim()
    assert standby.epoch > owner.epoch
    assert standby.append(b"c") == 3


def test_a_long_record_that_a_takeover_interrupts_was_never_committed(nats_stream, monkeypatch):
    owner, put, heirs = writer_of(nats_stream), nats_stream.put, []

    def put_then_lose_ownership(seq, message):
        monkeypatch.undo()
        stored = put(seq, message)
        heirs.append(writer_of(nats_stream))
        return stored

    monkeypatch.setattr(nats_stream, "put", put_then_lose_ownership)
    with pytest.raises(Deposed):
        owner.append(bytes(2 * PART_BYTES))
    assert heirs[0].append(b"whole") == 1
    assert list(JetStreamJournal(nats_stream).follow()) == [(1, b"whole")]


def test_a_lost_acknowledgement_stores_the_record_once(nats, nats_stream, monkeypatch):
    journal, request = writer_of(nats_stream), nats.client.request

    async def lose_the_answer(*args, **options):
        monkeypatch.undo()
        await request(*args, **options)
        raise TIMEOUT

    monkeypatch.setattr(nats.client, "request", lose_the_answer)
    assert [journal.append(b"once"), journal.append(b"next")] == [1, 2]
    assert list(journal.replay()) == [(1, b"once"), (2, b"next")]


def test_trimming_frees_the_stream_and_overtakes_a_slow_follower(nats_stream):
    owner, follower = writer_of(nats_stream), JetStreamJournal(nats_stream)
    stale = JetStreamJournal(nats_stream)
    list(stale.follow())
    list(follower.follow())
    for record in (b"a", b"b", b"c"):
        owner.trim(owner.append(record))
        owner.maintain()
    assert nats_stream.read(range(1, 3)) == [None, None]
    assert not stale.claim()
    with pytest.raises(Overtaken):
        list(follower.follow())
    follower.rewind()
    assert list(follower.follow()) == [(3, b"c")]


def test_a_long_purge_goes_a_slice_at_a_time(nats_stream, monkeypatch):
    monkeypatch.setattr("space.journal.jetstream.PURGE_BYTES", 1000)
    owner, left = writer_of(nats_stream), []
    for _ in range(10):
        owner.append(bytes(400))
    for record in (b"a", b"b"):
        owner.trim(owner.append(record))
    more = True
    while more:
        more = owner.maintain() is not None
        left.append(sum(map(bool, nats_stream.read(range(1, 12)))))
    assert left == [8, 5, 2, 0]
    assert list(JetStreamJournal(nats_stream).follow()) == [(12, b"b")]


@pytest.mark.parametrize("seed", range(3))
def test_followers_and_takeovers_agree_with_a_list(nats_stream, seed):
    rng, committed, owner = random.Random(seed), [], None
    journals = [JetStreamJournal(nats_stream) for _ in range(3)]
    known = {journal: [] for journal in journals}
    for _ in range(200):
        journal, roll = rng.choice(journals), rng.random()
        if journal.epoch:
            record = rng.randbytes(rng.choice([0, 50, PART_BYTES + 1 if roll < 0.1 else 5]))
            if journal is owner:
                committed.append((journal.append(record), record))
                known[journal].append(committed[-1])
            else:
                with pytest.raises(Deposed):
                    journal.append(record)
        elif roll < 0.8:
            known[journal] += journal.follow()
            assert known[journal] == committed
        elif journal.claim():
            owner = journal
            assert known[journal] == committed
    assert [number for number, _ in committed] == list(range(1, len(committed) + 1)) != []


def test_a_message_from_outside_the_chain_stops_the_reader(nats_stream):
    writer_of(nats_stream).append(b"a")
    seq, message = nats_stream.last()
    nats_stream.put(seq + 1, message)
    with pytest.raises(StorageError, match="does not continue"):
        writer_of(nats_stream)
    nats_stream.put(seq + 2, message[:-5] + b"b" + message[-4:])
    with pytest.raises(StorageError, match="is damaged"):
        writer_of(nats_stream)


def test_a_gap_stops_the_reader(nats_stream):
    journal = writer_of(nats_stream)
    journal.append(b"a")
    journal.append(b"b")
    nats_stream.purge_before(3)
    with pytest.raises(StorageError, match="is missing"):
        writer_of(nats_stream)


def test_a_stream_that_has_vanished_or_shrunk_is_not_taken_for_empty(nats, nats_stream):
    journal = writer_of(nats_stream)
    journal.append(b"a")
    nats.run(nats.client.request(f"$JS.API.STREAM.DELETE.{nats_stream.name}", timeout=10))
    with pytest.raises(Deposed, match="never created again"):
        writer_of(Stream(nats, nats_stream.name, worth_waiting=lambda: False))
    nats_stream.create(replicas=1)
    journal.rewind()
    assert list(journal.follow()) == []
    with pytest.raises(StorageError, match="once had 2"):
        journal.claim()
