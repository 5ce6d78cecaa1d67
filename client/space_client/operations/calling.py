"""How an operation is written: a generator that yields commands and is sent their answers.

So each is written once, and the blocking and asyncio connections only carry its commands.
"""

from collections.abc import Callable, Coroutine, Iterable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from space.wire.commands import Command, Define
from space.wire.errors import UnknownShape
from space.wire.results import Failure
from space_client.entries import EntryType
from space_client.transport.calls import Operation

P = ParamSpec("P")
T = TypeVar("T")
Kinds = Iterable[EntryType[Any] | None]


class Scope(Protocol):
    """What an operation runs in: a space, or a transaction."""

    @property
    def _transaction(self) -> int: ...


def blocking(operation: Callable[Concatenate[Any, P], Operation[T]]) -> Callable[Concatenate[Any, P], T]:
    """Make an operation a method of a class that has a `_connection`."""

    @wraps(operation)
    def method(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        result: T = self._connection.run(operation(self, *args, **kwargs))
        return result

    return method


def awaitable(
    operation: Callable[Concatenate[Any, P], Operation[T]],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    """Likewise, a method to await."""

    @wraps(operation)
    def method(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, T]:
        running: Coroutine[Any, Any, T] = self._connection.run(operation(self, *args, **kwargs))
        return running

    return method


def ask(command: Command, kinds: Kinds = ()) -> Operation[Any]:
    """A command's answer. A failure is raised. `kinds` are the classes that it names, defined here on first use."""
    answer = yield command
    return (yield from ask_again(command, kinds, answer)) if type(answer) is Failure else answer


def ask_again(command: Command, kinds: Kinds, failure: Failure) -> Operation[Any]:
    """The rest of `ask`. The commonest operations yield their commands themselves, which saves them a generator."""
    answer: Any = failure
    if failure.code == UnknownShape.__name__:
        yield from register(kinds)
        answer = yield command
    if type(answer) is Failure:
        raise answer.error()
    return answer


def register(kinds: Kinds) -> Operation[None]:
    family = [member for kind in kinds if kind is not None for member in (kind, *kind.subclasses())]
    schemas = dict.fromkeys(schema for member in family for schema in member.lineage)
    answer = yield Define(0, list(schemas))
    if type(answer) is Failure:
        raise answer.error()
