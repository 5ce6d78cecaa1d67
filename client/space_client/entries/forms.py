"""From an annotation to its form: the kind that the space stores, and how a value of it is read back."""

import typing
from collections import abc
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, Flag
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union

import msgspec
from msgspec import UNSET, Meta

from space.wire import limits, values
from space.wire.conform import SCALARS, Leniency, conformer
from space.wire.errors import SchemaError
from space.wire.records import AwareDatetime
from space.wire.schema import Field, Kind
from space_client.entries.classes import Member, Scope, is_entry_class, local_scope, view_of

Build = Callable[[Any], Any]

_SCALAR_NAMES = {cls: name for name, cls in SCALARS.items()}
_GUARDED = {"int": Annotated[int, Meta(ge=limits.INT_MIN, le=limits.INT_MAX)], "datetime": AwareDatetime}
_PYDANTIC_SCALARS = {
    "AwareDatetime": "datetime", "PastDatetime": "datetime", "FutureDatetime": "datetime", "PastDate": "date",
    "FutureDate": "date", "EmailStr": "str",
}  # fmt: skip


@dataclass(frozen=True)
class Form:
    kind: Kind
    wire: Any
    """The type to which msgspec decodes the stored value."""
    build: Build | None = None
    """From that to the user's value, if they differ."""
    guard: Any = None
    """A type with which `msgspec.convert` checks a value for writing. None if only a conformer can."""
    direct: bool = True
    """msgspec reads the user's own annotation correctly."""
    narrower: bool = False
    """The annotation allows less than the kind does."""
    members: "tuple[tuple[str, Form], ...]" = ()


_ANY = Form(Kind("any"), Any)


@dataclass(frozen=True)
class Former:
    """Finds forms at one place in a type."""

    where: str
    writing: bool = False
    """The forms are for checking a write: a factory's field is not optional, and no user's class is built."""
    scope: Scope | None = None
    enclosing: tuple[type, ...] = ()
    bindings: dict[Any, Form] | None = None
    depth: int = 0

    def form(self, annotation: Any) -> Form:
        if self.depth > limits.SCHEMA_DEPTH:
            raise SchemaError(f"{self.where} is declared more than {limits.SCHEMA_DEPTH} levels deep; flatten it")
        origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
        if annotation is Any or annotation is object:
            return _ANY
        if annotation is None or annotation is NoneType:
            return _choice([None])
        if isinstance(annotation, typing.TypeVar):
            return (self.bindings or {}).get(annotation, _ANY)
        if isinstance(annotation, typing.NewType):
            return self.form(annotation.__supertype__)
        if type(annotation).__name__ == "TypeAliasType":
            return replace(self, depth=self.depth + 1).form(annotation.__value__)
        if origin is typing.Final:
            return self.form(arguments[0] if arguments else Any)
        if origin is Annotated:
            return _constrained(self.form(arguments[0]), [meta for meta in arguments if isinstance(meta, Meta)])
        if origin is Union or origin is UnionType:
            return self._union(annotation, arguments)
        if origin is Literal:
            return _choice(arguments)
        if isinstance(origin, type) and (form := self._of_class(annotation, origin, arguments)):
            return form
        raise SchemaError(
            f"{self.where} is declared as {getattr(annotation, '__name__', annotation)}, which cannot be stored; use "
            "bool, int, float, str, bytes, datetime, date, timedelta, Decimal, UUID, an enum, a Literal, "
            "or a list, tuple, dict or dataclass of those"
        )

    def _of_class(self, annotation: Any, cls: type, arguments: tuple[Any, ...]) -> Form | None:
        if cls in _SCALAR_NAMES:
            return _scalar(_SCALAR_NAMES[cls])
        if cls.__module__.startswith("pydantic") and cls.__name__ in _PYDANTIC_SCALARS:
            return replace(_scalar(_PYDANTIC_SCALARS[cls.__name__]), direct=False)
        if issubclass(cls, Flag):
            return Form(Kind("int"), cls, guard=cls, narrower=True)
        if issubclass(cls, Enum) and len(cls):
            form = _choice(list(cls))
            return Form(form.kind, cls, guard=cls) if form.kind.choices else form
        if cls in (list, abc.Sequence, abc.MutableSequence):
            return self._container("list", list, arguments or (Any,))
        if cls in (dict, abc.Mapping, abc.MutableMapping):
            return self._container("dict", dict, arguments or (Any, Any))
        if cls is tuple:
            if arguments[-1:] == (...,) or annotation in (tuple, typing.Tuple):  # noqa: UP006
                return self._container("list", tuple, arguments[:1] or (Any,))
            return self._container("tuple", tuple, arguments)
        return self._record(cls, arguments) if is_entry_class(cls) else None

    def _union(self, annotation: Any, arguments: tuple[Any, ...]) -> Form:
        forms = [self.form(argument) for argument in arguments if argument is not NoneType]
        names = {form.kind.name for form in forms}
        if len(forms) == 1:
            form = forms[0]
        elif any(form is _ANY for form in forms):
            form = _ANY
        elif names <= {"bool", "int", "float", "str"} and len(names) == len(forms) and all(f.guard for f in forms):
            wire = Union[tuple(form.wire for form in forms)]  # type: ignore[valid-type]  # noqa: UP007
            form = Form(Kind("any"), wire, narrower=True)
        elif all(typing.get_origin(argument) is Literal for argument in arguments if argument is not NoneType):
            form = _choice([choice for argument in arguments for choice in typing.get_args(argument)])
        else:
            raise SchemaError(
                f"{self.where} is declared as {annotation}, and a stored value could not say which it is; "
                "use one optional field for each type, or Any"
            )
        return _optional(form) if NoneType in arguments else form

    def _container(self, name: Literal["list", "tuple", "dict"], cls: Any, arguments: Sequence[Any]) -> Form:
        inner = replace(self, depth=self.depth + 1)
        items = [inner.form(argument) for argument in arguments]
        more = (...,) if name == "list" and cls is tuple else ()
        builds = [item.build or _same for item in items]
        build: dict[str, Build] = {
            "list": lambda value: cls(map(builds[0], value)),
            "tuple": lambda value: tuple(each(item) for each, item in zip(builds, value)),
            "dict": lambda value: {builds[0](key): builds[1](item) for key, item in value.items()},
        }
        return Form(
            Kind(name, items=tuple(item.kind for item in items)),
            cls[(*(item.wire for item in items), *more)],
            build[name] if any(item.build for item in items) else None,
            cls[(*(item.guard for item in items), *more)] if all(item.guard for item in items) else None,
            all(item.direct for item in items),
            any(item.narrower for item in items),
        )

    def _record(self, cls: type, arguments: tuple[Any, ...]) -> Form:
        if cls in self.enclosing:
            raise SchemaError(f"{self.where} makes {cls.__name__} contain itself; refer to other entries by their id")
        scope = (self.scope or {}) | local_scope(cls)
        view = view_of(cls, scope)
        bindings = dict(zip(getattr(cls, "__parameters__", ()), map(self.form, arguments)))
        inner = Former(self.where, self.writing, scope, (*self.enclosing, cls), bindings, self.depth + 1)
        fields, specs, builds, members = [], [], [], []
        for member in view.members:
            place = replace(inner, where=f"{self.where}.{member.name}")
            form = place.form(member.annotation)
            members.append((member.name, form))
            default = place._default(member, form.kind)
            if default is None and member.factory and not self.writing:
                default = values.NIL
                form = form if form.kind.optional or form is _ANY else _absent_when_null(form)
            fields.append(Field(member.name, form.kind, default))
            specs.append((member.name, form.wire) if default is None else (member.name, form.wire, UNSET))
            builds.append((member.name, form.build))
        construct = _same if self.writing else view.construct

        def build(record: Any) -> Any:
            given = {}
            for (name, each), value in zip(builds, msgspec.structs.astuple(record)):
                if value is not UNSET and (each is None or (value := each(value)) is not UNSET):
                    given[name] = value
            return construct(given)

        return Form(
            Kind("class", fields=tuple(fields)),
            msgspec.defstruct(cls.__name__, specs, kw_only=True, gc=False),
            build,
            direct=view.direct and all(form.direct for _, form in members),
            narrower=any(form.narrower for _, form in members),
            members=tuple(members),
        )

    def _default(self, member: Member, kind: Kind) -> bytes | None:
        """The encoded default, if the member has one that is the same each time."""
        conform = conformer(kind, Leniency(), self.depth)
        if member.factory is not None:
            # A factory of single values may count or read a clock, so it is not even tried.
            if kind.name not in ("list", "tuple", "dict", "class") and member.factory not in _CONSTANT_FACTORIES:
                return None
            try:
                first, second = (values.encode_packable(conform(member.factory())) for _ in range(2))
            except Exception:  # it needs arguments or a context; the class will call it properly
                return None
            return first if first == second else None
        if member.default is msgspec.NODEFAULT:
            return None
        try:
            return values.encode_packable(conform(member.default))
        except values.Misfit as misfit:
            raise misfit.error(f"the default of {self.where}") from None


