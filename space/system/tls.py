"""TLS apart from any socket, so that the same code serves blocking reads and an event loop."""

import ssl

RECORD_BYTES = 16 * 1024


class TlsSession:
    """One end of a TLS connection: it turns bytes into bytes, and shakes hands on the way. Not thread-safe."""

    def __init__(self, context: ssl.SSLContext, server_name: str | None = None) -> None:
        """Without `server_name`, this is the server's end."""
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_name is None, server_name)
        self.established = False

    def shake_hands(self, received: bytes) -> bytes:
        """Advance the handshake, and give what to send. `decrypt` gives any data that came behind the handshake."""
        self._incoming.write(received)
        try:
            self._tls.do_handshake()
            self.established = True
        except ssl.SSLWantReadError:
            pass
        return self._outgoing.read()

    def encrypt(self, data: bytes) -> bytes:
        self._tls.write(data)
        return self._outgoing.read()

    def decrypt(self, received: bytes) -> bytes:
        """All the data that these bytes complete, which may be none."""
        self._incoming.write(received)
        records = []
        try:
            while self._incoming.pending:
                if not (record := self._tls.read(RECORD_BYTES)):
                    self._incoming.read()  # The other end has said goodbye, and its hang-up follows.
                records.append(record)
        except ssl.SSLWantReadError:
            pass
        return b"".join(records)
