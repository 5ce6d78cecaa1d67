"""The boundary around users' code that runs on the SDK's own threads and tasks: what it raises comes back as a value.

Users' code is more than handlers. Building an entry, reading its fields, packing a result, printing an exception and
logging all run it, and it may raise an exception of any class. Only a real Ctrl-C crosses the boundary.
"""

import logging
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


class Raised:
    """An exception, returned in place of the result of the call that raised it."""

    __slots__ = ("error",)

    def __init__(self, error: BaseException) -> None:
        if type(error) is KeyboardInterrupt and _ctrl_c_raises_here():
            raise error
        self.error = error


def guarded(call: Callable[..., T], *arguments: Any) -> T | Raised:
    """The call's result, or what it raised as a `Raised`."""
    try:
        return call(*arguments)
    except BaseException as error:
        return Raised(error)


def describe(error: BaseException) -> str:
    """The exception with its traceback, or its class alone if it cannot be printed."""
    text = guarded(_format, error)
    return f"{type(error).__name__} (it could not be printed)" if isinstance(text, Raised) else text


class GuardedLogger(logging.LoggerAdapter[logging.Logger]):
    """A logger whose caller goes on if one of the program's log handlers or filters raises."""

    def log(self, level: int, msg: object, *args: object, **options: Any) -> None:
        # The stack level passes over this module's own frames.
        guarded_logging(lambda: self.logger.log(level, msg, *args, stacklevel=5, **options))


log = GuardedLogger(logging.getLogger("space_client"))


def guarded_logging(emit: Callable[[], object]) -> None:
    """Call `emit`, and report its failure on standard error, as `logging` does."""
    if isinstance(outcome := guarded(emit), Raised) and logging.raiseExceptions:
        guarded(lambda: sys.stderr.write(f"--- Logging error ---\n{describe(outcome.error)}\n"))


def flush_output() -> None:
    """Flush standard output and error, which `os._exit` does not do."""
    for stream in (sys.stdout, sys.stderr):
        guarded(lambda stream: stream.flush(), stream)


def _format(error: BaseException) -> str:
    frames = error.__traceback__
    while frames is not None and frames.tb_frame.f_globals.get("__name__", "").startswith("space_client."):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()


def _ctrl_c_raises_here() -> bool:
    on_main_thread = threading.current_thread() is threading.main_thread()
    return on_main_thread and signal.getsignal(signal.SIGINT) is signal.default_int_handler
