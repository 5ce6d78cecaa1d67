"""The SDK's frames over TCP, paired with the gRPC stream that admitted the client (`wire/heartbeat.py`)."""

import asyncio
import ssl

from space.server.listeners.conversation import ListenerConfig
from space.server.listeners.sockets import Connections, SocketConversation
from space.server.listeners.stream import Keys, StreamConversation
from space.system.tls import TlsSession
from space.wire import heartbeat, limits
from space.wire.errors import Denied
from space.wire.frames import LENGTH

UNPAIRED_BYTES = 1 * limits.KIB
"""The longest message before the key has come, since anyone can reach the port."""
STREAM_LINGER_SECONDS = 1.0
"""How long the stream outlasts the connection, so that the client reads the connection's last replies first."""


class TcpConversation(SocketConversation):
    """A conversation whose first greeting presents a stream's key, and which lasts as long as that stream."""

    probe_needs_token = True

    def __init__(
        self,
        config: ListenerConfig,
        connections: Connections,
        keys: Keys,
        context: ssl.SSLContext | None,
        opening: bytes,
    ) -> None:
        super().__init__(config, connections)
        self.message_limit = UNPAIRED_BYTES
        self._opening = opening
        self._keys = keys
        self._stream: StreamConversation | None = None
        self._next_heartbeat: asyncio.TimerHandle | None = None
        self._tls = TlsSession(context) if context else None
        self.kind = "tls" if context else "tcp"

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.data_received(self._opening)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._next_heartbeat:
            self._next_heartbeat.cancel()
        if self._stream:
            self.driver.loop.call_later(STREAM_LINGER_SECONDS, self._stream.close)

    def authenticate(self, token: str | None) -> bool:
        if self._stream is None:
            if (stream := self._keys.pop(token or "", None)) is None:
                raise Denied("the key is not of this server, so the gRPC stream must have reached another")
            stream.pair_with(self)
            self._stream = stream
            self.message_limit = limits.HELLO_BYTES
            self._send_heartbeat()
        return self._stream.read_only

    def _send_heartbeat(self) -> None:
        self._next_heartbeat = self.driver.loop.call_later(heartbeat.TCP_HEARTBEAT_SECONDS, self._send_heartbeat)
        if self.welcomed and not (self.congested or self.ended):
            self.send(heartbeat.SERVER_HEARTBEAT)

    def data_received(self, data: bytes) -> None:
        if tls := self._tls:
            try:
                if not tls.established:
                    self._transport.write(tls.shake_hands(data))
                    data = b""
                data = tls.decrypt(data)
            except ssl.SSLError:
                return self.abort()
        super().data_received(data)

    def send(self, message: bytes | bytearray) -> None:
        if self._tls is None or self._transport.is_closing():
            super().send(message)
        elif self._tls.established:
            self._transport.write(self._tls.encrypt(LENGTH.pack(len(message)) + message))
