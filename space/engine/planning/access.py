"""Finds the indexes that fit a query. That depends only on the shape of its conditions, so it is done once a shape."""

from collections.abc import Iterator
from itertools import chain, product
from math import inf
from typing import Any

from space.engine.runtime.core import SLICE_ENTRIES
from space.engine.storage.state_store import Index, StateStore, first_of
from space.index.keyed import Key, OrderedIndex
from space.query import NULL, TOP, Condition

MANY_KEYS = 50_000
FEW_ROUTING_VALUES = 4
"""With more routing values than this, an id is looked up alone, and its entries are tested."""
FEW_COUNTED_KEYS = 4_000
"""A range with more keys than this is counted from subtotals."""
_COUNTED_CHUNKS = 20
MANY_SPANS = 2_000
"""Finding where a span of keys begins costs far more than looking up a key."""

Shape = dict[str, int | None]
"""By path: how many values its condition lists, or None for a range."""
Order = tuple[tuple[str, bool], ...]
Targets = list[Any]
"""Where one call's matches lie in an index, in order: whole keys, or else spans of keys."""
_Span = tuple[Key, Key, tuple[bool, bool], Key]
"""A range of keys: its ends, whether each is included, and a key to visit after the range, if any."""


def shape_of(conditions: dict[str, Condition]) -> Shape:
    shape: Shape = {}
    for path, condition in conditions.items():
        shape[path] = None if condition.values is None else len(condition.values)
    return shape


class Access:
    """How one index is read for queries of one shape."""

    def __init__(self, index: Index, shape: Shape, order: Order) -> None:
        self.index = index
        paths = index.name.paths
        self._listed: list[str] = []
        keys = 1
        for path in paths:
            count = shape.get(path)
            most = MANY_SPANS if path != paths[-1] else MANY_KEYS if self._listed else inf
            if count is None or keys * count > most:
                break
            self._listed.append(path)
            keys *= count
        self._whole = len(self._listed) == len(paths)
        self._compound = len(paths) > 1
        following = None if self._whole or not index.name.ordered else paths[len(self._listed)]
        self._ranged = following if following in shape and shape[following] is None else None
        self.used = {*self._listed} if self._ranged is None else {*self._listed, self._ranged}
        fixed = {path for path in self._listed if shape[path] == 1 and "[*]" not in path}
        varying = [path for path in paths if path not in fixed]
        terms = [(path, descending) for path, descending in order if path not in fixed]
        self.single_key = self._whole and keys == 1
        self._descending = len(terms) == 1 and terms[0][1] and not self._whole
        self.usable = self._whole or (index.name.ordered and not (index.many and len(self.used) < len(paths)))
        self.in_order = (self.single_key and not terms) or (
            not index.many and terms == [(path, self._descending) for path in varying]
        )

    def targets(self, conditions: dict[str, Condition], in_order: bool = True) -> Targets:
        if self._whole and not self._compound:
            values = conditions[self._listed[0]].values or ()
            return sorted(values) if in_order else list(values)
        prefixes = product(*[sorted(conditions[path].values or ()) for path in self._listed])
        if self._whole:
            return list(prefixes)
        ranged = None if self._ranged is None else conditions[self._ranged]
        return [self._span(prefix, ranged) for prefix in prefixes]

    def first(self, targets: Targets, limit: int | None, after: int = 0) -> list[int]:
        """The first `limit` seqs that `walk` gives."""
        container = self.index.container
        if limit is not None and not after:
            if self.single_key:
                return container.head_under(targets[0], limit)
            if len(targets) == 1 and not (self._whole or self._descending) and isinstance(container, OrderedIndex):
                low, high, inclusive, _ = targets[0]
                return container.head(limit, low, high, inclusive)
        return first_of(self.walk(targets, limit or SLICE_ENTRIES, after), limit)

    def walk(self, targets: Targets, step: int, after: int = 0) -> Iterator[list[int]]:
        if self.single_key:
            return self.index.container.under(targets[0], after)
        return self.index.container.walk(self._keys(targets), step)

    def count(self, targets: Targets) -> int | None:
        """Count the seqs, or return None if that would take too long. If `counts_in_steps`, each call gets further."""
        container = self.index.container
        if self.counts_in_steps(targets):
            assert isinstance(container, OrderedIndex)
            low, high, inclusive, _ = targets[0]
            keys = container.keys.count(low, high, inclusive)
            if container.is_distinct():
                return keys
            if keys > FEW_COUNTED_KEYS:
                return container.count_range(low, high, inclusive, _COUNTED_CHUNKS)
        if not self.is_small(targets):
            return None
        return container.count(targets if self._whole else list(self._keys(targets)))

    def counts_in_steps(self, targets: Targets) -> bool:
        return not self._whole and not self._descending and len(targets) == 1

    def is_small(self, targets: Targets) -> bool:
        """Whether going through all the targets' keys would not hold up other clients."""
        if self._whole or not isinstance(self.index.container, OrderedIndex):
            return len(targets) <= MANY_KEYS
        return sum(self.index.container.keys.count(low, high) for low, high, _, _ in targets) <= MANY_KEYS

    def _keys(self, targets: Targets) -> Iterator[Key]:
        return iter(targets) if self._whole else chain.from_iterable(map(self._keys_in, targets))

    def _span(self, prefix: tuple[Key, ...], ranged: Condition | None) -> _Span:
        if ranged is None:
            start, null, top = (prefix, (*prefix, NULL), (*prefix, TOP)) if self._compound else (None, NULL, TOP)
            return (start, null, (True, False), null) if self._descending else (start, top, (True, False), None)
        if not self._compound:
            if ranged.high is None:
                return ranged.low, NULL, (not ranged.low_open, False), None
            return ranged.low, ranged.high, (not ranged.low_open, not ranged.high_open), None
        low = () if ranged.low is None else (ranged.low, TOP) if ranged.low_open else (ranged.low,)
        high = (NULL,) if ranged.high is None else (ranged.high,) if ranged.high_open else (ranged.high, TOP)
        return prefix + low, prefix + high, (True, False), None

    def _keys_in(self, span: _Span) -> Iterator[Key]:
        assert isinstance(self.index.container, OrderedIndex)
        low, high, inclusive, last = span
        keys = self.index.container.keys.irange(low, high, inclusive, self._descending)
        return keys if last is None else chain(keys, [last])


