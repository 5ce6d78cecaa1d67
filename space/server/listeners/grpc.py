"""The gRPC listener: its options, its private address, the services on it, and the check of tokens before them."""

import secrets
import socket
import sys
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2_grpc
from grpc_health.v1.health_pb2 import HealthCheckResponse
from grpc_reflection.v1alpha import reflection

from space.server.listeners import stream
from space.server.listeners.conversation import GREETING_SECONDS, ListenerConfig
from space.server.listeners.network import Endpoint, Tls
from space.server.unary import service
from space.wire import heartbeat, limits, stream_pb2
from space.wire.errors import Denied
from space.wire.frames import encode
from space.wire.results import Failure, Welcome
from space.wire.tokens import CHALLENGE_KEY, new_challenge, ticket

MESSAGE_BYTES = limits.FRAME_BYTES + limits.KIB
IDLE_MS = 300_000
"""A connection that carries no call for this long is closed. A gRPC client opens another when it needs one."""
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
    ("grpc.server.max_pending_requests", limits.CONCURRENT_RPCS),
    ("grpc.server.max_pending_requests_hard_limit", limits.CONCURRENT_RPCS),
    ("grpc.max_allowed_incoming_connections", limits.CONNECTIONS),
    ("grpc.server_handshake_timeout_ms", int(GREETING_SECONDS * 1000)),
    ("grpc.max_connection_idle_ms", IDLE_MS),
    *heartbeat.CHANNEL_OPTIONS,
)


class Health:
    """What the standard gRPC health service says of the server, and of each service on it."""

    def __init__(self, serving: bool = True) -> None:
        self.servicer = health.aio.HealthServicer()  # type: ignore[attr-defined]
        self.serving = serving
        self.services = [health.OVERALL_HEALTH]

    async def report(self, serving: bool) -> None:
        self.serving = serving
        for name in self.services:
            await self.servicer.set(name, HealthCheckResponse.SERVING if serving else HealthCheckResponse.NOT_SERVING)


class GrpcListener:
    """Serves the SDK's stream, the plain RPCs, health and reflection, to the connections relayed from `endpoint`.

    Its own address needs no guarding, since the tokens and TLS are checked behind it.
    """

    def __init__(
        self, config: ListenerConfig, endpoint: Endpoint, tls: Tls | None, status: Health | None = None
    ) -> None:
        self._config = config
        self._guard = TokenGuard(config, endpoint)
        self.keys: stream.Keys = {}
        self._server = grpc.aio.server(
            options=OPTIONS,
            interceptors=[self._guard] if config.tokens.required else [],
            maximum_concurrent_rpcs=limits.CONCURRENT_RPCS,
        )
        self._health = status or Health()
        name = f"spacegrid-{secrets.token_hex(16)}"
        abstract = sys.platform == "linux"  # Neither kind of address is a file, which a cleaner of /tmp could delete.
        at = f"unix-abstract:{name}" if abstract else "127.0.0.1:0"
        if tls:
            port = self._server.add_secure_port(at, grpc.ssl_server_credentials([(tls.key, tls.certificate)]))
        else:
            port = self._server.add_insecure_port(at)
        self.family = socket.AF_UNIX if abstract else socket.AF_INET
        self.address = f"\0{name}" if abstract else ("127.0.0.1", port)

    async def open(self) -> None:
        stream.add_to_server(self._server, self._config, self._guard.tokens, self.keys)
        names = [stream.SERVICE_NAME]
        if not self._config.direct:  # A plain client could not follow a refusal to the router.
            service.add_to_server(self._server, self._config)
            names.append(service.SERVICE_NAME)
        health_pb2_grpc.add_HealthServicer_to_server(self._health.servicer, self._server)
        self._health.services += names
        await self._health.report(self._health.serving)
        reflection.enable_server_reflection([*names, health.SERVICE_NAME, reflection.SERVICE_NAME], self._server)
        await self._server.start()

    async def close(self, grace: float) -> None:
        await self._health.servicer.enter_graceful_shutdown()
        await self._server.stop(grace)


class TokenGuard(grpc.aio.ServerInterceptor):  # type: ignore[type-arg]
    """Turns away an RPC without a token before its request is read, since gRPC reads a message whole, however long."""

    def __init__(self, config: ListenerConfig, at: Endpoint) -> None:
        self._challenge = new_challenge(str(at))
        self.tokens = replace(config.tokens, ticket=config.tokens.full and ticket(config.tokens.full, self._challenge))
        self._shown_instance = config.instance if config.direct else ""
        """A partition shows its id to a client without a token, which then knows where it is safe to send one."""

    async def intercept_service(self, continuation: Callable[[Any], Awaitable[Any]], handler_call_details: Any) -> Any:
        try:
            if not handler_call_details.method.startswith(f"/{health.SERVICE_NAME}/"):
                self.tokens.admit_bearer(handler_call_details.invocation_metadata)
        except Denied as error:
            return grpc.stream_stream_rpc_method_handler(partial(self._refuse, handler_call_details, error))
        return await continuation(handler_call_details)

    async def _refuse(self, call: Any, error: Denied, _requests: object, context: Any) -> None:
        """End a plain RPC with a status. An SDK's stream gets the answer to its greeting, which is never read."""
        if not call.method.startswith(f"/{stream.SERVICE_NAME}/"):
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, str(error))
        introducing = self._shown_instance and "authorization" not in dict(call.invocation_metadata)
        answer = Welcome(self._shown_instance) if introducing else Failure.of(error)
        await context.send_initial_metadata([(CHALLENGE_KEY, self._challenge)])
        await context.write(stream_pb2.Frame(message=encode([(0, answer)])).SerializeToString())
