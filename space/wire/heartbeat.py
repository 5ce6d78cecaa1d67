"""Keeps a gRPC stream alive while its bytes queue up on a slow network.

An end that hears nothing for two seconds sends a ping, and hangs up unless that is answered soon. On a slow network
the ping waits behind the sender's own data. So once either end has sent enough to fill such a network, both send an
empty message, a heartbeat, every second. An end whose Python is busy sends no heartbeats, and is pinged as before.
A stream that never carries much has no heartbeats, and costs its client no Python time while it is idle.

A client that moves its frames to TCP keeps its stream, only for these pings, which gRPC answers even while a handler
holds the GIL. When either connection ends, both ends close the other. The server also sends heartbeats on the TCP
connection, so that no proxy finds it idle, and the client notices if it alone is lost.
"""

from time import monotonic

from space.wire import limits
from space.wire.frames import Frame, encode

HEARTBEAT_SECONDS = 1.0
BURST_BYTES = 8 * limits.KIB
"""Heartbeats begin once this much is sent within `HEARTBEAT_SECONDS`."""
TCP_HEARTBEAT_SECONDS = 2.0
TCP_MISSED_HEARTBEATS = 8
"""A client dials again after this many. A server whose loop is busy sends none, so this is generous."""
CLIENT_HEARTBEAT = encode(Frame([], []))
SERVER_HEARTBEAT = encode([])
CHANNEL_OPTIONS = (
    # gRPC would size its window by pings that it sends in the thick of the data, and hang up when one is late.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 4 * limits.MIB),
    ("grpc.http2.max_frame_size", 4 * limits.MIB),
)


class BurstMeter:
    """Tells one end of a stream when it has sent enough to need heartbeats."""

    def __init__(self) -> None:
        self._bytes = 0
        self._until = 0.0

    def is_burst(self, length: int) -> bool:
        """Count a message that is about to be sent."""
        if (now := monotonic()) > self._until:
            self._bytes, self._until = 0, now + HEARTBEAT_SECONDS
        self._bytes += length
        return self._bytes >= BURST_BYTES
