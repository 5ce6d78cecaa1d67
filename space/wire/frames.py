"""The conversation between a client and a door, the same on the gRPC stream and the Unix socket.

The client opens with a `Hello` and waits for `[(0, Welcome | Failure)]`. Then it sends `Frame`s, and gets lists of
replies in any order. `(0, Failure)` ends the conversation. On the socket each message follows its 4-byte length.
"""

import struct
from collections.abc import Iterator
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Any

from msgspec import DecodeError, Struct, msgpack

from space.wire import coordination, limits  # noqa: F401 (its commands must be among the subclasses)
from space.wire.collections import CollectionCommand, CollectionQuestion
from space.wire.commands import Command, Query, Question, Seconds
from space.wire.errors import ProtocolError, TooLarge
from space.wire.peers import PeerCommand, PeerQuestion
from space.wire.results import Failure, Reply

PROTOCOL_VERSION = 1
LENGTH = struct.Struct(">I")

_BASES = (Command, Question, CollectionCommand, CollectionQuestion, PeerCommand, PeerQuestion)
COMMANDS = [cls for base in _BASES for cls in base.__subclasses__() if cls not in _BASES]
if TYPE_CHECKING:
    AnyCommand = Command
else:
    AnyCommand = reduce(or_, COMMANDS)


class Hello(Struct):
    protocol: int = PROTOCOL_VERSION
    client: str = ""
    """Random. Empty for a caller that will never resend, such as a unary RPC: nothing is remembered for it."""
    token: str | None = None
    probe: bool = False
    """Only ask for `Welcome.instance` and `socket`; another `Hello` may follow. The socket answers without a token."""
    resume: bool = False
    """The client has been welcomed before."""
    unconfirmed: list[int] = []
    """When resuming: the calls that it may still resend or cancel. Other outcomes are dropped."""
    retry_for: Seconds = 30.0
    attempt: int = 0
    """Rises with each greeting, or is 0. One that a stalled node passes on late must not undo a later one."""
    strangers: list[int] = []
    """When resuming: the partitions that were out of reach whenever it was welcomed, and so never knew it."""


class Frame(Struct, array_like=True):
    calls: list[AnyCommand]
    confirmed: list[int]
    """Mutating calls whose replies have reached their callers. It applies after this frame's calls."""


encode = msgpack.Encoder().encode


class Decoder(Struct):
    """Decodes untrusted bytes, giving only our own errors."""

    what: str
    decoder: msgpack.Decoder[Any]

    def decode(self, data: bytes | bytearray | memoryview) -> Any:
        try:
            return self.decoder.decode(data)
        except (DecodeError, UnicodeDecodeError, RecursionError, OverflowError) as error:
            raise ProtocolError(f"malformed {self.what}: {error}") from None


decode_hello = Decoder("greeting", msgpack.Decoder(Hello)).decode
decode_frame = Decoder("frame", msgpack.Decoder(Frame)).decode
decode_query = Decoder("query", msgpack.Decoder(Query)).decode
decode_replies = Decoder("reply", msgpack.Decoder(list[Reply])).decode


def encode_reply(reply: Reply) -> bytes:
    """A message that holds one reply, or else the failure of a reply that is past the frame limit."""
    if len(message := encode([reply])) <= limits.FRAME_BYTES:
        return message
    error = TooLarge(f"the reply is larger than {limits.FRAME_BYTES // limits.MIB} MiB; ask for less at a time")
    return encode([(reply[0], Failure.of(error))])


def encode_replies(replies: list[Reply]) -> Iterator[bytes]:
    """One message, or as many as the frame limit demands."""
    message = encode(replies)
    if len(message) <= limits.FRAME_BYTES:
        yield message
    elif len(replies) == 1:
        error = TooLarge(f"the reply is larger than {limits.FRAME_BYTES // limits.MIB} MiB; ask for less at a time")
        yield encode([(replies[0][0], Failure.of(error))])
    else:
        del message
        half = len(replies) // 2
        yield from encode_replies(replies[:half])
        yield from encode_replies(replies[half:])


class Unframer:
    """Replies from a socket, where each message follows its length."""

    def __init__(self) -> None:
        self.partial = bytearray()

    def feed(self, data: bytes) -> list[Reply]:
        """The replies that these bytes complete."""
        partial = self.partial
        if not partial and len(data) > 4 and LENGTH.unpack_from(data)[0] == len(data) - 4:
            whole: list[Reply] = decode_replies(data[4:])
            return whole
        partial += data
        replies: list[Reply] = []
        while len(partial) >= 4:
            end = 4 + LENGTH.unpack_from(partial)[0]
            if end - 4 > limits.FRAME_BYTES:
                raise ProtocolError("the other end does not speak as a space does")
            if len(partial) < end:
                break
            with memoryview(partial) as view:
                replies += decode_replies(view[4:end])
            del partial[:end]
        return replies
