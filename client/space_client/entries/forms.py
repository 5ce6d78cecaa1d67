"""Finds an annotation's form: the kind that the space stores, and how a value of it is written and read back."""

import typing
from collections import Counter
from dataclasses import dataclass, field, replace
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union

from msgspec import Meta, UnsetType, ValidationError, msgpack
from typing_extensions import is_typeddict

from space.wire import limits
from space.wire.codec import values
from space.wire.codec.text_types import library_name
from space.wire.codec.values import Misfit
from space.wire.errors import SchemaError
from space_client.entries.annotations import LocalNames, local_scope
from space_client.entries.checks import has_checks
from space_client.entries.classes import is_entry_class, is_named_tuple, view_of
from space_client.entries.containers import DICTS, LISTS, dict_form, list_form, tuple_form
from space_client.entries.form import Form, optional, same, untyped_form
from space_client.entries.instances import class_form
from space_client.entries.scalars import choice_form, scalar_form
from space_client.entries.unions import union_form

_SECRETS = {"pydantic.SecretStr": str, "pydantic.SecretBytes": bytes}


@dataclass(frozen=True)
class FormFinder:
    """Finds the form of an annotation. `where` names its place in the type, as in "Order.ship"."""

    where: str
    tagged: bool = False
    """A Struct's tag is stored, as it is in a union or a result."""
    enum_values: bool = False
    """The enclosing model has pydantic's `use_enum_values`."""
    scope: LocalNames | None = None
    enclosing: tuple[Any, ...] = ()
    bindings: dict[Any, Form] | None = None
    depth: int = 0
    checked: set[Any] = field(default_factory=set)
    """Collects the classes that have validators, and the constraints, of all the forms found from here."""

    def form(self, annotation: Any) -> Form:
        if self.depth > limits.SCHEMA_DEPTH:
            raise SchemaError(f"{self.where} is declared more than {limits.SCHEMA_DEPTH} levels deep; flatten it")
        origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
        if annotation is Any or annotation is object:
            return untyped_form(self.depth)
        if annotation is None or annotation is NoneType:
            return choice_form([None])
        if isinstance(annotation, typing.TypeVar):
            return (self.bindings or {}).get(annotation) or self._stored_untyped(annotation.__bound__ or Any)
        if isinstance(annotation, typing.NewType):
            return self.form(annotation.__supertype__)
        if annotation is typing.LiteralString:
            return self.form(str)
        if type(origin).__name__ == "TypeAliasType":
            return self._alias(origin, arguments)
        if origin is typing.Final:
            return self.form(arguments[0] if arguments else Any)
        if origin is Annotated:
            return self._constrained(self.form(arguments[0]), [meta for meta in arguments if isinstance(meta, Meta)])
        if origin is Union or origin is UnionType:
            return self._union(annotation, arguments)
        if origin is Literal:
            return choice_form(arguments)
        if isinstance(origin, type) and (form := self._of_class(annotation, origin, arguments)):
            return form
        raise SchemaError(
            f"{self.where} is declared as {getattr(annotation, '__name__', annotation)}, which cannot be stored; use "
            "bool, int, float, str, bytes, datetime, date, time, timedelta, Decimal, UUID, Path, an enum, a Literal, "
            "or a list, set, tuple, dict or dataclass of those"
        )

    def _of_class(self, annotation: Any, cls: type, arguments: tuple[Any, ...]) -> Form | None:
        if form := scalar_form(cls, self.enum_values):
            return form
        inner = replace(self, depth=self.depth + 1)
        first = arguments[0] if arguments else Any
        if cls in LISTS or arguments[-1:] == (...,) or annotation in (tuple, typing.Tuple):  # noqa: UP006
            return list_form(cls, inner.form(first)) if cls in LISTS or cls is tuple else None
        if cls is tuple:
            return tuple_form(list(map(inner.form, arguments)))
        if cls in DICTS:
            item = int if cls is Counter else arguments[1] if arguments else Any
            return dict_form(cls, inner.form(first), inner.form(item))
        if values.is_secret(cls):
            return _secret(cls, self.form(_SECRETS.get(library_name(cls), first)))
        if library_name(cls) == "pydantic.Json":
            return replace(self.form(Any), direct=False)
        if is_entry_class(cls) or is_typeddict(cls) or is_named_tuple(cls):
            return self._class(cls, arguments)
        return None

    def _alias(self, alias: Any, arguments: tuple[Any, ...]) -> Form:
        if _refers_to(alias.__value__, alias):  # such as pydantic's JsonValue
            return replace(self.form(Any), direct=False)
        bindings = dict(zip(alias.__type_params__, map(self.form, arguments)))
        return replace(self, bindings=bindings, depth=self.depth + 1).form(alias.__value__)

    def _constrained(self, form: Form, constraints: list[Meta]) -> Form:
        """Add constraints, which are checked at the write alone, so that an entry stays readable if they tighten."""
        if not constraints:
            return form
        self.checked.add(Meta)
        try:
            check = msgpack.Decoder(Annotated[(form.wire, *constraints)], ext_hook=values.ext_hook).decode
        except TypeError as error:
            raise SchemaError(f"{self.where} cannot have this constraint: {error}") from None

        def write(value: Any) -> Any:
            stored = form.write(value)
            try:
                check(values.encode_packable(stored))
            except ValidationError as error:
                raise Misfit(f"does not fit its annotation: {error}") from None
            return stored

        return replace(form, write=write, guard=None)

    def _union(self, annotation: Any, arguments: tuple[Any, ...]) -> Form:
        present = [argument for argument in arguments if argument not in (NoneType, UnsetType)]
        if len(present) == 1:
            form = self.form(present[0])
        elif all(typing.get_origin(argument) is Literal for argument in present):
            form = choice_form([choice for argument in present for choice in typing.get_args(argument)])
        else:
            forms = list(map(replace(self, tagged=True).form, present))
            has_untyped = any(form.kind.name == "any" and form.build is None for form in forms)
            form = self.form(Any) if has_untyped else union_form(forms, self.where, annotation)
        return optional(form) if NoneType in arguments else form

    def _stored_untyped(self, annotation: Any) -> Form:
        """The form of a type variable that has no argument at this place. Its field is an `Any` in the schema."""
        form = self.form(annotation)
        return form if form.kind.name == "any" else replace(union_form([form], self.where, annotation), direct=False)

    def _class(self, cls: type, arguments: tuple[Any, ...]) -> Form:
        if cls in self.enclosing:
            raise SchemaError(f"{self.where} makes {cls.__name__} contain itself; refer to other entries by their id")
        scope = (self.scope or {}) | local_scope(cls)
        view = view_of(cls, scope)
        if has_checks(cls):
            self.checked.add(cls)
        bindings = dict(zip(getattr(cls, "__parameters__", ()), map(self.form, arguments)))
        inner = replace(self, scope=scope, enclosing=(*self.enclosing, cls), bindings=bindings, depth=self.depth + 1)
        if view.config is not None:
            inner = replace(inner, enum_values=view.config.get("use_enum_values", False))
        for base in (base for ancestor in cls.__mro__ for base in vars(ancestor).get("__orig_bases__", ())):
            for parameter, given in zip(getattr(typing.get_origin(base), "__parameters__", ()), typing.get_args(base)):
                bindings.setdefault(parameter, inner._stored_untyped(given))
        forms = [replace(inner, where=f"{self.where}.{member.name}").form(member.annotation) for member in view.members]
        if is_named_tuple(cls):
            return tuple_form(forms, cls)
        return class_form(cls, view, forms, self.where, inner.depth, self.tagged)


def _refers_to(annotation: Any, alias: Any) -> bool:
    name = getattr(annotation, "__forward_arg__", annotation)
    if alias in (annotation, typing.get_origin(annotation)) or (isinstance(name, str) and alias.__name__ in name):
        return True
    arguments = () if typing.get_origin(annotation) is Literal else typing.get_args(annotation)
    return any(_refers_to(argument, alias) for argument in arguments)


def _secret(cls: type, inner: Form) -> Form:
    def write(value: Any) -> Any:
        if not isinstance(value, cls):
            raise Misfit(f"must be {cls.__name__}, not {type(value).__name__}; convert the value")
        return inner.write(value.get_secret_value())  # type: ignore[attr-defined]

    build = inner.build or same
    return Form(inner.kind, inner.wire, write, lambda stored: cls(build(stored)))
