"""Awaits what handlers return, each call in a context of its own."""

import inspect
import traceback
import types
from collections.abc import Callable, Generator
from contextvars import Context, copy_context
from typing import Any

from space_client.boundary import guarded


@types.coroutine
def in_contexts(steps: Generator[Any, Any, None]) -> Generator[Any, Any, None]:
    """Await `steps`. Whenever it yields a `Context`, it goes on in that one, without the cost of a new task."""
    context, value = copy_context(), None
    send: Callable[[Any], Any] = steps.send
    resume = send
    while True:
        try:
            awaited = context.run(resume, value)
            while type(awaited) is Context:
                awaited = (context := awaited).run(send, None)
        except StopIteration:
            return
        try:
            resume, value = send, (yield awaited)
        except GeneratorExit:
            guarded(context.run, steps.close)
            raise
        except BaseException as thrown:
            resume, value = steps.throw, thrown


async def result_of(value: Any) -> Any:
    """The value, awaited for as long as it is awaitable: an async wrapper may return another awaitable."""
    while is_awaitable(value):
        value = await value
    return value


def is_awaitable(value: object) -> bool:
    """Asks the value's class, since asking the value would run its code."""
    return hasattr(type(value), "__await__") or (type(value) is types.GeneratorType and inspect.isawaitable(value))


def close_refused(error: BaseException) -> None:
    """Close the coroutines that asyncio was given when it raised, or each would warn that it was never awaited."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        for value in frame.f_locals.values() if frame.f_globals.get("__name__") == "asyncio.tasks" else ():
            for one in value if type(value) is tuple else (value,):
                if type(one) is types.CoroutineType and inspect.getcoroutinestate(one) == inspect.CORO_CREATED:
                    one.close()
