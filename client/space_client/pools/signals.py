"""Signal handlers that stay in this process: a fork, as in a `multiprocessing.Pool`, gets the earlier ones."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from space_client.transport.process import at_fork

_undo_in_fork: list[Callable[[], object]] = []
_masks: dict[int, Any] = {}
"""The signal mask of each thread that is forking."""


@contextmanager
def on_signal(number: int, action: Callable[[], object]) -> Iterator[None]:
    """Handle a signal within the block. This does nothing off the main thread, where Python allows no handler."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    earlier = signal.getsignal(number)
    restore = partial(signal.signal, number, signal.SIG_DFL if earlier is None else earlier)
    _undo_in_fork.append(restore)
    signal.signal(number, lambda *_: action())
    try:
        yield
    finally:
        restore()
        if restore in _undo_in_fork:
            _undo_in_fork.remove(restore)


def copy_signals_to(descriptor: int) -> None:
    """From now on, write the number of each handled signal there, which needs no GIL."""
    _undo_in_fork.append(partial(signal.set_wakeup_fd, -1))
    signal.set_wakeup_fd(descriptor, warn_on_full_buffer=False)


def _block() -> None:
    """Block the stop signals across a fork, until the new process has the earlier handlers."""
    if _undo_in_fork:
        _masks[threading.get_ident()] = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGTERM, signal.SIGINT))


def _unblock() -> None:
    if (mask := _masks.pop(threading.get_ident(), None)) is not None:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _after_fork_in_child() -> None:
    while _undo_in_fork:
        _undo_in_fork.pop()()
    _unblock()


at_fork(before=_block, after_in_parent=_unblock, after_in_child=_after_fork_in_child)
