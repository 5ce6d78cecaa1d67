"""Corners of the interface: types that come late, futures of replaced entries, and calls that grow in the space."""

import gc
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

import pytest

import space_client
from space.engine.planning.planner import Plan
from space.engine.planning.selection import Part
from space.engine.session import FEW_UNREADABLE, Session
from space.engine.storage.table import Table
from space.journal.sqlite import SqliteJournal
from space.partition import backups
from space.wire import limits
from space.wire.codec import rows
from space_client import Conflict, Full, QueryError, SchemaError, TooLarge, entry
from tests.scenarios.test_versions import defaulted, version
from tests.support.waiting import eventually


@entry(id="id")
@dataclass
class Chore:
    id: int
    size: int = 0


@dataclass
class Line:
    note: str = "x" * 100_000


@entry(id="id")
@dataclass
class Invoice:
    id: int
    lines: list[Line] = field(default_factory=list)


@dataclass
class Padded:
    note: str = "x" * 100_000


@pytest.fixture
def local():
    with space_client.connect("memory:") as space:
        yield space


@pytest.fixture
def background():
    with ThreadPoolExecutor() as threads:
        yield threads.submit


@contextmanager
def refused_within(mebibytes):
    tracemalloc.start()
    try:
        with pytest.raises(TooLarge):
            yield
        assert tracemalloc.get_traced_memory()[1] < mebibytes * limits.MIB
    finally:
        tracemalloc.stop()


def of_type(space, name):
    return space.stats()["types"].get(name, {})


def test_a_claim_writes_with_the_options_of_write(space):
    space.define("Note", id="id")
    space.write_many([Chore(1), Chore(2, 5)])
    claim = space.claim(Chore)
    with claim:
        claim.write(Chore(2, 6), if_exists="skip")
        claim.write(Chore(3), delay=60)
        claim.write({"id": 1}, type="Note")
        claim.write({"id": 2}, type="Note", ttl=0.01)
    assert space.read_many(Chore) == [Chore(2, 5)]
    assert space.status(Chore, 3).state == "delayed"
    eventually(lambda: space.read_many("Note") == [{"id": 1}])


@pytest.mark.parametrize(("note", "error"), [({"id": 1}, Conflict), ({"id": 2}, Full)])
def test_a_refused_write_leaves_its_claim_held(space, note, error):
    space.define("Note", id="id")
    space.regulate("Note", capacity=1)
    space.write({"id": 1}, type="Note")
    space.write(Chore(1))
    claim = space.claim(Chore)
    claim.write(note, type="Note", if_exists="fail")
    with pytest.raises(error):
        claim.done()
    assert space.status(Chore, 1).state == "held"


def test_the_futures_of_a_held_entry_and_its_successor_get_the_last_result(space):
    first = space.submit(Chore(1, 1))
    claim = space.claim(Chore)
    second = space.submit(Chore(1, 2), if_exists="replace")
    claim.done("superseded")
    space.claim(Chore).done("last")
    assert (first.result(10), second.result(10)) == ("last", "last")


def test_nested_defaults_are_measured_before_they_are_filled_in(local):
    local.write(Invoice(1))
    with refused_within(8):
        local.write({"id": 2, "lines": [{}] * 1000}, type="Invoice")
    with refused_within(8):
        local.change(Invoice, set={"lines": [{}] * 1000})
    local.write({"id": 2, "lines": [{}, *[{"note": ""}] * 1000]}, type="Invoice")
    assert local.read_many(Invoice) == [Invoice(1), Invoice(2, [Line(), *[Line("")] * 1000])]


def test_a_batch_stops_growing_at_the_size_of_a_commit(local, monkeypatch):
    monkeypatch.setattr(rows, "COMMIT_BYTES", limits.MIB)
    local.define(Padded)
    with refused_within(8):
        local.write_many([{}] * 1000, type="Padded")
    local.define("Note")
    local.write_many([{}] * 1000, type="Note")
    monkeypatch.setattr(limits, "COMMIT_BYTES", limits.MIB)
    with refused_within(8):
        local.change("Note", set={"parts": ["x" * 50] * 2000})
    assert (local.count(Padded), local.count("Note", "parts IS NULL")) == (0, 1000)


def old_and_new(news):
    """An old worker's class, and an entry of the same type that it cannot read."""
    old = version(("id", int), defaulted("kind", Literal["a"], "a"))
    if news == "member":
        return old, version(("id", int), defaulted("kind", Literal["a", "b"], "a"))(1, "b")
    twin = version(("id", int), defaulted("kind", Literal["a"], "a"))
    return old, version(name="Rush", bases=(twin,))(1)


@pytest.mark.parametrize("news", ["member", "subclass"])
@pytest.mark.parametrize("how", ["take", "subscribe"])
def test_a_waiting_worker_reports_what_it_cannot_read(space, other, background, caplog, news, how):
    old, unreadable = old_and_new(news)
    space.define(type(unreadable))
    with other.subscribe(old if how == "subscribe" else Chore, member="old") as claims:
        waiting = background(lambda: other.take(old, timeout=20) if how == "take" else claims.poll(timeout=20).entry)
        eventually(lambda: of_type(space, "Job")["waiting"])
        time.sleep(0.05)  # A subscriber is listed before it collects.
        space.write(unreadable)
        eventually(lambda: "passing over" in caplog.text)
        assert sum(figures["unreadable"] for figures in space.stats()["types"].values()) >= 1
        space.write(old(2))
        assert waiting.result() == old(2)
    assert space.status(type(unreadable), 1).state == "ready"


