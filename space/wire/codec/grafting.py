"""Carries into a new row what its writer does not know of the old one: fields of nested classes, and hints."""

from collections import Counter
from itertools import cycle, repeat
from typing import Any

from space.wire.codec import values
from space.wire.codec.schema import HINTS, Kind, Schema, has_classes, map_parts, variant_of
from space.wire.errors import SchemaError


class Grafter:
    """Keeps the nested fields that one version of a type does not know, when that version replaces an entry."""

    def __init__(self, writer: Schema, merged: Schema) -> None:
        self._writer = writer
        self._merged = Kind("class", fields=merged.fields or ())

    def grafted(self, name: str, kind: Kind, old: bytes, new: bytes) -> Any:
        """The new value of one of the entry's fields, with what `kind` does not know of the old one. Packable."""
        value = values.unpack(new)
        self._graft(kind, values.unpack(old), value, name)
        return _repacked(next((field.kind for field in self._merged.fields if field.name == name), kind), value)

    def _graft(self, kind: Kind, old: Any, new: Any, path: str) -> None:
        """Copy into `new` the fields in `old` that `kind` does not know."""
        if kind.variants and (variant := variant_of(kind, new)) is variant_of(kind, old):
            kind = variant or kind
        if old is None or not _may_have_classes(kind, new):
            return
        if kind.name == "list":
            self._graft_items(kind.items[0], old, new, path)
            return
        for step, inner, before, after in _paired_parts(kind, old, new):
            self._graft(inner, before, after, path + step)
        for name in _unknown_names(kind, old):
            new.setdefault(name, old[name])

    def _graft_items(self, kind: Kind, old: list[Any], new: list[Any], path: str) -> None:
        """An unchanged item is found wherever it has moved, and an edited one in a list of unchanged length."""
        sources = _unchanged_places(kind, old, new)
        gone = set(range(len(old))).difference(sources)
        owners = _sole_owners(kind, {place: old[place] for place in gone})
        for place, (source, item) in enumerate(zip(sources, new)):
            if source is None:
                source = place if len(old) == len(new) and place in gone else None
                shared = Counter[int | None](
                    owners[packed] for packed in _distinguishing_fields(kind, item) if packed in owners
                )
                for other, count in shared.items():
                    if count > shared[source]:  # The item could as well be an edited form of `old[other]`.
                        self._refuse_to_lose(kind, [old[at] for at in (other, source) if at is not None], path)
            if source is not None:
                self._graft(kind, old[source], item, path)

    def _refuse_to_lose(self, kind: Kind, items: list[Any], path: str) -> None:
        for item in items:
            if unknown := self._unknown_value(kind, item, path):
                raise SchemaError(
                    f"this class of {self._writer.name} does not know {unknown}, and the space cannot tell which item "
                    f"of {path} should keep it; edit items and move them in separate writes, use a class that has "
                    f"that field, or declare dropped=[{unknown!r}]"
                )

    def _unknown_value(self, kind: Kind, value: Any, path: str) -> str | None:
        """The path of a field in `value` that `kind` lacks, and that holds more than its default."""
        kind = variant_of(kind, value) or kind
        if not _may_have_classes(kind, value):
            return None
        for name in _unknown_names(kind, value):
            place = f"{path}.{name}"
            if place not in self._writer.dropped and value[name] not in _defaults(self._merged, place):
                return place
        for step, inner, item, _ in _paired_parts(kind, value, value):
            if unknown := self._unknown_value(inner, item, path + step):
                return unknown
        return None


def with_hints(kinds: dict[str, Kind], row: dict[str, Any], edited: dict[str, Any]) -> dict[str, Any]:
    """The edited fields of a split row, and its hints, each with the hints about the values that have not changed."""
    result = dict(edited)
    for name, kind in kinds.items():
        if name in row and has_classes(kind):
            new = values.unpack(values.encode_packable(edited[name]))
            _copy_hints(values.unpack(bytes(row[name])), new, kind)
            result[name] = _repacked(kind, new)
    hints = values.unpack(bytes(row[HINTS])) if HINTS in row else None
    if kept := {name: hint for name, hint in (hints or {}).items() if name not in kinds}:
        result[HINTS] = kept
    return result


