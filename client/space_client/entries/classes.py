"""One view of dataclasses, Structs, attrs classes and pydantic models. It imports neither attrs nor pydantic."""

import dataclasses
import inspect
import sys
import typing
from collections.abc import Callable
from dataclasses import MISSING, dataclass
from types import FrameType, ModuleType
from typing import Any

import msgspec
from msgspec import NODEFAULT

from space.wire.errors import SchemaError
from space.wire.values import field_names

SCOPE = "__space_scope__"
"""The attribute under which `@entry` keeps the local names that a class's annotations may use."""

Scope = dict[str, Any]


@dataclass
class Member:
    name: str
    default: Any = NODEFAULT
    factory: Callable[..., Any] | None = None
    annotation: Any = Any


@dataclass
class ClassView:
    members: list[Member]
    construct: Callable[[dict[str, Any]], Any]
    """From the values that a row has. Defaults fill the rest, and the class's own checks run."""
    direct: bool
    """msgspec would decode a row to this class just as `construct` builds it."""


def is_entry_class(cls: type) -> bool:
    """False for the roots of the libraries themselves."""
    return cls.__module__.partition(".")[0] not in ("msgspec", "pydantic") and field_names(cls) is not None


def has_own_fields(cls: type) -> bool:
    """False while a decorator such as `@dataclass` may still be to come."""
    markers = ("__dataclass_fields__", "__attrs_attrs__", "__pydantic_validator__")
    return issubclass(cls, msgspec.Struct) or any(marker in vars(cls) for marker in markers)


def local_scope(cls: type) -> Scope:
    """The types visible in the running functions inside which a class was defined."""
    scope: Scope = {}
    frame: FrameType | None = sys._getframe() if "<locals>" in cls.__qualname__ else None
    while frame is not None:
        if cls.__qualname__.startswith(f"{frame.f_code.co_qualname}.<locals>."):
            scope = _types_in(frame.f_locals) | scope
        frame = frame.f_back
    kept: Scope = vars(cls).get(SCOPE, {})
    return scope | kept


def _types_in(names: typing.Mapping[str, Any]) -> Scope:
    return {
        name: value
        for name, value in names.items()
        if isinstance(value, type | ModuleType)
        or type(value).__module__ == "typing"
        or typing.get_origin(value) is not None
    }


def view_of(cls: type, scope: Scope) -> ClassView:
    if issubclass(cls, msgspec.Struct):
        view = _struct_view(cls)
    elif dataclasses.is_dataclass(cls):
        view = _dataclass_view(cls)
    elif hasattr(cls, "__attrs_attrs__"):
        view = _attrs_view(cls)
    else:
        return _pydantic_view(cls, scope)
    for member in view.members:
        owner = next((base for base in cls.__mro__ if member.name in inspect.get_annotations(base)), None)
        written = member.annotation if owner is None else inspect.get_annotations(owner)[member.name]
        member.annotation = _resolved(owner or cls, member.name, written, scope)
        # msgspec sees only annotations, and resolves them without local names.
        if owner is None or (scope and member.annotation != written):
            view.direct = False
    return view


def _resolved(owner: type, name: str, written: Any, scope: Scope) -> Any:
    holder = type("Holder", (), {"__annotations__": {name: written}})
    module = getattr(sys.modules.get(owner.__module__), "__dict__", {})
    inner = {key: value for key, value in vars(owner).items() if isinstance(value, type)}
    parameters = {parameter.__name__: parameter for parameter in getattr(owner, "__type_params__", ())}
    names = {owner.__name__: owner} | scope | local_scope(owner) | parameters | inner
    try:
        return typing.get_type_hints(holder, module, names, include_extras=True)[name]
    except (NameError, AttributeError) as error:
        raise UnresolvedName(
            f"the annotation of {owner.__name__}.{name} cannot be resolved: {error}; import that name at run time, "
            "or put @entry on a class that is defined inside a function"
        ) from None
    except (TypeError, SyntaxError) as error:
        raise SchemaError(f"the annotation of {owner.__name__}.{name} is not a type: {error}") from None


