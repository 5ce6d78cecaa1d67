"""What a router knows of a subscription's members. Each roll tells it only those that have changed."""

from collections.abc import Iterator

from sortedcontainers import SortedList

from space.wire.coordination import Bookmark, RollCall, Standing

FEW_MEMBERS = 16
"""Up to here, every member's own groups are offered at every roll, even if it had no room at the last."""

Moves = list[list[tuple[str, str]]]
"""For each partition: from whom, and to whom, a group is to go."""
Audiences = tuple[int, ...]
"""A member's audience in each partition."""


class Member:
    """One whose holder all partitions agree on. The others are just coming or going."""

    def __init__(self, name: str, standings: list[Standing]) -> None:
        self.name = name
        self.standings = standings
        self.holder = standings[0].holder
        self.audiences: Audiences = tuple(one.audience for one in standings)
        self.turn = max(one.turn for one in standings)
        self.slots = sum(one.slots for one in standings)
        present = all(one.connected for one in standings)
        self.room = max(0, standings[0].depth - sum(one.held for one in standings)) * present


class Roster:
    """The members, ordered so that neither the next to be dealt to nor the most uneven is searched for."""

    def __init__(self, partitions: int) -> None:
        self.members: dict[str, Member] = {}
        self.bookmarks: list[Bookmark] = [(0, 0)] * partitions
        self.last_turn = 0
        self._standings: list[dict[str, Standing]] = [{} for _ in range(partitions)]
        self._hungry: dict[Audiences, SortedList[tuple[int, str]]] = {}
        """The turns and names of those that have room."""
        self._by_slots: SortedList[tuple[int, str]] = SortedList()
        self._givers: SortedList[tuple[int, str]] = SortedList()
        """The same, of those that have a slot that may move."""
        self._untold: list[dict[str, int]] = [{} for _ in range(partitions)]

    @property
    def hungry(self) -> int:
        return sum(map(len, self._hungry.values()))

    def in_turn(self) -> Iterator[tuple[Audiences, Iterator[Member]]]:
        """Those that have room."""
        for audiences, turns in self._hungry.items():
            yield audiences, (self.members[name] for _, name in turns)

    def worth_offering(self) -> list[str] | None:
        """For `Roll.only`: where few of many members have room, those few."""
        if len(self.members) <= FEW_MEMBERS or 2 * self.hungry > len(self.members):
            return None
        return [member.name for _, members in self.in_turn() for member in members]

    def covered_by(self, only: list[str] | None) -> bool:
        """Whether all who now have room were among these."""
        asked = set(only or ())
        return only is None or all(member.name in asked for _, members in self.in_turn() for member in members)

    def news_for(self, partition: int) -> dict[str, int]:
        """For `Roll.elsewhere`."""
        news, self._untold[partition] = self._untold[partition], {}
        return news

    def hear(self, calls: list[RollCall]) -> None:
        changed, afresh = set[str](), False
        for partition, (call, standings) in enumerate(zip(calls, self._standings)):
            if call.bookmark[0] != self.bookmarks[partition][0]:
                changed.update(standings)
                standings.clear()
                afresh = True
            self.bookmarks[partition] = call.bookmark
            changed.update(call.standings)
            for name, standing in call.standings.items():
                if standing is None:
                    standings.pop(name, None)
                else:
                    standings[name] = standing
        for name in changed:
            old = self._remove(name)
            found = [standings[name] for standings in self._standings if name in standings]
            if len(found) == len(calls) and len({one.holder for one in found}) == 1:
                self._add(member := Member(name, found))
                if afresh or old is None or [one.slots for one in old.standings] != [one.slots for one in found]:
                    for untold, here in zip(self._untold, found):
                        untold[name] = member.slots - here.slots

    def evening_out(self) -> Moves:
        """As few moves as even out the groups of the whole space."""
        moves: Moves = [[] for _ in self._standings]
        if not self._givers or self._givers[-1][0] <= self._by_slots[0][0] + 1:
            return moves
        by_slots, givers, movable = self._by_slots.copy(), self._givers.copy(), dict[str, list[int]]()
        while givers and givers[-1][0] > by_slots[0][0] + 1:
            (most, richest), (fewest, poorest) = givers.pop(), by_slots.pop(0)
            left = movable.setdefault(richest, [one.movable for one in self.members[richest].standings])
            partition = left.index(max(left))
            left[partition] -= 1
            moves[partition].append((richest, poorest))
            by_slots.remove((most, richest))
            by_slots.update([(most - 1, richest), (fewest + 1, poorest)])
            givers.discard((fewest, poorest))  # one that is given to never has the most
            if any(left):
                givers.add((most - 1, richest))
        return moves

    def _add(self, member: Member) -> None:
        self.members[member.name], self.last_turn = member, max(self.last_turn, member.turn)
        self._by_slots.add((member.slots, member.name))
        if any(one.movable for one in member.standings):
            self._givers.add((member.slots, member.name))
        if member.room:
            self._hungry.setdefault(member.audiences, SortedList()).add((member.turn, member.name))

    def _remove(self, name: str) -> Member | None:
        if member := self.members.pop(name, None):
            self._by_slots.remove((member.slots, name))
            self._givers.discard((member.slots, name))
            if member.room:
                self._hungry[member.audiences].remove((member.turn, name))
                if not self._hungry[member.audiences]:
                    del self._hungry[member.audiences]
        return member
