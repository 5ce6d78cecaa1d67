"""Follows a path through a schema: the kind at its end, and the function that reads it from a record."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from msgspec import Struct, structs

from space.query.coercion import ANY, CONTAINER_KINDS, coerce, describe
from space.query.keys import Getter
from space.query.parsing.faults import NOWHERE, Fault, listed, nearest, shorten
from space.query.parsing.parser import parse_path
from space.query.parsing.syntax import EACH, Each, Steps, spell
from space.wire.codec.schema import Field, Kind, Schema, attribute

NULL_LIST: Sequence[None] = (None,)  # known by identity, which mypyc loses for the type of a fixed-length tuple
"""The elements of a list that is itself null: a test of them is neither true nor false."""


def path_steps(path: str, schema: Schema | None = None) -> Steps:
    """Parse a path. Text that does not parse, or that names a field of `schema` unambiguously, is a single step."""
    try:
        steps = parse_path(path)
    except Fault:
        return (path,)
    if steps != (path,) and schema is not None and schema.fields is not None:
        names = {field.name for field in schema.fields}
        if path in names and steps[0] not in names:
            return (path,)
    return steps


def canonical(path: str, schema: Schema | None = None) -> str:
    return spell(path_steps(path, schema))


def kind_at(schema: Schema, path: str) -> Kind:
    """The kind at the end of a path. The kind is optional if anything on the way may be missing."""
    return follow(schema, path_steps(path, schema), NOWHERE)[0]


def follow(schema: Schema, steps: Steps, at: int) -> tuple[Kind, Getter]:
    """A path's kind and getter. The getter gives None for what is missing, and a sequence if the path has `[*]`."""
    name = str(steps[0])
    moves: list[Getter | Each] = []
    dotted: list[str] = []  # the leading attributes that are always there, which one attrgetter reads
    if schema.fields is None:
        kind = ANY
        moves.append(lambda record: record.get(name))
    else:
        kind = _field(schema.fields, name, schema.name, at).kind
        dotted.append(attribute(name))
    optional = kind.optional
    for index, step in enumerate(steps[1:], 1):
        if kind.name == "class" and isinstance(step, str) and not optional and not moves:
            kind = _field(kind.fields, step, spell(steps[:index]), at).kind
            dotted.append(attribute(step))
        else:
            may_miss = kind.name in ("list", "dict") and step is not EACH
            kind, move = _move(kind, step, steps[:index], at)
            moves.append(move)
            optional |= may_miss
        optional |= kind.optional
    if dotted:
        moves.insert(0, attrgetter(".".join(dotted)))
    return structs.replace(kind, optional=optional), _chain(moves)


def _field(fields: Sequence[Field], name: str, owner: str, at: int) -> Field:
    for field in fields:
        if field.name == name:
            return field
    names = [field.name for field in fields]
    close = nearest(name, names)
    hint = f"did you mean {close!r}?" if close else f"its fields are {listed(names)} (text goes in 'single quotes')"
    raise Fault(f"{shorten(owner)} has no field {shorten(name)!r}; {hint}", at)


def _move(kind: Kind, step: str | int | Each, before: Steps, at: int) -> tuple[Kind, Getter | Each]:
    """The kind and the getter for one step down from a value that is not None."""
    if kind.name == "any":
        return ANY, step if step is EACH else dynamic_move(step)
    if kind.name == "class" and isinstance(step, str):
        return _field(kind.fields, step, spell(before), at).kind, attrgetter(attribute(step))
    if kind.name == "dict" and step is not EACH:
        key_kind, item_kind = kind.items or (ANY, ANY)
        if key_kind.name not in CONTAINER_KINDS:
            key = coerce(key_kind, step, f"a key of {spell(before)}", at, equality=True)
            return item_kind, lambda mapping: mapping.get(key)
    if kind.name in ("list", "tuple") and not isinstance(step, str):
        if step is EACH:
            return kind.items[0] if len(set(kind.items)) == 1 else ANY, EACH
        if kind.name == "list":
            return kind.items[0] if kind.items else ANY, dynamic_move(step)
        if -len(kind.items) <= step < len(kind.items):
            return kind.items[step], dynamic_move(step)
    path = shorten(spell(before))
    hint = f"; write {path}[*] for its elements" if kind.name == "list" else ""
    raise Fault(f"{path} is {describe(kind)}, so there is no {shorten(spell((*before, step)))}{hint}", at)


def dynamic_move(step: str | int, missing: Any = None) -> Getter:
    """The getter for a key of a dict or a nested record, or a position in a list, whichever a value turns out to be."""
    if isinstance(step, str):
        name = attribute(step.encode(errors="replace").decode())

        def member(value: Any) -> Any:
            if isinstance(value, dict):
                return value.get(step, missing)
            return getattr(value, name, missing) if isinstance(value, Struct) else missing

        return member

    def element(value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return value[step] if -len(value) <= step < len(value) else missing
        return value.get(step, missing) if isinstance(value, dict) else missing

    return element


def _chain(moves: Sequence[Getter | Each]) -> Getter:
    """Join moves into one getter, which stops at the first that finds None."""
    first, *later = moves
    rest, many = _chain(later) if later else None, EACH in later
    if first is EACH:
        return _each(rest, many)
    if rest is None:
        return first
    missing = NULL_LIST if many else None
    return lambda value: missing if (inner := first(value)) is None else rest(inner)


def _each(rest: Getter | None, rest_is_many: bool) -> Getter:
    def elements(value: Any) -> Any:
        return value if isinstance(value, (list, tuple)) else NULL_LIST

    if rest is None:
        return elements
    if rest_is_many:
        return lambda value: [leaf for item in elements(value) for leaf in (NULL_LIST if item is None else rest(item))]
    return lambda value: [None if item is None else rest(item) for item in elements(value)]
