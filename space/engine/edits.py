"""The edits of `change`, applied to an entry as a dict. The row codec then checks the result against the type."""

from copy import deepcopy
from typing import Any

from space.query import EACH, canonical, kind_at, path_steps
from space.wire.errors import QueryError, SchemaError
from space.wire.schema import Kind, Schema

VERBS = ("set", "add", "append", "remove", "unset")


class Edits:
    def __init__(self, schema: Schema, edits: dict[str, Any]) -> None:
        self._name = schema.name
        self._steps: list[tuple[str, str, tuple[Any, ...], Any]] = []
        fixed = {schema.id: "id", schema.group: "group", schema.routing: "routing", schema.version: "version"}
        for verb, given in edits.items():
            if given is None:
                continue
            if verb == "unset" and isinstance(given, list | tuple) and all(isinstance(path, str) for path in given):
                given = dict.fromkeys(given)
            if verb not in VERBS or not isinstance(given, dict) or not all(isinstance(path, str) for path in given):
                raise QueryError("set, add, append and remove each take a dict from field to value, and unset a list")
            for text, value in given.items():
                path = canonical(text, schema)
                kind_at(schema, path)
                steps = path_steps(path)
                if EACH in steps:
                    raise QueryError(f"cannot {verb} {path}: name one element, or the whole list")
                if steps[0] in fixed:
                    raise QueryError(f"cannot {verb} {path}: it is the {fixed[str(steps[0])]} field of {schema.name}")
                if verb == "unset" and _is_optional_field(schema, steps):
                    self._steps.append(("set", path, steps, None))
                    continue
                self._steps.append((verb, path, steps, value))

    def apply(self, entry: dict[str, Any]) -> None:
        for verb, path, steps, value in self._steps:
            try:
                _edit(entry, verb, steps, deepcopy(value) if isinstance(value, list | dict) else value)
            except (TypeError, LookupError, ArithmeticError) as error:
                raise SchemaError(f"cannot {verb} {self._name}.{path}: {error}; nothing was changed") from None


def _is_optional_field(schema: Schema, steps: tuple[Any, ...]) -> bool:
    kind = Kind("any" if schema.fields is None else "class", fields=schema.fields or ())
    is_field = False
    for step in steps:
        is_field = kind.name == "class"
        if is_field:
            kind = next(field.kind for field in kind.fields if field.name == step)
        elif kind.items:
            kind = kind.items[step if kind.name == "tuple" else -1]
    return is_field and kind.optional


def _edit(container: Any, verb: str, steps: tuple[Any, ...], value: Any) -> None:
    *parents, last = steps
    for step in parents:
        if isinstance(container, dict) and container.get(step) is None:
            if verb in ("remove", "unset"):
                return
            container[step] = {}
        if isinstance(container[step], tuple):
            container[step] = list(container[step])
        container = container[step]
    old = container.get(last) if isinstance(container, dict) else container[last]
    if verb == "set":
        container[last] = value
    elif verb == "unset":
        if isinstance(container, list) or last in container:
            del container[last]  # a typed field then takes its default
    elif verb == "add":
        if any(isinstance(operand, bool | str | bytes | list | tuple | dict) for operand in (old, value)):
            raise TypeError(f"{old!r:.50} and {value!r:.50} are not both numbers")
        container[last] = value if old is None else old + value
    elif verb == "remove" and isinstance(old, dict):
        old.pop(value, None)
    elif old is not None and not isinstance(old, list | tuple):
        raise TypeError(f"it holds {old!r:.50}, which is not a list")
    elif verb == "append":
        container[last] = [*(old or ()), value]
    elif old is not None:
        container[last] = [item for item in old if item != value]