def test_a_take_waits_for_a_type_that_is_defined_later(space, other, background):
    waiting = background(other.take, "Chore", "size > ?", 1, timeout=20)
    time.sleep(0.1)  # Nothing shows a waiter for a type that does not exist.
    space.write_many([Chore(1, 1), Chore(2, 2)])
    assert waiting.result() == {"id": 2, "size": 2}


def test_a_take_by_name_waits_for_a_subclass_that_is_defined_later(space, other, background):
    base = version(("id", int))
    space.define(base)
    waiting = background(other.take, "Job", timeout=20)
    eventually(lambda: of_type(space, "Job")["waiters"])
    space.write(version(defaulted("zone", str, "home"), name="Rush", bases=(base,))(1))
    assert waiting.result() == {"id": 1, "zone": "home"}


def test_a_take_by_class_reports_a_subclass_loaded_while_it_waits(space, other, background, caplog):
    base = version(("id", int))
    waiting = background(other.take, base, timeout=20)
    eventually(lambda: of_type(space, "Job").get("waiters"))
    late = version(name="Rush", bases=(base,))
    space.write(late(1))
    eventually(lambda: "passing over entries of Rush" in caplog.text)
    space.write(base(2))
    assert (waiting.result(), other.take(base)) == (base(2), late(1))


def test_restore_counts_the_values_of_collections(local, tmp_path):
    local.write(Chore(1))
    local.queue("jobs").push("a", "b")
    local.backup(tmp_path / "backup")
    with closing(SqliteJournal(tmp_path / "restored")) as journal:
        assert backups.restore(tmp_path / "backup", journal, time.time()) == 3


@entry(id="id")
@dataclass
class Positive:
    id: int
    size: int

    def __post_init__(self):
        if self.size < 0:
            raise ValueError("negative")


def test_an_entry_that_a_class_refused_can_be_taken_by_name_or_once_mended(space):
    space.define(Positive)
    space.write_many([{"id": id, "size": -1} for id in (1, 2)], type="Positive")
    assert space.take(Positive) is None
    assert space.take("Positive") == {"id": 1, "size": -1}
    space.change("Positive", set={"size": 1})
    assert space.take(Positive) == Positive(2, 1)


def test_a_client_forgets_refused_entries_that_have_gone():
    session = Session("client", False, 0, {})
    for seq in range(1000):
        session.pass_over({seq: b"row"}, is_stored=lambda seq: seq == 0)
    assert 0 in session.unreadable
    assert len(session.unreadable) < 2 * FEW_UNREADABLE


@pytest.mark.parametrize("role", ["id", "group", "routing"])
def test_a_key_that_is_a_tuple_or_a_path_is_refused_and_harms_nothing(local, role):
    with pytest.raises(SchemaError, match="single value"):
        local.define("Cell", fields={"at": tuple[int, int]}, **{role: "at"})
    with pytest.raises(SchemaError, match="is a path"):
        local.define("Cell", **{role: "at.x"})
    assert local.write(Chore(1))


@pytest.mark.parametrize("rule_first", [True, False])
def test_a_rule_and_a_subclass_that_do_not_fit_are_refused_and_harm_nothing(local, rule_first):
    base = version(("id", int), ("tenant", Any))
    if rule_first:
        local.regulate(base, rate=5, per="tenant")
    narrow = version(("tenant", list[int]), name="Shared", bases=(base,))
    steps = [lambda: local.define(narrow), lambda: local.regulate(base, rate=5, per="tenant")]
    if not rule_first:
        steps.pop(0)()
    with pytest.raises(SchemaError if rule_first else QueryError, match="tenant is a list"):
        steps[0]()
    assert local.write(Chore(1))


@pytest.mark.parametrize("terms", [{"depth": 2**70}, {"depth": 100_001}, {"member": "x" * 257}])
def test_a_subscription_past_a_limit_is_refused(space, terms):
    with pytest.raises(QueryError, match="at most"):
        space.subscribe(Chore, **({"member": "one"} | terms))


def test_a_dropped_type_leaves_memory(local):
    local.define("Passing", id="id", group="id")
    local.write({"id": 1}, type="Passing", ttl=3600)
    local.take("Passing", "id = 2")
    local.drop_type("Passing")
    gc.collect()
    assert not [one for one in gc.get_objects() if type(one) is Table and one.name == "Passing"]


def test_a_change_by_id_examines_no_other_successors_or_writes(local, monkeypatch):
    chores = [Chore(id) for id in range(100)]
    local.write_many(chores)
    claims = local.claim_many(Chore)
    local.write_many(chores)
    examined, wants, sift = [], Part.wants, Plan.sift
    monkeypatch.setattr(Part, "wants", lambda part, seq, *rest: examined.append(seq) or wants(part, seq, *rest))
    monkeypatch.setattr(Plan, "sift", lambda plan, seqs, *rest: examined.extend(seqs) or sift(plan, seqs, *rest))
    assert local.change(Chore, "id = 7", add={"size": 1}) == 1
    with local.transaction() as tx:
        tx.write_many(Chore(id) for id in range(len(claims), 200))
        assert tx.change(Chore, "id = 107", add={"size": 1}) == 1
    assert len(examined) < 10
    assert local.get_many(Chore, [7, 107]) == [Chore(7, 1), Chore(107, 1)]


def test_a_waiting_subscriber_outlasts_the_dropping_of_its_type(space, other, background):
    with other.subscribe(Chore, member="one") as claims:
        waiting = background(claims.poll, timeout=20)
        time.sleep(0.05)
        space.drop_type(Chore)
        space.write(Chore(1))
        assert waiting.result().entry == Chore(1)
