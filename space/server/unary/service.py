"""Serves proto/space.proto. Each RPC becomes a command for the same engine that the streams reach."""

from collections.abc import Awaitable, Callable
from typing import Any

import grpc
from google.protobuf.message_factory import GetMessageClass

from space.server.unary import replies
from space.server.unary.calls import Caller, Calls
from space.server.unary.collections import COLLECTION_RPCS
from space.server.unary.requests import RPCS, UNNUMBERED, Rpc, query
from space.wire import errors, space_pb2
from space.wire.commands import Command, Poll, Watch
from space.wire.limits import FRAME_BYTES, MIB
from space.wire.results import Failure

_SERVICE = space_pb2.DESCRIPTOR.services_by_name["Space"]
SERVICE_NAME: str = _SERVICE.full_name

STATUS_CODES: dict[type, grpc.StatusCode] = {
    errors.QueryError: grpc.StatusCode.INVALID_ARGUMENT,
    errors.SchemaError: grpc.StatusCode.INVALID_ARGUMENT,
    errors.ProtocolError: grpc.StatusCode.INVALID_ARGUMENT,
    errors.Conflict: grpc.StatusCode.ABORTED,
    errors.Full: grpc.StatusCode.RESOURCE_EXHAUSTED,
    errors.TooLarge: grpc.StatusCode.OUT_OF_RANGE,
    errors.HoldLost: grpc.StatusCode.FAILED_PRECONDITION,
    errors.JobFailed: grpc.StatusCode.FAILED_PRECONDITION,
    errors.Denied: grpc.StatusCode.PERMISSION_DENIED,
    errors.Unavailable: grpc.StatusCode.UNAVAILABLE,
    errors.Lagged: grpc.StatusCode.DATA_LOSS,
}
_MESSAGE_BYTES = 2000
"""Percent-encoding can triple it, and clients refuse trailers over 8 KiB."""

Handler = Callable[[Any, Any], Awaitable[Any]]


def add_to_server(server: grpc.aio.Server, caller: Caller) -> None:
    handlers: dict[str, grpc.RpcMethodHandler[Any, Any]] = {}
    rpcs = RPCS | COLLECTION_RPCS
    for method in _SERVICE.methods:
        parse = GetMessageClass(method.input_type).FromString
        serialize = GetMessageClass(method.output_type).SerializeToString
        if method.name == "Watch":
            handlers[method.name] = grpc.unary_stream_rpc_method_handler(_watcher(caller), parse, serialize)
        else:
            # The handler serializes, so that a failure to do so still gives back what the call took.
            handlers[method.name] = grpc.unary_unary_rpc_method_handler(_handler(caller, rpcs[method.name]), parse)
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE_NAME, handlers)])


def _handler(caller: Caller, rpc: Rpc) -> Handler:
    async def handle(request: Any, context: Any) -> Any:
        try:
            async with caller.conversation(context) as calls:
                reply = rpc.reply(await _answer(calls, rpc.command(request))).SerializeToString()
                if len(reply) > FRAME_BYTES:
                    raise errors.TooLarge(f"the reply is over {FRAME_BYTES // MIB} MiB; ask for less at a time")
                return reply
        except errors.SpaceError as error:
            await _abort(context, error)

    return handle


def _watcher(caller: Caller) -> Handler:
    async def watch(request: space_pb2.Query, context: Any) -> None:
        try:
            async with caller.conversation(context) as calls:
                watch_id = await _answer(calls, Watch(UNNUMBERED, query(request)))
                await context.send_initial_metadata(())
                seen = 0
                while True:
                    if events := await _answer(calls, Poll(UNNUMBERED, watch_id, seen)):
                        seen += len(events.kinds)
                        for event in replies.events(events):
                            await context.write(event)
        except errors.SpaceError as error:
            await _abort(context, error)

    return watch


async def _answer(calls: Calls, command: Command) -> Any:
    answer = await calls.call(command)
    if isinstance(answer, Failure):
        raise answer.error()
    return answer


async def _abort(context: Any, error: errors.SpaceError) -> None:
    code = next((STATUS_CODES[cls] for cls in type(error).__mro__ if cls in STATUS_CODES), grpc.StatusCode.INTERNAL)
    message = str(error).encode(errors="replace")
    if len(message) > _MESSAGE_BYTES:
        message = message[: _MESSAGE_BYTES // 2] + b" ... " + message[-_MESSAGE_BYTES // 2 :]
    await context.abort(code, message.decode(errors="ignore"), (("space-error", type(error).__name__),))
