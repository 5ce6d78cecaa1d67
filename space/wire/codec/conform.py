"""Checks Python values against kinds, and gives the form in which a row holds them. Errors name the place and fix."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date, datetime, timedelta
from decimal import Decimal
from difflib import get_close_matches
from typing import Any, NamedTuple
from uuid import UUID

from msgspec import Raw, ValidationError, convert

from space.wire import limits
from space.wire.codec import values
from space.wire.codec.schema import HINTS, Field, Kind, as_written, map_parts, variants_by_tag
from space.wire.codec.values import Misfit, clip, simplified
from space.wire.errors import SchemaError, TooLarge

Conformer = Callable[[Any], Any]
"""Checks a value and gives the form that `values.encode_packable` takes, or raises `Misfit`."""

SCALARS: dict[str, type] = {
    "bool": bool, "int": int, "float": float, "str": str, "bytes": bytes, "datetime": datetime, "date": date,
    "timedelta": timedelta, "decimal": Decimal, "uuid": UUID,
}  # fmt: skip
_CHECKS: dict[str, Conformer] = {
    "int": values.checked_int,
    "datetime": values.checked_datetime,
    "decimal": values.checked_decimal,
}
_TEXT_FORMS = {
    "bytes": "base64", "datetime": "2027-01-02T09:30:00Z", "date": "2027-01-02", "timedelta": "PT90S",
    "decimal": "12.50", "uuid": "12345678-1234-5678-1234-567812345678",
}  # fmt: skip


class Leniency(NamedTuple):
    """What a conformer accepts beyond values of exactly the declared kind."""

    text: bool = False
    """Text takes the type of its field, for callers that have only JSON's types."""
    keep_ints: bool = False
    """An int in a float field stays one, so that a class from before the field was widened can still read it."""
    partial: bool = False
    """A field that has a default may stay absent, and hints are kept."""
    ignore_unknown: bool = False
    """A field that the kind lacks is left out, not refused."""
    factories: bool = False
    """A class will read the value at once, so a field may be left to its factory."""


def describe(kind: Kind) -> str:
    """A kind as an annotation would spell it."""
    if kind.items:
        text = f"{kind.name}[{', '.join(map(describe, kind.items))}]"
    else:
        text = SCALARS[kind.name].__name__ if kind.name in SCALARS else kind.name
    return clip(text, 200) + (" | None" if kind.optional else "")


def suggestion(name: object, known: Iterable[str]) -> str:
    names = list(known)
    nearest = get_close_matches(clip(str(name), limits.NAME_CHARS), names, n=1)
    return f"did you mean {nearest[0]!r}?" if nearest else f"the fields are: {clip(', '.join(names), 300)}"


def conformer(kind: Kind, leniency: Leniency, depth: int = 0) -> Conformer:
    if kind.variants:
        return _variants(kind, leniency, depth)
    if kind.name == "any":
        return lambda value: values.packable(value, depth)
    if kind.name in SCALARS:
        return _scalar(kind, leniency)
    if kind.name in ("list", "tuple"):
        conform = sequence_conformer(kind, [conformer(item, leniency, depth + 1) for item in kind.items])
    else:
        conform = (_class if kind.name == "class" else _dict)(kind, leniency, depth + 1)
    return (lambda value: None if value is None else conform(value)) if kind.optional else conform


def encode_row(type_name: str, conform: Conformer, value: Any) -> bytes:
    try:
        row = values.encode_packable(conform(value))
    except Misfit as misfit:
        raise misfit.error(type_name) from None
    except UnicodeEncodeError:
        raise SchemaError(f"{type_name}{_field_with_surrogate(conform(value))} {values.NOT_UNICODE}") from None
    if len(row) > limits.ENTRY_BYTES:
        raise too_large(type_name, row)
    return row


def too_large(type_name: str, row: bytes) -> TooLarge:
    return TooLarge(
        f"an entry of {type_name} is {len(row):,} bytes, over the limit of {limits.ENTRY_BYTES // limits.MIB} MiB; "
        "keep the payload elsewhere and store a reference to it"
    )


def _field_with_surrogate(fields: Any) -> str:
    for name, value in fields.items() if isinstance(fields, dict) else ():
        try:
            values.encode_packable(value)
        except UnicodeEncodeError:
            return f".{name}"
    return ""


def wrong_type(kind: Kind, value: Any) -> Misfit:
    if value is None:
        return Misfit(f"must be {describe(kind)}, not None; give it a value, or declare it optional")
    return Misfit(f"must be {describe(kind)}, not {type(value).__name__}; convert the value, or declare another type")


