"""A partition on a shared journal, when another node takes it over."""

import pytest

from space.journal import Deposed
from space.journal.jetstream import JetStreamJournal
from space.partition.partition import Partition
from space.partition.records import Replay
from space.wire.commands import Stats
from space.wire.frames import Frame, Hello


class Client:
    congested = False

    def __init__(self):
        self.replies = []
        self.deliver = self.replies.extend

    def close(self):
        self.replies.append("closed")


def test_a_deposed_partition_does_not_answer_even_a_read(nats_stream):
    journal, client = JetStreamJournal(nats_stream), Client()
    partition = Partition(journal, taken_over=Replay(journal.replay()))
    partition.attach(client, Hello(client="reader"), False)
    partition.submit(client, Frame([Stats(1)], []))
    partition.step()
    assert [number for number, _ in client.replies] == [0, 1]
    list(JetStreamJournal(nats_stream).replay())  # another node takes over
    partition.submit(client, Frame([Stats(2)], []))
    for _ in range(2):
        with pytest.raises(Deposed):
            partition.step()
    assert [number for number, _ in client.replies] == [0, 1]


def test_a_greeting_that_a_frozen_node_passes_on_late_undoes_nothing(nats_stream):
    """It would end the client's newer conversation, and drop the outcomes of calls that it may yet resend."""

    def greet(partition, attempt):
        partition.attach(client := Client(), Hello(client="c", attempt=attempt), False)
        partition.step()
        return client.replies

    for _ in range(2):  # The next owner knows of the later attempt too.
        journal = JetStreamJournal(nats_stream)
        partition = Partition(journal, taken_over=Replay(journal.replay()))
        if not partition.engine.space.sessions:
            greet(partition, 1)
            current = greet(partition, 3)
        (_, refusal), closed = greet(partition, 2)
        assert (refusal.code, closed) == ("Unavailable", "closed")
    assert "closed" not in current
