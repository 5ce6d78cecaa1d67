"""Nodes that speak different protocols ignore each other, and say so."""

import pytest
from msgspec import ValidationError, msgpack

from space.cluster.nodes.layout import Layout
from space.cluster.nodes.node import HEARTBEATS, PROTOCOL, Node, _Announcement
from space.cluster.nodes.ownership import Heartbeat

LAYOUT = Layout(("one:7410", "three:7410", "two:7410"), 3)
OTHER = Heartbeat(LAYOUT, 2, b"a life", formed=True)


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path, LAYOUT, 0, None, 2**30)


@pytest.mark.parametrize(("protocol", "words"), [((), "an older"), ((PROTOCOL + 1,), "a newer")])
def test_a_node_of_another_version_is_named_once_and_makes_no_majority(node, caplog, protocol, words):
    for _ in range(3):
        node._hear(msgpack.encode((OTHER, 0.0, *protocol)))
    assert not node.view.in_majority() and node.failure is None
    (message,) = caplog.messages
    assert f"two:7410 runs {words} version" in message


def test_a_node_of_the_same_version_is_heard(node):
    node._hear(msgpack.encode((OTHER, 0.0, PROTOCOL)))
    assert node.view.in_majority()


def test_a_node_of_the_first_protocol_hears_but_cannot_read_later_heartbeats():
    assert HEARTBEATS == "beats"
    with pytest.raises(ValidationError):
        msgpack.decode(msgpack.encode(_Announcement(OTHER, 0.0, PROTOCOL)), type=tuple[Heartbeat, float])
