"""The gRPC stream of proto/stream.proto: a conversation's messages, each in a protobuf `Frame`."""

import asyncio
import secrets
from collections import deque
from collections.abc import Coroutine
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from space.server.auth import Tokens
from space.server.listeners.conversation import ListenerConfig, ServerConversation
from space.wire import limits, stream_pb2
from space.wire.errors import Denied, ProtocolError, SpaceError
from space.wire.heartbeat import CLIENT_HEARTBEAT, HEARTBEAT_SECONDS, SERVER_HEARTBEAT, BurstMeter

SERVICE_NAME = stream_pb2.DESCRIPTOR.services_by_name["Stream"].full_name


Keys = dict[str, "StreamConversation"]
"""The streams with which a TCP connection may still pair, by `Welcome.key`."""


def add_to_server(server: grpc.aio.Server, config: ListenerConfig, tokens: Tokens, keys: Keys) -> None:
    async def exchange(_requests: object, context: Any) -> None:
        await StreamConversation(config, tokens, keys, context).run()

    # With no deserializer here, a frame that is not protobuf gets the same answer as any other malformed one.
    methods: dict[str, Any] = {"Exchange": grpc.stream_stream_rpc_method_handler(exchange)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE_NAME, methods)])


class StreamConversation(ServerConversation):
    """A conversation over one bidirectional gRPC stream, or only the heartbeat of a conversation over TCP."""

    kind = "grpc"
    key: str

    def __init__(self, config: ListenerConfig, tokens: Tokens, keys: Keys, context: Any) -> None:
        super().__init__(config)
        self.key = secrets.token_hex(16)
        self._keys = keys
        self._partner: ServerConversation | None = None
        self.tokens = tokens
        self._context = context
        self._handler = asyncio.current_task()
        self._outbox: deque[bytes] = deque()
        self._outbox_bytes = 0
        self._finished = asyncio.Event()
        self._hanging_up = False
        self._reading = asyncio.Event()
        self._reading.set()
        self._meter: BurstMeter | None = None
        """None until the welcome has been sent, since no heartbeat may come before that."""
        self._next_heartbeat: asyncio.TimerHandle | None = None

    async def run(self) -> None:
        """Returns after a hang-up. gRPC cancels it if the client disappears."""
        reader = asyncio.create_task(self._read())
        self._keys[self.key] = self
        try:
            await self._finished.wait()
        finally:
            reader.cancel()
            if self._next_heartbeat:
                self._next_heartbeat.cancel()
            self._handler = None
            self._keys.pop(self.key, None)
            self.disconnected()
            if self._partner:
                self._partner.abort()

    def pair_with(self, partner: ServerConversation) -> None:
        """Carry only heartbeats from now on, and end the partner's conversation when they stop."""
        if self.admitted or self.ended:
            raise Denied("the stream that was given this key is no longer waiting")
        self._partner, self._meter, self.message_limit = partner, BurstMeter(), 0
        self.deadline.cancel()
        self.config.conversations.discard(self)  # The two count as one client.

    async def _read(self) -> None:
        try:
            while isinstance(data := await self._context.read(), bytes) and not self.ended:
                message = stream_pb2.Frame.FromString(data).message
                if message == CLIENT_HEARTBEAT and self._meter:
                    if not self._next_heartbeat:
                        self._send_heartbeat()
                    continue
                self.check_length(len(message))
                self.receive(message)
                del data, message  # An idle stream must not keep its last frame alive.
                self.driver.run()
                await self._reading.wait()
        except DecodeError as error:
            self.refuse(ProtocolError(f"malformed frame: {error}"))
        except SpaceError as error:
            self.refuse(error)
        except grpc.aio.BaseError:
            pass
        finally:
            self.driver.detach(self)
            self.close()

    async def _write(self) -> None:
        try:
            while self._outbox:
                await self._context.write(self._outbox[0])
                self._outbox_bytes -= len(self._outbox[0])
                if self.congested and self._outbox_bytes < limits.UNREAD_REPLY_BYTES // 2:
                    self.set_writable(True)
                self._outbox.popleft()  # Only now, or what that sends would start a second writer.
        except grpc.aio.BaseError:  # The client went away in the middle of a write.
            self._hanging_up = True
        if self._hanging_up:
            self._finished.set()

    def _send_heartbeat(self) -> None:
        self._next_heartbeat = self.driver.loop.call_later(HEARTBEAT_SECONDS, self._send_heartbeat)
        if not self._outbox and not self.ended:
            self.send(SERVER_HEARTBEAT)

    def send(self, message: bytes | bytearray) -> None:
        if not self._meter:
            self._meter = BurstMeter() if self.welcomed else None
        elif not self._next_heartbeat and self._meter.is_burst(len(message)):
            self._send_heartbeat()
        data = stream_pb2.Frame(message=bytes(message)).SerializeToString()
        self._outbox.append(data)
        self._outbox_bytes += len(data)
        if self._outbox_bytes >= limits.UNREAD_REPLY_BYTES:
            self.set_writable(False)
        if len(self._outbox) == 1:
            _run_eagerly(self._write())

    def set_reading(self, reading: bool) -> None:
        if reading:
            self._reading.set()
        else:
            self._reading.clear()

    def hang_up(self) -> None:
        self._hanging_up = True
        if not self._outbox:
            self._finished.set()

    def abort(self) -> None:
        if self._handler:
            self._handler.cancel()


def _run_eagerly(coroutine: Coroutine[Any, Any, None]) -> None:
    """Start a coroutine now. A task would begin in the loop's next pass, after the upkeep that follows a reply."""
    try:
        awaited: asyncio.Future[Any] = coroutine.send(None)
    except StopIteration:
        return
    awaited.add_done_callback(lambda _: _run_eagerly(coroutine))
