"""What a pool has been asked to do, checked before anything starts."""

import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from typing_extensions import Format

from space.wire.errors import QueryError
from space_client.operations import arguments
from space_client.operations.queries import kind_of

Handler = Callable[..., Any]


class PoolConfig:
    """The checked arguments of `pool`, and what the handler's signature says about it."""

    def __init__(
        self, source: Any, handler: Any, workers: Any, processes: Any, batch: Any, time_limit: Any, grace: Any
    ) -> None:
        kind_of(source)
        if not callable(handler):
            raise QueryError(f"the handler must be a function, not {handler!r}")
        self.source = source
        self.handler: Handler = handler
        self.time_limit = arguments.seconds(time_limit, "time_limit")
        if self.time_limit == 0:
            raise QueryError("time_limit must be above 0, or None")
        self.workers = _at_least(1, workers, "workers")
        self.processes = _at_least(0, processes, "processes")
        self.batch = None if batch is None else _at_least(1, batch, "batch")
        self.grace = arguments.seconds(grace, "grace")
        self.is_async = _is_async(handler)
        """The handler is declared async, so its workers are tasks. Any other may still return an awaitable."""
        self.wants_claim = _wants_claim(handler)
        self.fail_fast = False
        """A job that fails is never retried, and ends the pool."""


def _at_least(least: int, value: Any, name: str) -> int:
    number = arguments.count(value, name)
    if number is None or number < least:
        raise QueryError(f"{name} must be at least {least}, not {value!r}")
    return number


def _is_async(handler: Handler) -> bool:
    while isinstance(handler, partial) and not inspect.iscoroutinefunction(handler):
        handler = handler.func
    return any(map(inspect.iscoroutinefunction, (handler, type(handler).__call__)))


def signature_of(handler: Handler, follow_wrapped: bool = False) -> inspect.Signature:
    """A decorator's own signature, unless it passes on whatever it is given. Annotations need not be defined."""
    options: dict[str, Any] = {"annotation_format": Format.FORWARDREF} if sys.version_info >= (3, 14) else {}
    if not follow_wrapped:
        with suppress(ValueError):
            own = inspect.signature(handler, follow_wrapped=False, **options)
            if not any(each.kind is each.VAR_POSITIONAL for each in own.parameters.values()):
                return own
    return inspect.signature(handler, **options)


def _wants_claim(handler: Handler) -> bool:
    """Whether the handler takes the claim. A second parameter with a default must ask by its name or annotation."""
    try:
        signature = signature_of(handler)
    except ValueError:  # Some built-ins have none.
        return False
    positional = [each for each in signature.parameters.values() if each.kind <= each.POSITIONAL_OR_KEYWORD]
    wanted = any(
        second.default is second.empty or second.name in ("claim", "claims") or "Claim" in str(second.annotation)
        for second in positional[1:2]
    )
    try:
        signature.bind(*[None] * (1 + wanted))
    except TypeError as error:
        raise QueryError(f"a handler takes the entry, and may take its claim too; {handler!r} {error}") from None
    return wanted
