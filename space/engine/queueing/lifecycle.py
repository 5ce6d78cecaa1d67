"""How entries move between states: holds and their endings, delays, leases and revival.

write -> delayed -> ready <-> held -> done, or dead until revived
"""

import logging
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from itertools import groupby
from zlib import crc32

from msgspec import structs

from space.engine.runtime.core import SLICE_ENTRIES, WALL_CLOCK_TOLERANCE_SECONDS
from space.engine.storage import uniqueness
from space.engine.storage.catalog import Catalog
from space.engine.storage.table import DEAD, DELAYED, DONE, HELD, PLAIN, READY, Run, Table
from space.wire import limits
from space.wire.commands import POOL_CLIENT_PREFIX, SUSPECT_DEATHS, Delay
from space.wire.errors import Conflict
from space.wire.results import EntryMeta, Lost, shortened

log = logging.getLogger("space.engine")

SPARE_SHARE = 0.1
"""Of the memory ceiling, for results that have been collected."""
SPARE_BYTES = 500


class Lifecycle:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.core = catalog.core
        self._spare_results: deque[tuple[float, Table, int, int]] = deque()
        """Those that have been collected, oldest first: until when each is kept, where, and its size."""
        self._spare_bytes = 0

    def hold(
        self, table: Table, run: Run, hold: int, holder: str, time_limit: float | None, subscription: int = 0
    ) -> EntryMeta:
        due = None if time_limit is None else self.core.now + time_limit
        meta = structs.replace(
            run.meta, state=HELD, hold=hold, holder=holder, due=due, started=True, subscription=subscription
        )
        table.set_meta(run, meta)
        return meta

    def held_by(self, holder: str, hold: int | None = None) -> dict[Table, list[int]]:
        held: dict[Table, list[int]] = {}
        for seq, table in self.core.holds.get(holder, {}).items():
            if hold is None or table.meta[seq].hold == hold:
                held.setdefault(table, []).append(seq)
        return held

    def check_order(self, table: Table, runs: list[Run]) -> None:
        """Entries of a group finish in order."""
        if table.groups is None:
            return
        finishing = {seq for run in runs for seq in run.seqs}
        counts = Counter((key, run.meta.hold) for run in runs for key in table.groups.keys(table, run))
        for (key, hold), left in counts.items():
            for owner, seq in table.groups.members(key):
                if seq in finishing:
                    if not (left := left - 1):
                        break
                elif owner.meta_of(seq).hold == hold:
                    raise Conflict(f"an earlier entry of this {table.name} group is still held; finish it first")

    def done(self, table: Table, runs: list[Run], results: dict[int, bytes]) -> None:
        keep_done, now = self.catalog.rules(table).keep_done, self.core.now
        size = sum(map(len, results.values()))
        if size > limits.RESULT_BYTES_WHEN_FULL * len(results) and (keep_done or any(r.meta.awaited for r in runs)):
            self.core.memory.check_room(size, draining=True)
        for run in runs:
            old = run.meta
            keep = max(keep_done, limits.UNCOLLECTED_RESULT_SECONDS) if old.awaited else keep_done
            if not keep or old.successor is not None:
                self._end(table, run, None)
                continue
            kept = EntryMeta(DONE, old.attempts, old.redelivered, now + keep, awaited=old.awaited, since=now)
            for one in singles(run) if results else (run,):
                table.set_meta(one, structs.replace(kept, result=results.get(one.seqs[0])))

    def collected(self, table: Table, seq: int) -> None:
        """A future has had this result. It stays a while for others, as far as their share of memory allows."""
        core, meta, keep_done = self.core, table.meta_of(seq), self.catalog.rules(table).keep_done
        due = min(meta.due or 0, core.now + max(keep_done, limits.COLLECTED_RESULT_SECONDS))
        table.set_meta(table.runs([seq])[0], structs.replace(meta, awaited=False, due=due))
        if keep_done:
            return
        spare = self._spare_results
        spare.append((due, table, seq, size := len(table.row_of(seq) or b"") + len(meta.result or b"") + SPARE_BYTES))
        self._spare_bytes += size
        while len(spare) > 1 and (spare[0][0] < core.now or self._spare_bytes > core.memory.ceiling * SPARE_SHARE):
            _, table, seq, size = spare.popleft()
            self._spare_bytes -= size
            if table.meta_of(seq).state is DONE and seq not in table.endings:
                table.remove(table.runs([seq])[0], "expired")

    def give_back(
        self, table: Table, seqs: list[int], how: str, reason: str | None = None, delay: Delay = None
    ) -> None:
        """End holds in any way but done. Within a group only the first pays, and all that follow it are released."""
        if how in ("overdue", "abandoned"):
            if table.groups is not None or any(one.rules.concurrency is not None for one in table.limiters):
                self._keep_place(table, seqs, how == "overdue", reason)
                return
            how = "fail" if how == "overdue" else "interrupted"
        later = self._followers(table, seqs)
        for run in table.runs([seq for seq in seqs if seq not in later]):
            ending, why = ("fail", run.meta.reason) if run.meta.overdue else (how, reason)
            for one in singles(run) if ending in ("fail", "died") else (run,):
                self._end(table, one, self._after(table, one, ending, why, delay))
        named = set(seqs)
        for seq, owner in later.items():
            (run,) = owner.runs([seq])
            if seq not in named:
                self.tell_lost(run, "an earlier entry of its group was given back")
            meta = self._after(owner, run, "interrupted" if how in ("died", "interrupted") else "release", None, None)
            self._end(owner, run, structs.replace(meta, deaths=meta.deaths + (how == "died")))

    def _keep_place(self, table: Table, seqs: list[int], overdue: bool, reason: str | None) -> None:
        """The entries stay held, with no time limit, and are marked with how they will have ended."""
        for run in table.runs(seqs):
            if overdue:
                table.set_meta(
                    run, structs.replace(run.meta, due=None, overdue=True, reason=self._fitted(reason or ""))
                )
            else:
                table.set_meta(run, structs.replace(run.meta, due=None, redelivered=True))

    def remove(self, table: Table, run: Run) -> None:
        """Clear entries in any state."""
        self.tell_lost(run, "the entry was cleared")
        table.remove(run)

    def tell_lost(self, run: Run, reason: str) -> None:
        if run.meta.state is HELD:
            self.core.notices.append((run.meta.holder, Lost(run.meta.hold, run.seqs, reason)))

    def make_ready(self, table: Table, run: Run, meta: EntryMeta) -> None:
        """For entries that were not in play, and so join their groups at the end."""
        for one in singles(run) if table.groups else (run,):
            table.set_meta(one, structs.replace(meta, place=self.core.new_seq()) if table.groups else meta)

    def revive(self, table: Table, run: Run) -> None:
        expires = run.meta.expires if (run.meta.expires or 0) > self.core.now else None
        self.make_ready(table, run, EntryMeta(expires=expires, awaited=run.meta.awaited, since=self.core.now))

    def put_back(self, table: Table, seq: int, row: bytes, meta: EntryMeta | None) -> None:
        """Undo a take whose caller never got it, unless the entry's id or a unique key has been written since."""
        record = table.codec.decode([row])[0]
        if table.identity is not None:
            (key,) = table.identity.keys([record])
            if any(id_family.identity and id_family.identity.seqs.get(key) for id_family in table.id_family):
                return
        for name in table.uniques:
            if any(any(uniqueness.owners(table, name, key)) for key in uniqueness.keys_of(table, name, record)):
                log.warning("a cancelled take's %s is not put back: another entry now has its unique key", table.name)
                return
        if meta is None or meta.expires is None or meta.expires > self.core.now:
            table.insert(Run([seq], [row], [record], meta or PLAIN))

    def run_timers(self, table: Table) -> None:
        """One slice of those that are due. During a bulk change they wait, as calls do, so that it is atomic."""
        core = self.core
        if table in core.locked:
            return
        due = table.timers.head(table.ready.slice_size(), high=core.now)
        late = []
        while table.groups is not None and core.now >= core.reprieve_until and self._fail_late_heads(table, due):
            due = table.timers.head(table.ready.slice_size(), high=core.now)
        for run in table.runs(self._with_late_mates(table, due)):
            meta = run.meta
            if meta.state is HELD and core.now < core.reprieve_until:
                table.set_meta(run, structs.replace(meta, due=core.reprieve_until))
            elif meta.state is HELD:
                self.tell_lost(run, "its time limit passed")
                late += run.seqs
            elif meta.state is DONE or (meta.expires is not None and meta.expires <= core.now):
                table.remove(run, "expired")
            elif meta.started:
                table.set_meta(run, _fallen_due(meta))
            else:
                self.make_ready(table, run, _fallen_due(meta))
        if late:
            self.give_back(table, late, "fail", "the time limit passed")
        if table.next_timer() <= core.now:
            core.overdue.add(table)
        elif table in core.overdue and table not in core.halted:
            core.overdue.remove(table)
            core.wake(core.caught_up)

    def follow_wall_clock(self) -> Iterator[None]:
        """After the wall clock has stepped, or the machine has slept: move the delays that were given as times."""
        timed = self.core.wall_timed
        seqs = list(timed)
        for start in range(0, len(seqs), SLICE_ENTRIES):
            if start:
                yield
            for table, some in groupby(filter(timed.__contains__, seqs[start : start + SLICE_ENTRIES]), timed.get):
                assert table is not None
                for meta, alike in table.by_meta(list(some)):
                    due, expires = self._by_wall_clock(meta.due, meta.expires, meta.due_by_wall)
                    if due != meta.due:
                        expires = meta.expires if meta.started else expires  # a lease that has begun stays
                        table.set_meta(table.runs(alike)[0], structs.replace(meta, due=due, expires=expires))

    def _by_wall_clock(
        self, due: float | None, expires: float | None, due_by_wall: float | None
    ) -> tuple[float | None, float | None]:
        """The end of a delay, and of the lease that starts then, as the wall clock has them now."""
        if due is None or due_by_wall is None:
            return due, expires
        step = self.core.now + due_by_wall - self.core.wall - due
        if abs(step) < WALL_CLOCK_TOLERANCE_SECONDS / 2:
            return due, expires
        return due + step, None if expires is None else expires + step

    def _fail_late_heads(self, table: Table, due: list[int]) -> bool:
        """Only the first of a group pays, so it must go first even if it is of another class. Says whether any did."""
        assert table.groups is not None
        held = [run for run in table.runs(due) if run.meta.state is HELD]
        failed = False
        for key in dict.fromkeys(key for run in held for key in table.groups.keys(table, run)):
            owner, seq = next(table.groups.members(key))
            meta = owner.meta_of(seq)
            if owner is not table and meta.state is HELD and meta.due is not None and meta.due <= self.core.now:
                self.tell_lost(owner.runs([seq])[0], "its time limit passed")
                self.give_back(owner, [seq], "fail", "the time limit passed")
                failed = True
        return failed

    def _with_late_mates(self, table: Table, due: list[int]) -> list[int]:
        """A slice must not cut through a group's held entries, or a later one could pay in place of the first."""
        if table.groups is None:
            return due
        mates = dict.fromkeys(due)
        held = [run for run in table.runs(due) if run.meta.state is HELD]
        for key in dict.fromkeys(key for run in held for key in table.groups.keys(table, run)):
            for owner, seq in table.groups.members(key):
                if (meta := owner.meta_of(seq)).state is not HELD:
                    break
                if owner is table and meta.due is not None and meta.due <= self.core.now:
                    mates[seq] = None
        return list(mates)

    def _followers(self, table: Table, seqs: list[int]) -> dict[int, Table]:
        if table.groups is None:
            return {}
        named, later = set(seqs), {}
        for key in {key for run in table.runs(seqs) for key in table.groups.keys(table, run)}:
            seen = False
            for owner, seq in table.groups.members(key):
                if seen and owner.meta_of(seq).state is not HELD:
                    break
                if seen:
                    later[seq] = owner
                seen = seen or seq in named
        return later

    def _after(self, table: Table, run: Run, how: str, reason: str | None, delay: Delay) -> EntryMeta:
        old, rules = run.meta, self.catalog.rules(table)
        free_deaths = SUSPECT_DEATHS if old.holder.startswith(POOL_CLIENT_PREFIX) else 1
        costs = how in ("fail", "reject") or (how == "died" and old.deaths >= free_deaths)
        attempts = old.attempts + costs
        reason = self._fitted(reason or "") if costs else old.reason
        redelivered = old.redelivered or how in ("died", "interrupted")
        if how == "reject" or (costs and attempts >= rules.max_attempts):
            return EntryMeta(DEAD, attempts, redelivered, None, old.expires, reason, awaited=old.awaited)
        if costs and delay is None:
            jitter = 1 + crc32(f"{run.seqs[0]} {attempts}".encode()) / 2**34  # up to a quarter more, and replayable
            delay = min(rules.backoff * 2.0 ** min(attempts - 1, 100) * jitter, rules.max_backoff)
        due, due_by_wall = self.core.due_after(delay)
        return EntryMeta(
            DELAYED if due else READY, attempts, redelivered, due, old.expires, reason,
            started=due is not None, place=old.place, awaited=old.awaited, deaths=old.deaths + (how == "died"),
            since=None if due else self.core.now if costs else old.since, due_by_wall=due_by_wall,
        )  # fmt: skip

    def _fitted(self, reason: str) -> str:
        """A failure cannot be refused, so at the memory ceiling its reason is cut shorter."""
        has_room = self.core.memory.has_room(min(len(reason), limits.REASON_CHARS), draining=True)
        return shortened(reason, limits.REASON_CHARS if has_room else limits.REASON_CHARS_WHEN_FULL)

    def _end(self, table: Table, run: Run, meta: EntryMeta | None) -> None:
        """However a hold ends, a successor takes the entry's place. None: the entry is gone."""
        now, old = self.core.now, run.meta
        if (successor := old.successor) is not None:
            subtype = self.catalog.tables.get(successor.type)
            due, expires = self._by_wall_clock(successor.due, successor.expires, successor.due_by_wall)
            due = due if (due or 0) > now else None
            meta = EntryMeta(
                DELAYED if due else READY, due=due, expires=expires,
                place=0 if due else old.place, awaited=old.awaited or successor.awaited,
                since=None if due else now, due_by_wall=successor.due_by_wall if due else None,
            )  # fmt: skip
            for one in singles(run):
                if subtype is None or (meta.expires or now + 1) <= now:
                    table.remove(one, "expired")
                    continue
                new = Run(one.seqs, [successor.row], subtype.codec.decode([successor.row]), meta)
                if subtype is table:
                    table.replace(one, new)
                else:
                    table.remove(one, "unmatched")
                    subtype.insert(new)
        elif meta is None:
            table.remove(run)
        elif meta.state is not DEAD and meta.expires is not None and meta.expires <= now:
            table.remove(run, "expired")
        else:
            table.set_meta(run, meta)


def _fallen_due(meta: EntryMeta) -> EntryMeta:
    return structs.replace(meta, state=READY, due=None, since=meta.due, due_by_wall=None)


def singles(run: Run) -> Iterable[Run]:
    return (Run([seq], [row], [record], run.meta) for seq, row, record in zip(run.seqs, run.rows, run.records))
