"""The simulated world with one client, driven call by call, for corners that random runs reach too seldom."""

import random

from msgspec import msgpack

from space.wire import commands
from space.wire.commands import Read, Write
from space_client.transport.conversation import Call
from tests.simulation.model import Row
from tests.simulation.ops import SCHEMAS, batch, rows_of
from tests.simulation.world import Client, World

ITEMS, JOBS = (msgpack.encode(commands.Query(name)) for name in ("Item", "Job"))


class ScriptedWorld(World):
    """One client and one partition, with the model's types defined."""

    def __init__(self):
        super().__init__(random.Random(0), lossy=True)
        self.clients.append(Client("only"))
        self.conversation = self.clients[0].conversation
        self.ask(commands.Define(0, list(SCHEMAS.values())))

    def run(self, *some):
        """Sends the commands in one frame, and confirms none of their answers."""
        calls = [Call(command) for command in some]
        for call in calls:
            self.conversation.start(call, self.clock.now)
        self.settle()
        return calls

    def ask(self, command):
        (call,) = self.run(command)
        self.conversation.confirm([call])
        return call.answer

    def ids(self, state="ready"):
        query = msgpack.encode(commands.Query("Item", state=state))
        return [row.id for row in rows_of(self.ask(Read(0, query, None)))]

    def freeze(self, failures):
        """Freezes the partition until storage has failed this many times more. A crash then loses its memory."""
        self.disk.mishaps += ["fail"] * failures + ["crash"]
        self.conversation.post(write(99), self.clock.now)
        while not self.partition.engine.frozen:
            self.move()


def write(*ids, type="Item", code=None, transaction=0, delay=None, if_exists="replace"):
    return Write(0, [batch(type, [Row(id, 0, 0, code, 0) for id in ids], None, delay, if_exists)], 0, transaction)
