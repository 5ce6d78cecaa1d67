"""Looks inside a partition that is at rest: what it holds, and whether its structures and its journal agree."""

from collections import Counter
from itertools import chain, compress

from msgspec import msgpack

from space.engine.queueing.fair_queue import Dealer
from space.engine.storage.runs import DELAYED, DONE, HELD, PLAIN, READY, in_play, timer_of
from space.index.keyed import OrderedIndex
from space.partition.records import Replay
from space.wire.collections import decode_items
from tests.simulation.model import TYPES, Next, Row, class_of


def to_row(encoded):
    return Row(**msgpack.decode(encoded))


def seqs_on(shelf):
    return list(chain.from_iterable(shelf.rows.after(0)))


def stored(table):
    """Seqs, rows and marks, in write order."""
    return sorted((seq, shelf.rows.get(seq), table.marks_of(seq)) for shelf in table.shelves for seq in seqs_on(shelf))


def stored_in_family(space, type):
    tables = space.catalog.family(type)
    assert all(class_of(type, to_row(row)) == table.name for table in tables for _, row, _ in stored(table))
    return sorted(chain.from_iterable(map(stored, tables)))


def contents(space):
    assert set(TYPES) <= space.catalog.tables.keys(), "the contents differ: a type is gone"
    entries, grouped = [], []
    for name in TYPES:
        for seq, encoded, m in stored_in_family(space, name):
            row, result = to_row(encoded), m.result and msgpack.decode(m.result)
            heir = m.successor and Next(to_row(m.successor.row), m.successor.due, m.successor.expires)
            lease, marks = m.state is not DONE and m.expires, (m.holder or None, heir, m.awaited, result)
            entries.append((name, row, m.state.name.lower(), m.attempts, m.redelivered, m.due, lease, *marks))
            if name == "Job" and in_play(m):
                grouped.append((row.g, m.place or seq, row))
    collections = [
        (name, [item.value for item in decode_items(space.collections.rows(one.seqs(one.order)))], one.deadline)
        for name, one in sorted(space.collections.named.items())
    ]
    return (
        entries,
        [row for *_, row in sorted(grouped)],
        sorted(tx.holder for tx in space.transactions.open.values()),
        sorted(one.terms.client for one in space.subscriptions.open.values()),
        collections,
        [any(field.name == "x" for field in space.catalog.tables["Item"].schema.fields)],
    )


def check_index(store, pairs, what):
    """It has exactly these (key, seq) pairs."""
    expected = {}
    for key, seq in pairs:
        expected.setdefault(key, []).append(seq)
    assert {key: list(chain.from_iterable(store.under(key))) for key in expected} == expected, f"{what} is stale"
    assert store.size == sum(map(len, expected.values())), f"{what} has too much"
    assert not isinstance(store, OrderedIndex) or list(store.keys) == sorted(expected), f"{what} has stale keys"


def check_shelf(shelf):
    seqs = seqs_on(shelf)
    assert seqs == sorted(set(seqs)) and len(seqs) == shelf.rows.size
    rows, records = shelf.load(seqs) if seqs else ([], [])
    for listing in (*shelf.indexes.values(), *shelf.views.values()):
        assert listing.built
        if isinstance(listing.store, Dealer):
            continue  # the order of the takes shows what it has
        wanted = listing.test(seqs, rows, records) if listing.test else [True] * len(seqs)
        check_index(listing.store, compress(zip(listing.keys(records), seqs), wanted), "an index or a view")


def check_groups(tables, entries):
    groups, members = tables[0].groups, {}
    for seq, row, marks in sorted(entries, key=lambda entry: entry[2].place or entry[0]):
        if in_play(marks):
            members.setdefault(to_row(row).g, []).append((seq, marks.state))
    assert groups._places.size == sum(map(len, members.values()))
    for key, some in members.items():
        assert [seq for _, seq in groups.members(key)] == [seq for seq, _ in some]
    assert groups._held == Counter(key for key, some in members.items() for _, state in some if state is HELD)
    free = [some[0][0] for key, some in members.items() if some[0][1] is READY and key not in groups._held]
    assert sorted(seq for table in tables for seq in seqs_on(table.offered)) == sorted(free), "the free heads are stale"
    assert all(table.offered.rows.get(seq) == table.ready.rows.get(seq) for table in tables for seq in free)


def all_tables(space):
    return [*space.catalog.tables.values(), space.collections.table]


def check_structures(space):
    core, holds = space.core, {}
    for table in space.catalog.tables.values():
        entries = stored(table)
        for shelf in table.all_shelves():
            check_shelf(shelf)
        assert all(table.shelves[marks.state].rows.get(seq) for seq, _, marks in entries)
        assert table.marks == {seq: marks for seq, _, marks in entries if marks != PLAIN}
        assert (table.size, table.row_bytes) == (len(entries), sum(len(row) for _, row, _ in entries))
        timers = [(timer_of(marks), seq) for seq, _, marks in entries if timer_of(marks) is not None]
        check_index(table.timers, timers, "the index of timers")
        assert all(core.next_alarm <= time for time, _ in timers)
        assert table.successors == {seq for seq, _, marks in entries if marks.successor}
        coming = [(seq, table.coming.rows.get(seq)) for seq in seqs_on(table.coming)]
        successors = sorted((seq, kin.marks[seq].successor) for kin in table.kin for seq in kin.successors)
        assert coming == [(seq, one.row) for seq, one in successors if one.type == table.name]
        assert table.backing_off == {seq for seq, _, marks in entries if marks.state is DELAYED and marks.started}
        assert all(set(peers) == set(table.kin) for peers in table.uniques.values()), "a unique index is partial"
        if table.identity:
            named = {seq: row for seq, row, marks in entries if not marks.superseded}
            keys = table.identity.keys(table.codec.decode(list(named.values())))
            assert table.identity.seqs.get_many(keys) == list(named) and len(table.identity.seqs) == len(named)
        for seq, _, marks in entries:
            if marks.state is HELD:
                holds.setdefault(marks.holder, {})[seq] = table
    if "Job" in space.catalog.tables:
        check_groups(space.catalog.family("Job"), stored_in_family(space, "Job"))
    assert core.holds == holds and holds.keys() <= space.sessions.keys(), "the holds are stale"
    assert core.stored_entries == sum(table.size for table in all_tables(space))


def check_replay(space, journal):
    image = Replay(journal.records_kept()).image
    for table in all_tables(space):
        name = table.name
        replayed = sorted((seq, row, image.marks[name].get(seq, PLAIN)) for seq, row in image.rows[name].items())
        assert replayed == stored(table), "replay differs from the live entries"
    for topic in {*image.notes, *space.core.notes}:
        assert image.notes[topic] == space.core.notes[topic], "replay differs from the live notes"
    for client, session in space.sessions.items():
        for number, outcome in session.outcomes.items():  # confirmations may lag, so the journal can have more
            replayed = image.outcomes[client].get(number, "lost")
            assert replayed == outcome, f"replay differs in {client}'s outcome {number}: {replayed}, not {outcome}"
