"""Parses and checks long query texts in slices, while their calls wait."""

from collections.abc import Callable, Generator, Iterator
from weakref import WeakValueDictionary

from space.engine.runtime.budget import SLICE_MICROS, Budget
from space.engine.runtime.core import Core, Wait, WaitQueue
from space.query import Parsed
from space.query.cost import Work, finish
from space.wire.codec.schema import Schema
from space.wire.errors import SpaceError

LONG_TEXT_CHARS = 8 * 1024

Text = tuple[str, bool]
"""A query's text, and whether it is a whole SELECT."""
SchemaOf = Callable[[Parsed], Schema]


def in_slices(work: Work[Parsed], budget: Budget) -> Generator[None, None, Parsed]:
    """Do the work, pausing after each slice of it."""
    left = SLICE_MICROS
    try:
        while True:
            if (left := left - next(work)) <= 0:
                budget.spend(SLICE_MICROS)
                left = SLICE_MICROS
                yield
    except StopIteration as stop:
        parsed: Parsed = stop.value
        return parsed


class _ParseJob:
    """The work on one text, and its outcome for as long as calls wait for it."""

    def __init__(self, on_empty: Callable[[], None]) -> None:
        self.queue = WaitQueue(on_empty=on_empty)
        self.outcome: Parsed | SpaceError | None = None


class ParseCache:
    """Parses query texts, and remembers each for as long as a prepared query, or a call that waits, refers to it."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._parsed: WeakValueDictionary[Text, Parsed] = WeakValueDictionary()
        self._jobs: dict[tuple[Text, object], _ParseJob] = {}

    def work(self, text: Text, schema_of: SchemaOf) -> Work[Parsed]:
        if (parsed := self._parsed.get(text)) is None:
            parsed = self._parsed[text] = yield from Parsed.of(*text)
        yield from parsed.check(schema_of(parsed))
        return parsed

    def parsed(self, text: Text, target: object, schema_of: SchemaOf, may_wait: bool) -> Parsed:
        """Parse a text and check it against the type of `target`. Raises `Wait` while a long text is worked on."""
        if not may_wait or len(text[0]) <= LONG_TEXT_CHARS:
            return finish(self.work(text, schema_of))
        if (parsed := self._parsed.get(text)) is not None and parsed.is_checked(schema_of(parsed)):
            return parsed
        name = text, target
        if (job := self._jobs.get(name)) is None:
            job = self._jobs[name] = _ParseJob(lambda: self._end(name))
            self._core.tasks.append(self._run(name, job, self.work(text, schema_of)))
        if isinstance(job.outcome, SpaceError):
            raise job.outcome.with_traceback(None)
        if job.outcome is None:
            raise Wait(job.queue)
        return job.outcome

    def _run(self, name: tuple[Text, object], job: _ParseJob, work: Work[Parsed]) -> Iterator[None]:
        slices = in_slices(work, self._core.budget)
        try:
            while self._jobs.get(name) is job:
                yield next(slices)
        except StopIteration as stop:
            job.outcome = stop.value
        except SpaceError as error:
            job.outcome = error.with_traceback(None)
        self._core.wake(job.queue)
        if job.outcome is not None and not job.queue.calls and not job.queue.listeners:
            self._end(name)

    def _end(self, name: tuple[Text, object]) -> None:
        self._jobs.pop(name, None)
