"""The form of a class, from the forms of its fields.

An instance is stored as a map of its fields. What their values do not show goes into the map's hints: that a `Sequence`
was a tuple, and whether a pydantic field was set. Without a hint, a field counts as set unless it has its default.
"""

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from types import MemberDescriptorType
from typing import Any

import msgspec
from msgspec import NODEFAULT, UNSET

from space.wire.codec import values
from space.wire.codec.conform import Conformer, Leniency, conformer, unknown_field, untyped
from space.wire.codec.schema import HINTS, Field, Kind, attribute
from space.wire.codec.values import Misfit
from space_client.entries.classes import ClassView, Member, is_pydantic_model
from space_client.entries.containers import recast
from space_client.entries.form import Build, Form, optional, same
from space_client.entries.hooks import Deriver, sets_other_attributes
from space_client.entries.scalars import choice_form

SET, NOT_SET, TUPLE = 1, 2, 4
"""The bits of a hint. They are stored. `TUPLE << depth` is for the `Sequence`s at that depth of the field."""

_CONSTANT_FACTORIES = (list, dict, set, tuple, bool, int, float, str, bytes)


@dataclass
class _Column:
    """A member of a class, with its form and its field in the schema."""

    member: Member
    form: Form
    field: Field
    default: Any = NODEFAULT
    """For a pydantic model's member: its default as it is declared, and then as it is read back."""
    read_default: Any = NODEFAULT

    @cached_property
    def default_values(self) -> tuple[Any, ...]:
        """The values that count as the member's default. NaN does not, since a reader could not tell."""
        both = (self.default,) if self.default == self.read_default else (self.default, self.read_default)
        return tuple(value for value in both if value == value)


def class_form(cls: type, view: ClassView, forms: Sequence[Form], where: str, depth: int, tagged: bool) -> Form:
    """The form of a class. With `tagged`, a Struct's tag is stored as a field."""
    model = is_pydantic_model(cls)
    columns = [_column(member, form, where, depth, model) for member, form in zip(view.members, forms)]
    fields = [column.field for column in columns]
    specs: list[Any] = []
    for column in columns:
        name, default = column.field.name, NODEFAULT if column.field.default is None else UNSET
        specs.append((attribute(name), column.form.wire, msgspec.field(name=name, default=default)))
    specs.append(("hints", dict[str, int] | None, msgspec.field(name=HINTS, default=None)))
    tag: dict[str, Any] = {}
    config = getattr(cls, "__struct_config__", None)
    if tagged and config is not None and config.tag is not None:
        tag = {config.tag_field: config.tag}
        fields.insert(0, Field(config.tag_field, choice_form([config.tag]).kind, values.pack(config.tag)))
    with_hints = _hinter(columns, model)
    members = tuple((member.name, _as_field(form)) for member, form in zip(view.members, forms))
    form = Form(
        Kind("class", fields=tuple(fields)),
        msgspec.defstruct(cls.__name__, specs, kw_only=True, gc=False),
        _writer(cls, columns, with_hints, tag),
        _builder(view, columns, model),
        direct=view.direct and all(form.direct for form in forms),
        members=members,
        with_hints=with_hints,
    )
    names = [member.name for member in view.members]
    if hooks := [hook for hook in view.hooks if sets_other_attributes(cls, hook, names)]:
        deriver, build = Deriver(hooks, names), form.build or same
        form = _with_check(form, deriver.check)
        form = replace(form, build=lambda record: deriver.instance(lambda: build(deepcopy(record))))
    if defaults := _private_defaults(cls):
        form = _with_check(form, partial(_check_private_attributes, defaults))
    if not model and any(_has_setter(cls, name) for name in names):
        form = _with_check(form, partial(_check_setters, form.write))
    return form


def _column(member: Member, form: Form, where: str, depth: int, model: bool) -> _Column:
    default = _encoded_default(member, form, f"{where}.{member.name}", depth)
    column = _Column(member, form, Field(member.name, form.kind, default))
    if default is None and (member.factory or member.default is UNSET):
        # The space cannot run a factory, so such a field is null in the entries of a version that lacks it.
        if not form.nullable:
            build = form.build or same
            column.form = replace(optional(form), write=form.write, build=lambda v: UNSET if v is None else build(v))
        varies = member.factory is not None and not (member.from_fields or form.nullable)
        column.field = Field(member.name, column.form.kind, values.NIL, factory=varies)
    elif default is not None and model:
        column.default = member.factory() if member.factory else member.default
        column.read_default = column.default
        with suppress(*values.MALFORMED):  # A default that is not of the field's type is refused at a write.
            column.read_default = form.reader(Leniency(text=True, partial=True, factories=True))(values.unpack(default))
    return column