class Route:
    """The ways in which one state store can answer queries of one shape."""

    def __init__(self, store: StateStore, shape: Shape, order: Order, sufficient: bool) -> None:
        """`sufficient` means that every entry that meets the conditions is wanted."""
        identity = store.table.identity
        self.by_id = identity is not None and shape.get(identity.column.path) is not None
        indexes = [] if self.by_id else [index for index in store.indexes.values() if index.built]
        accesses = [access for index in indexes if (access := Access(index, shape, order)).usable]
        accesses.sort(key=lambda access: -len(access.used))
        self.ordered = next((access for access in accesses if access.in_order), None)
        self.can_walk = self.ordered is not None or not order
        self.exact = self.can_walk and sufficient and shape.keys() <= (self.ordered.used if self.ordered else set())
        """Whether walking `ordered`, or else the store, gives just the matches."""
        self.narrowing = [access for access in accesses if access.used]
        covering = [access for access in self.narrowing if not access.index.many and shape.keys() <= access.used]
        self.covering = covering[0] if sufficient and covering else None
        """An index that has just the matches, though perhaps in another order."""
        if self.covering is not None:
            self.narrowing = [self.covering]
        self.candidates_match = self.covering is not None
        """Whether the entries that the id or `narrowing` finds need no test."""
        if self.by_id and identity is not None:
            looked_up = {column.path for column in (identity.column, identity.routing) if column is not None}
            self.candidates_match = sufficient and shape.keys() <= looked_up and None not in shape.values()
            if identity.routing is not None and (shape.get(identity.routing.path) or 0) > FEW_ROUTING_VALUES:
                self.candidates_match = False