def _scalar(kind: Kind, leniency: Leniency) -> Conformer:
    cls = SCALARS[kind.name]
    check = _CHECKS.get(kind.name)
    choices = None if kind.choices is None else frozenset(kind.choices)

    def conform(value: Any) -> Any:
        if type(value) is not cls:
            value = simplified(value)
            if value is None and kind.optional:
                return None
            if type(value) is int and cls is float and leniency.keep_ints:
                return values.checked_int(value)
            if type(value) is not cls:
                value = _coerced(kind, value, leniency)
        if choices is not None and value not in choices:
            allowed = clip(", ".join(map(repr, kind.choices or ())), 300)
            raise Misfit(f"cannot be {clip(repr(check(value) if check else value))}; use one of {allowed}")
        return check(value) if check else value

    return conform


def _coerced(kind: Kind, value: Any, leniency: Leniency) -> Any:
    given = type(value)
    try:
        if given is int and kind.name == "float" and float(value) != value:
            raise Misfit("is an int with more digits than a float holds; round it with float(), or declare it int")
        if given is int and kind.name in ("float", "decimal"):
            return SCALARS[kind.name](value)
        if leniency.text and given is float and kind.name == "decimal":
            return Decimal(repr(value))
        if leniency.text and given in (int, float) and kind.name == "timedelta":
            return timedelta(seconds=value)
    except (OverflowError, ValueError):
        raise Misfit(f"is out of the range of {describe(kind)}; use a smaller number") from None
    if leniency.text and given is str and kind.name in _TEXT_FORMS:
        try:
            return convert(value, SCALARS[kind.name])
        except (ValidationError, ValueError):
            form = _TEXT_FORMS[kind.name]
            raise Misfit(f"must be {describe(kind)}, and {clip(value)!r} is not; write it as {form}") from None
    raise wrong_type(kind, value)


def sequence_conformer(kind: Kind, parts: Sequence[Conformer]) -> Conformer:
    """The conformer of a list or a tuple, from those of its kind's items."""
    fixed = kind.name == "tuple"

    def conform(value: Any) -> tuple[Any, ...]:
        if not isinstance(value, list | tuple):
            raise wrong_type(kind, value)
        if fixed and len(value) != len(parts):
            raise Misfit(f"must be {describe(kind)}, so give it {len(parts)} items, not {len(value)}")
        result: list[Any] = []
        try:
            for item in value:
                result.append(parts[len(result) if fixed else 0](item))
        except Misfit as misfit:
            raise misfit.inside(f"[{len(result)}]") from None
        return tuple(result)

    return conform


def _dict(kind: Kind, leniency: Leniency, depth: int) -> Conformer:
    conform_key, conform_item = (conformer(item, leniency, depth) for item in kind.items)
    if kind.items[0].name == "any":
        conform_key = lambda key: values.packable_key(key, depth)  # noqa: E731
    # JSON's keys are always text.
    key_from_text = leniency.text and kind.items[0].name in ("int", "float", "bool")

    def parsed(key: Any) -> Any:
        try:
            return convert(key, SCALARS[kind.items[0].name], strict=False) if type(key) is str else key
        except (ValidationError, ValueError):
            raise wrong_type(kind.items[0], key) from None

    return dict_conformer(kind, (lambda key: conform_key(parsed(key))) if key_from_text else conform_key, conform_item)


def dict_conformer(kind: Kind, conform_key: Conformer, conform_item: Conformer) -> Conformer:
    def conform(value: Any) -> dict[Any, Any]:
        if not isinstance(value, dict | Mapping):
            raise wrong_type(kind, value)
        result = {}
        try:
            for key, item in value.items():
                result[conform_key(key)] = conform_item(item)
        except Misfit as misfit:
            raise misfit.inside(values.key_step(key)) from None
        return result

    return conform


def _class(kind: Kind, leniency: Leniency, depth: int) -> Conformer:
    fields = kind.fields if leniency.factories else map(as_written, kind.fields)
    parts = [(field.name, conformer(field.kind, leniency, depth), field) for field in fields]
    names = [field.name for field in kind.fields]
    known = {*names, HINTS} if leniency.partial else set(names)

    def conform(value: Any) -> dict[str, Any]:
        given = value if isinstance(value, dict) else values.fields_of(value)
        if given is None:
            raise wrong_type(kind, value)
        if not given.keys() <= known and not leniency.ignore_unknown:
            raise unknown_field(next(name for name in given if name not in known), names)
        result = {}
        try:
            for name, conform_field, field in parts:
                if name in given:
                    result[name] = conform_field(given[name])
                elif field.default is None or not leniency.partial:
                    result[name] = _default(field)
        except Misfit as misfit:
            raise misfit.inside(f".{name}") from None
        if leniency.partial and HINTS in given:
            result[HINTS] = values.packable(given[HINTS], depth)
        return result

    return conform


