"""Runs operations for asyncio callers. The calls of one turn of the loop share a frame.

Everything here runs on the loop, except dialing, which blocks and so borrows a thread.
"""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from time import monotonic, sleep
from typing import Any, TypeVar

from space.wire.commands import Bye, Command
from space.wire.errors import SpaceError
from space.wire.frames import LENGTH, Frame, Hello
from space.wire.results import Failure, Reply, Welcome
from space_client.blocking.connection import CONFIRM_SECONDS, FAREWELL_SECONDS
from space_client.operations.calling import Operation
from space_client.transport import process
from space_client.transport.conversation import CLOSED, PENDING, Call, Conversation
from space_client.transport.dialing import Dialer, dial
from space_client.transport.links import Link, PushingLink, send_cut
from space_client.transport.links.unix import UnixLink

T = TypeVar("T")

WORTH_A_FRAME_CALLS = 24
"""Fewer would not repay the commit that a frame of their own costs."""


class _Line(asyncio.Protocol):
    """A link as the loop sees it. The loop reads a Unix socket itself; other links push their replies."""

    def __init__(self, connection: "Connection", loop: asyncio.AbstractEventLoop, link: Link) -> None:
        self.link = link
        self._connection = connection
        self._loop = loop
        self._transport: Any = None
        self._sender = 0
        self.ready = False
        self.heard: threading.Event | None = None
        """Set in place of telling the loop, once the program is exiting."""

    async def open(self) -> None:
        if isinstance(self.link, UnixLink):
            self._feed = self.link.unframer.feed
            await self._loop.create_unix_connection(lambda: self, sock=self.link.socket)
        elif isinstance(self.link, PushingLink):
            self.link.listen(self._pushed, self._hung_up)
        self.ready = True

    def send(self, frame: Frame) -> list[Reply]:
        if self._transport is not None:
            return send_cut(frame, self._write)
        self._sender = threading.get_ident()
        try:
            return self.link.send(frame)
        finally:
            self._sender = 0

    def close(self) -> None:
        self.link.close()
        if self._transport is not None and not self._loop.is_closed():
            self._transport.abort()

    def _write(self, message: bytes, _: Frame) -> None:
        self._transport.write(LENGTH.pack(len(message)) + message)

    def _pushed(self, replies: list[Reply]) -> None:
        if self.heard is not None:
            self.heard.set()
        elif self._sender == threading.get_ident() and not any(number == 0 for number, _ in replies):
            self._connection.deliver(self, replies)
        else:
            call_soon(self._loop, self._connection.deliver, self, replies)

    def _hung_up(self) -> None:
        if self.heard is not None:
            self.heard.set()
        call_soon(self._loop, self._connection.drop, self)

    def connection_made(self, transport: Any) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        try:
            replies = self._feed(data)
        except SpaceError:
            self._connection.drop(self)
        else:
            self._connection.deliver(self, replies)

    def connection_lost(self, exc: Exception | None) -> None:
        self._connection.drop(self)


def call_soon(loop: asyncio.AbstractEventLoop | None, callback: Callable[..., object], *args: object) -> bool:
    """From any thread. False if the loop has gone."""
    if loop is not None:
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(callback, *args)
            return True
    return False


