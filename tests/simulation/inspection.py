"""Looks inside a partition that is at rest: what it holds, and whether its structures and its journal agree."""

from collections import Counter
from itertools import chain, compress

from msgspec import msgpack

from space.engine.queueing.fair_queue import FairQueue
from space.engine.storage.runs import DELAYED, DONE, HELD, PLAIN, READY, in_play, timer_of
from space.index.keyed import OrderedIndex
from space.partition.records import Replay
from space.wire.collections import decode_items
from tests.simulation.model import TYPES, Next, Row, class_of


def to_row(encoded):
    return Row(**msgpack.decode(encoded))


def seqs_on(store):
    return list(chain.from_iterable(store.rows.after(0)))


def stored(table):
    """Seqs, rows and marks, in write order."""
    return sorted((seq, store.rows.get(seq), table.meta_of(seq)) for store in table.stores for seq in seqs_on(store))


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
            subtype = m.successor and Next(to_row(m.successor.row), m.successor.due, m.successor.expires)
            lease, meta = m.state is not DONE and m.expires, (m.holder or None, subtype, m.awaited, result)
            entries.append((name, row, m.state.name.lower(), m.attempts, m.redelivered, m.due, lease, *meta))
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


def check_index(container, pairs, what):
    """It has exactly these (key, seq) pairs."""
    expected = {}
    for key, seq in pairs:
        expected.setdefault(key, []).append(seq)
    assert {key: list(chain.from_iterable(container.under(key))) for key in expected} == expected, f"{what} is stale"
    assert container.size == sum(map(len, expected.values())), f"{what} has too much"
    assert not isinstance(container, OrderedIndex) or list(container.keys) == sorted(expected), f"{what} has stale keys"


def check_store(store):
    seqs = seqs_on(store)
    assert seqs == sorted(set(seqs)) and len(seqs) == store.rows.size
    rows, records = store.load(seqs) if seqs else ([], [])
    for listing in (*store.indexes.values(), *store.views.values()):
        assert listing.built
        if isinstance(listing.container, FairQueue):
            continue  # the order of the takes shows what it has
        test = getattr(listing, "test", None)  # only a view has one
        wanted = test(seqs, rows, records) if test else [True] * len(seqs)
        check_index(listing.container, compress(zip(listing.keys(records), seqs), wanted), "an index or a view")


def check_groups(tables, entries):
    groups, members = tables[0].groups, {}
    for seq, row, meta in sorted(entries, key=lambda entry: entry[2].place or entry[0]):
        if in_play(meta):
            members.setdefault(to_row(row).g, []).append((seq, meta.state))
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
        for store in table.all_stores():
            check_store(store)
        assert all(table.stores[meta.state].rows.get(seq) for seq, _, meta in entries)
        assert table.meta == {seq: meta for seq, _, meta in entries if meta != PLAIN}
        assert (table.size, table.row_bytes) == (len(entries), sum(len(row) for _, row, _ in entries))
        timers = [(timer_of(meta), seq) for seq, _, meta in entries if timer_of(meta) is not None]
        check_index(table.timers, timers, "the index of timers")
        assert all(core.alarms.next_time <= time for time, _ in timers)
        assert table.successors == {seq for seq, _, meta in entries if meta.successor}
        coming = [(seq, table.coming.rows.get(seq)) for seq in seqs_on(table.coming)]
        successors = sorted(
            (seq, id_family.meta[seq].successor) for id_family in table.id_family for seq in id_family.successors
        )
        assert coming == [(seq, one.row) for seq, one in successors if one.type == table.name]
        assert table.backing_off == {seq for seq, _, meta in entries if meta.state is DELAYED and meta.started}
        assert all(set(peers) == set(table.id_family) for peers in table.uniques.values()), "a unique index is partial"
        if table.identity:
            named = {seq: row for seq, row, meta in entries if not meta.superseded}
            keys = table.identity.keys(table.codec.decode(list(named.values())))
            assert table.identity.seqs.get_many(keys) == list(named) and len(table.identity.seqs) == len(named)
        for seq, _, meta in entries:
            if meta.state is HELD:
                holds.setdefault(meta.holder, {})[seq] = table
    if "Job" in space.catalog.tables:
        check_groups(space.catalog.family("Job"), stored_in_family(space, "Job"))
    assert space.storage.holds == holds and holds.keys() <= space.sessions.keys(), "the holds are stale"
    assert core.stored_entries == sum(table.size for table in all_tables(space))


def check_replay(space, journal):
    image = Replay(journal.records_kept()).image
    for table in all_tables(space):
        name = table.name
        replayed = sorted((seq, row, image.meta[name].get(seq, PLAIN)) for seq, row in image.rows[name].items())
        assert replayed == stored(table), "replay differs from the live entries"
    for topic in {*image.system_rows, *space.core.system_rows}:
        assert image.system_rows[topic] == space.core.system_rows[topic], "replay differs from the live notes"
    for client, session in space.sessions.items():
        for number, outcome in session.outcomes.items():  # confirmations may lag, so the journal can have more
            replayed = image.outcomes[client].get(number, "lost")
            assert replayed == outcome, f"replay differs in {client}'s outcome {number}: {replayed}, not {outcome}"
