"""The form of a union. It is stored as an `Any` field is, and a value's own type or its tag says which it is."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import combinations
from typing import Any

from space.wire.codec import values
from space.wire.codec.conform import SCALARS, Leniency, untyped
from space.wire.codec.schema import HINTS, Kind, variants_by_tag
from space.wire.codec.values import Misfit
from space.wire.errors import SchemaError
from space_client.entries.form import Form
from space_client.entries.instances import SET

_STORED_TYPES: dict[str, type] = SCALARS | {"list": list, "tuple": tuple, "dict": dict, "class": dict}
_AS_IN_MSGPACK = ("bool", "int", "float", "str")
_READING = Leniency(text=True, partial=True, ignore_unknown=True, factories=True)


def union_form(forms: Sequence[Form], where: str, annotation: Any) -> Form:
    # Choices come first, since another option may hold the same values.
    options = sorted((option for form in forms for option in form.options or [form]), key=_is_open)
    classes = [option for option in options if option.kind.name == "class"]
    tag = _tag_of([option.kind for option in classes])
    for one, other in combinations(options, 2):
        if _overlap(one, other) and not (tag and one.kind.name == other.kind.name == "class"):
            raise SchemaError(
                f"{where} is declared as {annotation}, and a stored value could not say which it is; give each class "
                "a Literal field of one name or a msgspec tag, or use one optional field for each type"
            )
    kind = Kind("any", tag=tag, variants=tuple(option.kind for option in classes)) if tag else Kind("any")
    readers = [(option, option.reader(_READING)) for option in options]
    by_tag = {
        value: read for value, variant in variants_by_tag(kind).items() for one, read in readers if one.kind is variant
    }
    # For each plain type: the options that are stored as it, then those that may convert it.
    by_type = {
        cls: sorted(readers, key=lambda pair: _STORED_TYPES.get(pair[0].kind.name, cls) is not cls)
        for cls in _STORED_TYPES.values()
    }

    def build(stored: Any) -> Any:
        if tag and type(stored) is dict:
            if (read_class := by_tag.get(stored.get(tag, ""))) is None:
                raise Misfit(f"has the {tag} {values.clip(repr(stored.get(tag)))}, which is not in {annotation}")
            return read_class(stored | {HINTS: stored.get(HINTS, {}) | {tag: SET}})
        for _, read in by_type.get(type(stored), readers):
            with suppress(*values.MALFORMED):
                return read(stored)
        raise Misfit(f"is {type(stored).__name__}, which does not fit {annotation}")

    # If the options are all plain and different, a value of one's own type can be read as nothing else.
    plain = {
        option.wire: option.write
        for option in options
        if _is_open(option) and option.kind.name in SCALARS and option.build is None
    }

    def write(value: Any) -> Any:
        if len(plain) == len(options) and (write_plain := plain.get(type(value))):
            return values.packable(write_plain(value))
        inner = None
        for option, _ in by_type.get(type(values.as_declared(value)), readers):
            try:
                stored = untyped(option.kind, option.write(value))
            except Misfit as misfit:
                inner = inner or (misfit if misfit.path else None)
                continue
            if tag and option.kind.name == "class":
                return _without_hint(stored, tag)
            # A single value may have been converted, or may be read as an earlier option.
            is_single = option.kind.name in SCALARS or option.kind.name == "any"
            if not is_single or _is_same(build(values.unpack(values.encode_packable(stored))), value):
                return stored
        raise inner or Misfit(f"does not fit its annotation, {annotation}, with a value of type {type(value).__name__}")

    names = [option.kind.name for option in options]
    direct = len(set(names)) == len(names) and all(one.direct and one.kind.name in _AS_IN_MSGPACK for one in options)
    nullable = any(form.nullable for form in forms)
    return Form(kind, Any, write, build, direct=direct, nullable=nullable, options=tuple(options))


def _is_open(option: Form) -> bool:
    return option.kind.choices is None and option.kind.name != "any"


def _overlap(one: Form, other: Form) -> bool:
    """Whether a value of one may be stored just as a different value of the other."""
    if not (_is_open(one) and _is_open(other)) or _STORED_TYPES[one.kind.name] is not _STORED_TYPES[other.kind.name]:
        return False
    if one.kind.name in SCALARS and one.build is None and other.build is None:  # such as EmailStr and str
        return False
    return {getattr(option.build, "__name__", "")[:4] for option in (one, other)} != {"IPv4", "IPv6"}


def _tag_of(classes: Sequence[Kind]) -> str | None:
    """The first field that has choices in each of the classes, and no choice in two."""
    for name in sorted(field.name for kind in classes[:1] for field in kind.fields):
        fields = [field for kind in classes for field in kind.fields if field.name == name]
        choices = [choice for field in fields for choice in field.kind.choices or ()]
        all_choose = all(field.kind.choices and not field.kind.optional for field in fields)
        if len(fields) == len(classes) > 1 and all_choose and len(set(choices)) == len(choices):
            return name
    return None


def _without_hint(stored: dict[str, Any], tag: str) -> dict[str, Any]:
    """Drop the tag's hint. The tag always counts as set, so most values need no hints."""
    if hints := {name: hint for name, hint in stored.pop(HINTS, {}).items() if name != tag}:
        stored[HINTS] = hints
    return stored


def _is_same(back: Any, value: Any) -> bool:
    return bool(back == value or back != back) or type(back) is type(value) is SCALARS["datetime"]