class UnresolvedName(SchemaError):
    """An annotation names something that is not defined, or not yet."""


def _struct_view(cls: type[msgspec.Struct]) -> ClassView:
    names, defaults, config = cls.__struct_fields__, cls.__struct_defaults__, cls.__struct_config__
    members = [Member(name) for name in names]
    for member, default in zip(reversed(members), reversed(defaults)):
        if type(default).__name__ == "Factory" and type(default).__module__.startswith("msgspec"):
            member.factory = default.factory
        else:
            member.default = default
    reshaped = config.array_like or config.tag is not None or config.forbid_unknown_fields
    return ClassView(members, lambda given: cls(**given), not reshaped and names == cls.__struct_encode_fields__)


def _dataclass_view(cls: Any) -> ClassView:
    members = [
        Member(
            field.name,
            NODEFAULT if field.default is MISSING else field.default,
            None if field.default_factory is MISSING else field.default_factory,
        )
        for field in dataclasses.fields(cls)
    ]
    names = {member.name for member in members}
    for name in inspect.signature(cls.__init__).parameters:
        if name in cls.__dataclass_fields__ and name not in names:
            raise SchemaError(
                f"{cls.__name__}.{name} is an InitVar, which a stored entry cannot supply; make it a field"
            )
    post_init = getattr(cls, "__post_init__", None)

    def construct(given: dict[str, Any]) -> Any:
        instance = _filled(cls, members, given, lambda member, _: member.factory())
        if post_init:
            post_init(instance)
        return instance

    return ClassView(members, construct, True)


def _attrs_view(cls: Any) -> ClassView:
    attr = sys.modules["attr"]
    members = [Member(field.name, annotation=field.type or Any) for field in cls.__attrs_attrs__]
    takes_self = set()
    for member, field in zip(members, cls.__attrs_attrs__):
        if isinstance(field.default, attr.Factory):
            member.factory = field.default.factory
            if field.default.takes_self:
                takes_self.add(member.name)
        elif field.default is not attr.NOTHING:
            member.default = field.default
    post_init = getattr(cls, "__attrs_post_init__", None)

    def fresh(member: Any, instance: Any) -> Any:
        return member.factory(instance) if member.name in takes_self else member.factory()

    def construct(given: dict[str, Any]) -> Any:
        instance = _filled(cls, members, given, fresh)
        attr.validate(instance)
        if post_init:
            post_init(instance)
        return instance

    return ClassView(members, construct, not takes_self)


def _filled(cls: type, members: list[Member], given: dict[str, Any], fresh: Callable[[Any, Any], Any]) -> Any:
    """Skips `__init__`, whose converters have already been applied to the stored values."""
    instance: Any = object.__new__(cls)
    for member in members:
        if member.name in given:
            value = given[member.name]
        else:
            value = fresh(member, instance) if member.factory else member.default
        object.__setattr__(instance, member.name, value)
    return instance


def _pydantic_view(cls: Any, scope: Scope) -> ClassView:
    if cls.model_config.get("extra") == "allow" or cls.__pydantic_root_model__:
        raise SchemaError(
            f"{cls.__name__} is a RootModel or allows extra fields, so its fields are not known; "
            "declare them all, or keep the others in a dict field"
        )
    if not cls.__pydantic_complete__ and not cls.model_rebuild(raise_errors=False, _types_namespace=scope):
        raise UnresolvedName(f"the annotations of {cls.__name__} cannot be resolved; define every type that they name")
    members = [
        Member(name, NODEFAULT if info.is_required() else info.default, info.default_factory, info.annotation)
        for name, info in cls.model_fields.items()
    ]
    return ClassView(members, lambda given: cls.model_validate(given, by_alias=False, by_name=True), False)
