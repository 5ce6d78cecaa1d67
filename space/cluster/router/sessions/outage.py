"""Which of a client's calls are stuck while partitions are out of reach."""

from math import inf

from space.cluster.router.sessions.calls import CallsInFlight
from space.cluster.router.sessions.conversations import Conversations, Upstream


class Outage:
    """The partitions that have yet to welcome a client, and how long its calls have waited for them."""

    def __init__(self, conversations: Conversations, calls: CallsInFlight) -> None:
        self.held_up: set[int] = set()
        """The calls that failed for want of a partition, and must be sent again once all are back."""
        self._conversations = conversations
        self._calls = calls
        self._stuck_since: dict[int, float] = {}

    def absent(self) -> list[Upstream]:
        """Empty for a caller that cannot resend, which is hung up on instead of waiting."""
        caller = self._conversations
        return [upstream for upstream in caller.upstreams.values() if upstream.welcome is None and caller.hello.client]

    def within_reach(self) -> list[int]:
        absent = [upstream.partition for upstream in self.absent()]
        return [partition for partition in range(self._conversations.peers.count) if partition not in absent]

    def newly_overdue(self, now: float) -> list[int]:
        """The calls that have been stuck for the client's `retry_for`. Each is given only once."""
        since = self._stuck_since = {number: self._stuck_since.get(number, now) for number in self._stuck()}
        overdue = [number for number in since if now >= since[number] + self._conversations.hello.retry_for]
        since.update(dict.fromkeys(overdue, inf))
        return overdue

    def _stuck(self) -> set[int]:
        """The calls that wait for an absent partition, rather than for something to happen in another."""
        absent, queued = {upstream.partition: upstream for upstream in self.absent()}, self._calls.queued
        stuck = self._calls.tasks.keys() - queued.keys()
        for upstream in self._conversations.upstreams.values():
            stuck.difference_update(upstream.pending)
        stuck.update(call.number for upstream in absent.values() for call in upstream.unsent() if call.number > 0)
        stuck.update(number for number, place in queued.items() if absent.keys() & place.partitions)
        return stuck | self.held_up
