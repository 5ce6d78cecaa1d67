"""The gRPC server: its options, its port, and the services on it."""

from collections.abc import Awaitable, Callable
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from space.server import stream, unary
from space.server.access import Tokens
from space.server.calls import Caller
from space.server.conversation import Entrance
from space.server.network import CannotServe, Endpoint, Tls
from space.wire import limits
from space.wire.errors import Denied

MESSAGE_BYTES = limits.FRAME_BYTES + limits.KIB
PENDING_CALLS = 1_000_000
PING_MS = 2000
"""A ping after this much silence, and as long again for its answer, finds a dead client within 5 seconds."""

OPTIONS = (
    ("grpc.max_receive_message_length", MESSAGE_BYTES),
    ("grpc.max_send_message_length", MESSAGE_BYTES),
    ("grpc.so_reuseport", 0),  # Or a second server would silently share the port.
    ("grpc.keepalive_time_ms", PING_MS),
    ("grpc.keepalive_timeout_ms", PING_MS),
    ("grpc.http2.ping_timeout_ms", PING_MS),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.min_ping_interval_without_data_ms", 100),  # Clients ping too, and are never thrown out for it.
    ("grpc.http2.max_ping_strikes", 0),
    ("grpc.server.max_pending_requests", PENDING_CALLS),
    ("grpc.server.max_pending_requests_hard_limit", PENDING_CALLS),
)


class GrpcDoor:
    def __init__(self, endpoint: Endpoint, tokens: Tokens, tls: Tls | None) -> None:
        self._server = grpc.aio.server(options=OPTIONS, interceptors=[TokenGuard(tokens)] if tokens.required else [])
        self._health = health.aio.HealthServicer()  # type: ignore[attr-defined]
        try:
            if tls:
                credentials = grpc.ssl_server_credentials([(tls.key, tls.certificate)])
                port = self._server.add_secure_port(str(endpoint), credentials)
            else:
                port = self._server.add_insecure_port(str(endpoint))
        except RuntimeError:
            raise CannotServe(f"cannot listen on {endpoint}. Is another server using the port?") from None
        self.endpoint = endpoint._replace(port=port)

    async def open(self, entrance: Entrance) -> None:
        stream.add_to_server(self._server, entrance)
        unary.add_to_server(self._server, Caller(entrance.driver, entrance.tokens))
        names = [stream.SERVICE_NAME, unary.SERVICE_NAME]
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        for name in names:
            await self._health.set(name, health_pb2.HealthCheckResponse.SERVING)
        reflection.enable_server_reflection([*names, health.SERVICE_NAME, reflection.SERVICE_NAME], self._server)
        await self._server.start()

    async def close(self, grace: float) -> None:
        await self._health.enter_graceful_shutdown()
        await self._server.stop(grace)


class TokenGuard(grpc.aio.ServerInterceptor):  # type: ignore[type-arg]
    """Turns away an RPC without a token before its request is read. The stream refuses in its own words."""

    EXEMPT = (f"/{health.SERVICE_NAME}/", f"/{stream.SERVICE_NAME}/")

    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens

    async def intercept_service(self, continuation: Callable[[Any], Awaitable[Any]], handler_call_details: Any) -> Any:
        if not handler_call_details.method.startswith(self.EXEMPT):
            try:
                self._tokens.admit_bearer(handler_call_details.invocation_metadata)
            except Denied as error:
                return _refusal(str(error))
        return await continuation(handler_call_details)


def _refusal(message: str) -> Any:
    async def refuse(_requests: object, context: Any) -> None:
        await context.abort(grpc.StatusCode.UNAUTHENTICATED, message)

    return grpc.stream_stream_rpc_method_handler(refuse)
