"""How one query is answered from one shelf, at a cost that follows the answer.

By id if it can be; else from an index that has the matches in order; else by filtering the fewest candidates. A query
that would examine many entries, or keeps passing over some, earns a view of just its matches.
"""

from collections.abc import Hashable, Iterator
from itertools import chain, compress, product
from math import prod

from space.engine.core import SLICE_ENTRIES, Wait
from space.engine.shelf import Index, Record, Shelf, Test, View, first_of
from space.index.keyed import HashIndex, Key, OrderedIndex
from space.query import NULL, TOP, Bound

FEW_CANDIDATES = 32
MANY_KEYS = 50_000
"""Gathering the seqs of more keys than this would hold up other clients."""
MANY_CANDIDATES = 100_000


class Access:
    """The keys of one index under which a query's matches lie."""

    def __init__(self, index: Index, bound: Bound) -> None:
        self.index = index
        paths = index.name.paths
        self.used: list[str] = []
        choices: list[list[Key]] = []
        for path in paths:
            values = bound.conditions[path].values if path in bound.conditions else None
            if values is None or (choices and prod(map(len, choices)) * len(values) > MANY_KEYS):
                break
            choices.append(sorted(values))
            self.used.append(path)
        self._prefixes = list(product(*choices))
        self._whole = len(choices) == len(paths)
        self._range = None
        if not self._whole and index.name.ordered:
            condition = bound.conditions.get(paths[len(choices)])
            if condition is not None and condition.values is None:
                self._range = condition
                self.used.append(paths[len(choices)])
        fixed = {path for path, values in zip(paths, choices) if len(values) == 1 and "[*]" not in path}
        varying = [path for path in paths if path not in fixed]
        order = [(path, descending) for path, descending in bound.order if path not in fixed]
        self.single_key = self._whole and len(self._prefixes) == 1
        self._descending = len(order) == 1 and order[0][1] and not self._whole
        self.usable = self._whole or (index.name.ordered and not (index.many and len(self.used) < len(paths)))
        self.in_order = (self.single_key and not order) or (
            not index.many and order == [(path, self._descending) for path in varying]
        )

    def walk(self, step: int, after: int = 0) -> Iterator[list[int]]:
        store = self.index.store
        if self.single_key:
            return store.under(self._key(self._prefixes[0]), after)
        if self._whole:
            return store.walk(map(self._key, self._prefixes), step)
        return store.walk(chain.from_iterable(map(self._keys_within, self._prefixes)), step)

    def key_count(self) -> int:
        if self._whole or not isinstance(self.index.store, OrderedIndex):
            return len(self._prefixes)
        keys = self.index.store.keys
        ends = map(self._ends, self._prefixes)
        return sum(keys.count(low, high) for low, high, _ in ends)

    def _key(self, parts: tuple[Key, ...]) -> Key:
        return parts[0] if len(self.index.columns) == 1 else parts

    def _ends(self, prefix: tuple[Key, ...]) -> tuple[Key, Key, tuple[bool, bool]]:
        span = self._range
        if len(self.index.columns) == 1:
            if span is None:
                return None, TOP, (True, True)
            if span.high is None:
                return span.low, NULL, (not span.low_open, False)
            return span.low, span.high, (not span.low_open, not span.high_open)
        if span is None:
            return prefix, (*prefix, TOP), (True, False)
        low = () if span.low is None else (span.low, TOP) if span.low_open else (span.low,)
        high = (NULL,) if span.high is None else (span.high,) if span.high_open else (span.high, TOP)
        return prefix + low, prefix + high, (True, False)

    def _keys_within(self, prefix: tuple[Key, ...]) -> Iterator[Key]:
        assert isinstance(self.index.store, OrderedIndex)
        keys = self.index.store.keys
        low, high, inclusive = self._ends(prefix)
        if self._descending and self._range is None:
            null = self._key((*prefix, NULL))
            return chain(keys.irange(low, null, (True, False), reverse=True), [null])
        return keys.irange(low, high, inclusive, reverse=self._descending)


