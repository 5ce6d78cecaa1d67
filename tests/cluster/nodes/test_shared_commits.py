"""Which calls share a replicated commit."""

from unittest.mock import Mock

import pytest

from space.server import driver
from space.server.driver import GatheringDriver
from space.wire.frames import Hello

COMMIT_SECONDS = 0.004


class Owner:
    """A driver with one client, over a service whose steps take time on a clock of their own."""

    def __init__(self):
        self.now, self.queued, self.commits = 100.0, [], []
        self.loop, self.link = Mock(), Mock()
        self.loop.call_soon = lambda callback: callback()
        service = Mock(step=self.step, submit=lambda _, call: self.queued.append(call), backlogged=lambda _: False)
        self.driver = GatheringDriver(service, self.loop, None)
        self.driver.attach(self.link, Hello(), False)

    def step(self):
        if self.queued:
            self.now += COMMIT_SECONDS
            self.commits.append("".join(self.queued))
            self.queued.clear()

    def call(self, name, after):
        self.now += after
        self.driver.submit(self.link, name)
        self.driver.run_and_linger()


@pytest.fixture
def owner(monkeypatch):
    monkeypatch.setattr(driver, "monotonic", lambda: 0.0)
    owner = Owner()
    monkeypatch.setattr(driver, "monotonic", lambda: owner.now)
    return owner


def test_a_lone_caller_never_waits(owner):
    for name in "abc":
        owner.call(name, after=COMMIT_SECONDS / 4)
    assert owner.commits == ["a", "b", "c"]


def test_a_call_that_queued_behind_a_commit_waits_for_the_caller_whom_that_answered(owner):
    owner.call("a", after=1)
    owner.call("b", after=0)
    owner.call("c", after=COMMIT_SECONDS / 4)
    (seconds, go_on), _ = owner.loop.call_later.call_args
    assert (owner.commits, seconds) == (["a"], pytest.approx(COMMIT_SECONDS / 2))
    go_on()
    assert owner.commits == ["a", "bc"]


def test_last_words_are_not_held_back(owner):
    owner.call("a", after=1)
    owner.call("b", after=0)
    owner.driver.detach(owner.link)
    assert owner.commits == ["a", "b"]
