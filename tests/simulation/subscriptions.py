"""The model's subscriptions. Nobody asks for a deal, so it is a step that may come between any two others."""

from collections import namedtuple
from functools import partial

from msgspec.structs import replace

from tests.simulation.model import Model, Refused

Member = namedtuple("Member", "client search depth")


class SubscribedModel(Model):
    def subscribe(self, name, client, search, depth):
        self.members[name] = Member(client, search, depth)

    def dealt(self, name):
        return [entry for entry in self.entries.values() if entry.state == "held" and entry.member == name]

    def uncollected(self, name):
        return [entry for entry in self.dealt(name) if entry.hold == (None, entry.row.n)]

    def hungry(self):
        """The members that have room, and a match to be dealt."""
        return [
            name
            for name, one in self.members.items()
            if len(self.dealt(name)) < one.depth and self.choose(one.search, 1)
        ]

    def silent_steps(self):
        return [partial(SubscribedModel.deal, name=name) for name in self.hungry()]

    def deal(self, name):
        member = self.members[name]
        (entry,) = self.choose(member.search, 1)
        self.hold(entry, member.client, (None, entry.row.n), member=name)

    def collect(self, name, call):
        """Each entry's hold is then named after the call."""
        if name not in self.members:
            raise Refused("HoldLost")
        entries = self.uncollected(name)
        for entry in entries:
            self.store(replace(entry, hold=(call, entry.row.n)))
        return {(entry.row, entry.attempts + 1, entry.redelivered) for entry in entries}

    def unsubscribe(self, name):
        if self.members.pop(name, None):
            self.give_back(self.uncollected(name), "release")

    def bury(self, client):
        self.members = {name: member for name, member in self.members.items() if member.client != client}
        super().bury(client)
