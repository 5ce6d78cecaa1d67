"""The forms of lists, sets, tuples and dicts, from the forms of their items."""

from collections import Counter, OrderedDict, abc, deque
from collections.abc import Sequence
from types import GenericAlias
from typing import Any

from space.wire.codec import values
from space.wire.codec.conform import dict_conformer, sequence_conformer
from space.wire.codec.schema import Kind
from space.wire.codec.values import Misfit
from space_client.entries.form import Build, Form, same

LISTS: dict[type, Any] = {
    list: list, abc.Sequence: list, abc.MutableSequence: list, deque: deque,
    set: set, abc.MutableSet: set, frozenset: frozenset, abc.Set: frozenset,
}  # fmt: skip
"""For each declared class, the class that a value comes back as."""
DICTS: dict[type, Any] = {
    dict: dict, abc.Mapping: dict, abc.MutableMapping: dict, OrderedDict: OrderedDict, Counter: Counter,
}  # fmt: skip


def list_form(declared: type, item: Form) -> Form:
    """The form of one of `LISTS`, or of a tuple of any length."""
    cls = LISTS.get(declared, tuple)
    kind = Kind("list", items=(item.kind,))
    conform, build_item = sequence_conformer(kind, [item.write]), item.build
    build: Build = cls if build_item is None else lambda items: cls([build_item(each) for each in items])

    def write_sequence(value: Any) -> Any:
        if isinstance(value, tuple):
            raise Misfit("is a tuple, and would come back as a list; give it a list, or declare it tuple[X, ...]")
        return conform(value)

    def write_other(value: Any) -> Any:
        if not isinstance(value, deque if cls is deque else abc.Set):
            raise Misfit(f"must be {cls.__name__}, not {type(value).__name__}; convert the value")
        if getattr(value, "maxlen", None) is not None:
            raise Misfit("is a deque with a maxlen, which would be lost; keep that in a field of its own")
        return conform(values.in_stable_order(value))

    depths = tuple(depth + 1 for depth in item.sequence_depths)
    as_list = GenericAlias(list, item.wire)
    if declared is abc.Sequence:
        return Form(kind, as_list, write_sequence, build_item and build, sequence_depths=(0, *depths))
    if cls not in (list, tuple):
        return Form(kind, as_list, write_other, build)
    more = (...,) if cls is tuple else ()
    guard = item.guard and cls[item.guard, *more]
    return Form(kind, cls[item.wire, *more], conform, build_item and build, guard, item.direct, sequence_depths=depths)


def tuple_form(items: Sequence[Form], cls: Any = tuple) -> Form:
    """The form of a tuple of a fixed length. `cls` may be a NamedTuple."""
    kind = Kind("tuple", items=tuple(item.kind for item in items))
    builds = [item.build or same for item in items]
    return Form(
        kind,
        GenericAlias(tuple, tuple(item.wire for item in items)),
        sequence_conformer(kind, [item.write for item in items]),
        None
        if cls is tuple and not any(item.build for item in items)
        else lambda stored: tuple.__new__(cls, [build(item) for build, item in zip(builds, stored)]),
        GenericAlias(tuple, tuple(item.guard for item in items)) if all(item.guard for item in items) else None,
        cls is tuple and all(item.direct for item in items),
    )


def dict_form(declared: type, key: Form, item: Form) -> Form:
    cls = DICTS[declared]
    kind = Kind("dict", items=(key.kind, item.kind))
    build_key, build_item = key.build or same, item.build or same
    return Form(
        kind,
        GenericAlias(dict, (key.wire, item.wire)),
        dict_conformer(kind, key.write, item.write),
        None
        if cls is dict and not (key.build or item.build)
        else lambda stored: cls({build_key(name): build_item(value) for name, value in stored.items()}),
        key.guard and item.guard and GenericAlias(dict, (key.guard, item.guard)),
        cls is dict and key.direct and item.direct,
        sequence_depths=tuple(depth + 1 for depth in item.sequence_depths if cls is dict),
    )


def recast(value: Any, depth: int, cls: type) -> Any:
    """A copy in which the lists and tuples that are inside `depth` containers have the class `cls`."""
    if depth == 0:
        return cls(value) if isinstance(value, list | tuple) else value
    if type(value) is dict:
        return {key: recast(item, depth - 1, cls) for key, item in value.items()}
    return type(value)(recast(item, depth - 1, cls) for item in value) if type(value) in (list, tuple) else value
