"""Claims for a pool. Building an entry runs its class's code, such as validators, and that may raise."""

from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec import MsgspecError

from space.wire.commands import Cancel
from space.wire.errors import SchemaError, SpaceError
from space.wire.results import Entries
from space_client.boundary import Raised, guarded
from space_client.operations import claims as holds
from space_client.operations import rows
from space_client.operations.queries import ABSENT, kind_of
from space_client.pools.work_queue import Claim
from space_client.transport.calls import Operation

REFUSALS = (MsgspecError, SpaceError)
"""A stored value does not fit the class's annotations. Its entry is left for a worker with a newer class."""


class Unbuilt(NamedTuple):
    """The claims of a call in which building some entry raised. None has its `entry`."""

    faulty: list[tuple[Claim, str]]
    """Each with the reason."""
    others: list[Claim]


def claim(space: Any, make: Callable[..., Claim], source: Any, limit: int) -> Operation[list[Claim] | Unbuilt]:
    """`holds.claim_many`, with each of its steps behind the boundary."""
    operation = holds.claim_many(space, make, (source, ABSENT, ()), limit, None, None)
    command, pages = next(operation), list[Entries]()
    while True:
        answer = yield command
        step = guarded(operation.send, answer)
        if isinstance(step, Raised) and type(step.error) is StopIteration:
            claims: list[Claim] = step.error.with_traceback(None).value
            return claims
        if isinstance(answer, Entries):
            if isinstance(step, Raised | Cancel):
                unbuilt = _build_each(space, make, source, answer, refusals_too=isinstance(step, Raised))
                if unbuilt.faulty or isinstance(step, Raised):
                    unbuilt.others.extend(one for page in pages for one in _bare_claims(space, make, page))
                    return unbuilt
            pages.append(answer)
        if isinstance(step, Raised):
            raise step.error
        command = step


def _build_each(space: Any, make: Callable[..., Claim], source: Any, answer: Entries, refusals_too: bool) -> Unbuilt:
    def build(name: str, row: bytes) -> object:
        return rows._decoder(answer, kind_of(source), name)([row])

    unbuilt = Unbuilt([], [])
    for one, row in zip(_bare_claims(space, make, answer), answer.rows):
        outcome = guarded(build, one.type, row)
        if isinstance(outcome, Raised) and (refusals_too or not issubclass(type(_cause(outcome.error)), REFUSALS)):
            unbuilt.faulty.append((one, f"the entry could not be built: {holds.reason_text(_cause(outcome.error))}"))
        else:
            unbuilt.others.append(one)
    return unbuilt


def _bare_claims(space: Any, make: Callable[..., Claim], answer: Entries) -> list[Claim]:
    columns = rows.types_of(answer), answer.seqs, rows.meta_of(answer)
    return [make(space, None, name, seq, meta, answer.skew) for name, seq, meta in zip(*columns)]


def _cause(error: BaseException) -> BaseException:
    """The decoder wraps what the class raised in a `SchemaError`."""
    return error.__cause__ if type(error) is SchemaError and error.__cause__ is not None else error
