"""A worker passes over entries that its class cannot read, and reports them."""

import time
from dataclasses import dataclass
from typing import Literal

import pytest

from space.engine.session import FEW_UNREADABLE, Session
from space_client import entry
from tests.engine.samples import Chore, defaulted, of_type, version
from tests.support import eventually
from tests.support.entries import background

pytestmark = pytest.mark.interfaces


def old_and_new(news):
    """An old worker's class, and an entry of the same type that it cannot read."""
    old = version(("id", int), defaulted("kind", Literal["a"], "a"))
    if news == "member":
        return old, version(("id", int), defaulted("kind", Literal["a", "b"], "a"))(1, "b")
    twin = version(("id", int), defaulted("kind", Literal["a"], "a"))
    return old, version(name="Rush", bases=(twin,))(1)


@pytest.mark.parametrize("news", ["member", "subclass"])
@pytest.mark.parametrize("how", ["take", "subscribe"])
def test_a_waiting_worker_reports_what_it_cannot_read(space, other, caplog, news, how):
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


def test_a_take_by_class_reports_a_subclass_loaded_while_it_waits(space, other, caplog):
    base = version(("id", int))
    waiting = background(other.take, base, timeout=20)
    eventually(lambda: of_type(space, "Job").get("waiters"))
    late = version(name="Rush", bases=(base,))
    space.write(late(1))
    eventually(lambda: "passing over entries of Rush" in caplog.text)
    space.write(base(2))
    assert (waiting.result(), other.take(base)) == (base(2), late(1))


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
