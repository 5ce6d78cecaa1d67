"""A common view of dataclasses, Structs, attrs classes, pydantic models, TypedDicts and NamedTuples.

An instance is restored from its stored values as it is from a pickle: no `__init__`, converter, validator or
`__post_init__` runs, since the values have been through them already. Neither attrs nor pydantic is imported here.
"""

import dataclasses
import inspect
import sys
import typing
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import MISSING, dataclass, field
from functools import cache, partial
from importlib import import_module
from typing import Any

import msgspec
from msgspec import NODEFAULT, UNSET
from typing_extensions import NotRequired, ReadOnly, Required, is_typeddict  # noqa: UP035

from space.wire.codec.values import field_names
from space.wire.errors import SchemaError
from space_client.entries.annotations import LocalNames, UnresolvedName, own_annotations, resolved
from space_client.entries.hooks import Hook

Restore = Callable[[dict[str, Any]], Any]


@dataclass
class Member:
    """A field of a class. A default of `UNSET` means that the field may be absent."""

    name: str
    default: Any = NODEFAULT
    factory: Callable[..., Any] | None = None
    annotation: Any = Any
    fill: Callable[[Any], Any] | None = None
    """Makes the default for an instance that has the earlier fields, where `default` or `factory` is not enough."""
    from_fields: bool = False
    """The factory works the default out from the other fields."""


@dataclass
class ClassView:
    """What the SDK needs to know of a class, whichever library made it."""

    members: list[Member]
    restore: Restore
    """Makes an instance with exactly the given values. Defaults fill the rest."""
    direct: bool = False
    """msgspec would decode a row to this class just as `restore` builds it."""
    hooks: list[Hook] = field(default_factory=list)
    """The class's own code that runs on each new instance."""
    config: dict[str, Any] | None = None
    """The class's pydantic configuration, if it has one."""


def is_entry_class(cls: type) -> bool:
    """Whether instances can be entries. The libraries' own roots and the SDK's helper classes cannot."""
    ours = cls.__module__ == __name__
    library = cls.__module__.partition(".")[0] in ("msgspec", "pydantic") and "[" not in cls.__name__
    return not ours and not library and field_names(cls) is not None


def is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields")


def is_pydantic_model(cls: type) -> bool:
    return hasattr(cls, "__pydantic_root_model__")


def has_own_fields(cls: type) -> bool:
    """Whether a class's fields are final. They are not while a decorator such as `@dataclass` may be to come."""
    markers = ("__dataclass_fields__", "__attrs_attrs__", "__pydantic_validator__")
    return issubclass(cls, msgspec.Struct) or any(marker in vars(cls) for marker in markers)


def view_of(cls: Any, scope: LocalNames) -> ClassView:
    if is_pydantic_model(cls):
        return _model_view(cls, scope)
    if is_typeddict(cls):
        return _typed_dict_view(cls, scope)
    if issubclass(cls, msgspec.Struct):
        view = _struct_view(cls)
    elif dataclasses.is_dataclass(cls):
        view = _dataclass_view(cls, scope)
    elif is_named_tuple(cls):
        view = ClassView([Member(name) for name in cls._fields], lambda given: tuple.__new__(cls, given.values()))
    else:
        view = _attrs_view(cls)
    annotations = {base: own_annotations(base) for base in cls.__mro__}
    for member in view.members:
        owner = next((base for base, own in annotations.items() if member.name in own), None)
        written = member.annotation if owner is None else annotations[owner][member.name]
        member.annotation = resolved(owner or cls, member.name, written, scope)
        # msgspec sees only annotations, and resolves them without local names.
        if owner is None or (scope and member.annotation != written):
            view.direct = False
    return view


def _method_hooks(cls: type, name: str) -> list[Hook]:
    return [Hook(method, method)] if (method := getattr(cls, name, None)) else []


def _allocator(cls: type) -> Callable[[], Any]:
    """Makes an empty instance, by the nearest `__new__` that is not written in Python."""
    found = (vars(base).get("__new__") for base in cls.__mro__)
    return partial(next(new for new in found if inspect.isbuiltin(new)), cls)


def _restorer(members: list[Member], blank: Callable[[], Any], assign: Any = object.__setattr__) -> Restore:
    def restore(given: dict[str, Any]) -> Any:
        instance = blank()
        for member in members:
            if (name := member.name) in given:
                assign(instance, name, given[name])
            elif member.fill:
                assign(instance, name, member.fill(instance))
            else:
                assign(instance, name, member.factory() if member.factory else member.default)
        return instance

    return restore


