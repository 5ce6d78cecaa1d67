"""What happens to open connections and their threads when the process forks, exits or is interrupted."""

import atexit
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol
from weakref import WeakKeyDictionary, WeakSet

from space.system import greenlets


class ProcessAware(Protocol):
    """A connection that is told when its process forks or exits."""

    def reset_after_fork(self) -> None:
        """In a forked child: become another client. No thread, lock or link of the parent may be touched."""

    def close_at_exit(self) -> None: ...


open_connections: WeakKeyDictionary[ProcessAware, None] = WeakKeyDictionary()
"""The connections of this process, oldest first."""
inherited: list[object] = []
"""What a forked child keeps for ever, because finalising it would disturb the parent."""
_greenlets: WeakSet[Any] = WeakSet()


def start_thread(body: Callable[[], object], name: str) -> None:
    """Start a thread that does not delay the exit. Under gevent it is a greenlet, which a forked child kills."""
    if greenlets.is_patched():
        import gevent

        _greenlets.add(gevent.spawn(body))
    else:
        threading.Thread(target=body, name=name, daemon=True).start()


def release_leaked(lock: "threading.RLock") -> None:
    """Release a lock after Ctrl-C, which on Python 3.14 can strike between `with` taking it and entering the block."""
    with suppress(RuntimeError):
        while True:
            lock.release()


def at_fork(**hooks: Callable[[], object]) -> None:
    """`os.register_at_fork`, on the systems that fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


def _after_fork_in_child() -> None:
    for greenlet in list(_greenlets):
        greenlet.kill(block=False)
    for connection in list(open_connections):
        connection.reset_after_fork()


def _at_exit() -> None:
    # Newest first: a connection may lead to an embedded space that was opened before it.
    for connection in reversed(list(open_connections)):
        connection.close_at_exit()


atexit.register(_at_exit)
at_fork(after_in_child=_after_fork_in_child)