_CONSTANT_FACTORIES = (list, dict, tuple, bool, int, float, str, bytes)


def _same(value: Any) -> Any:
    return value


def _scalar(name: Any) -> Form:
    return Form(Kind(name), SCALARS[name], guard=_GUARDED.get(name, SCALARS[name]))


def _constrained(form: Form, constraints: list[Meta]) -> Form:
    return replace(form, wire=Annotated[(form.wire, *constraints)], narrower=True) if constraints else form


def _optional(form: Form) -> Form:
    if form is _ANY:
        return form
    build = form.build
    return replace(
        form,
        kind=msgspec.structs.replace(form.kind, optional=form.kind.name != "any"),
        wire=form.wire | None,
        build=build and (lambda value: None if value is None else build(value)),
        guard=form.guard and form.guard | None,
    )


def _absent_when_null(form: Form) -> Form:
    """The space cannot run a class's factory, so it stores null for such a field when a writer leaves it out."""
    build = form.build or _same
    return replace(_optional(form), build=lambda value: UNSET if value is None else build(value))


def _choice(options: Sequence[Any]) -> Form:
    """The members of an enum, or the values of a Literal."""
    present = [option for option in options if option is not None]
    stored = [values.simplified(option) for option in present]
    types = set(map(type, stored))
    if types not in ({str}, {int}):
        return Form(Kind("any"), Any, _finder(options), direct=False, narrower=True)
    # Sorted, because typing's cache may hand back an equal Literal that was written in another order.
    kind = Kind("str" if types == {str} else "int", choices=tuple(sorted(set(stored))))
    wire: Any = Literal[kind.choices]
    if any(isinstance(option, Enum) for option in present):
        form = Form(kind, wire, _finder(present), direct=False)
    else:
        form = Form(kind, wire, guard=wire)
    return _optional(form) if len(present) < len(options) else form


def _finder(options: Sequence[Any]) -> Build:
    pairs = [(values.simplified(option), option) for option in options]

    def find(value: Any) -> Any:
        for stored, option in pairs:
            if stored == value:
                return option
        raise ValueError(f"{values.clip(repr(value))} is not one of {values.clip(repr(list(options)), 300)}")

    return find
