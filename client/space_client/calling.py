"""How an operation is written: a generator that yields commands and is sent their answers.

So each is written once, and the blocking and asyncio connections only carry its commands.
"""

from collections.abc import Generator, Iterable
from typing import Any, Protocol, TypeVar

from space.wire.commands import Command, Define
from space.wire.errors import UnknownShape
from space.wire.results import Failure
from space_client.entries import EntryType

T = TypeVar("T")
Operation = Generator[Command, Any, T]
Kinds = Iterable[EntryType[Any] | None]


class Scope(Protocol):
    """What an operation runs in: a space, or a transaction."""

    @property
    def _transaction(self) -> int: ...


def ask(command: Command, kinds: Kinds = ()) -> Operation[Any]:
    """A command's answer. A failure is raised. `kinds` are the classes that it names, defined here on first use."""
    answer = yield command
    if type(answer) is Failure:
        if answer.code == UnknownShape.__name__:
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
