"""A commit that fails is taken back in place: at its own cost, with no trace, and with nothing leaked."""

import gc
import random
import tracemalloc
from contextlib import suppress
from dataclasses import dataclass

import psutil
import pytest

from space.journal.sqlite import SqliteJournal
from space.wire.errors import SpaceError
from space_client import StorageError, connect, entry


@entry(id="id", group="lane", ordered=["rank"], unique=["code"], version="version")
@dataclass
class Crate:
    id: int
    lane: int
    rank: int
    code: str
    version: int = 0


@dataclass
class Padding:
    text: str


@dataclass
class Newcomer:
    n: int


@pytest.fixture
def disk(monkeypatch):
    """`disk.limit` is the longest record that can be appended."""

    class Disk:
        limit, replays = float("inf"), 0

    append, replay = SqliteJournal.append, SqliteJournal.replay

    def limited(self, record):
        if len(record) > Disk.limit:
            raise StorageError("no room")
        return append(self, record)

    def counted(self):
        Disk.replays += 1
        return replay(self)

    monkeypatch.setattr(SqliteJournal, "append", limited)
    monkeypatch.setattr(SqliteJournal, "replay", counted)
    return Disk


def crate(rng):
    id = rng.randrange(30)
    return Crate(id, id % 7, rng.randrange(5), f"c{rng.randrange(60)}")


def any_call(rng):
    values, new = [rng.randrange(20) for _ in range(rng.choice([1, 3, 2500]))], crate(rng)
    number, limit = rng.randrange(5), rng.randrange(1, 4)
    return rng.choice(
        [
            lambda space: space.write(new),
            lambda space: space.write(new, if_exists="skip", delay=1e6),
            lambda space: space.write_many([Padding("a"), Newcomer(number)]),
            lambda space: space.take_many(Crate, "ORDER BY rank", limit=limit),
            lambda space: space.change(Crate, "rank >= ?", number, add={"rank": 1}),
            lambda space: space.clear(Crate, "rank = ?", number, state="any"),
            lambda space: space.regulate(Crate, max_attempts=limit),
            lambda space: space.define("Crate", id="id", hashed=[["code"], ["rank"]][number % 2]),
            lambda space: space.deque("d").push_front(*values),
            lambda space: space.deque("d").push_back(*values),
            lambda space: space.deque("d").pop_back(),
            lambda space: space.deque("d").destroy(),
            lambda space: space.deque("d").expire(1e6),
            lambda space: space.priority_queue("p").push(dict.fromkeys(values, number)),
            lambda space: space.priority_queue("p").pop_many(limit),
        ]
    )


def outcome(call, space):
    try:
        return call(space)
    except SpaceError as error:
        return type(error)


def contents(space):
    crates = [(one.entry, one.state, one.attempt) for one in space.statuses(Crate, state="any")]
    stats = space.stats()
    return (
        crates,
        space.read_many(Crate, "ORDER BY rank"),
        [space.count(Padding), space.count(Newcomer), space.regulate(Crate), stats["types"]["Crate"]["indexes"]],
        [space.deque("d")[:], space.deque("d").ttl() is None, space.priority_queue("p")[:]],
    )


@pytest.mark.parametrize("seed", range(4))
def test_refused_calls_leave_no_trace(disk, tmp_path, seed):
    rng, refused = random.Random(seed), 0
    with connect(tmp_path) as space, connect("memory:") as model:
        for each in (space, model):
            each.write_many([Crate(0, 0, 0, "first"), Padding(""), Newcomer(0)])
        replays = disk.replays
        for _ in range(120):
            call = any_call(rng)
            if rng.random() < 0.4:
                disk.limit = 0
                answer = outcome(call, space)
                disk.limit = float("inf")
                while outcome(lambda space: space.regulate(Crate), space) is StorageError:
                    pass
                refused += answer is StorageError
                assert answer is StorageError or answer == outcome(call, model)
            else:
                assert outcome(call, space) == outcome(call, model)
            assert contents(space) == contents(model)
        assert refused > 15
        assert disk.replays == replays
        expected, memory = contents(model), space.stats()["memory_bytes"]
    with connect(tmp_path) as space:
        assert contents(space) == expected
        assert space.stats()["memory_bytes"] == pytest.approx(memory, rel=0.1)


def test_a_producer_that_keeps_retrying_costs_no_memory_and_no_rebuild(disk, tmp_path):
    def retry(times):
        for _ in range(times):
            with pytest.raises(StorageError):
                space.write(Padding("x" * 200_000))
            while outcome(lambda space: space.write(Newcomer(1)), space) is StorageError:
                pass
            space.take(Newcomer)

    with connect(tmp_path) as space:
        space.write_many([Padding("y" * 100)] * 5000)
        disk.limit, replays = 100_000, disk.replays
        retry(3)
        gc.disable()
        tracemalloc.start()
        try:
            retry(30)
            grown = tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()
            gc.enable()
        assert grown < 1_500_000
        assert disk.replays == replays
        assert space.count(Padding) == 5000


def test_a_real_server_under_a_file_size_limit_stays_flat(start_server):
    server = start_server(prefix=["prlimit", f"--fsize={40 * 2**20}"])
    with connect(server.address) as space:
        space.write_many([Padding("y" * 100)] * 50_000)
        process, sizes = psutil.Process(server.pid), []
        with pytest.raises(StorageError):
            for _ in range(100):
                space.write(Padding("x" * 2**20))
        for _ in range(60):
            with suppress(StorageError):
                space.write(Padding("x" * 2**21))
            sizes.append(process.memory_info().rss)
        assert max(sizes[10:]) - sizes[10] < 20 * 2**20
        assert space.count(Padding) < 50_100
