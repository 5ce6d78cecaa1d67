"""What a space should do, said as plainly as possible: lists, full scans, and nothing shared with the engine.

Each public method is one atomic step. It gives the call's answer or raises `Refused`; a copy that has raised is thrown
away, so a step need not undo anything.
"""

from collections import namedtuple
from math import inf

from msgspec import Struct
from msgspec.structs import replace

Row = namedtuple("Row", "id g p code n sub x", defaults=[0, 0])
"""`g` is a Job's group, `code` is unique among Items, and `n` is different in every write. `sub` is 1 for an entry of
the type's subclass. `x` is the field that a schema change adds; None in a write by a class that does not know it."""
Next = namedtuple("Next", "row due expires")
TYPES = ("Item", "Job", "Log")
MAX_ATTEMPTS = 3
UNCOLLECTED_SECONDS = 24 * 3600


class Search(namedtuple("Search", "type target where test rank id")):
    """A query. `target` is the type, or its subclass."""

    def __repr__(self):
        return f"<{self.target} {self.where}>"


class Refused(Exception):
    """Its argument is the error's name."""


class Entry(Struct, frozen=True):
    type: str
    order: int
    row: Row
    place: int = 0
    """In its group."""
    state: str = "ready"
    attempts: int = 0
    redelivered: bool = False
    due: float | None = None
    expires: float | None = None
    backing_off: bool = False
    holder: str | None = None
    hold: int | None = None
    successor: Next | None = None
    member: int | None = None
    """The subscription that holds it."""
    awaited: bool = False
    result: int | None = None
    done_at: float = 0.0
    superseded: bool = False
    """A result that waits for its future, though a new entry has its id."""

    @property
    def key(self):
        return (self.type, "superseded", self.order) if self.superseded else identity(self.type, self.row)

    @property
    def in_play(self):
        return self.state in ("ready", "held") or self.backing_off

    @property
    def latest(self):
        return self.successor.row if self.successor else self.row

    @property
    def timer(self):
        lease = self.expires if self.state in ("ready", "delayed") else None
        return min(self.due or inf, lease or inf)


def identity(type, row):
    return {"Item": (type, row.id), "Job": (type, row.id, row.g), "Log": (type, row.n)}[type]


def class_of(type, row):
    return f"Sub{type}" if row.sub else type


def ranked(search, entries):
    return sorted(entries, key=lambda entry: (search.rank(entry.row) if search.rank else 0, entry.order))


def totals(rows):
    groups = sorted({row.g for row in rows})
    return [[g, sum(row.g == g for row in rows), sum(row.p for row in rows if row.g == g)] for g in groups]