def unknown_field(name: object, names: Iterable[str]) -> Misfit:
    return Misfit(f"has no field {clip(repr(name))}; {suggestion(name, names)}")


def _variants(kind: Kind, leniency: Leniency, depth: int) -> Conformer:
    """The conformer of a union with classes. A dict must be one of them, and other values are left to the reader."""
    partial = leniency._replace(partial=True)
    by_tag = {tag: (variant, _class(variant, partial, depth + 1)) for tag, variant in variants_by_tag(kind).items()}

    def implied_tag(given: dict[str, Any]) -> Any:
        """Outside a union, a tagged Struct has no tag among its fields."""
        names = {*given, kind.tag}
        tags = [tag for tag, (variant, _) in by_tag.items() if names == {field.name for field in variant.fields}]
        return tags[0] if len(tags) == 1 else None

    def conform(value: Any) -> Any:
        if not isinstance(value, dict):
            return values.packable(value, depth)
        tag = simplified(value[kind.tag]) if kind.tag in value else implied_tag(value)
        if not isinstance(tag, str | int) or tag not in by_tag:
            raise Misfit(f"needs the field {kind.tag!r}, with one of {clip(', '.join(map(repr, by_tag)), 300)}")
        variant, conform_variant = by_tag[tag]
        return untyped(variant, conform_variant(value | {kind.tag: tag}))

    return conform


def untyped(kind: Kind, conformed: Any) -> Any:
    """What a partial conformer gave, as an `Any` field holds it, so that each value keeps its type without the kind."""
    if conformed is None or kind.name == "any":
        return conformed
    if kind.name in SCALARS:
        return values.packable(conformed)
    parts = map_parts(untyped, kind, conformed)
    return values.packable_tuple(parts) if kind.name == "tuple" else parts


def default_guard(type_name: str, kind: Kind) -> Callable[[Any, int], int] | None:
    """A function that adds the defaults of nested classes to an entry's size, and refuses the entry if too large.

    The entry's own defaults come once each, and so are bounded by the size of a schema.
    """
    meter = default_meter(kind)
    if meter is None or not any(default_meter(field.kind) for field in kind.fields):
        return None

    def guard(fields: Any, size: int) -> int:
        if (size := size + meter(fields)) > limits.ENTRY_BYTES:
            most = limits.ENTRY_BYTES // limits.MIB
            raise TooLarge(f"with its defaults filled in, an entry of {type_name} is more than {most} MiB")
        return size

    return guard


def default_size(field: Field, meter: Callable[[Any], int] | None) -> int:
    """The bytes that a field's default adds, with nested defaults, which the `default_meter` of its kind measures."""
    default = field.default or values.NIL
    nested = meter(values.unpack(default, f"the default of {field.name}")) if meter else 0
    return len(field.name) + len(default) + nested


def default_bytes(kind: Kind) -> int:
    """The size of all the defaults in a kind, which is the most that they can add to any class in it."""
    own = sum(default_size(field, default_meter(field.kind)) for field in kind.fields if field.default)
    return own + sum(map(default_bytes, (*kind.items, *(field.kind for field in kind.fields))))


def default_meter(kind: Kind) -> Callable[[Any], int] | None:
    """A function that measures the bytes that defaults would add to a value. None if they can add none."""
    if kind.name == "class":
        inner = {field.name: meter for field in kind.fields if (meter := default_meter(field.kind))}
        costs = {field.name: default_size(field, inner.get(field.name)) for field in kind.fields if field.default}
        total = sum(costs.values())

        def measure(value: Any) -> int:
            if not isinstance(value, dict):
                return 0
            nested = sum(inner[name](item) for name, item in value.items() if name in inner)
            return total + nested - sum(costs.get(name, 0) for name in value)

        return measure if costs or inner else None
    meters = [default_meter(item) for item in kind.items]
    if kind.name == "tuple" and any(meters):
        return lambda value: sum(one(item) for one, item in zip(meters, _items(value)) if one)
    if meters and (last := meters[-1]):
        return lambda value: sum(map(last, _items(value)))
    return None


def _items(value: Any) -> Iterable[Any]:
    return value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()


def _default(field: Field) -> Raw:
    if field.default is None:
        why = ", and the space cannot run its default_factory" if field.factory else " and has no default"
        raise Misfit(f"is missing{why}; give it a value")
    return Raw(field.default)
