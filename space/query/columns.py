"""Reads one path from records, as values or as keys, with the cheapest function that its kind allows."""

from collections.abc import Sequence
from typing import Any

from space.query.coercion import CONTAINER_KINDS, coerce, describe, itself, unchanged_types
from space.query.keys import NULL, REVERSALS, Getter, Key, Record, dynamic_key, identity_of, present
from space.query.parsing.faults import NOWHERE, Fault, shorten
from space.query.parsing.syntax import EACH, Aggregate, Operand, Path, Steps, spell
from space.query.paths import follow, path_steps
from space.wire.codec.schema import Kind, Schema
from space.wire.limits import NAME_CHARS

_CACHED_READERS = 1024


class PathReader:
    """Reads the values of a path or an aggregate from records, and their ordered keys if they are `scalar`."""

    def __init__(self, path: str, field: str, kind: Kind, raw: Getter, many: bool = False) -> None:
        self.path = path
        self.field = field
        self.kind = kind
        self.many = many
        self.dynamic = kind.name == "any"
        self.scalar = kind.name not in CONTAINER_KINDS
        self.unchanged_types = unchanged_types(kind)
        may_be_nan = kind.name in ("float", "decimal", "any")
        self.nullable = kind.optional or may_be_nan
        self._plain_floats = kind.name == "float" and not kind.optional and not many
        self.raw = raw
        """Reads what is stored, NaN included."""
        self.value: Getter = raw
        """Reads what a query sees: None for null and NaN. If `many`, a sequence of such values."""
        self.key: Getter = raw
        """Reads the key that indexes and sorts use. If `many`, a set of keys."""
        if many:
            self.element: PathReader = PathReader(path, field, kind, itself)
            """Reads one element of a `[*]` path as if it were the record."""
            key = self.element.key
            self.key = lambda record: set(map(key, raw(record)))
            if may_be_nan:
                self.value = lambda record: list(map(present, raw(record)))
        elif kind.name == "float":
            self.value = lambda record: value if (value := raw(record)) == value else None
            self.key = lambda record: value if (value := raw(record)) is not None and value == value else NULL
        elif self.nullable:
            get = self.value = (lambda record: present(raw(record))) if may_be_nan else raw
            if self.dynamic:
                self.key = lambda record: dynamic_key(raw(record))
            else:
                self.key = lambda record: NULL if (value := get(record)) is None else value

    @property
    def descending_key(self) -> Getter:
        """Reads a key that sorts the other way, with nulls still last."""
        key = self.key
        if self.dynamic:
            return lambda record: NULL if (k := key(record)) is NULL else (-k[0], REVERSALS[type(k[1])](k[1]))
        return lambda record: NULL if (found := key(record)) is NULL else REVERSALS[type(found)](found)

    @property
    def identity(self) -> Getter:
        """Reads a key that is equal for records that GROUP BY and DISTINCT count as the same."""
        if self.scalar and not self.dynamic and not self.many:
            return self.key
        raw = self.raw
        return lambda record: identity_of(raw(record))

    def keys(self, records: Sequence[Record]) -> list[Key]:
        if len(records) == 1:
            return [self.key(records[0])]
        if self._plain_floats:
            values = list(map(self.raw, records))
            if (total := sum(values)) == total:  # so none is NaN
                return values
        return list(map(self.key, records))

    def key_of(self, value: Any) -> Key:
        """The key of a user's value, which is coerced as a parameter would be."""
        if type(value) not in self.unchanged_types:
            value = coerce(self.kind, value, self.path, NOWHERE, equality=True)
        return dynamic_key(value) if self.dynamic else NULL if value is None else value

    def require_scalar(self, at: int) -> None:
        if self.scalar:
            return
        path = shorten(self.path)
        if self.kind.name in ("list", "tuple"):
            hint = f"write {path}[*] for any of its elements, or {path}[0] for the first"
        else:
            part = self.kind.fields[0].name if self.kind.fields else "key"
            hint = f"name a part of it, as in {path}.{spell((part,))}"
        raise Fault(f"{path} is {describe(self.kind)}; {hint}", at)

    def require_single(self, clause: str, at: int) -> None:
        self.require_scalar(at)
        if self.many:
            raise Fault(f"{clause} needs one value for each entry, and {shorten(self.path)} has any number", at)


class Column(PathReader):
    """The reader of a path that ends at a scalar or an untyped value, of which an index or an id can be made."""

    def __init__(self, schema: Schema, path: str) -> None:
        steps = path_steps(path, schema)
        super().__init__(spell(steps), str(steps[0]), *follow(schema, steps, NOWHERE), EACH in steps)
        self.require_scalar(NOWHERE)


# By a schema's identity, since hashing it walks all of it. An entry keeps its schema alive, so the id is not reused.
_readers: dict[tuple[int, Steps], tuple[PathReader, Schema]] = {}


def reader_of(schema: Schema, node: Operand) -> PathReader:
    """The reader of a path in a query. Readers are cached, since queries with other texts name the same paths."""
    if isinstance(node, Aggregate):
        raise Fault(f"{node.function}() cannot be used here; a SELECT can test it in HAVING", node.at)
    if not isinstance(node, Path):
        raise Fault("expected a field, but found a value", node.at)
    steps = node.steps
    if cached := _readers.get((id(schema), steps)):
        return cached[0]
    reader = PathReader(spell(steps), str(steps[0]), *follow(schema, steps, node.at), EACH in steps)
    if len(_readers) >= _CACHED_READERS:
        _readers.clear()
    if len(reader.path) <= NAME_CHARS:
        _readers[id(schema), steps] = reader, schema
    return reader
