"""A watch reports committed events without a gap, or says that it has lagged."""

import pytest

from space.wire import limits
from space_client import Lagged, connect
from tests.support.entries import Order, Proxy, background


def kinds(watch):
    return [(event.kind, event.entry.id) for event in iter(lambda: watch.poll(timeout=0.1), None)]


@pytest.mark.interfaces
def test_a_watch_sees_all_five_kinds_and_only_commits(space):
    with space.watch(Order, "priority < 5") as watch:
        space.write_many([Order(1, 1), Order(2, 9)])
        space.change(Order, add={"priority": 1})
        with pytest.raises(KeyError), space.transaction() as tx:
            tx.take(Order)
            tx.write(Order(7, 1))
            raise KeyError
        space.write(Order(1, 8))
        space.write(Order(3, 1))
        space.claim(Order, {"id": 3}).done()
        space.write(Order(4, 1), ttl=0.01)
        expected = [("written", 1), ("changed", 1), ("unmatched", 1), ("written", 3), ("taken", 3), ("written", 4)]
        assert [(event.kind, event.entry.id) for _, event in zip(range(7), watch)] == [*expected, ("expired", 4)]


def test_a_watcher_too_far_behind_is_told(monkeypatch):
    monkeypatch.setattr(limits, "WATCH_BACKLOG_EVENTS", 10)
    with connect("memory:") as space, space.watch(Order) as watch:
        space.write_many(Order(id) for id in range(11))
        with pytest.raises(Lagged):
            watch.poll()


def test_a_watch_has_no_gap_across_a_reconnect_and_lags_after_a_restart(server, tmp_path):
    proxy = Proxy(server, "grpc", tmp_path)
    with connect(server.address) as writer, connect(proxy.address) as space, space.watch(Order) as watch:
        proxy.muted = True
        first = background(watch.poll, timeout=20)
        writer.write_many([Order(1), Order(2)])
        proxy.cut()
        writer.write(Order(3))
        assert (first.result(20).entry.id, kinds(watch)) == (1, [("written", 2), ("written", 3)])
        proxy.refusing = True
        server.restart()
        proxy.refusing = False
        with pytest.raises(Lagged):
            watch.poll()
    proxy.close()
