"""Finding the entry that a future waits for, and reading its result. The futures themselves are in the two shells."""

from typing import Any, NamedTuple

from typing_extensions import TypeVar

from space.wire.commands import Await, Expect, Withdraw, Write
from space.wire.errors import Conflict, JobFailed
from space.wire.results import Failure
from space.wire.values import unpack
from space_client.arguments import IfExists, seconds
from space_client.calling import Operation, ask
from space_client.entries import from_packed
from space_client.queries import name_of, pack_argument, query_for_ids
from space_client.rows import to_batches

R = TypeVar("R", default=Any)


class Job(NamedTuple):
    type: str
    seq: int
    returns: Any

    def question(self) -> Await:
        return Await(0, self.type, self.seq)

    def result(self, answer: Any) -> Any:
        """From the answer to `question`."""
        if isinstance(answer, Failure):
            raise answer.error()
        return unpack(answer.packed) if self.returns is None else from_packed(answer.packed, self.returns)

    def withdraw(self) -> Operation[bool]:
        return bool((yield from ask(Withdraw(0, self.type, self.seq))))


def submit(
    entry: object, returns: Any, type: str | None, ttl: Any, delay: Any, if_exists: IfExists, timeout: Any
) -> Operation[Job]:
    batches, kinds = to_batches((entry,), type, ttl, delay, if_exists)
    batches[0].awaited = True
    answer = yield from ask(Write(0, batches, seconds(timeout, "timeout")), kinds)
    if not answer or not answer.seqs:
        raise Conflict("the entry was skipped, since its id exists; future(type, id) finds that one's result")
    return Job(answer.types[0], answer.seqs[0], returns)


def find(source: Any, id: Any, routing: Any, returns: Any) -> Operation[Job]:
    query, kind = query_for_ids(source)
    packed_routing = None if routing is None else pack_argument(routing, "routing")
    answer = yield from ask(Expect(0, query, pack_argument(id, "the id"), packed_routing), (kind,))
    if answer is None:
        raise JobFailed(f"there is no {name_of(source)} with the id {id!r}, and no result of one is kept")
    return Job(answer.types[0], answer.seqs[0], returns)