def _typed_dict_view(cls: Any, scope: LocalNames) -> ClassView:
    members = []
    for name, written in own_annotations(cls).items():
        annotation, required = resolved(cls, name, written, scope), name in cls.__required_keys__
        # The class itself misses these marks in postponed annotations.
        while (mark := typing.get_origin(annotation)) in (Required, NotRequired, ReadOnly):
            required = required if mark is ReadOnly else mark is Required
            (annotation,) = typing.get_args(annotation)
        members.append(Member(name, NODEFAULT if required else UNSET, annotation=annotation))
    return ClassView(members, dict, config=getattr(cls, "__pydantic_config__", None))


def _struct_view(cls: type[msgspec.Struct]) -> ClassView:
    names, defaults, config = cls.__struct_fields__, cls.__struct_defaults__, cls.__struct_config__
    members = [Member(name) for name in names]
    for member, default in zip(reversed(members), reversed(defaults)):
        if type(default).__name__ == "Factory" and type(default).__module__.startswith("msgspec"):
            member.factory = default.factory
        else:
            member.default = default
    if hooks := _method_hooks(cls, "__post_init__"):
        blank = cache(partial(_blank_struct, cls))
        restore = _restorer(members, lambda: msgspec.Struct.__copy__(blank()), msgspec.structs.force_setattr)  # type: ignore[attr-defined]
        return ClassView(members, restore, hooks=hooks)
    reshaped = config.array_like or config.tag is not None or config.forbid_unknown_fields
    return ClassView(members, lambda given: cls(**given), not reshaped and names == cls.__struct_encode_fields__)


class _WithoutHooks:
    """A first base that keeps a Struct's `__post_init__` and `__init_subclass__` from running."""

    __slots__ = ()

    def __init_subclass__(cls) -> None:
        pass

    def __post_init__(self) -> None:
        pass


def _blank_struct(cls: Any) -> Any:
    """An instance to copy, since only a copy of a Struct skips `__post_init__`. It is borrowed from a subclass."""
    namespace = {"__module__": __name__, "__post_init__": _WithoutHooks.__post_init__}
    subclass = type(cls)("Blank", (_WithoutHooks, cls), namespace)
    # With lists in it, the garbage collector tracks the instance, and so its copies.
    blank = subclass(**{name: [] for name in cls.__struct_fields__})
    vars(object)["__class__"].__set__(blank, cls)
    return blank


def _dataclass_view(cls: Any, scope: LocalNames) -> ClassView:
    members = [
        Member(
            field.name,
            NODEFAULT if field.default is MISSING else field.default,
            None if field.default_factory is MISSING else field.default_factory,
        )
        for field in dataclasses.fields(cls)
    ]
    for name, declared in cls.__dataclass_fields__.items():
        if declared._field_type.name == "_FIELD_INITVAR":
            raise SchemaError(
                f"{cls.__name__}.{name} is an InitVar, which a stored entry cannot supply; make it a field"
            )
    hooks, config = _method_hooks(cls, "__post_init__"), getattr(cls, "__pydantic_config__", None)
    if validated := hasattr(cls, "__pydantic_fields__"):
        rebuild = partial(import_module("pydantic.dataclasses").rebuild_dataclass, cls)
        _require_known_fields(cls, config or {}, rebuild, scope)
        infos = cls.__pydantic_fields__
        members = [_pydantic_member(m.name, infos[m.name], config or {}) if m.name in infos else m for m in members]
        hooks += _model_validators(cls)
    direct, names = not (hooks or validated), [member.name for member in members]
    init = cls.__init__
    if not validated and inspect.isfunction(init) and not init.__code__.co_qualname.startswith("__create_fn__"):
        hooks.append(Hook(init, lambda one: init(one, **_values(one, names))))  # The user wrote this `__init__`.
    return ClassView(members, _restorer(members, _allocator(cls)), direct, hooks, config)


def _values(instance: Any, names: Iterable[str], keys: Iterable[str] = ()) -> dict[str, Any]:
    """The values of these fields, by their names or else by `keys`."""
    return {key: getattr(instance, name) for key, name in zip(keys or names, names)}


def _attrs_view(cls: Any) -> ClassView:
    attributes = cls.__attrs_attrs__
    members = list(map(_attrs_member, attributes))
    caches_hash = "_attrs_cached_hash" in getattr(getattr(cls.__hash__, "__code__", None), "co_names", ())
    # `__init__` would have set the hash's cache, so that is restored like a field that has a default.
    restore = _restorer([Member("_attrs_cached_hash", None)] * caches_hash + members, _allocator(cls))
    hooks = _method_hooks(cls, "__attrs_post_init__")
    runs_code = hooks or hasattr(cls, "__attrs_pre_init__") or any(attribute.validator for attribute in attributes)
    direct = not (runs_code or caches_hash or any(member.fill for member in members))
    return ClassView(members, restore, direct, hooks)


