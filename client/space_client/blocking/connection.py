"""Runs operations for blocking callers, on one link that is replaced whenever it breaks.

A caller sends its own call. On a Unix socket it also reads its own reply, unless another thread is reading: a hop
between threads would cost more than the rest of the call. The thread that reads wakes the others. Two threads stay in
the background: the keeper dials and confirms, and the watcher reads when no caller does.

Ctrl-C can strike between any two steps, and lose bytes. So an interrupted caller drops the link, and resuming puts
everything right. No link is used while `_lock` is held, since an embedded space delivers while holding its own.

gevent may patch a program after this module is loaded, as in a worker that gunicorn has forked. So whatever blocks is
looked up in its module at each use.
"""

import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any, TypeVar

from space.wire.commands import Bye, Command
from space.wire.errors import SpaceError
from space.wire.results import Failure, Reply
from space_client.operations.calling import Operation
from space_client.transport import process
from space_client.transport.conversation import CLOSED, PENDING, Call, Conversation, log
from space_client.transport.dialing import Dialer, dial
from space_client.transport.links import Link, PushingLink
from space_client.transport.links.unix import UnixLink

T = TypeVar("T")

CONFIRM_SECONDS = 1.0
FAREWELL_SECONDS = 5.0
NAP_SECONDS = 0.1


