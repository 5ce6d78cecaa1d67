"""JetStream's API as blocking calls: nats-py on a thread of its own, and streams as numbered lists of messages.

Every request may be repeated, and is until it gets a definite answer. Nothing here knows what a message means.
"""

import asyncio
import logging
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import wait
from queue import SimpleQueue
from time import monotonic
from typing import Any, TypeVar

import nats.errors
import uvloop
from msgspec import Struct, json
from nats.aio.client import Client
from nats.aio.msg import Msg

from space.journal import Deposed
from space.wire.errors import StorageError

log = logging.getLogger("space.journal")
T = TypeVar("T")

REPLICAS = 3
PATIENCE_SECONDS = 20.0
"""Long enough for two of JetStream's elections."""
ANSWER_SECONDS = (0.25, 1.0)
"""How long the first attempt waits for an answer, and the most that a later one does."""
PAUSE_SECONDS = 0.05

NO_SUCH_MESSAGE = 10037
NO_SUCH_STREAM = 10059
WRONG_LAST_SEQUENCE = (10071, 10164)


class _Error(Struct):
    err_code: int = 0
    description: str = ""


class _Message(Struct):
    seq: int
    data: bytes = b""


class _Replica(Struct):
    name: str
    current: bool = False


class _Replicas(Struct):
    leader: str = ""
    replicas: list[_Replica] = []


class _Answer(Struct):
    error: _Error | None = None
    seq: int = 0
    message: _Message | None = None
    cluster: _Replicas | None = None


_decode = json.Decoder(_Answer).decode


