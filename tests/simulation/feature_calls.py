"""Random calls about schema changes, futures, subscriptions and collections."""

from space.wire import collections, commands
from space.wire.codec.values import pack, unpack
from space.wire.collections import CollectionKind, decode_items, decode_pushed
from space.wire.results import spread
from tests.simulation.calls import Caller
from tests.simulation.ops import NEW_SCHEMAS, Op, batch, claims_of, query, rows_of

KINDS = {"deque": CollectionKind.DEQUE, "scored": CollectionKind.PRIORITY_QUEUE}
FUTURES_KEPT = 4


def values_of(rows):
    return [item.value for item in decode_items(rows)] if rows else []


def popped(answer):
    return values_of(answer and answer.rows)


def pushed(answer):
    length, added, evicted = decode_pushed(answer.packed)
    return length, added, values_of(evicted)


class FeatureCaller(Caller):
    def weights(self):
        by_feature = {
            "schema changes": {self.evolve: 1},
            "futures": {self.submit: 5, self.await_end: 5, self.withdraw: 0.5},
            "subscriptions": {self.subscription: 8},
            "collections": {self.push: 5, self.pop: 3, self.tend: 2},
        }
        return super().weights() | {
            make: weight for feature in self.features for make, weight in by_feature.get(feature, {}).items()
        }

    def evolve(self, client):
        """Every class gets the field `x`."""
        if self.model.evolved:
            return None
        return Op(client, commands.Define(0, list(NEW_SCHEMAS.values())), lambda model: model.evolve())

    def submit(self, client):
        name, (type, (row,), ttl, delay, if_exists) = next(self.stamps), self.writing(1)
        if_exists = "fail_unfinished" if if_exists == "fail" else if_exists

        def then(answer):
            client.futures = [*client.futures, (name, answer.types[0], answer.seqs[0])][-FUTURES_KEPT:]

        command = commands.Write(0, [batch(type, [row], ttl, delay, if_exists, awaited=True)])
        return Op(client, command, lambda m: m.submit(name, type, row, ttl, delay, if_exists), lambda _: None, then)

    def await_end(self, client):
        if not client.futures:
            return None
        name, type, seq = self.rng.choice(client.futures)
        waits = self.rng.random() < 0.4

        def step(model):
            return model.result(name)

        def plain(answer):
            return answer and [unpack(answer.packed)]

        must_wait = (lambda model: model.is_pending(name)) if waits else None
        return Op(
            client, commands.Await(0, type, seq, None if waits else 0), step, plain, None, [[], [step]], must_wait
        )

    def withdraw(self, client):
        if not client.futures:
            return None
        name, type, seq = self.rng.choice(client.futures)
        return Op(client, commands.Withdraw(0, type, seq), lambda model: model.withdraw(name))

    def subscription(self, client):
        if not self.once(client, "subscription"):
            return None
        if client.subscription is None:
            return self.subscribe(client)
        name, type, real, cursor = client.subscription
        if self.rng.random() < 0.1 or name not in self.model.members:

            def leave(_):
                client.subscription = None

            return Op(client, commands.Unsubscribe(0, real, [cursor]), lambda m: m.unsubscribe(name), then=leave)
        call = next(self.stamps)

        def then(answer):
            count = len(rows_of(answer))
            names, meta = (spread(answer.types, count), spread(answer.meta, count)) if answer else ((), ())
            for at, (row, one) in enumerate(zip(rows_of(answer), meta)):
                client.claims.append(((call, row.n), one.hold, [(names[at], answer.seqs[at], row.n)]))
                client.subscription = name, type, real, one.hold

        command = commands.Collect(0, real, [cursor], [], 0)
        return Op(client, command, lambda model: model.collect(name, call), lambda answer: set(claims_of(answer)), then)

    def subscribe(self, client):
        name, search, depth = next(self.stamps), self.search(lasting=True), self.rng.choice([1, 2])
        if search.type == self.model.rules.rated:
            return None

        def then(answer):
            client.subscription = name, search.type, answer.id, 0

        command = commands.Subscribe(0, query(search), f"member {name}", depth, sticky=False)
        return Op(
            client, command, lambda model: model.subscribe(name, client.name, search, depth), lambda _: None, then
        )

    def push(self, client):
        name, value, chance = self.rng.choice(list(KINDS)), self.rng.randrange(8), self.rng.random
        score, front = (self.rng.randrange(3), False) if name == "scored" else (0, chance() < 0.4)
        unique, capacity = chance() < 0.2, self.sometimes(0.3, 2, 4)
        overflow = capacity is not None and chance() < 0.5

        def step(model):
            return model.push(name, value, score, front, unique, capacity, overflow)

        scores = [score] if name == "scored" else None
        command = collections.Push(0, name, KINDS[name], [pack(value)], scores, front, unique, None, capacity, overflow)
        return Op(client, command, step, pushed, if_cancelled=[[], [step]])

    def pop(self, client):
        name, limit, call = self.rng.choice(list(KINDS)), self.rng.choice([1, 1, 2]), next(self.stamps)
        back, waits = name == "deque" and self.rng.random() < 0.4, self.rng.random() < 0.2
        undone = [lambda model: model.pop(name, limit, back, call), lambda model: model.unpop(name, call)]
        must_wait = (lambda model: not model.values(name)) if waits else None
        command = collections.Pop(0, name, KINDS[name], limit, None if waits else 0, back)
        return Op(client, command, lambda model: model.pop(name, limit, back), popped, None, [[], undone], must_wait)

    def tend(self, client):
        name, seconds = self.rng.choice(list(KINDS)), self.rng.choice([None, 1.75, 4])
        named, start, stop = (0, name, KINDS[name]), self.sometimes(0.5, 1, -2), self.sometimes(0.5, 3, -1)
        return self.rng.choice(
            [
                Op(client, collections.Length(*named), lambda model: len(model.values(name))),
                Op(client, collections.Slice(*named, start, stop), lambda m: m.slice(name, start, stop), popped),
                Op(client, collections.Expire(*named, seconds), lambda model: model.expire(name, seconds)),
                Op(client, collections.Destroy(*named), lambda model: model.destroy(name)),
            ]
        )