class _Line:
    """A link, and which threads are using it."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self.source = link if isinstance(link, UnixLink) else None
        self.reader = 0
        self.writer = 0
        self.napping = False
        self.alarm: queue.SimpleQueue[None] = queue.SimpleQueue()

    def rouse_watcher(self) -> None:
        if self.napping:
            self.napping = False
            self.alarm.put(None)


class Connection:
    def __init__(self, dialer: Dialer, retry_for: float) -> None:
        self.dialer = dialer
        self._retry_for = retry_for
        self._reset()
        process.open_connections[self] = None

    def _reset(self) -> None:
        self.conversation = Conversation(self.dialer.name, self._retry_for, self._wake)
        self._lock = threading.RLock()
        self._line: _Line | None = None
        self._followers: dict[Call, threading.Lock] = {}
        self._listeners: dict[Call, Callable[[], None]] = {}
        self._errands: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._completions: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._threads: set[str] = set()
        self._closing = threading.RLock()

    def run(self, operation: Operation[T]) -> T:
        calls: tuple[Call, ...] = ()
        try:
            try:
                call = Call(next(operation))
                while True:
                    calls += (call,)
                    call = Call(operation.send(self._exchange(call)))
                    if not calls[-1].command.mutates:  # There is nothing to give back, and its answer may be large.
                        with self._lock:
                            self.conversation.confirm(calls[-1:])
                        calls = calls[:-1]
            except StopIteration as stop:
                with self._lock:
                    self.conversation.confirm(calls)
                result: T = stop.value
                return result
            except SpaceError:
                with self._lock:
                    self.conversation.confirm(calls)
                raise
        except SpaceError:
            raise
        except BaseException:
            process.release_leaked(self._lock)
            with self._lock:
                self.conversation.abandon(calls, monotonic())
            self._flush()
            raise

    def ask_later(self, command: Command, then: Callable[[Any], None]) -> None:
        """Start a call that changes nothing. `then` gets its answer on a thread where it may call the space."""
        call = Call(command)

        def complete() -> None:
            with self._lock:
                self.conversation.confirm((call,))
            then(call.answer)

        self._locked(self._spawn, self._complete)
        if not self._start_unread(call, lambda: self._completions.put(complete)):
            then(call.answer)

    def post(self, command: Command) -> None:
        """Send a call whose answer does not matter."""
        self._locked(self.conversation.post, command, monotonic())
        self._flush()

    def post_soon(self, command: Command) -> None:
        """Safe in a finaliser, which may run anywhere."""
        self._errands.put(lambda: self.post(command))

    def close_soon(self) -> None:
        """Safe in a finaliser."""
        self._errands.put(lambda: process.start_thread(self.close, "space-closer"))

    def close(self) -> None:
        with self._closing:
            if self not in process.open_connections:
                return
            try:
                if self.conversation.known and self.conversation.ended is None:
                    answered = threading.Event()
                    self._start_unread(Call(Bye(0)), answered.set)
                    answered.wait(FAREWELL_SECONDS)
            finally:
                with self._lock:
                    self.conversation.end(CLOSED)
                self._drop(self._line)
                self._errands.put(None)
                self._completions.put(None)
                process.open_connections.pop(self, None)
                self.dialer.close()

    close_at_exit = close

    def start_anew(self) -> None:
        process.inherited.append(vars(self).copy())
        self._reset()
        if refusal := self.dialer.refusal_in_child():
            self.conversation.end(Failure.of(SpaceError(refusal)))

    # A caller's thread

    def _exchange(self, call: Call) -> Any:
        lock = self._lock
        try:
            if line := self._flush(call):
                self._read(line, call)
            while call.answer is PENDING:
                with lock:
                    line = self._line
                    if call.answer is not PENDING:
                        break
                    if line is not None and not line.reader and line.source is not None:
                        line.reader = threading.get_ident()
                        turn = None
                    else:
                        turn = self._followers[call] = threading.Lock()
                        turn.acquire()
                if turn is None:
                    assert line is not None
                    self._read(line, call)
                    continue
                if line is not None and threading.get_ident() in (line.reader, line.writer):
                    self._drop(line)  # A signal handler is calling, on the very thread that it would wait for.
                turn.acquire()
                if self.conversation.outbox:
                    self._flush()
        except BaseException:
            with lock:
                self._followers.pop(call, None)
            self._drop(self._line)
            raise
        return call.answer

    def _start_unread(self, call: Call, listener: Callable[[], None]) -> bool:
        """False if the space is closed."""

        def start() -> bool:
            self.conversation.start(call, monotonic())
            if call.answer is not PENDING:
                return False
            self._listeners[call] = listener
            if self._line is not None:
                self._line.rouse_watcher()
            return True

        if started := self._locked(start):
            self._flush()
        return started

    def _locked(self, function: Callable[..., T], *args: object) -> T:
        try:
            with self._lock:
                return function(*args)
        except BaseException:
            process.release_leaked(self._lock)
            raise

    def _flush(self, call: Call | None = None) -> _Line | None:
        """Send what waits, unless another thread is sending: that one will.

        A caller's own call is started first. If the line is then given back, the caller has become its reader.
        """
        lock, conversation = self._lock, self.conversation
        line = None
        try:
            with lock:
                if call is not None:
                    conversation.start(call, monotonic())
                line = self._line
                if line is None:
                    if conversation.ended is None:
                        self._spawn(self._keep)
                    return None
                if line.writer or (frame := conversation.frame()) is None:
                    return None
                line.writer = thread = threading.get_ident()
            while frame is not None:
                if refused := line.link.send(frame):
                    self._deliver(line, refused)
                with lock:
                    frame = None
                    if conversation.outbox and line is self._line:
                        if line.source is None and self._followers:
                            # Embedded, sending is doing the work. Pass it on, or this caller might never return.
                            self._followers.popitem()[1].release()
                        else:
                            frame = conversation.frame()
                    if frame is None:
                        line.writer = 0
                        if call is not None and call.answer is PENDING and line.source and not line.reader:
                            line.reader = thread
                            return line
        except (OSError, SpaceError):
            self._drop(line)
        except BaseException:
            process.release_leaked(lock)
            self._drop(line)
            raise
        return None

    def _read(self, line: _Line, call: Call | None) -> None:
        """Read until the call is answered, or once without a call; then pass the reading on."""
        assert line.source is not None
        conversation = self.conversation
        while True:
            try:
                replies = line.source.receive()
            except (OSError, SpaceError):
                break
            with self._lock:
                if line is not self._line or not conversation.receive(replies, monotonic()):
                    break
                if conversation.outbox and not line.writer:
                    self._errands.put(None)  # A reader never sends: it could wait for itself to read.
                if call is None or call.answer is not PENDING:
                    line.reader = 0
                    if self._followers:
                        self._followers.popitem()[1].release()
                    elif self._listeners:
                        line.rouse_watcher()
                    return
        self._drop(line)

    # Any thread

    def _wake(self, call: Call) -> None:
        if self._followers and (turn := self._followers.pop(call, None)):
            turn.release()
        elif self._listeners and (listener := self._listeners.pop(call, None)):
            listener()

    def _deliver(self, line: _Line, replies: list[Reply]) -> None:
        with self._lock:
            if line is not self._line:
                return
            if not self.conversation.receive(replies, monotonic()):
                self._drop_soon(line)
            elif self.conversation.outbox and not line.writer:
                self._errands.put(None)

    def _drop_soon(self, line: _Line) -> None:
        self._errands.put(lambda: self._drop(line))

    def _drop(self, line: _Line | None) -> None:
        with self._lock:
            if line is None or line is not self._line:
                return
            self._line = None
            self.conversation.disconnected(monotonic())
            line.rouse_watcher()
            self._errands.put(None)
        line.link.close()

    def _spawn(self, body: Callable[[], None]) -> None:
        if not self._threads:  # Those from before gevent's patches would block every greenlet.
            self._errands, self._completions = queue.SimpleQueue(), queue.SimpleQueue()
        if body.__name__ not in self._threads:
            self._threads.add(body.__name__)
            process.start_thread(body, f"space{body.__name__}".replace("_", "-"))

    # The background

    def _keep(self) -> None:
        while self.conversation.ended is None:
            if self._line is None:
                self._redial()
            self._flush()
            with suppress(queue.Empty):
                if errand := self._errands.get(timeout=0 if self._line is None else CONFIRM_SECONDS):
                    errand()

    def _redial(self) -> None:
        conversation = self.conversation
        time.sleep(conversation.pause())
        with self._lock:
            if conversation.ended is not None:
                return
            hello = conversation.hello()
        try:
            link, welcome, replies = dial(self.dialer, hello)
        except Exception as error:
            with self._lock:
                conversation.unreachable(error, monotonic())
            return
        line = _Line(link)
        with self._lock:
            if conversation.ended is None:
                conversation.welcomed(welcome, monotonic())
                conversation.receive(replies, monotonic())
                self._line = line
                if isinstance(link, PushingLink):
                    link.listen(lambda replies: self._deliver(line, replies), lambda: self._drop_soon(line))
                else:
                    process.start_thread(lambda: self._watch(line), "space-watch")
                while self._followers:
                    self._followers.popitem()[1].release()
                return
        link.close()

    def _watch(self, line: _Line) -> None:
        """Read when no caller does: futures' results, lost holds, a hang-up, and replies that hold up a long send."""
        assert line.source is not None
        seen = -1
        while True:
            with self._lock:
                if line is not self._line:
                    return
                callers_active = seen != self.conversation.last_number
                seen = self.conversation.last_number
                nap = line.napping = bool(line.reader or (callers_active and not line.writer and not self._listeners))
            if nap:
                with suppress(queue.Empty):
                    line.alarm.get(timeout=NAP_SECONDS)
            elif line.source.readable(CONFIRM_SECONDS):
                with self._lock:
                    if line.reader:
                        continue
                    line.reader = threading.get_ident()
                self._read(line, None)

    def _complete(self) -> None:
        while completion := self._completions.get():
            try:
                completion()
            except Exception:
                log.exception("could not complete a future")