def _attrs_member(attribute: Any) -> Member:
    attr, default, converter = sys.modules["attr"], attribute.default, attribute.converter
    member = Member(attribute.name, annotation=attribute.type or Any)
    if default is attr.NOTHING:
        return member
    factory = default if isinstance(default, attr.Factory) else None

    def fill(instance: Any = None) -> Any:
        value = default if factory is None else factory.factory(*[instance] * factory.takes_self)
        if hasattr(converter, "takes_field"):  # an attrs.Converter
            return converter.converter(value, *[instance] * converter.takes_self, *[attribute] * converter.takes_field)
        return converter(value) if converter else value

    if (factory and factory.takes_self) or getattr(converter, "takes_self", False):
        member.factory, member.from_fields = fill, True
    elif factory:
        member.factory = fill if converter else factory.factory
    else:
        member.default = fill()
    member.fill = fill if converter or member.from_fields else None
    return member


def _model_view(cls: Any, scope: LocalNames) -> ClassView:
    _require_known_fields(cls, cls.model_config, cls.model_rebuild, scope)
    members = [_pydantic_member(name, info, cls.model_config) for name, info in cls.model_fields.items()]
    hooks = [Hook(cls.model_post_init, lambda model: cls.model_post_init(model, None))]
    if cls.__pydantic_custom_init__:
        aliases = [info.alias or name for name, info in cls.model_fields.items()]
        hooks.append(Hook(cls.__init__, lambda model: cls.__init__(model, **_values(model, cls.model_fields, aliases))))
    fill = _restorer(members, partial(object.__new__, cls))
    init_private_attributes = import_module("pydantic._internal._model_construction").init_private_attributes
    assign, has_private = object.__setattr__, bool(cls.__private_attributes__)

    def restore(given: dict[str, Any]) -> Any:
        model: Any
        if len(given) == len(members):
            assign(model := object.__new__(cls), "__dict__", given)
        else:
            model = fill(given)
        assign(model, "__pydantic_fields_set__", set(given))
        if not cls.__pydantic_root_model__:
            assign(model, "__pydantic_extra__", None)
        if has_private or not cls.__pydantic_root_model__:
            assign(model, "__pydantic_private__", None)
        if has_private:
            init_private_attributes(model, None)
        return model

    return ClassView(members, restore, False, hooks + _model_validators(cls), cls.model_config)


def _require_known_fields(cls: Any, config: Any, rebuild: Callable[..., Any], scope: LocalNames) -> None:
    if config.get("extra") == "allow":
        raise SchemaError(
            f"{cls.__name__} allows extra fields, so its fields are not known; "
            "declare them all, or keep the others in a dict field"
        )
    if not cls.__pydantic_complete__ and not rebuild(raise_errors=False, _types_namespace=scope):
        raise UnresolvedName(f"the annotations of {cls.__name__} cannot be resolved; define every type that they name")


def _pydantic_member(name: str, info: Any, config: Any) -> Member:
    member = Member(name, annotation=info.annotation)
    if info.is_required():
        return member
    validate: Callable[[Any], Any] = lambda value: value  # noqa: E731
    if config.get("validate_default") if info.validate_default is None else info.validate_default:
        with suppress(Exception):  # The annotation needs its class's settings, so the default is taken as it is.
            validate = import_module("pydantic").TypeAdapter(info.rebuild_annotation()).validate_python

    def fill(model: Any = None) -> Any:
        return validate(info.get_default(call_default_factory=True, validated_data=getattr(model, "__dict__", {})))

    member.fill = fill
    if info.default_factory is not None:
        member.factory, member.from_fields = info.default_factory, info.default_factory_takes_validated_data
    else:
        with suppress(ValueError):  # Only one of the class's validators can make a value of it, so it is required.
            member.default = fill()
    return member


def _model_validators(cls: Any) -> list[Hook]:
    """The pydantic validators that see the instance. An argument for pydantic's `info` is given None."""

    def hook(validator: Any, wraps: bool) -> Hook:
        info = [None] * (len(inspect.signature(validator).parameters) > 1 + wraps)
        if wraps:
            return Hook(validator, lambda one: validator(_values(one, cls.__pydantic_fields__), lambda _: one, *info))
        return Hook(validator, lambda one: validator(one, *info))

    validators = cls.__pydantic_decorators__.model_validators.values()
    return [hook(each.func, each.info.mode == "wrap") for each in validators if each.info.mode != "before"]
