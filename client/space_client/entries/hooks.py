"""Gives a restored instance the attributes that are not fields, and so are not stored.

A class's hooks, such as `__post_init__`, do not run on stored values. The exception is a hook that sets another
attribute, such as a compiled pattern or a private attribute. That one runs for the attribute's sake alone: it changes
no field, and what it raises is ignored.
"""

import dis
import inspect
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from copy import copy
from itertools import pairwise
from types import CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any, NamedTuple

_SETTERS = frozenset({"setattr", "__setattr__", "force_setattr", "__dict__", "vars"})
_LIBRARIES = sys.stdlib_module_names | {"attr", "attrs", "msgspec", "pydantic"}


class Hook(NamedTuple):
    """A function of a class that sees each new instance."""

    function: Any
    run: Callable[[Any], Any]
    """Calls it on an instance."""


def sets_other_attributes(cls: type, hook: Hook, fields: Collection[str]) -> bool:
    """Whether the code of the hook, or of a function that it calls, may set an attribute that is not a field."""
    private = getattr(cls, "__private_attributes__", {})
    for code in _reachable_code(cls, hook.function, set()):
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for target, step in pairwise(steps):
            on_variable = "LOAD_FAST" in target.opname or target.opname == "LOAD_DEREF"
            if step.opname == "STORE_ATTR" and on_variable and step.argval not in fields:
                return True
        if not _SETTERS.isdisjoint(code.co_names):
            names = [name for name in code.co_consts if isinstance(name, str) and name.isidentifier()]
            if not names or any(name not in fields for name in names):
                return True
        if any(name in private for name in code.co_names):
            return True
    return False


def _reachable_code(cls: type, function: Any, seen: set[FunctionType]) -> Iterator[CodeType]:
    function = getattr(function, "__func__", function) if isinstance(function, _WRAPPERS) else function
    if not isinstance(function, FunctionType) or function in seen:
        return
    seen.add(function)
    called = []
    for cell in function.__closure__ or ():  # A decorator keeps its function in one.
        with suppress(ValueError):
            called.append(cell.cell_contents)
    if not _is_library(function):
        codes = [function.__code__]
        for code in codes:  # grows as it goes
            yield code
            codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
            for name in code.co_names:
                if name == function.__name__ or not name.startswith("__"):
                    called += [function.__globals__.get(name), *(vars(base).get(name) for base in cls.__mro__)]
    for each in called:
        yield from _reachable_code(cls, each, seen)


_WRAPPERS = (MethodType, classmethod, staticmethod)


def _is_library(function: FunctionType) -> bool:
    return function.__globals__.get("__name__", "").partition(".")[0] in _LIBRARIES


def with_other_attributes(restore: Callable[[], Any], hooks: list[Hook], fields: Collection[str]) -> Any:
    """A restored instance on which the hooks have run. Each call of `restore` gives one that shares no value."""
    instance, stored = restore(), restore()
    with suppress(Exception):
        for hook in hooks:
            hook.run(instance)
        if all(getattr(instance, name) == getattr(stored, name) for name in fields):
            if hasattr(stored, "__pydantic_fields_set__"):
                object.__setattr__(instance, "__pydantic_fields_set__", stored.__pydantic_fields_set__)
            return instance
    # The hooks have changed a field again, so what they derived from it is wrong too.
    instance = restore()
    kept = {name: value for name, value in getattr(instance, "__dict__", {}).items() if name in fields}
    for hook in hooks:
        with suppress(Exception):
            hook.run(_with_fixed_fields(instance, stored, fields))
    getattr(instance, "__dict__", {}).update(kept)
    return instance


def _with_fixed_fields(instance: Any, stored: Any, fields: Collection[str]) -> Any:
    """A proxy for `instance` whose fields always read as those of `stored`. Other attributes are set on `instance`."""
    cls = type(instance)

    def get_other(proxy: Any, name: str) -> Any:
        found = inspect.getattr_static(cls, name, None)
        own_method = isinstance(found, FunctionType) and not _is_library(found)
        return MethodType(found, proxy) if own_method else getattr(instance, name)

    def set_other(proxy: Any, name: str, value: Any) -> None:
        if name not in fields:
            setattr(instance, name, value)

    def fixed(name: str) -> property:
        return property(lambda _: copy(getattr(stored, name)), lambda _, value: None)

    namespace = {
        "__class__": property(lambda _: cls),  # for `super()`
        "__getattr__": get_other,
        "__setattr__": set_other,
        "__pydantic_validator__": SimpleNamespace(validate_python=lambda _, self_instance: self_instance),
    }
    proxy = type(cls.__name__, (), namespace | {name: fixed(name) for name in fields})()
    if hasattr(instance, "__dict__"):
        object.__setattr__(proxy, "__dict__", instance.__dict__)  # for hooks that call `object.__setattr__`
    return proxy