def _encoded_default(member: Member, form: Form, where: str, depth: int) -> bytes | None:
    """The member's default, encoded, or None unless it has one that is the same each time."""
    kind = form.kind
    conform = conformer(kind, Leniency(keep_ints=True, ignore_unknown=True, factories=True), depth)  # without hints

    def encoded(value: Any) -> bytes:
        try:
            packable = untyped(kind, form.write(value))
        except Misfit:  # A default need only stand for a value, as text does for a URL.
            packable = values.packable(value, depth, values.with_tags)
        return values.encode_packable(conform(values.unpack(values.encode_packable(packable))))

    if member.factory is not None:
        # A factory of single values may count or read a clock, so it is not even tried.
        if kind.name not in ("list", "tuple", "dict", "class") and member.factory not in _CONSTANT_FACTORIES:
            return None
        try:
            first, second = (encoded(member.factory()) for _ in range(2))
        except Exception:  # The factory needs arguments or a context, which the class will give it.
            return None
        return first if first == second else None
    try:
        return None if member.default is NODEFAULT or member.default is UNSET else encoded(member.default)
    except Misfit as misfit:
        raise misfit.error(f"the default of {where}") from None


def _sequences(columns: list[_Column]) -> list[tuple[str, int]]:
    return [(column.member.name, depth) for column in columns for depth in column.form.sequence_depths]


def _hinter(columns: list[_Column], model: bool) -> Callable[[Any], dict[str, Any]] | None:
    sequences = _sequences(columns)
    defaulted = [(each.member.name, each.default_values) for each in columns if model and each.field.default]
    if not sequences and not defaulted:
        return None

    def with_hints(instance: Any) -> dict[str, Any]:
        fields: dict[str, Any] = instance.__dict__ if model else values.with_classes(instance)
        hints = {}
        if defaulted:
            were_set = instance.__pydantic_fields_set__
            for name, default_values in defaulted:
                if fields.get(name) in default_values:
                    if name in were_set:
                        hints[name] = SET
                elif name not in were_set:
                    hints[name] = NOT_SET
        for name, depth in sequences:
            if _has_tuples(fields.get(name), depth, name):
                hints[name] = hints.get(name, 0) | TUPLE << depth
        return fields | {HINTS: hints} if hints else fields

    return with_hints


def _has_tuples(value: Any, depth: int, name: str) -> bool:
    if depth == 0:
        return isinstance(value, tuple)
    if recast(value, depth, list) == value:
        return False
    if recast(value, depth, tuple) != value:
        raise Misfit("mixes lists and tuples, which would all come back as lists; use one of them", f".{name}")
    return True


def _writer(
    cls: type, columns: list[_Column], with_hints: Callable[[Any], dict[str, Any]] | None, tag: dict[str, Any]
) -> Conformer:
    names = dict.fromkeys(column.member.name for column in columns).keys()
    parts = [(column.member.name, _as_field(column.form).write, column.member.default is UNSET) for column in columns]
    is_dict = issubclass(cls, dict)
    # pydantic does not validate a default, so a field that is not set may hold text in place of a URL.
    unvalidated = {column.member.name: column for column in columns if column.default != column.read_default}

    def write(value: Any) -> dict[str, Any]:
        if type(value) is not cls or is_dict:
            given = value if isinstance(value, dict) else values.fields_of(value)
            if not (isinstance(value, dict) if is_dict else _is_same_class(type(value), cls)):
                raise Misfit(
                    f"must be {cls.__name__}, not {type(value).__name__}, or it would come back as another class; "
                    "convert the value, or declare a union of tagged classes"
                )
            if given and not given.keys() <= names:
                raise unknown_field(next(name for name in given if name not in names), names)
        stored = tag.copy()
        try:
            for name, write_field, may_be_absent in parts:
                item = value.get(name, UNSET) if is_dict else getattr(value, name, UNSET)
                column = unvalidated.get(name)
                if column and name not in value.__pydantic_fields_set__ and item == column.default:
                    item = column.read_default
                if item is not UNSET:
                    stored[name] = write_field(item)
                elif not may_be_absent:
                    raise Misfit("has no value; set it before writing")
        except Misfit as misfit:
            raise misfit.inside(f".{name}") from None
        if with_hints and (hints := with_hints(value).get(HINTS)):
            stored[HINTS] = hints
        return stored

    return write