class Nats:
    """A connection to nats-server that any number of threads can share."""

    def __init__(self, url: str, user: str, password: str, check_server: Callable[[], None] = lambda: None) -> None:
        """Waits for a server that is starting, for as long as `check_server` raises nothing."""
        self._loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="space-nats", daemon=True)
        self._thread.start()
        self.client = Client()

        async def log_error(error: Exception) -> None:
            log.debug("nats: %r", error)

        connecting = self.client.connect(
            url,
            user=user,
            password=password,
            error_cb=log_error,
            no_echo=True,
            skip_subject_validation=True,
            max_reconnect_attempts=-1,
            reconnect_time_wait=PAUSE_SECONDS,  # type: ignore[arg-type]
        )
        connected = asyncio.run_coroutine_threadsafe(connecting, self._loop)
        try:
            while not wait([connected], PAUSE_SECONDS).done:
                check_server()
            if error := connected.exception():
                raise StorageError(f"cannot connect to nats-server at {url}: {error}")
        except BaseException:
            connected.cancel()
            self._stop_thread()
            raise

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Run a coroutine and wait for it. A queue costs each commit less than `run_coroutine_threadsafe`."""
        done: SimpleQueue[asyncio.Task[T]] = SimpleQueue()
        self._loop.call_soon_threadsafe(lambda: self._loop.create_task(work).add_done_callback(done.put))
        return done.get().result()

    def announce(self, subject: str, data: bytes) -> None:
        """Publish at most once, without waiting. Nothing is buffered for later, when it would no longer be true."""
        if self.client.is_connected:
            asyncio.run_coroutine_threadsafe(self.client.publish(subject, data), self._loop)

    def listen(self, subject: str, hear: Callable[[bytes], None]) -> None:
        """`hear` is called on the connection's thread."""

        async def on_message(message: Msg) -> None:
            hear(message.data)

        self.run(self.client.subscribe(subject, cb=on_message))

    def close(self) -> None:
        try:
            self.run(asyncio.wait_for(self.client.close(), ANSWER_SECONDS[1]))
        except (OSError, nats.errors.Error) as error:
            log.debug("closing the connection to nats-server: %r", error)
        self._stop_thread()

    def _stop_thread(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()


class Stream:
    """A JetStream stream whose calls raise `Deposed` if no answer comes in time, or once `worth_waiting` says no."""

    def __init__(self, connection: Nats, name: str, worth_waiting: Callable[[], bool] = lambda: True) -> None:
        self.name = name
        self._nats = connection
        self._worth_waiting = worth_waiting
        self._subject = f"journal.{name}"

    def create(self, replicas: int = REPLICAS) -> None:
        config = {"name": self.name, "subjects": [self._subject], "storage": "file", "num_replicas": replicas}
        self._nats.run(self._ask("CREATE", config | {"discard": "new", "deny_delete": True}))

    def last(self) -> tuple[int, bytes] | None:
        """The last message and its place. May be stale: a leader that has been cut off still answers for a while."""
        found = self._nats.run(self._last())
        return None if found is None else (found.seq, found.data)

    def read(self, seqs: range) -> list[bytes | None]:
        async def read_all() -> list[bytes | None]:
            found = await asyncio.gather(*map(self._get, seqs), return_exceptions=True)
            for one in found:
                if isinstance(one, BaseException):
                    raise one
            return found  # type: ignore[return-value]

        return self._nats.run(read_all())

    def put(self, seq: int, message: bytes) -> bool:
        """Store the message at `seq`, flushed by a majority. False if another has that place."""
        return self._nats.run(self._put(seq, message))

    def purge_before(self, seq: int) -> None:
        if seq > 1:  # To JetStream, 0 means everything.
            self._nats.run(self._ask("PURGE", {"seq": seq}))

    def leader(self) -> str:
        """The name of the server whose copy answers, or "" during an election."""
        return self._replicas().leader

    def current_replicas(self) -> set[str]:
        """The leader, and the servers that it knows to be up to date."""
        found = self._replicas()
        return {found.leader, *(one.name for one in found.replicas if one.current)} if found.leader else set()

    def step_down(self) -> None:
        """Have the leader give way to any replica that it can reach."""
        self._nats.run(self._ask("LEADER.STEPDOWN", {}))

    def _replicas(self) -> _Replicas:
        return self._nats.run(self._ask("INFO", {})).cluster or _Replicas()

    async def _put(self, seq: int, message: bytes) -> bool:
        headers = {"Nats-Expected-Last-Sequence": str(seq - 1)}
        deadline = monotonic() + PATIENCE_SECONDS
        while True:
            answer = await self._request(self._subject, message, WRONG_LAST_SEQUENCE, deadline, headers)
            if answer.error is None:
                if answer.seq != seq:
                    raise Deposed(f"JetStream stored message {seq} of {self.name} as number {answer.seq}")
                return True
            # An earlier attempt may have been stored, with its acknowledgement lost.
            if (stored := await self._get(seq)) is not None:
                return stored == message
            if (last := await self._last()) and last.seq > seq and await self._get(seq) is None:
                return False  # The place has been purged, which only a later writer can have done.
            await self._pause(deadline, answer.error.description)

    async def _last(self) -> _Message | None:
        return (await self._ask("MSG.GET", {"last_by_subj": self._subject}, NO_SUCH_MESSAGE)).message

    async def _get(self, seq: int) -> bytes | None:
        found = (await self._ask("MSG.GET", {"seq": seq}, NO_SUCH_MESSAGE)).message
        return None if found is None else found.data

    async def _ask(self, verb: str, request: dict[str, Any], *definite: int) -> _Answer:
        subject = f"$JS.API.STREAM.{verb}.{self.name}"
        return await self._request(subject, json.encode(request), definite, monotonic() + PATIENCE_SECONDS)

    async def _request(
        self, subject: str, data: bytes, definite: tuple[int, ...], deadline: float, headers: Any = None
    ) -> _Answer:
        """Repeat a request until its answer has no error, or one whose code is in `definite`."""
        seconds, longest = ANSWER_SECONDS
        while True:
            try:
                answer = _decode((await self._nats.client.request(subject, data, seconds, headers=headers)).data)
            except nats.errors.Error as error:
                cause = str(error)
            else:
                if answer.error is None or answer.error.err_code in definite:
                    return answer
                cause = answer.error.description
                if answer.error.err_code == NO_SUCH_STREAM:  # Also said for a moment by a server that is starting.
                    cause += "; it is never created again, so if it is gone from every node, only a backup has it"
            await self._pause(deadline, cause)
            seconds = min(2 * seconds, longest)

    async def _pause(self, deadline: float, cause: str) -> None:
        if monotonic() > deadline or not self._worth_waiting():
            raise Deposed(f"JetStream does not serve the stream {self.name}: {cause}")
        await asyncio.sleep(PAUSE_SECONDS)