class Plan:
    def __init__(self, shelf: Shelf, bound: Bound, key: Hashable, test: Test | None, plain: bool) -> None:
        """`plain`: the test is no more than the query, and the shelf's keys are of the kinds that the query expects."""
        self.shelf = shelf
        self.bound = bound
        self.key = key
        self.test = test
        self.wasted = 0
        conditions = bound.conditions
        identity = shelf.table.identity
        self.by_id = identity is not None and getattr(conditions.get(identity.column.path), "values", None) is not None
        accesses = [] if self.by_id else [Access(index, bound) for index in shelf.indexes.values() if index.built]
        accesses = sorted((access for access in accesses if access.usable), key=lambda access: -len(access.used))
        self.narrowing = [access for access in accesses if access.used]
        self.ordered = next((access for access in accesses if access.in_order), None)
        self.can_walk = self.ordered is not None or not bound.order
        used = self.ordered.used if self.ordered else []
        self.exact = self.can_walk and (test is None or (plain and bound.exact and conditions.keys() <= set(used)))
        covering = (a for a in self.narrowing if not a.index.many and conditions.keys() <= set(a.used))
        self.counting = next(covering, None) if plain and bound.exact else None

    def find(self, limit: int | None, after: int = 0) -> list[int]:
        """The first matches in order; `after` needs write order. Raises `Wait` while a large view is being built."""
        shelf = self.shelf
        if not shelf.rows.size:
            return []
        if self.by_id:
            return self.sift([seq for seq in self.ids() if seq > after and shelf.rows.get(seq)], limit)
        if self.exact and (limit is not None or self.ordered is None or self.ordered.key_count() <= MANY_KEYS):
            return first_of(self._walk(limit, after), limit)
        view = shelf.views.get(self.key)
        if view is None:
            if self.wasted <= FEW_CANDIDATES + min(shelf.rows.size, 2 * SLICE_ENTRIES):
                found = self._search(limit, after)
                if found is not None:
                    return found
            self.wasted = 0
            sort_key = self.bound.sort_key
            view = (
                View(HashIndex(), lambda records: [0] * len(records), self.test)
                if sort_key is None
                else View(OrderedIndex(), lambda records: list(map(sort_key, records)), self.test)
            )
            self.start(self.key, view)
        store = self.use(view, lasting=limit is not None).store
        assert isinstance(store, HashIndex)
        if isinstance(store, OrderedIndex):
            return first_of(store.walk(iter(store.keys), limit or SLICE_ENTRIES), limit)
        return first_of(store.under(0, after), limit)

    def count(self) -> int:
        if self.test is None:
            return self.shelf.rows.size
        if self.counting is not None and self.counting.key_count() <= MANY_KEYS:
            return sum(map(len, self.counting.walk(SLICE_ENTRIES)))
        return len(self.find(None))

    def ids(self) -> list[int]:
        """The entries, in any state, that have the ids that the query names."""
        identity, conditions = self.shelf.table.identity, self.bound.conditions
        assert identity is not None
        routing = conditions.get(identity.routing.path) if identity.routing else None
        keys = conditions[identity.column.path].values or ()
        return [seq for key in keys for seq in identity.find(key, routing.values if routing else None)]

    def start(self, key: Hashable, view: View) -> None:
        candidates = self._fewest(MANY_CANDIDATES)
        self.shelf.add_view(key, view, None if candidates is None else sorted(candidates))

    def use(self, view: View, lasting: bool) -> View:
        if not view.built:
            raise Wait(view.line)
        view.used_at = self.shelf.core.now
        view.allowance = 4 * SLICE_ENTRIES + (self.shelf.rows.size if lasting else 0)
        return view

    def in_words(self) -> str:
        if self.by_id:
            return "look up by id"
        if self.exact:
            return f"walk the {self.ordered.index.name}" if self.ordered else "walk the entries in write order"
        if self.key in self.shelf.views:
            return "walk a view of just the matches, which this query has earned"
        walk = f"walk the {self.ordered.index.name}" if self.ordered else "scan"
        ways = [f"look in the {access.index.name}" for access in self.narrowing if access is not self.ordered]
        steps = " or ".join(ways if ways and not self.ordered else [*ways, walk])
        return f"{steps}, then filter{'' if self.ordered or not self.bound.order else ' and sort'}"

    def _walk(self, limit: int | None, after: int) -> Iterator[list[int]]:
        if self.ordered is None:
            return self.shelf.rows.after(after)
        return self.ordered.walk(limit or SLICE_ENTRIES, after)

    def _search(self, limit: int | None, after: int) -> list[int] | None:
        """None if that would examine more than a slice."""
        budget = self.shelf.slice_size()
        candidates = self._fewest(FEW_CANDIDATES if self.can_walk and limit is not None else budget)
        if candidates is None and self.can_walk:
            found = self._filter_in_order(limit, after, budget + (limit or 0))
            if found is not None:
                return found
            candidates = self._fewest(budget)
        if candidates is None and self.shelf.rows.size <= budget:
            candidates = first_of(self.shelf.rows.after(0), None)
        if candidates is None:
            return None
        found = self.sift([seq for seq in candidates if seq > after], limit)
        self.wasted += len(candidates) - len(found)
        return found

    def _filter_in_order(self, limit: int | None, after: int, budget: int) -> list[int] | None:
        found: list[int] = []
        step, examined = limit or budget, 0
        for chunk in self._walk(limit, after):
            start = 0
            while start < len(chunk):
                seqs = chunk[start : start + step]
                start += len(seqs)
                examined += len(seqs)
                if examined > budget:
                    return None
                found += compress(seqs, self.test(seqs, *self.shelf.load(seqs))) if self.test else seqs
                if limit is not None and len(found) >= limit:
                    self.wasted += examined - len(found)
                    return found[:limit]
                step = min(2 * step, budget)
        self.wasted += examined - len(found)
        return found

    def _fewest(self, most: int) -> list[int] | None:
        """The candidates of the index that has fewest, if any has no more than `most`."""
        size = min(FEW_CANDIDATES, most)
        while self.narrowing:
            seqs = min((first_of(access.walk(size), size + 1) for access in self.narrowing), key=len)
            if len(seqs) <= size:
                return list(set(seqs))  # a collection's elements can name one entry twice
            if size == most:
                break
            size = min(size * 16, most)
        return None

    def sift(self, seqs: list[int], limit: int | None) -> list[int]:
        if not seqs:
            return seqs
        seqs.sort()
        rows, records = self.shelf.load(seqs)
        pairs: list[tuple[int, Record]] = list(zip(seqs, records))
        if self.test is not None:
            pairs = list(compress(pairs, self.test(seqs, rows, records)))
        if (sort_key := self.bound.sort_key) is not None:
            pairs.sort(key=lambda pair: sort_key(pair[1]))
        return [seq for seq, _ in pairs[:limit]]
