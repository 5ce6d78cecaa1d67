"""Runs an event loop that belongs to a pool, whatever its handlers do to it."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from space.system.greenlets import own_event_loop
from space_client.boundary import guarded

T = TypeVar("T")


@own_event_loop()
def run(loop: asyncio.AbstractEventLoop, coroutine: Coroutine[Any, Any, T]) -> T:
    """As `asyncio.run`, but the loop goes on if a handler stops it, or one of the handler's own tasks exits."""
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
