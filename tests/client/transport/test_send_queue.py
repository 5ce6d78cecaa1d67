"""Which frames share a message on the gRPC stream."""

import pytest

from space.wire.commands import Count
from space.wire.frames import Frame, decode_frame, encode
from space_client.transport.links import send_queue
from space_client.transport.links.send_queue import SendQueue


def put(box, *numbers, query=b"q"):
    for number in numbers:
        frame = Frame([Count(number, query)], [100 + number])
        box.put(encode(frame), frame)


def numbers(message):
    frame = decode_frame(message)
    assert frame.confirmed == [100 + call.number for call in frame.calls]
    return [call.number for call in frame.calls]


@pytest.fixture
def box():
    return SendQueue()


def test_a_lone_caller_is_never_held(box, monkeypatch):
    monkeypatch.setattr(send_queue, "HOLD_SECONDS", 1e6)
    messages = iter(box)
    for number in range(1, 6):
        put(box, number)
        assert numbers(next(messages)) == [number]
        box.answered(number)


def test_frames_behind_a_busy_space_leave_as_one_and_in_order(box, monkeypatch):
    monkeypatch.setattr(send_queue, "HOLD_SECONDS", 1e6)
    messages = iter(box)
    put(box, 1, 2, 3)
    assert [numbers(next(messages)) for _ in range(2)] == [[1], [2, 3]]
    put(box, 4, 5, 6)
    box.answered(1)
    assert numbers(next(messages)) == [4, 5, 6]


def test_calls_that_are_never_answered_hold_nobody_up(box):
    messages = iter(box)
    for number in range(1, 8):
        put(box, number)
        assert numbers(next(messages)) == [number]


def test_long_frames_are_not_joined(box):
    put(box, 1, 2, 3, query=b"q" * (send_queue.JOIN_BYTES // 2))
    messages = iter(box)
    assert [numbers(next(messages)) for _ in range(4)] == [[], [1], [2], [3]]  # The first is a heartbeat.
    box.close()
    assert list(messages) == []
