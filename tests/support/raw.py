"""Clients that speak the wire protocol directly, so that they can also speak it wrongly."""

import socket
from itertools import count
from queue import SimpleQueue

import grpc

from space.wire import stream_pb2
from space.wire.commands import Query
from space.wire.frames import LENGTH, Frame, Hello, decode_replies, encode
from space.wire.tokens import user_token

PATIENCE_SECONDS = 30


class OwnToken(grpc.UnaryUnaryClientInterceptor, grpc.UnaryStreamClientInterceptor, grpc.StreamStreamClientInterceptor):
    """Gives the user's token to each RPC that was given no metadata."""

    def intercept_unary_unary(self, proceed, details, request):
        if details.metadata is None:
            details = details._replace(metadata=[("authorization", f"Bearer {user_token()}")])
        return proceed(details, request)

    intercept_unary_stream = intercept_stream_stream = intercept_unary_unary


def channel_to(server):
    options = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
    return grpc.intercept_channel(grpc.insecure_channel(server.address, options), OwnToken())


def query(type, where=None):
    return encode(Query(type, where=where))


class RawClient:
    _names = count()

    def greet(self, **hello):
        self.send(encode(Hello(**{"client": f"raw-{next(self._names)}", "token": user_token(), **hello})))
        [(number, answer)] = self.receive()
        assert number == 0
        return answer

    def submit(self, *commands):
        self.send(encode(Frame(list(commands), [])))

    def call(self, command):
        self.submit(command)
        [(number, answer)] = self.receive()
        assert number == command.number
        return answer

    def last_words(self):
        """The failure with which the server hangs up."""
        [(number, failure)] = self.receive()
        assert number == 0
        assert self.receive() is None
        return failure

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class RawSocket(RawClient):
    def __init__(self, server, family=socket.AF_UNIX):
        self.socket = socket.socket(family)
        self.socket.settimeout(PATIENCE_SECONDS)
        self.socket.connect(str(server.socket) if family == socket.AF_UNIX else ("127.0.0.1", server.port))
        self._input = self.socket.makefile("rb")

    def send(self, message):
        self.socket.sendall(LENGTH.pack(len(message)) + message)

    def receive(self):
        """One message's replies, or None after a hang-up."""
        prefix = self._input.read(LENGTH.size)
        return decode_replies(self._input.read(*LENGTH.unpack(prefix))) if prefix else None

    def close(self):
        self._input.close()
        self.socket.close()


class RawStream(RawClient):
    def __init__(self, server, metadata=None):
        self._channel = channel_to(server)
        self.outgoing = SimpleQueue()
        exchange = self._channel.stream_stream("/spacegrid.v1.Stream/Exchange")
        self._incoming = exchange(iter(self.outgoing.get, None), timeout=PATIENCE_SECONDS * 3, metadata=metadata)

    def send(self, message):
        self.outgoing.put(stream_pb2.Frame(message=message).SerializeToString())

    def receive(self):
        messages = (decode_replies(stream_pb2.Frame.FromString(data).message) for data in self._incoming)
        return next(filter(None, messages), None)  # An empty message is a heartbeat.

    def close(self):
        self._incoming.cancel()
        self.outgoing.put(None)
        self._channel.close()
