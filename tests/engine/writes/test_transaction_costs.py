"""A transaction's work is linear in its calls, and what it keeps is counted. Work is counted, not timed."""

import tracemalloc
from dataclasses import dataclass
from itertools import count

import pytest

from space.engine.writes.transaction_state import Transaction
from space_client import Full, connect, entry


@entry(id="id", routing="shop", hashed=["code"], ordered=["rank"])
@dataclass
class Part:
    id: int
    code: int
    rank: int
    shop: str = "a"
    text: str = ""


def parts(size):
    return [Part(id, id, id) for id in range(size)]


CALLS = {
    "change by id": lambda tx, n: tx.change(Part, {"id": n}, add={"rank": 1}),
    "change by an index": lambda tx, n: tx.change(Part, {"code": n}, add={"rank": 1}),
    "get and write": lambda tx, n: tx.write(Part(tx.get(Part, n).id, n, n + 1)),
    "count and write": lambda tx, n: tx.write(Part(-n - 1, -n - 1, tx.count(Part, {"code": n}))),
    "read a range and write": lambda tx, n: tx.write(Part(-n - 1, tx.read(Part, "rank >= ?", n).code, -1)),
    "read and take": lambda tx, n: tx.take(Part, {"code": tx.read(Part, {"code": n}).code}),
    "read the first and take it": lambda tx, n: tx.read(Part) and tx.take(Part),
    "take the best": lambda tx, n: tx.take(Part, "ORDER BY rank DESC"),
    "take and write back": lambda tx, n: tx.write(Part(tx.take(Part, "rank >= 0").id, n, -1)),
    "change the first of what is left": lambda tx, n: tx.write(Part(tx.read(Part, "rank >= 0").id, n, -1)),
    "clear by an index": lambda tx, n: tx.clear(Part, {"code": n}),
}


@pytest.mark.parametrize("own", [False, True], ids=["stored", "its own"])
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_four_times_the_calls_are_about_four_times_the_work(call, own, examined, monkeypatch):
    hides = Transaction.hides
    monkeypatch.setattr(Transaction, "hides", lambda *args: examined.append(1) or hides(*args))

    def work(size):
        with connect("memory:") as space:
            space.define(Part)
            with space.transaction() as tx:
                (tx if own else space).write_many(parts(size))
                examined.clear()
                for n in range(size):
                    call(tx, n)
                space.write(Part(10**6, 10**6, -2), delay=60)  # so that the commit must run the queries again
        return sum(examined) + size

    assert work(400) < 6 * work(100)


NEW_CODES = count(10**6)
KEPT = {
    "writes": lambda tx: tx.write_many(Part(-id, id, id, text="x" * 100) for id in range(1, 3000)),
    "large writes": lambda tx: tx.write_many(Part(-id, id, id, text="x" * 50_000) for id in range(1, 40)),
    "single writes": lambda tx: [tx.write(Part(-id, id, id)) for id in range(1, 1000)] and tx.count(Part, {"code": 1}),
    "reads": lambda tx: tx.read_many(Part) and None,
    "absent ids": lambda tx: tx.get_many(Part, range(-2000, 0)) and None,
    "queries": lambda tx: [tx.count(Part, {"code": next(NEW_CODES)}) for _ in range(1000)] and None,
}


@pytest.mark.parametrize("keep", KEPT.values(), ids=KEPT)
def test_what_it_keeps_is_counted_until_it_ends(space, keep):
    space.write_many(parts(3000))
    keep_and_roll_back(space, keep)  # which fills the caches
    before = space.stats()["memory_bytes"]
    tracemalloc.start()
    try:
        grown, counted = keep_and_roll_back(space, keep)
    finally:
        tracemalloc.stop()
    assert 0.7 * grown < counted - before < 1.5 * grown
    assert space.stats()["memory_bytes"] == pytest.approx(before, abs=10_000)


def keep_and_roll_back(space, keep):
    """Gives the bytes that have been allocated and those that the space counts, while the transaction is open."""
    with pytest.raises(KeyError), space.transaction() as tx:
        keep(tx)
        counted = space.stats()["memory_bytes"]
        grown = tracemalloc.get_traced_memory()[0]
        raise KeyError
    return grown, counted


@pytest.mark.parametrize(
    "grow",
    [
        lambda tx, n: tx.write(Part(1, 1, 1, text="x" * 20_000)),
        lambda tx, n: tx.count(Part, {"text": f"{n:20000}"}),
        lambda tx, n: tx.take(Part, {"text": f"{n:20000}"}),
        lambda tx, n: tx.get_many(Part, range(n * 100, n * 100 + 100)),
    ],
)
def test_it_cannot_grow_past_the_ceiling(start_server, grow):
    server = start_server("--memory-ceiling", "1MiB", data=None)
    with connect(server.address) as space:
        with pytest.raises(Full), space.transaction() as tx:
            for n in range(200):
                grow(tx, n)
        space.write(Part(1, 1, 1))
