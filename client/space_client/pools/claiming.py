"""Claims for a pool. Building an entry runs its class's code, such as validators, and that may raise."""

from typing import Any, NamedTuple

from msgspec import MsgspecError

from space.wire.commands import Cancel
from space.wire.errors import SchemaError, SpaceError
from space.wire.results import Entries
from space_client.boundary import Raised, guarded
from space_client.operations.claims import claim_many, held_entries, reason_text
from space_client.operations.holds import HeldEntry
from space_client.operations.queries import ABSENT, kind_of
from space_client.operations.rows import decoder_for
from space_client.transport.calls import Operation

REFUSALS = (MsgspecError, SpaceError)
"""Errors that mean a stored value does not fit the class. Its entry is left for a worker with a newer class."""


class BuildFailure(NamedTuple):
    """The claims of a call in which building some entry raised. None of them has its `entry`."""

    faulty: list[tuple[HeldEntry, str]]
    """The claims whose entries could not be built, each with the reason."""
    others: list[HeldEntry]


def claim(connection: object, source: Any, limit: int) -> Operation[list[HeldEntry] | BuildFailure]:
    """`claim_many`, with each of its steps behind the boundary."""
    operation = claim_many(None, connection, lambda held: held, (source, ABSENT, ()), limit, None, None)
    command, pages = next(operation), list[Entries]()
    while True:
        answer = yield command
        step = guarded(operation.send, answer)
        if isinstance(step, Raised) and type(step.error) is StopIteration:
            claims: list[HeldEntry] = step.error.with_traceback(None).value
            return claims
        if isinstance(answer, Entries):
            if isinstance(step, Raised | Cancel):
                failure = _build_each(source, answer, refusals_too=isinstance(step, Raised))
                if failure.faulty or isinstance(step, Raised):
                    failure.others.extend(held for page in pages for held in _without_entries(page))
                    return failure
            pages.append(answer)
        if isinstance(step, Raised):
            raise step.error
        command = step


def _build_each(source: Any, answer: Entries, refusals_too: bool) -> BuildFailure:
    def build(name: str, row: bytes) -> object:
        return decoder_for(answer, kind_of(source), name)([row])

    failure = BuildFailure([], [])
    for held, row in zip(_without_entries(answer), answer.rows):
        outcome = guarded(build, held.type, row)
        if isinstance(outcome, Raised) and (refusals_too or not issubclass(type(_cause(outcome.error)), REFUSALS)):
            failure.faulty.append((held, f"the entry could not be built: {reason_text(_cause(outcome.error))}"))
        else:
            failure.others.append(held)
    return failure


def _without_entries(answer: Entries) -> list[HeldEntry]:
    return held_entries(None, None, answer, [None] * len(answer.seqs))


def _cause(error: BaseException) -> BaseException:
    """What the class itself raised, which the decoder wraps in a `SchemaError`."""
    return error.__cause__ if type(error) is SchemaError and error.__cause__ is not None else error
