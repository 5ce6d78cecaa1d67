"""Keeps a gRPC stream alive while its bytes queue up on a slow network.

An end that hears nothing for two seconds sends a ping, and hangs up unless that is answered soon. On a slow network
the ping waits behind the sender's own data. So once either end has sent enough to fill such a network, both send an
empty message, a beat, every second, and neither hears silence. An end whose Python is busy sends no beats, and is
pinged as before. A stream that never carries much has no beats, and costs no Python time while it is idle.
"""

from time import monotonic

from space.wire import limits
from space.wire.frames import Frame, encode

BEAT_SECONDS = 1.0
BURST_BYTES = 8 * limits.KIB
"""Beats begin once this much is sent within `BEAT_SECONDS`."""
CLIENT_BEAT = encode(Frame([], []))
SERVER_BEAT = encode([])
CHANNEL_OPTIONS = (
    # gRPC would size its window by pings that it sends in the thick of the data, and hang up when one is late.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 4 * limits.MIB),
    ("grpc.http2.max_frame_size", 4 * limits.MIB),
)


class BurstMeter:
    """Tells one end of a stream when it has sent enough to need beats."""

    def __init__(self) -> None:
        self._bytes = 0
        self._until = 0.0

    def is_burst(self, length: int) -> bool:
        """Count a message that is about to be sent."""
        if (now := monotonic()) > self._until:
            self._bytes, self._until = 0, now + BEAT_SECONDS
        self._bytes += length
        return self._bytes >= BURST_BYTES