class Model:
    """Entries and their holds. `FullModel` adds the rest, and has the state of it all here, to be copied as one."""

    def __init__(self, now, backoff, keep_done):
        self.now, self.backoff, self.keep_done = now, backoff, keep_done
        self.entries = {}
        self.counter = 0
        self.transactions = {}
        self.cursors = {}
        self.in_transit = {}
        """What takes have removed that their callers will cancel."""
        self.evolved = False
        self.futures, self.members, self.collections, self.lifetimes = {}, {}, {}, {}

    def copy(self):
        twin = object.__new__(type(self))
        twin.__dict__ = {name: value.copy() if isinstance(value, dict) else value for name, value in vars(self).items()}
        return twin

    def next_number(self):
        self.counter += 1
        return self.counter

    def store(self, entry):
        self.entries[entry.key] = entry

    def remove(self, entry):
        del self.entries[entry.key]

    def of_type(self, type):
        return sorted((entry for entry in self.entries.values() if entry.type == type), key=lambda entry: entry.order)

    def searched(self, search):
        """A superseded result has given up its id."""
        return [entry for entry in self.of_type(search.type) if search.id is None or not entry.superseded]

    def matches(self, search, state="ready"):
        return [e for e in self.searched(search) if state in (e.state, "any") and search.test(e.row)]

    def group(self, entry):
        if entry.type != "Job":
            return [entry]
        members = (e for e in self.entries.values() if e.type == "Job" and e.row.g == entry.row.g and e.in_play)
        return sorted(members, key=lambda member: member.place)

    def offered(self, search):
        return [e for e in self.matches(search) if (g := self.group(e))[0] is e and all(m.state != "held" for m in g)]

    def choose(self, search, limit):
        """One by one: once an entry is chosen, the next of its group competes."""
        chosen, competing = [], self.offered(search)
        while competing and len(chosen) != limit:
            first, *competing = ranked(search, competing)
            chosen.append(first)
            behind = [member for member in self.group(first) if member.place > first.place][:1]
            competing += [member for member in behind if member.state == "ready" and search.test(member.row)]
        return chosen

    # Writing

    def evolve(self):
        self.evolved = True

    def write(self, type, rows, ttl, delay, if_exists, leaving=(), results=()):
        stored = []

        def put_all():
            stored.extend(row for row in rows if self.put(type, row, ttl, delay, if_exists, leaving))
            return {identity(type, row) for row in stored}

        self.commit_all(leaving, put_all, results)
        return len(stored)

    def exists(self, old, if_exists):
        if old is None or if_exists == "replace":
            return False
        if if_exists == "fail_unfinished":
            return old.state not in ("dead", "done")
        return old.state != "done" or old.done_at + self.keep_done > self.now

    def put(self, type, row, ttl, delay, if_exists="replace", leaving=()):
        key = identity(type, row)
        old = self.entries.get(key)
        if self.exists(old, if_exists):
            if if_exists != "skip":
                raise Refused("Conflict")
            return False
        if old and old.state == "done":
            self.supersede(old)
            old = None
        if row.x is None:
            before = old or next((entry for entry in leaving if entry.key == key), None)
            row = row._replace(x=before.latest.x if before and before.latest.sub == row.sub else 0)
        due = self.now + delay if delay else None
        expires = ttl and (due or self.now) + ttl
        if old and old.state == "held":
            self.store(replace(old, successor=Next(row, due, expires)))
        else:
            order = old.order if old else self.next_number()
            place = old.place if old and old.in_play else self.next_number()
            entry = Entry(type, order, row, place, "delayed" if due else "ready", due=due, expires=expires)
            self.store(replace(entry, awaited=bool(old and old.awaited)))
        return True

    def supersede(self, finished):
        if finished.awaited:
            self.store(replace(finished, superseded=True))
        if self.entries.get(finished.key) is finished:
            self.remove(finished)

    def commit_all(self, leaving, write, results=()):
        """Finish entries and write others. `write` gives the keys that it has written."""
        before = self.copy()
        for entry in leaving:
            self.end(entry, None, lapse=False)
        written = write()
        self.check_unique(written)
        grew = self.check_capacity(before, written, leaving)
        for entry in [entry for entry in self.entries.values() if entry.timer <= self.now]:
            self.remove(entry)  # a successor whose lease ran out during the hold
        for entry in leaving:
            if not entry.successor and (keep := UNCOLLECTED_SECONDS if entry.awaited else self.keep_done):
                kept = Entry(entry.type, entry.order, entry.row, 0, "done", entry.attempts, entry.redelivered)
                result = entry.row.n if entry.row.n in results else None
                kept = replace(kept, due=self.now + keep, awaited=entry.awaited, result=result, done_at=self.now)
                (self.supersede if kept.key in written else self.store)(kept)
        if grew:
            self.evict()

    def check_unique(self, written):
        """A held entry keeps its code until the hold ends, unless this very call gives it a successor."""
        for key in written:
            if key[0] == "Item" and (code := self.entries[key].latest.code) is not None:
                for other_key, other in self.entries.items():
                    codes = (other.latest.code,) if other_key in written else (other.latest.code, other.row.code)
                    if other_key != key and other.type == "Item" and other.state != "done" and code in codes:
                        raise Refused("Conflict")

    def editable(self, search, state):
        """A successor stands in for its held entry, and counts as ready too."""
        return [
            entry
            for entry in self.searched(search)
            if (state in (entry.state, "any") or (entry.successor and state == "ready")) and search.test(entry.latest)
        ]

    def change(self, search, state, edit, ttl):
        found = self.editable(search, state)
        for entry in found:
            self.edit(entry, edit(entry.latest), ttl)
        self.check_unique({entry.key for entry in found if entry.state != "done"})
        return len(found)

    def edit(self, entry, row, ttl):
        if entry.state == "held":
            _, due, expires = entry.successor or Next(row, None, entry.expires)
            self.store(replace(entry, successor=Next(row, due, max(self.now, due or 0) + ttl if ttl else expires)))
        else:
            start = entry.due if entry.state == "delayed" and not entry.backing_off else self.now
            lease = start + ttl if ttl and entry.state != "done" else entry.expires
            self.store(replace(entry, row=row, expires=lease))

    def clear(self, search, state):
        found = self.matches(search, state)
        for entry in found:
            self.remove(entry)
        return len(found)

    def revive(self, search):
        found = ranked(search._replace(rank=None), self.matches(search, "dead"))
        for entry in found:
            expires = entry.expires if (entry.expires or 0) > self.now else None
            self.store(
                Entry(entry.type, entry.order, entry.row, self.next_number(), expires=expires, awaited=entry.awaited)
            )
        return len(found)

    # Looking

    def read(self, search, state, limit):
        return [entry.row for entry in ranked(search, self.matches(search, state))[:limit]]

    def count(self, search, state):
        return len(self.matches(search, state))

    def get(self, key):
        entry = self.entries.get(key)
        return [entry.latest] if entry and entry.state != "done" else []

    def totals(self, search, state):
        return totals(self.read(search, state, None))

    def scan(self, client, search, state, from_start, count):
        """A page may be of any length, so the model is told it."""
        after = 0 if from_start else self.cursors[client]
        page = [entry for entry in self.matches(search, state) if entry.order > after][: max(count, 1)]
        self.cursors[client] = page[-1].order if page else 0
        return [entry.row for entry in page]

    # Taking and holding

    def take(self, search, limit, cancelled=None):
        chosen = self.choose(search, limit)
        for entry in chosen:
            self.remove(entry)
        self.handed_out(chosen)
        if cancelled:
            self.in_transit[cancelled] = chosen
        return [entry.row for entry in chosen]

    def put_back(self, cancelled):
        for entry in self.in_transit.pop(cancelled):
            live = [other for other in self.of_type("Item") if other.state != "done"]
            taken = {row.code for other in live for row in (other.row, other.latest)} - {None}
            clashes = entry.type == "Item" and entry.row.code in taken
            if entry.key not in self.entries and not clashes:
                self.store(entry)

    def claim(self, client, hold, search, limit, time_limit):
        chosen = self.choose(search, limit)
        for entry in chosen:
            self.hold(entry, client, hold, time_limit)
        self.handed_out(chosen)
        return [(entry.row, entry.attempts + 1, entry.redelivered) for entry in chosen]

    def hold(self, entry, client, hold, time_limit=None, member=None):
        due = time_limit and self.now + time_limit
        self.store(replace(entry, state="held", holder=client, hold=hold, due=due, member=member))

    def held(self, hold):
        return sorted((entry for entry in self.entries.values() if entry.hold == hold), key=lambda entry: entry.place)

    def finish(self, hold, stamps, how, delay, writes, results):
        """`results` are the stamps of the entries that get their stamp as a result."""
        held = [entry for entry in self.held(hold) if entry.row.n in stamps]
        if len(held) < len(stamps) and writes:
            raise Refused("HoldLost")
        if how != "done":
            self.give_back(held, how, delay)
        elif any(m.hold == hold and m.place < e.place and m not in held for e in held for m in self.group(e)):
            raise Refused("Conflict")
        else:
            self.write(*(writes or (None, [], None, None, None)), held, results)
        return "HoldLost" if len(held) < len(stamps) else None

    def give_back(self, held, how, delay=None):
        """The first of each group pays, and takes the later ones with it for free."""
        for entry in sorted(held, key=lambda entry: entry.place):
            if self.entries.get(entry.key) is entry:
                later = [member for member in self.group(entry) if member.hold and member.place > entry.place]
                self.end(entry, self.after(entry, how, delay))
                for member in later:
                    free = self.after(member, "release", None)
                    self.end(member, replace(free, redelivered=True) if how == "died" else free)

    def after(self, entry, how, delay):
        costs = how in ("fail", "reject") or (how == "died" and entry.redelivered)
        entry = replace(entry, attempts=entry.attempts + costs, redelivered=entry.redelivered or how == "died")
        entry = replace(entry, holder=None, hold=None, member=None, due=None, state="ready")
        if how == "reject" or (costs and entry.attempts >= MAX_ATTEMPTS):
            return replace(entry, state="dead")
        wait = self.backoff if costs and delay is None else delay
        return replace(entry, state="delayed", due=self.now + wait, backing_off=True) if wait else entry

    def end(self, entry, after, lapse=True):
        self.remove(entry)
        if entry.successor:
            row, due, expires = entry.successor
            due = due if (due or 0) > self.now else None
            after = Entry(entry.type, entry.order, row, entry.place, "delayed" if due else "ready", 0, False, due)
            after = replace(after, expires=expires, awaited=entry.awaited)
        if after and (after.state == "dead" or not lapse or (after.expires or inf) > self.now):
            self.store(after)

    def release(self, hold):
        self.give_back(self.held(hold), "release")

    # Time

    def next_timer(self):
        return min((entry.timer for entry in self.entries.values()), default=inf)

    def advance(self, now):
        self.now = now
        while due := [entry for entry in self.entries.values() if entry.timer <= now]:
            entry = min(due, key=lambda entry: (entry.timer, entry.order))
            if entry.state == "held":
                self.give_back([other for other in due if other.hold == entry.hold], "fail")
            elif entry.state == "done" or (entry.expires or inf) <= now:
                self.remove(entry)
            else:
                place = entry.place if entry.backing_off else self.next_number()
                self.store(replace(entry, state="ready", due=None, backing_off=False, place=place))

    def bury(self, client):
        self.give_back([entry for entry in self.entries.values() if entry.holder == client], "died")
