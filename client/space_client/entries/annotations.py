"""Resolves the annotations of a class's fields, also those that name classes local to a function."""

import sys
import typing
from traceback import walk_stack
from types import ModuleType
from typing import Any

from typing_extensions import Format, get_annotations

from space.wire.errors import SchemaError

SCOPE = "__space_scope__"
"""The attribute under which `@entry` keeps the local names that a class's annotations may use."""

LocalNames = dict[str, Any]


class UnresolvedName(SchemaError):
    """An annotation names something that is not defined, or not yet."""


def own_annotations(cls: type) -> dict[str, Any]:
    """A class's own annotations, as they are written. A name that is not defined yet stays a forward reference."""
    return get_annotations(cls, format=Format.FORWARDREF)


def local_scope(cls: type) -> LocalNames:
    """The types visible in the running functions inside which a class was defined."""
    scope: LocalNames = vars(cls).get(SCOPE, {})
    for frame, _ in walk_stack(sys._getframe()) if "<locals>" in cls.__qualname__ else ():
        if cls.__qualname__.startswith(f"{frame.f_code.co_qualname}.<locals>."):
            scope = {name: value for name, value in frame.f_locals.items() if _is_type(value)} | scope
    return scope


def _is_type(value: Any) -> bool:
    from_typing = type(value).__module__ in ("typing", "typing_extensions")
    return from_typing or isinstance(value, type | ModuleType) or typing.get_origin(value) is not None


def resolved(owner: type, name: str, written: Any, scope: LocalNames) -> Any:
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