def _copy_hints(old: Any, new: Any, kind: Kind) -> None:
    if old is None or not _may_have_classes(kind, new):
        return
    if kind.name == "class":
        if hints := {name: hint for name, hint in (old.get(HINTS) or {}).items() if old.get(name) == new.get(name)}:
            new[HINTS] = hints
    elif kind.name != "dict" and len(new) < len(old):
        return  # After a removal the items have moved.
    for _, inner, before, after in _paired_parts(kind, old, new):
        _copy_hints(before, after, inner)


def _repacked(kind: Kind, value: Any) -> Any:
    """An unpacked value as it was stored. `packable` alone would not do: it changes a declared tuple that is a key."""
    if value is None or not (kind.items or kind.fields):
        return values.packable(value)
    parts = map_parts(_repacked, kind, value)
    return tuple(parts) if kind.name == "tuple" else parts


def _defaults(kind: Kind, path: str) -> list[Any]:
    """The defaults of the fields at a path such as "lines.sku". A tuple or a union can have several."""
    found = [default for inner in (*kind.items, *kind.variants) for default in _defaults(inner, path)]
    for field in kind.fields:
        if field.name == path and field.default is not None:
            found.append(values.unpack(field.default))
        elif path.startswith(f"{field.name}."):
            found += _defaults(field.kind, path[len(field.name) + 1 :])
    return found


def _may_have_classes(kind: Kind, value: Any) -> bool:
    """False for a union too: look at the class that its value has."""
    return value is not None and not kind.variants and has_classes(kind)


def _paired_parts(kind: Kind, old: Any, new: Any) -> list[tuple[str, Kind, Any, Any]]:
    """For each place in a class or container: what it adds to a path, its kind, and its old and new values."""
    if kind.name == "class":
        return [(f".{field.name}", field.kind, old.get(field.name), new.get(field.name)) for field in kind.fields]
    if kind.name == "dict":
        return [("", kind.items[1], old.get(key), item) for key, item in new.items()]
    return list(zip(repeat(""), cycle(kind.items), old, new))


def _unknown_names(kind: Kind, value: Any) -> list[str]:
    known = {HINTS, *(field.name for field in kind.fields)}
    return [name for name in value if name not in known] if kind.name == "class" else []


def _unchanged_places(kind: Kind, old: list[Any], new: list[Any]) -> list[int | None]:
    """For each new item, the place in `old` of one with the same known fields."""
    places: dict[bytes, list[int]] = {}
    for place in reversed(range(len(old))):
        places.setdefault(values.pack(_known_part(kind, old[place])), []).append(place)
    return [same.pop() if (same := places.get(values.pack(_known_part(kind, item)))) else None for item in new]


def _distinguishing_fields(kind: Kind, item: Any) -> list[bytes]:
    """An item's known fields, each packed with its name, except those that have their default."""
    fields = (variant_of(kind, item) or kind).fields if item is not None else ()
    return [
        values.pack([field.name, _known_part(field.kind, item[field.name])])
        for field in fields
        if field.name in item and (field.default is None or item[field.name] != values.unpack(field.default))
    ]


def _sole_owners(kind: Kind, items: dict[int, Any]) -> dict[bytes, int]:
    """The packed fields that only one of the items has, such as its id, with that item's place."""
    found = [(packed, place) for place, item in items.items() for packed in _distinguishing_fields(kind, item)]
    counts = Counter(packed for packed, _ in found)
    return {packed: place for packed, place in found if counts[packed] == 1}


def _known_part(kind: Kind, value: Any) -> Any:
    kind = variant_of(kind, value) or kind
    if not _may_have_classes(kind, value):
        return value
    if kind.name != "class":
        return map_parts(_known_part, kind, value)
    absent = [field for field in kind.fields if field.name not in value]
    whole = value | {field.name: values.unpack(field.default or values.NIL) for field in absent}
    return [_known_part(field.kind, whole[field.name]) for field in kind.fields]
