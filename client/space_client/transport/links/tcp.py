"""The frames over TCP, beside a gRPC stream that shows the space that this process lives (`wire/heartbeat.py`)."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from space.system.tls import TlsSession
from space.wire import heartbeat
from space_client.transport.links import trust
from space_client.transport.links.sockets import SMALL_READ_BYTES, SocketLink
from space_client.transport.links.stream import StreamLink
from space_client.transport.process import release_leaked, start_thread


class TcpLink(SocketLink):
    """A link over a TCP connection to where a stream leads, under TLS if the stream is."""

    _stream: StreamLink | None = None

    def __init__(self, to: StreamLink, timeout: float) -> None:
        host, _, port = to.target.rpartition(":")
        host = host.strip("[]")
        self._tls = TlsSession(trust.context(to.ca), host.rstrip(".")) if to.tls else None
        self._tls_lock = threading.RLock()  # A signal handler may send on the thread that is reading.
        self._meter: heartbeat.BurstMeter | None = heartbeat.BurstMeter()
        self._heard = False
        self._closed = threading.Event()
        super().__init__(socket.create_connection((host, int(port)), timeout))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._tls:
            self.socket.sendall(self._tls.shake_hands(b""))
            while not self._tls.established:
                if not (data := self.socket.recv(SMALL_READ_BYTES)):
                    raise ConnectionResetError("the space closed the connection")
                self.socket.sendall(self._tls.shake_hands(data))

    def pair_with(self, stream: StreamLink) -> None:
        """Take over the stream whose key the space has accepted. From now on, the end of either ends the other."""
        self._stream = stream
        stream.listen(lambda _: None, self.close)
        start_thread(self._close_on_silence, "space-silence")

    def seal(self, data: bytes) -> bytes:
        if self._meter:
            self._count(len(data))
        return self._locked(self._tls.encrypt, data) if self._tls else data

    def unseal(self, data: bytes) -> bytes:
        self._heard = True
        if self._meter:
            self._count(len(data))
        return self._locked(self._tls.decrypt, data) if self._tls else data

    def _locked(self, convert: Callable[[bytes], bytes], data: bytes) -> bytes:
        try:
            with self._tls_lock:
                return convert(data)
        except BaseException:
            release_leaked(self._tls_lock)
            raise

    def _count(self, length: int) -> None:
        """Start the stream's heartbeats after a burst either way, since its pings share the network's queues."""
        if self._stream and (meter := self._meter) and meter.is_burst(length):
            self._meter = None
            self._stream.start_heartbeats()

    def _close_on_silence(self) -> None:
        """Notice the loss of this connection alone. Bytes that wait for a busy program to read them count as heard."""
        silent = 0
        with suppress(OSError, ValueError):  # An event loop has closed the socket.
            while silent < heartbeat.TCP_MISSED_HEARTBEATS and not self._closed.wait(heartbeat.TCP_HEARTBEAT_SECONDS):
                silent = 0 if self.readable(0) or self._heard else silent + 1
                self._heard = False
        self.close()

    def drain(self, timeout: float) -> None:
        deadline = monotonic() + timeout
        self.socket.shutdown(socket.SHUT_WR)
        while self.readable(max(0.0, deadline - monotonic())) and self.socket.recv(SMALL_READ_BYTES):
            pass

    def close(self) -> None:
        super().close()
        self._closed.set()
        if self._stream:
            self._stream.close()
