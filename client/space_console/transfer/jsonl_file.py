"""A JSON Lines file as entries: one object on each line."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, compress, repeat
from types import NoneType
from typing import Any

from msgspec import structs

from space.wire import limits
from space.wire.conform import SCALARS, Leniency, conformer
from space.wire.errors import SchemaError
from space.wire.schema import Kind
from space.wire.values import clip, pack
from space_console import jsonform
from space_console.transfer.cells import reader_for
from space_console.transfer.inference import EXACT_IN_FLOAT, Guess
from space_console.transfer.layout import Checked, Layout, find, kind_named
from space_console.transfer.lines import BadLine, Lines, located, too_large
from space_console.transfer.marks import kind_of_all

Entry = dict[str, Any]

MOST_KEYS = 1000
"""Of a new type, each of whose entries would have them all."""
_ONE_EACH = "JSON Lines has one whole object on each line (`jq -c '.[]'` makes that of an array)"


class Key:
    """What the values under one key have in common so far."""

    def __init__(self, name: str, layout: Layout) -> None:
        self._name = name
        self._classes: set[type] = set()
        self._has_wide_int = False
        self.filled = 0
        self.guess = Guess(name, layout.conventions, ["time"])

    def observe(self, values: list[Any], lines: Sequence[int]) -> None:
        classes = set(map(type, values)) - {NoneType}
        self._classes |= classes
        self.filled += len(values) - values.count(None)
        if classes == {str} and not self.guess.is_text:
            filled = [value is not None for value in values]
            self.guess.observe(list(compress(values, filled)), list(compress(lines, filled)))
        wide = int in classes and any(type(value) is int and abs(value) > EXACT_IN_FLOAT for value in values)
        self._has_wide_int |= wide
        if wide or not classes <= {bool, int, float, str}:
            conform = conformer(Kind("any"), Leniency(), 1)
            located(lambda some: list(map(conform, some)), values, self._name, lines)

    def kind(self) -> Kind:
        if self._classes == {str}:
            return Kind(self.guess.kind())
        if self._classes == {int, float} and not self._has_wide_int:
            return Kind("float")
        return kind_named(kind_of_all(self._classes))

    def mixture(self) -> str | None:
        mixed = len(self._classes) > 1 and self.kind().name == "any"
        return " and ".join(sorted(cls.__name__ for cls in self._classes)) if mixed else None


class JsonlFile:
    def __init__(self, lines: Lines, layout: Layout) -> None:
        self._lines = lines
        self._layout = layout
        self._names: dict[str, str | None] = {}
        """For each key that has been met, the field that it fills."""
        self._kinds = {name: field.kind for name, field in (layout.fields or {}).items()}
        self._keys: dict[str, Key] = {}
        self._count = 0

    def _chunks(self) -> Iterator[tuple[list[Entry], list[int], list[str]]]:
        """The objects with their keys spelled as the fields are, their lines, and the fields that they have."""
        for texts, lines in self._lines.chunks(iter(self._lines)):
            if not all(filled := list(map(str.strip, texts))):
                texts, lines = list(compress(texts, filled)), list(compress(lines, filled))
            objects = list(map(_object, texts, lines))
            keys = list(dict.fromkeys(chain.from_iterable(objects)))
            if self._layout.is_open:
                self._names.clear()
            for key in keys:
                if key not in self._names:
                    self._meet(key, next(line for line, each in zip(lines, objects) if key in each))
            if any(self._names[key] != key for key in keys):
                objects = list(map(self._renamed, objects, lines))
                keys = list(dict.fromkeys(chain.from_iterable(objects)))
            yield objects, lines, keys

    def _meet(self, key: str, line: int) -> None:
        if type(key) is not str:
            raise BadLine(line, "the name of a field must be text")
        name = self._names[key] = self._layout.field_for(key, line)
        if len(self._names) > MOST_KEYS and self._layout.schema is None:
            raise BadLine(line, f"the file has more than {MOST_KEYS:,} different keys; import it into an open type")
        if name is None or self._layout.fields is not None:
            return
        if chosen := find(name, self._layout.kinds):
            self._kinds[name] = structs.replace(kind_named(self._layout.kinds[chosen]), optional=True)
        if self._layout.schema is None:
            self._keys[name] = Key(name, self._layout)

    def _renamed(self, given: Entry, line: int) -> Entry:
        entry: Entry = {}
        for key, value in given.items():
            if (name := self._names[key]) in entry:
                raise BadLine(line, f"two keys name the field {name!r}")
            if name is not None:
                entry[name] = value
        return entry

    def _convert(self, entries: list[Entry], lines: Sequence[int], names: list[str]) -> None:
        for name in filter(self._kinds.__contains__, names):
            kind = self._kinds[name]
            present = list(map(dict.__contains__, entries, repeat(name)))
            holders = list(compress(entries, present))
            given = [entry[name] for entry in holders]
            values = located(partial(self._values, kind), given, name, list(compress(lines, present)))
            for entry, value in zip(holders, values) if values is not given else ():
                entry[name] = value

    def _values(self, kind: Kind, given: Sequence[Any]) -> Sequence[Any]:
        classes = set(map(type, given)) - ({NoneType} if kind.optional else set())
        if kind.choices is None and kind.name in ("bool", "float", "str") and classes <= {SCALARS[kind.name]}:
            return given
        if kind.choices is None and kind.name == "int" and classes <= {int}:
            numbers = [0, *filter(None, given)]
            if min(numbers) >= limits.INT_MIN and max(numbers) <= limits.INT_MAX:
                return given
        conform = conformer(kind, Leniency(text=True), 1)
        if kind.name not in SCALARS:
            for value in given:
                conform(value)
            return given
        if kind.name == "str":
            return list(map(conform, given))
        if kind.name == "int":
            given = [int(value) if _is_whole(value) else value for value in given]
        parsed = iter(reader_for(kind, self._layout.conventions)([value for value in given if type(value) is str]))
        return [next(parsed) if type(value) is str else conform(value) for value in given]

    def check(self) -> Iterator[Checked]:
        required = [name for name, field in (self._layout.fields or {}).items() if field.default is None]
        for entries, lines, names in self._chunks():
            self._count += len(entries)
            for name in required:
                if not all(present := list(map(dict.__contains__, entries, repeat(name)))):
                    raise BadLine(lines[present.index(False)], f"{name!r} is missing, and that field has no default")
            self._convert(entries, lines, names)
            for name in filter(self._keys.__contains__, names):
                self._keys[name].observe([entry.get(name) for entry in entries], lines)
            if self._layout.is_open:
                for entry, line in zip(entries, lines):
                    _packed(entry, line)
            yield Checked(lines, [[entry.get(key) for entry in entries] for key in self._layout.key_names(names)])

    def settle(self) -> dict[str, Kind]:
        """After the check: the type of each key of a new type."""
        if self._layout.schema is not None:
            return self._kinds
        self._layout.chosen_kinds(self._keys)
        kinds = {}
        for name, key in self._keys.items():
            if name not in self._kinds and (mixture := key.mixture()):
                self._layout.notes.append(f"{name} is untyped, because it holds {mixture}.")
            kind = self._kinds.get(name) or key.kind()
            if name not in self._kinds and key.guess.why_text:
                self._layout.notes.append(f"{name} is text, because {key.guess.why_text}.")
            kinds[name] = structs.replace(kind, optional=key.filled < self._count and kind.name != "any")
        # The other values are right as they are.
        self._kinds |= {name: kind for name, kind in kinds.items() if kind.name in ("date", "datetime")}
        return kinds

    def entries(self) -> Iterator[tuple[list[Entry], Sequence[int]]]:
        for entries, lines, names in self._chunks():
            self._convert(entries, lines, names)
            yield entries, lines


def _is_whole(value: Any) -> bool:
    return type(value) is float and value.is_integer() and abs(value) <= EXACT_IN_FLOAT


def _packed(entry: Entry, line: int) -> bytes:
    try:
        return pack(entry, what="the entry")
    except SchemaError as error:
        raise BadLine(line, str(error)) from None


def _object(text: str, line: int) -> Entry:
    try:
        value = jsonform.decode(text)
    except ValueError as error:
        raise BadLine(line, f"{clip(repr(text.strip()))} {error}; {_ONE_EACH}") from None
    if type(value) is not dict:
        raise BadLine(line, f"{clip(repr(text.strip()))} is not an object; {_ONE_EACH}")
    if 8 * len(text) > limits.ENTRY_BYTES and len(_packed(value, line)) > limits.ENTRY_BYTES:
        raise too_large(line)
    return value
