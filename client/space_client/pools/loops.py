"""Runs an event loop that belongs to a pool, whatever its handlers or gevent do to it."""

import asyncio
import sys
from collections.abc import Coroutine
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

from space_client.boundary import guarded

T = TypeVar("T")


def run(loop: asyncio.AbstractEventLoop, coroutine: Coroutine[Any, Any, T]) -> T:
    """As `asyncio.run`, but the loop goes on if a handler stops it, or one of the handler's own tasks exits."""
    monkey = sys.modules.get("gevent.monkey")
    if monkey is not None and monkey.is_module_patched("threading"):
        _trace_greenlets()
        sys.modules["greenlet"].getcurrent().runs_a_pool = True
    runner = asyncio.Runner(loop_factory=lambda: loop)
    main = runner.get_loop().create_task(coroutine)
    main.add_done_callback(lambda _: loop.stop())
    try:
        while not main.done():
            with suppress(SystemExit, KeyboardInterrupt):  # The two that asyncio lets out of a task or callback.
                loop.run_forever()
        loop.call_soon(loop.stop)
        guarded(loop.run_forever)  # Uses up the callback's `stop`, if that is still to come.
        return main.result()
    finally:
        guarded(runner.close)


@cache
def _trace_greenlets() -> None:
    """Make a pool's loop the running one only while its own greenlet runs.

    asyncio notes the running loop for each system thread, which all greenlets share. Otherwise a second pool could
    not start, and the rest of the program would seem to be async code, in which Django, for one, refuses queries.
    """
    suspended: dict[object, asyncio.AbstractEventLoop | None] = {}

    def switched(event: str, between: tuple[Any, Any]) -> None:
        origin, target = between
        if getattr(origin, "runs_a_pool", False) and target.parent is not origin and not origin.dead:
            suspended[origin] = asyncio._get_running_loop()
            asyncio._set_running_loop(None)
        if target in suspended:
            asyncio._set_running_loop(suspended.pop(target))
        if earlier is not None:
            earlier(event, between)

    earlier = sys.modules["greenlet"].settrace(switched)
