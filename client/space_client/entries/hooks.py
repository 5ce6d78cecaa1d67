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
from dataclasses import dataclass
from itertools import pairwise
from types import CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any, NamedTuple

from space.wire.codec.values import Misfit

_SETTERS = frozenset({"setattr", "__setattr__", "force_setattr", "__dict__", "vars"})
_LOOKUPS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR")
_METHODS = (MethodType, classmethod, staticmethod)
_LIBRARIES = sys.stdlib_module_names | {"attr", "attrs", "msgspec", "pydantic"}


class Hook(NamedTuple):
    """A function of a class that sees each new instance."""

    function: Any
    run: Callable[[Any], Any]
    """Calls the function on an instance."""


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
    function = getattr(function, "__func__", function) if isinstance(function, _METHODS) else function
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
            for step in dis.get_instructions(code):
                if step.opname == "LOAD_GLOBAL":
                    called.append(function.__globals__.get(step.argval))
                elif step.opname in _LOOKUPS and (step.argval == function.__name__ or step.argval[:2] != "__"):
                    called += [vars(base).get(step.argval) for base in cls.__mro__]
    for each in called:
        yield from _reachable_code(cls, each, seen)


def _is_library(function: FunctionType) -> bool:
    return function.__globals__.get("__name__", "").partition(".")[0] in _LIBRARIES


@dataclass
class Deriver:
    """Runs hooks on restored instances. Each call of a `restore` gives one that shares no value with another."""

    hooks: list[Hook]
    fields: Collection[str]

    def instance(self, restore: Callable[[], Any]) -> Any:
        instance = self._if_fields_stay(restore)
        return self._with_fields_fixed(restore) if instance is None else instance

    def check(self, written: Any, restore: Callable[[], Any]) -> None:
        """Refuse an attribute that the hooks took from a field before changing it: the stored value cannot give it."""
        if self._if_fields_stay(restore) is not None:
            return
        # What differs between two runs, such as the time, is not derived from the fields.
        first, second = (_attributes(self._with_fields_fixed(restore)) for _ in range(2))
        for name, value in _attributes(written).items():
            is_lost = False
            with suppress(Exception):  # a value may refuse to be compared
                is_lost = bool(name not in self.fields and name in first and first[name] == second[name] != value)
            if is_lost:
                raise Misfit("is not a field, and cannot be worked out again from the fields; make it one", f".{name}")

    def _if_fields_stay(self, restore: Callable[[], Any]) -> Any:
        instance, stored = restore(), restore()
        with suppress(Exception):
            for hook in self.hooks:
                hook.run(instance)
            if all(getattr(instance, name) == getattr(stored, name) for name in self.fields):
                if hasattr(stored, "__pydantic_fields_set__"):
                    object.__setattr__(instance, "__pydantic_fields_set__", stored.__pydantic_fields_set__)
                return instance
        return None

    def _with_fields_fixed(self, restore: Callable[[], Any]) -> Any:
        """Run hooks that would change a field again, and so derive the wrong thing, with the fields frozen."""
        instance, stored = restore(), restore()
        kept = {name: value for name, value in getattr(instance, "__dict__", {}).items() if name in self.fields}
        for hook in self.hooks:
            with suppress(Exception):
                hook.run(_proxy(instance, stored, self.fields))
        getattr(instance, "__dict__", {}).update(kept)
        return instance


def _attributes(instance: Any) -> dict[str, Any]:
    return {**getattr(instance, "__dict__", {}), **(getattr(instance, "__pydantic_private__", None) or {})}


def _proxy(instance: Any, stored: Any, fields: Collection[str]) -> Any:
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
