"""The classes that operations are methods of, apart from how those methods wait."""

import weakref
from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from space.wire.commands import Begin, Commit, Rollback
from space.wire.errors import SpaceError, Unavailable
from space_client.operations.calling import ask
from space_client.transport.calls import Operation
from space_client.transport.connection import BaseConnection

P = ParamSpec("P")
T = TypeVar("T")


class Scope:
    """What an operation on entries runs in: a space, or a transaction."""

    _connection: Any
    _transaction = 0
    _is_async = False


class BaseSpace(Scope):
    """The owner of a connection, which is closed when nothing refers to the space any more."""

    def __init__(self, connection: BaseConnection) -> None:
        self._connection = connection
        self._finalizer = weakref.finalize(self, connection.close_soon)
        self._finalizer.atexit = False

    @property
    def address(self) -> str:
        """What another process gives `connect` to reach this space."""
        return cast(str, self._connection.dialer.address)

    def __repr__(self) -> str:
        return f"<{'aio.' if self._is_async else ''}Space {self._connection.dialer.name}>"


class Handle:
    """An object that a space hands out. It uses the space's connection, and keeps the space open."""

    def __init__(self, space: Scope) -> None:
        self._space = space
        self._connection = space._connection


class BaseTransaction(Handle, Scope):
    """A transaction's id, and the operations that open and end it."""

    _id: int | None = None

    @property
    def _transaction(self) -> int:  # type: ignore[override]
        if self._id is None:
            raise SpaceError("this transaction is not open; use it inside `with space.transaction() as tx:`")
        return self._id

    def _begin(self) -> Operation[None]:
        if self._id is not None:
            raise SpaceError("this transaction is open already")
        self._id = yield from ask(Begin(0))

    def _leave(self, error: BaseException | None) -> Operation[None]:
        transaction, self._id = self._transaction, None
        if error is None:
            yield from ask(Commit(0, transaction))
        elif isinstance(error, Exception) and not isinstance(error, Unavailable):
            yield Rollback(0, transaction)  # If it fails, the transaction is gone already or will be rolled back later.
        else:
            self._connection.post(Rollback(0, transaction))


def blocking(operation: Callable[Concatenate[Any, P], Operation[T]]) -> Callable[Concatenate[Any, P], T]:
    """Make an operation a method of a `Scope` or a `Handle`."""

    @wraps(operation)
    def method(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        return self._connection.run(operation(self, *args, **kwargs))

    return method


def awaitable(
    operation: Callable[Concatenate[Any, P], Operation[T]],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    """The same method as `blocking` makes, typed for a connection whose `run` is a coroutine."""
    return blocking(operation)  # type: ignore[arg-type]
