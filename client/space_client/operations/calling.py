"""How an operation sends a command: failures are raised, and classes that the space lacks are defined on the way."""

from collections.abc import Iterable
from typing import Any

from space.wire.commands import Command, Define
from space.wire.errors import UnknownShape
from space.wire.results import Failure
from space_client.operations.queries import Kind
from space_client.transport.calls import Operation


def ask(command: Command, kinds: Iterable[Kind] = ()) -> Operation[Any]:
    """Send a command and give its answer. `kinds` are the classes that it names."""
    answer = yield command
    return (yield from ask_again(command, kinds, answer)) if type(answer) is Failure else answer


def ask_again(command: Command, kinds: Iterable[Kind], failure: Failure) -> Operation[Any]:
    """The rest of `ask`, after a failure. The commonest operations yield for themselves, to save a generator."""
    answer: Any = failure
    if failure.code == UnknownShape.__name__:
        yield from register(kinds)
        answer = yield command
    if type(answer) is Failure:
        raise answer.error()
    return answer


def register(kinds: Iterable[Kind]) -> Operation[None]:
    """Define these classes in the space, with their bases and subclasses."""
    family = [member for kind in kinds if kind is not None for member in (kind, *kind.subclasses())]
    schemas = dict.fromkeys(schema for member in family for schema in member.lineage)
    yield from ask(Define(0, list(schemas)))
