"""What a router knows of a subscription's members. Each poll tells it only of those that have changed."""

from collections.abc import Iterator
from itertools import islice

from sortedcontainers import SortedList

from space.cluster.coordinator.chooser import Contender, SortedRun
from space.index.keyed import Key
from space.wire.coordination import Bookmark, MemberReport, MemberStatus

FEW_MEMBERS = 16
"""With no more members than this, every poll asks for each member's own groups, even if it had no room at the last."""

Moves = list[list[tuple[str, str]]]
"""For each partition: the members from which, and to which, a slot of groups is to move."""
Audiences = tuple[int, ...]
"""A member's audience in each partition."""


class Member:
    """A member whose holder all partitions agree on. Any other is just joining or leaving."""

    def __init__(self, name: str, statuses: list[MemberStatus]) -> None:
        self.name = name
        self.statuses = statuses
        self.holder = statuses[0].holder
        self.audiences: Audiences = tuple(one.audience for one in statuses)
        self.turn = max(one.turn for one in statuses)
        self.slots = sum(one.slots for one in statuses)
        present = all(one.connected for one in statuses)
        self.room = max(0, statuses[0].depth - sum(one.held for one in statuses)) * present


class Members:
    """A subscription's members, ordered so that neither the next to be dealt to nor the most uneven is searched for."""

    def __init__(self, partitions: int) -> None:
        self.members: dict[str, Member] = {}
        self.bookmarks: list[Bookmark] = [Bookmark()] * partitions
        self.last_turn = 0
        self._statuses: list[dict[str, MemberStatus]] = [{} for _ in range(partitions)]
        self._hungry: dict[Audiences, SortedList[tuple[int, str]]] = {}
        """The turns and names of the members that have room."""
        self._by_slots: SortedList[tuple[int, str]] = SortedList()
        self._givers: SortedList[tuple[int, str]] = SortedList()
        """The slot counts and names of the members that have a slot that may move."""
        self._changed: list[Member] = []
        """The members that the last poll told of."""

    @property
    def hungry(self) -> int:
        return sum(map(len, self._hungry.values()))

    def contenders(self, offers: list[dict[Key, SortedRun]]) -> list[Contender]:
        """The members with room that have an offer of their own, and enough others to use up the common offers."""

        def common_to(audiences: Audiences) -> tuple[SortedRun, ...]:
            return tuple(runs[audience] for runs, audience in zip(offers, audiences) if audience in runs)

        found: dict[Member, tuple[SortedRun, ...]] = {}
        for audiences, turns in self._hungry.items():
            common = common_to(audiences)
            if shown := sum(len(run.seqs) for run in common):
                found |= {self.members[name]: common for _, name in islice(turns, shown + 1)}
        for name in {name for runs in offers for name in runs}:
            if (member := self.members.get(name)) and member.room:
                found[member] = (*(runs[name] for runs in offers if name in runs), *common_to(member.audiences))
        return [Contender(member.name, runs, member.turn, member.room) for member, runs in found.items()]

    def worth_offering(self) -> list[str] | None:
        """For `PollMembers.only`: where few of many members have room, those few."""
        if len(self.members) <= FEW_MEMBERS or 2 * self.hungry > len(self.members):
            return None
        return list(self.hungry_names())

    def hungry_names(self) -> Iterator[str]:
        return (name for turns in self._hungry.values() for _, name in turns)

    def slots_elsewhere(self, partition: int) -> dict[str, int]:
        """For `PollMembers.elsewhere`."""
        return {member.name: member.slots - member.statuses[partition].slots for member in self._changed}

    def hear(self, reports: list[MemberReport]) -> None:
        changed, self._changed = set[str](), []
        for partition, (report, statuses) in enumerate(zip(reports, self._statuses)):
            if report.bookmark.log != self.bookmarks[partition].log:
                changed.update(statuses)
                statuses.clear()
            self.bookmarks[partition] = report.bookmark
            changed.update(report.statuses)
            for name, status in report.statuses.items():
                if status is None:
                    statuses.pop(name, None)
                else:
                    statuses[name] = status
        for name in changed:
            self._remove(name)
            found = [statuses[name] for statuses in self._statuses if name in statuses]
            if len(found) == len(reports) and len({one.holder for one in found}) == 1:
                self._add(Member(name, found))

    def rebalancing(self) -> Moves:
        """As few moves as even out the slots of the whole space."""
        moves: Moves = [[] for _ in self._statuses]
        if not self._givers or self._givers[-1][0] <= self._by_slots[0][0] + 1:
            return moves
        by_slots, givers, movable = self._by_slots.copy(), self._givers.copy(), dict[str, list[int]]()
        while givers and givers[-1][0] > by_slots[0][0] + 1:
            (most, richest), (fewest, poorest) = givers.pop(), by_slots.pop(0)
            left = movable.setdefault(richest, [one.movable for one in self.members[richest].statuses])
            partition = left.index(max(left))
            left[partition] -= 1
            moves[partition].append((richest, poorest))
            by_slots.remove((most, richest))
            by_slots.update([(most - 1, richest), (fewest + 1, poorest)])
            givers.discard((fewest, poorest))  # a member that is given to never has the most
            if any(left):
                givers.add((most - 1, richest))
        return moves

    def _add(self, member: Member) -> None:
        self.members[member.name], self.last_turn = member, max(self.last_turn, member.turn)
        self._changed.append(member)
        self._by_slots.add((member.slots, member.name))
        if any(one.movable for one in member.statuses):
            self._givers.add((member.slots, member.name))
        if member.room:
            self._hungry.setdefault(member.audiences, SortedList()).add((member.turn, member.name))

    def _remove(self, name: str) -> None:
        if member := self.members.pop(name, None):
            self._by_slots.remove((member.slots, name))
            self._givers.discard((member.slots, name))
            if member.room:
                self._hungry[member.audiences].remove((member.turn, name))
                if not self._hungry[member.audiences]:
                    del self._hungry[member.audiences]