def _as_field(form: Form) -> Form:
    """In a field, a `Sequence` takes a tuple too, since a hint can say that it was one."""

    def write(value: Any) -> Any:
        for depth in form.sequence_depths:
            value = recast(value, depth, list)
        return form.write(value)

    return replace(form, write=write) if form.sequence_depths else form


def _is_same_class(one: type, other: type) -> bool:
    """Whether two classes are the same, reloaded copies, or one generic model with different arguments."""
    places = set()
    for cls in (one, other):
        cls = getattr(cls, "__pydantic_generic_metadata__", {}).get("origin") or cls
        places.add((cls.__module__, cls.__qualname__))
    return len(places) == 1


def _builder(view: ClassView, columns: list[_Column], model: bool) -> Build:
    names = [column.member.name for column in columns]
    built_or_absent = [
        (column.member.name, column.form.build) for column in columns if column.form.build or column.field.default
    ]
    defaulted = [(column.member.name, column) for column in columns if model and column.field.default]
    sequences = _sequences(columns)
    restore, astuple = view.restore, msgspec.structs.astuple

    def build(record: Any) -> Any:
        given, hints = dict(zip(names, astuple(record))), record.hints or {}
        for name, build_field in built_or_absent:
            if (value := given[name]) is not UNSET and build_field is not None:
                value = given[name] = build_field(value)
            if value is UNSET:
                del given[name]
        for name, depth in sequences:
            if name in given and hints.get(name, 0) & TUPLE << depth:
                given[name] = recast(given[name], depth, tuple)
        if not defaulted:
            return restore(given)
        not_set = []
        for name, column in defaulted:
            if name in given and not (hint := hints.get(name, 0)) & SET:
                if hint & NOT_SET:
                    not_set.append(name)
                elif given[name] in column.default_values:
                    not_set.append(name)
                    if column.default != column.read_default:
                        del given[name]
        instance = restore(given)
        instance.__pydantic_fields_set__.difference_update(not_set)
        return instance

    return build


def _with_check(form: Form, check: Callable[[Any, Callable[[], Any]], None]) -> Form:
    """Have each write call `check` with the instance, and with a function that reads it back. It raises `Misfit`."""
    read_back = form.read_back()

    def write(value: Any) -> Any:
        stored = form.write(value)
        check(value, lambda: read_back(stored))
        return stored

    return replace(form, write=write, direct=False, needs_write=True)


def _private_defaults(cls: type) -> dict[str, Any]:
    """The defaults of a pydantic model's private attributes, except those that may vary, such as a lock."""
    defaults = {}
    for name, private in getattr(cls, "__private_attributes__", {}).items():
        if private.default_factory is None or private.default_factory in _CONSTANT_FACTORIES:
            defaults[name] = private.default_factory() if private.default_factory else private.default
    return defaults


def _check_private_attributes(defaults: dict[str, Any], written: Any, read_back: Callable[[], Any]) -> None:
    """pydantic compares private attributes, so one that would fall back to its default is refused."""

    def changed(model: Any) -> set[str]:
        private = model.__pydantic_private__ or {}
        return {name for name, default in defaults.items() if not _equal(private.get(name, default), default)}

    if (names := changed(written)) and (lost := names - changed(read_back())):
        raise Misfit(
            "is private, so it is not stored, and would come back as its default; "
            "make it a field, or reset it before the write",
            f".{min(lost)}",
        )


def _equal(one: Any, other: Any) -> bool:
    with suppress(Exception):  # An array has no truth value.
        return one is other or bool(one == other)
    return False


def _has_setter(cls: type, name: str) -> bool:
    found = inspect.getattr_static(cls, name, None)
    return hasattr(found, "__set__") and not isinstance(found, MemberDescriptorType)


def _check_setters(write: Conformer, written: Any, read_back: Callable[[], Any]) -> None:
    """A field's property or descriptor is the only way to set it, so that must give the value back."""
    with suppress(Exception):  # a setter may raise anything
        if values.encode_packable(write(read_back())) == values.encode_packable(write(written)):
            return
    raise Misfit(
        f"would change when it is read, since a property or descriptor of {type(written).__name__} converts its value "
        "again; convert it in __post_init__"
    )
