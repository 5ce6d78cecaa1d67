"""The TCP port, which gRPC and the SDK's frames share. A connection's first bytes tell which it speaks.

gRPC cannot be handed a connection, so its bytes are relayed to a private address. The relay has a thread of its own:
on the service's loop, a slow commit would hold up gRPC's pings, and every remote client would seem dead.
"""

import asyncio
import socket
import threading
from contextlib import ExitStack, suppress
from typing import Any

import uvloop

from space.server.listeners import conversation
from space.server.listeners.conversation import HANG_UP_SECONDS, ListenerConfig
from space.server.listeners.grpc import GrpcListener, Health
from space.server.listeners.network import CannotServe, Endpoint, Tls
from space.server.listeners.sockets import Connections, hang_up_on
from space.server.listeners.tcp import TcpConversation
from space.wire import limits
from space.wire.frames import ALPN_NAME

HTTP2_PREFACE = b"PRI *"
TLS_HANDSHAKE = b"\x16"
TLS_HEADER_BYTES = 5
ACCEPT_RETRY_SECONDS = 0.1
LAST_BYTES_SECONDS = 0.2
"""How long the relays may take to pass on gRPC's last replies when the server stops."""


class PortListener:
    """Accepts clients on a TCP port. They can connect as soon as it exists, and are answered once `open` has run."""

    def __init__(
        self, config: ListenerConfig, endpoint: Endpoint, tls: Tls | None, health: Health | None = None
    ) -> None:
        try:
            self._listener = endpoint.listen(dual_stack=True)
        except OSError:
            raise CannotServe(f"cannot listen on {endpoint}. Is another server using the port?") from None
        self._listener.setblocking(False)
        self.endpoint = endpoint._replace(port=self._listener.getsockname()[1])
        self._config = config
        self._context = tls.context() if tls else None
        self._grpc = GrpcListener(config, self.endpoint, tls, health)
        self._connections: Connections = {}
        self._loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="space-port", daemon=True)
        self._tasks: set[asyncio.Task[None]] = set()
        """A task for each connection that is being told apart or relayed."""
        self._accepting = self._loop.create_task(self._accept())

    async def open(self) -> None:
        await self._grpc.open()
        self._thread.start()

    async def close(self, grace: float) -> None:
        self._loop.call_soon_threadsafe(self._accepting.cancel)
        await asyncio.gather(hang_up_on(self._connections, grace), self._grpc.close(grace))
        if self._thread.is_alive():
            await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self._end_relays(), self._loop))
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
        self._listener.close()
        self._loop.close()

    async def _converse(self, client: socket.socket, opening: bytes) -> None:
        with suppress(OSError):
            await self._config.driver.loop.connect_accepted_socket(
                lambda: TcpConversation(self._config, self._connections, self._grpc.keys, self._context, opening),
                client,
            )

    # On the port's thread

    async def _accept(self) -> None:
        with self._listener:
            while True:
                try:
                    client, _ = await self._loop.sock_accept(self._listener)
                except OSError:  # There is no file to spare, which `open_files.watch` reports.
                    await asyncio.sleep(ACCEPT_RETRY_SECONDS)
                    continue
                if len(self._tasks) >= limits.CONNECTIONS:
                    client.close()
                    continue
                self._tasks.add(task := self._loop.create_task(self._serve(client)))
                task.add_done_callback(self._tasks.discard)

    async def _serve(self, client: socket.socket) -> None:
        with suppress(OSError), ExitStack() as stack:
            stack.enter_context(client)
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            async with asyncio.timeout(conversation.GREETING_SECONDS):
                opening = await self._opening(client)
            if opening.startswith((HTTP2_PREFACE, TLS_HANDSHAKE)) and not _offers_frames(opening):
                await self._relay(client, opening)
            else:
                stack.pop_all()
                asyncio.run_coroutine_threadsafe(self._converse(client, opening), self._config.driver.loop)

    async def _opening(self, client: socket.socket) -> bytes:
        """Enough of a connection's first bytes to tell what it speaks. Under TLS, that is its first record."""
        opening, needed = b"", TLS_HEADER_BYTES
        while len(opening) < needed:
            if not (data := await self._loop.sock_recv(client, 16 * limits.KIB)):
                raise ConnectionResetError
            opening += data
            if opening.startswith(TLS_HANDSHAKE):
                needed = TLS_HEADER_BYTES + int.from_bytes(opening[3:TLS_HEADER_BYTES])
        return opening

    async def _relay(self, client: socket.socket, opening: bytes) -> None:
        loop, outer, inner = self._loop, RelayEnd(), RelayEnd()
        outer.other, inner.other = inner, outer
        with socket.socket(self._grpc.family) as server:
            server.setblocking(False)
            await loop.sock_connect(server, self._grpc.address)
            await loop.sock_sendall(server, opening)
            try:
                # Together, so that both transports exist before the loop reads from either.
                await asyncio.gather(
                    loop.connect_accepted_socket(lambda: outer, client),
                    loop.connect_accepted_socket(lambda: inner, server),
                )
                ends = [outer.lost, inner.lost]
                await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
                await asyncio.wait(ends, timeout=HANG_UP_SECONDS)
            finally:
                for transport in filter(None, (outer.transport, inner.transport)):
                    transport.abort()

    async def _end_relays(self) -> None:
        _, unfinished = await asyncio.wait([self._accepting, *self._tasks], timeout=LAST_BYTES_SECONDS)
        for task in unfinished:
            task.cancel()
        await asyncio.gather(*unfinished, return_exceptions=True)


def _offers_frames(opening: bytes) -> bool:
    """Whether a ClientHello names the SDK's protocol. A name follows its length, which no host name in it does."""
    return opening.startswith(TLS_HANDSHAKE) and bytes([len(ALPN_NAME)]) + ALPN_NAME.encode() in opening


class RelayEnd(asyncio.Protocol):
    """One of a relay's two connections. It writes what it reads to the other, and reads no faster than that leaves."""

    other: "RelayEnd"
    transport: Any = None

    def __init__(self) -> None:
        self.lost = asyncio.get_running_loop().create_future()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        if not (transport := self.other.transport).is_closing():
            transport.write(data)

    def pause_writing(self) -> None:
        self.other.transport.pause_reading()

    def resume_writing(self) -> None:
        self.other.transport.resume_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        self.lost.set_result(None)
        if self.other.transport:
            self.other.transport.close()