class Connection:
    def __init__(self, dialer: Dialer, retry_for: float) -> None:
        self.dialer = dialer
        self._retry_for = retry_for
        self._reset()
        process.open_connections[self] = None

    def _reset(self) -> None:
        self.conversation = Conversation(self.dialer.name, self._retry_for, _wake)
        self._loop: asyncio.AbstractEventLoop | None = None
        self._line: _Line | None = None
        self._tasks: set[asyncio.Task[Any]] = set()
        self._flush_due = False
        self._half = 0
        """A frame leaves early at this many calls, so that the server works on half while the other tasks run."""

    async def run(self, operation: Operation[T], started: Call | None = None) -> T:
        """`started` is the operation's first call, if `start` has been given it already."""
        loop = asyncio.get_running_loop()
        if loop is not self._loop:
            self._move_to(loop)
        calls: tuple[Call, ...] = ()
        conversation = self.conversation
        try:
            call = started or Call(next(operation))
            while True:
                calls += (call,)
                if call is not started:
                    conversation.start(call, monotonic())
                if call.answer is PENDING:
                    if not self._flush_due:
                        self._flush_soon()
                    waiter = call.waiter = loop.create_future()
                    if len(conversation.outbox) == self._half:
                        self._flush()
                    await waiter
                call = Call(operation.send(call.answer))
                if not calls[-1].command.mutates:  # There is nothing to give back, and its answer may be large.
                    conversation.confirm(calls[-1:])
                    calls = calls[:-1]
        except StopIteration as stop:
            conversation.confirm(calls)
            result: T = stop.value
            return result
        except SpaceError:
            conversation.confirm(calls)
            raise
        except BaseException:
            for call in calls:
                call.waiter = None
            conversation.abandon(calls, monotonic())
            self._flush_soon()
            raise

    def join_running_loop(self) -> asyncio.AbstractEventLoop:
        loop = asyncio.get_running_loop()
        if loop is not self._loop:
            self._move_to(loop)
        return loop

    def start(self, operation: Operation[T]) -> asyncio.Task[T]:
        """Run an operation in the background. Its first call is ahead of any that is made after this returns."""
        loop = self.join_running_loop()
        call = Call(next(operation))
        self.conversation.start(call, monotonic())
        self._flush_soon()
        return self._keep(loop.create_task(self.run(operation, call)))

    def ask_later(self, command: Command, then: Callable[[Any], None]) -> Callable[[], None]:
        """Start a call that changes nothing, and have `then` called with its answer. Gives what abandons it."""
        assert self._loop is not None
        call = Call(command)

        def complete(_: object) -> None:
            self.conversation.confirm((call,))
            then(call.answer)

        call.waiter = self._loop.create_future()
        call.waiter.add_done_callback(complete)
        self.conversation.start(call, monotonic())
        if call.answer is not PENDING:
            _wake(call)
        self._flush_soon()

        def abandon() -> None:
            if call.answer is PENDING:
                call.waiter = None
                self.conversation.abandon((call,), monotonic())
                self._flush_soon()

        return abandon

    def post(self, command: Command) -> None:
        """Send a call whose answer does not matter."""
        self.conversation.post(command, monotonic())
        self._flush_soon()

    def post_soon(self, command: Command) -> None:
        """Safe in a finaliser, which may run anywhere."""
        call_soon(self._loop, self.post, command)

    def close_soon(self) -> None:
        """Safe in a finaliser."""
        if self.conversation.ended is not None:
            return
        if not call_soon(self._loop, lambda: self._keep(asyncio.create_task(self.close()))):
            threading.Thread(target=self.close_at_exit, name="space-closer", daemon=True).start()

    async def close(self) -> None:
        try:
            await asyncio.sleep(0)  # Tasks that were just cancelled give their entries back first.
            if self.conversation.known and self.conversation.ended is None:
                with suppress(TimeoutError):
                    async with asyncio.timeout(FAREWELL_SECONDS):
                        await self.run(_bye())
        finally:
            self._shut()

    def close_at_exit(self) -> None:
        """Without the loop, which has usually gone by now."""
        line, self._line = self._line, None
        self._forsake_waiters()
        if line is not None:
            self.conversation.post(Bye(0), monotonic())
            line.heard = threading.Event()
            with suppress(OSError, SpaceError):
                if frame := self.conversation.frame():
                    line.link.send(frame)
                if not isinstance(line.link, UnixLink):
                    line.heard.wait(CONFIRM_SECONDS)
            line.link.close()
        self._shut()

    def _shut(self) -> None:
        self.conversation.end(CLOSED)
        self.drop(self._line)
        if process.open_connections.pop(self, False) is None:
            self.dialer.close()

    def start_anew(self) -> None:
        process.inherited.append(vars(self).copy())
        self._reset()
        if refusal := self.dialer.refusal_in_child():
            self.conversation.end(Failure.of(SpaceError(refusal)))

    def deliver(self, line: _Line, replies: list[Reply]) -> None:
        if line is not self._line:
            return
        waiting = self.conversation.unfinished()
        self._half = (waiting + 1) // 2 if waiting >= 2 * WORTH_A_FRAME_CALLS else 0
        if not self.conversation.receive(replies, monotonic()):
            self.drop(line)
        elif self.conversation.outbox:
            self._flush_soon()

    def drop(self, line: _Line | None) -> None:
        if line is not None and line is self._line:
            self._line = None
            line.close()
            self.conversation.disconnected(monotonic())
            self._redial()

    def _forsake_waiters(self) -> list[Call]:
        """Their loop has gone."""
        calls = [call for call in self.conversation.pending() if call.waiter is not None]
        for call in calls:
            call.waiter = None
        return calls

    def _keep(self, task: asyncio.Task[T]) -> asyncio.Task[T]:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _move_to(self, loop: asyncio.AbstractEventLoop) -> None:
        if self._loop is not None and self._loop.is_running():
            raise SpaceError("this space is in use on another event loop; give each loop its own aio.connect()")
        line, self._line = self._line, None
        if line is not None:
            line.close()
        self.conversation.abandon(self._forsake_waiters(), monotonic())
        self._loop = loop
        self._flush_due = False
        self._redial()
        self._confirm_now_and_then(loop)

    def _confirm_now_and_then(self, loop: asyncio.AbstractEventLoop) -> None:
        if loop is self._loop and self.conversation.ended is None:
            self._flush_soon()
            loop.call_later(CONFIRM_SECONDS, self._confirm_now_and_then, loop)

    def _flush_soon(self) -> None:
        if not self._flush_due and self._loop is not None and not self._loop.is_closed():
            self._flush_due = True
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        self._flush_due = False
        line = self._line
        if line is None or not line.ready or (frame := self.conversation.frame()) is None:
            return
        try:
            refused = line.send(frame)
        except BaseException as error:
            self.drop(line)
            if not isinstance(error, OSError | SpaceError):
                raise
        else:
            if refused:
                self.deliver(line, refused)

    def _redial(self) -> None:
        if self.conversation.ended is None:
            arguments = (self._loop, self.conversation.pause(), self.conversation.hello())
            threading.Thread(target=self._dial, args=arguments, name="space-dial", daemon=True).start()

    def _dial(self, loop: asyncio.AbstractEventLoop, pause: float, hello: Hello) -> None:
        sleep(pause)
        if self.conversation.ended is not None or loop is not self._loop:
            return
        try:
            link, welcome, replies = dial(self.dialer, hello)
        except Exception as error:
            call_soon(loop, self._unreachable, loop, error)
            return
        line = _Line(self, loop, link)
        if not call_soon(loop, lambda: self._keep(loop.create_task(self._adopt(line, welcome, replies)))):
            link.close()

    def _unreachable(self, loop: asyncio.AbstractEventLoop, error: Exception) -> None:
        if loop is self._loop:
            self.conversation.unreachable(error, monotonic())
            self._redial()

    async def _adopt(self, line: _Line, welcome: Welcome, replies: list[Reply]) -> None:
        if self.conversation.ended is not None or asyncio.get_running_loop() is not self._loop:
            line.close()
            return
        self.conversation.welcomed(welcome, monotonic())
        self._line = line
        self.deliver(line, replies)
        try:
            await line.open()
        except BaseException:
            self.drop(line)
            raise
        self._flush_soon()


def _wake(call: Call) -> None:
    if call.waiter is not None:
        try:  # noqa: SIM105 (`suppress` costs more than the rest of the wake-up)
            call.waiter.set_result(None)
        except asyncio.InvalidStateError:  # Its task was cancelled, and is about to find out.
            pass


def _bye() -> Operation[None]:
    yield Bye(0)
