"""Finds the handler that `space work` is given by name, and the class of entry that it takes."""

import ast
import inspect
import os
import sys
from collections.abc import Callable, Collection, Iterable, MutableSequence, Sequence
from functools import partial
from importlib import import_module
from types import NoneType, SimpleNamespace, UnionType
from typing import Any, Self, Union, get_args, get_origin, get_type_hints

from space_client.pools.config import signature_of
from space_console.common import Failure

GIVE_TYPE = "give --class MODULE:CLASS, or --type NAME to get dicts"
LISTS = (list, Sequence, MutableSequence, Collection, Iterable)


def load(name: str, what: str = "function") -> Callable[..., Any]:
    """`name` is MODULE:ATTRIBUTE, and both parts may be dotted."""
    module_name, _, path = name.partition(":")
    if not all(part.isidentifier() for part in (*module_name.split("."), *path.split("."))):
        raise Failure(f"{name!r} is not MODULE:NAME, such as shop.jobs:ship")
    if os.getcwd() not in sys.path[:1]:
        sys.path.insert(0, os.getcwd())
    try:
        module = import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise  # The module's own import has failed, and the traceback says where.
        raise Failure(f"there is no module {module_name!r} in this folder or on PYTHONPATH") from None
    found: Any = module
    for part in path.split("."):
        found = getattr(found, part, None)
    if not (isinstance(found, type) if what == "class" else callable(found)):
        raise Failure(f"{module_name} has no {what} {path!r}")
    loaded: Callable[..., Any] = found
    return loaded


class NamedHandler(partial[Any]):
    """A handler that child processes import by its name, so that it need not be one that can be pickled."""

    name: str

    def __new__(cls, handler: Callable[..., Any], name: str) -> Self:
        self = super().__new__(cls, handler)
        self.name = name
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return load, (self.name,)


def annotated_type(handler: Callable[..., Any], batch: int | None) -> type:
    """The class in the annotation of the handler's first parameter. No other annotation is evaluated."""
    try:
        hint = _bare(_first_hint(handler))
    except Exception as error:  # An annotation is code, and may raise anything.
        raise Failure(f"cannot read the annotation of the handler's first parameter ({error}); {GIVE_TYPE}") from None
    takes_list = (get_origin(hint) or hint) in LISTS
    if hint is not None and takes_list != (batch is not None):
        raise Failure("a handler that takes a list needs --batch" if takes_list else "with --batch, take a list[...]")
    hint = _bare(next(iter(get_args(hint)), None)) if takes_list else hint
    hint = get_origin(hint) or hint
    if not isinstance(hint, type) or hint in (dict, Any, object, Union, UnionType):
        raise Failure(f"annotate the handler's first parameter with the entry's class, or {GIVE_TYPE}")
    return hint


def _bare(hint: Any) -> Any:
    """A type hint without its aliases, and without `| None`."""
    if not isinstance(hint, type) and hasattr(hint, "__value__"):
        return _bare(hint.__value__)
    if get_origin(hint) in (Union, UnionType) and len(others := set(get_args(hint)) - {NoneType}) == 1:
        return _bare(others.pop())
    return hint


def _first_hint(handler: Callable[..., Any]) -> Any:
    firsts = [first for wrapped in (False, True) for first in [*signature_of(handler, wrapped).parameters.values()][:1]]
    annotation = next((first.annotation for first in firsts if first.annotation is not first.empty), None)
    if annotation is None:
        return None
    module = _defining_module(handler)
    names = dict(vars(module))
    while True:
        try:
            return get_type_hints(SimpleNamespace(__annotations__={"first": annotation}), names, {})["first"]
        except NameError as error:
            if error.name in names or not _run_skipped_import(module, error.name, names):
                raise


def _defining_module(handler: Any) -> Any:
    while isinstance(handler := inspect.unwrap(handler), partial):
        handler = handler.func
    if not (inspect.isroutine(handler) or inspect.isclass(handler)):
        return _defining_module(type(handler).__call__)
    return sys.modules[handler.__module__]


def _run_skipped_import(module: Any, name: str | None, names: dict[str, Any]) -> bool:
    """Run the module's import of this name, which `if TYPE_CHECKING:` has kept from running. False if it has none."""
    for node in ast.walk(ast.parse(inspect.getsource(module))):
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            if (alias.asname or alias.name.partition(".")[0]) == name:
                exec(ast.unparse(node), names)
                return True
    return False
