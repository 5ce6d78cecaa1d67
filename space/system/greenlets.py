"""What a program needs once gevent has patched it, so that its threads are greenlets of one real thread."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

_loops: dict[object, tuple[Any, Any]] = {}
"""For each greenlet in `own_event_loop`, the loop and task to switch to: its own, or while it runs, the others'."""


def is_patched() -> bool:
    monkey = sys.modules.get("gevent.monkey")
    return monkey is not None and bool(monkey.is_module_patched("threading"))


def prepare_grpc(channels: int) -> None:
    """A wait inside gRPC would stop every greenlet, so it moves to the hub's real threads: one for each channel."""
    if is_patched():
        import gevent

        pool = gevent.get_hub().threadpool
        pool.maxsize = max(pool.maxsize, _start_grpc() + channels)


@cache
def _start_grpc() -> int:
    """Gives the number of real threads that the hub needs besides the channels'."""
    import gevent
    from grpc.experimental.gevent import init_gevent  # type: ignore[import-not-found]

    init_gevent()
    return int(gevent.get_hub().threadpool.maxsize) + 1


@contextmanager
def own_event_loop() -> Iterator[None]:
    """Let a greenlet run an event loop, although asyncio allows only one running loop for each real thread."""
    if not is_patched():
        yield
        return
    import greenlet

    _trace_switches()
    _loops[me := greenlet.getcurrent()] = _swap_running(None, None)
    try:
        yield
    finally:
        _swap_running(*_loops.pop(me))


@cache
def _trace_switches() -> None:
    import greenlet

    def on_switch(event: Any, origin_and_target: Any) -> None:
        for each in origin_and_target:
            if each in _loops:
                _loops[each] = _swap_running(*_loops[each])
        if earlier:
            earlier(event, origin_and_target)

    earlier = greenlet.settrace(on_switch)


def _swap_running(loop: Any, task: Any) -> tuple[Any, Any]:
    """Tell asyncio which loop and task are running, and give those that were."""
    import asyncio

    old_loop, old_task = asyncio._get_running_loop(), None
    if old_loop and (old_task := asyncio.current_task(old_loop)):
        asyncio._leave_task(old_loop, old_task)
    asyncio._set_running_loop(loop)
    if task:
        asyncio._enter_task(loop, task)
    return old_loop, old_task
