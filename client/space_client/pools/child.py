"""What runs in one of a pool's child processes: a foreman, which keeps the parent informed and obeys it."""

import asyncio
import os
import pickle
import signal
import socket
import struct
import threading
import time
from collections.abc import MutableSequence
from contextlib import suppress
from contextvars import copy_context
from multiprocessing.connection import Connection as Pipe
from typing import Any, NoReturn

from space.wire.errors import Conflict, SpaceError
from space.wire.frames import LENGTH
from space_client.boundary import flush_output
from space_client.pools import logs, loops
from space_client.pools.config import PoolConfig
from space_client.pools.descendants import descendants, kill_descendants, kill_group, lead_a_group
from space_client.pools.prefetcher import Label, PoolControl, Prefetcher, ask_drained, connect
from space_client.pools.signals import on_signal
from space_client.pools.work_queue import Claim
from space_client.transport.aio import call_soon
from space_client.transport.links import Dialer

POLL_SECONDS = 0.02
EXIT_SECONDS = 1.0
"""How long a child may take to exit, once its work or its `grace` has ended."""
REQUEST = struct.Struct("cd")
"""From the parent: `STOP` within this many seconds, or say whether the pool is `DRAINED`."""
STOP, DRAINED = b"s", b"d"

Held = dict[int, dict[str, dict[int, Label | None]]]
"""By hold, each type's seqs. They have labels if there is a time limit, at which the parent logs the failure."""


def main(brief: bytes, log_settings: dict[str, logs.Setting], pipe: Pipe, display: MutableSequence[int] | None) -> None:
    lead_a_group()
    # Where Ctrl-C reaches children too, the parent decides. SIG_IGN would pass to the handler's subprocesses.
    with on_signal(signal.SIGINT, lambda: None):
        config, dialer = pickle.loads(brief)  # This imports the handler's module, which may apply gevent's patches.
        worker = _Worker(config, pipe)
        logs.adopt(log_settings, worker.tell)
        threading.Thread(target=worker.obey, name="space-parent", daemon=True).start()
        with on_signal(signal.SIGTERM, lambda: worker.control.stop(config.grace)):
            loops.run(asyncio.new_event_loop(), worker.work(dialer, display))


class _Worker:
    """A child process's own side of the pool."""

    def __init__(self, config: PoolConfig, pipe: Pipe) -> None:
        self._config = config
        with pipe:
            self._socket = socket.socket(fileno=socket.dup(pipe.fileno()))
        self._socket.setblocking(True)
        self._sending = threading.RLock()
        self._told: set[int] = set()
        """The holds that the parent would end if this process died."""
        self.control = PoolControl(self._on_failure)

    def tell(self, message: object) -> None:
        """From any thread. On return the parent will hear of it, even if this process dies at once."""
        data = pickle.dumps(message)
        with self._sending, suppress(OSError):
            self._socket.sendall(LENGTH.pack(len(data)) + data)

    def obey(self) -> None:
        """If the parent dies, stop gracefully, and enforce the end of `grace` in its place."""
        with suppress(OSError, struct.error):
            while True:
                request, seconds = REQUEST.unpack(self._socket.recv(REQUEST.size))
                if request == STOP:
                    self.control.stop(seconds)
                else:
                    call_soon(self._loop, self._check_drained)
        self.control.stop(self._config.grace)
        while time.monotonic() < (self.control.stop_by or 0) + EXIT_SECONDS:
            time.sleep(POLL_SECONDS)
        _exit_with_descendants()

    async def work(self, dialer: Dialer, display: MutableSequence[int] | None) -> None:
        self._loop = asyncio.get_running_loop()
        self._connection = connect(dialer)
        context = copy_context()
        self._prefetcher = Prefetcher(self._config, context, self._connection, self.control, self._on_claimed, display)
        self.tell(("ready",))
        error = None
        try:
            await self._prefetcher.run()
        except SpaceError as fatal:
            error = fatal
        self.control.stop(0)
        if not self._prefetcher.kept:  # Otherwise the parent ends the holds, once nothing can be running.
            await self._connection.close()
        self.tell(("left", error, self.control.cut_off))
        if self.control.cut_off:
            flush_output()
            _exit_with_descendants()

    def _check_drained(self) -> None:
        def answered(asking: asyncio.Task[Any]) -> None:
            if not asking.cancelled():
                error = asking.exception()
                self.tell(("drained", error if isinstance(error, Conflict) else not error and bool(asking.result())))

        self._connection.start(ask_drained(self._config.source, 0.0)).add_done_callback(answered)

    def _on_claimed(self, claims: list[Claim]) -> None:
        """One call has a hold in each partition that it claimed from."""
        holds: Held = {}
        for claim in claims:
            label = None if self._config.time_limit is None else self._prefetcher.label(claim)
            holds.setdefault(claim._meta.hold, {}).setdefault(claim.type, {})[claim._seq] = label
        held, ended = self._connection.conversation.held, set[int]()
        if len(self._told) > 2 * len(held):
            ended = self._told - held.keys() - {claim._meta.hold for claim in self._prefetcher.kept}
        self._told = self._told - ended | holds.keys()
        self.tell(("held", holds, ended))

    def _on_failure(self, message: str) -> None:
        self.tell(("failure", message))
        # Cancelling a task leaves its subprocesses running, and whose they are cannot be told. So all go with this
        # process, when its other calls have finished.
        if self.control.cut_off and descendants(os.getpid()):
            self.control.stop(None)


def _exit_with_descendants() -> NoReturn:
    kill_descendants(os.getpid())
    kill_group(os.getpid())
    os._exit(0)
