"""The HTTP listener behind the metrics and the dashboard."""

import logging
import sys
import threading
from collections.abc import Callable
from socketserver import BaseRequestHandler, ThreadingTCPServer
from typing import Any

from space.server.listeners.network import Endpoint
from space.wire import limits

log = logging.getLogger("space.server")


class WebServer(ThreadingTCPServer):
    """An HTTP server with a thread for each connection, up to `limits.WEB_CONNECTIONS`."""

    daemon_threads = True

    def __init__(self, at: Endpoint, handler: Callable[..., BaseRequestHandler], option: str) -> None:
        """`option` is the command-line option that chose the address, for the error if it is in use."""
        at.check_free(option)
        super().__init__(at, handler, bind_and_activate=False)
        self.socket.close()
        self.socket = at.listen()
        self.endpoint = at._replace(port=self.socket.getsockname()[1])
        self._slots = threading.BoundedSemaphore(limits.WEB_CONNECTIONS)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        """Each connection takes a thread, so one beyond the limit is closed at once."""
        return self._slots.acquire(blocking=False)

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        try:
            super().process_request_thread(request, client_address)
        finally:
            self._slots.release()

    def handle_error(self, request: Any, client_address: Any) -> None:
        hung_up = isinstance(sys.exception(), OSError)
        log.log(logging.DEBUG if hung_up else logging.ERROR, "an HTTP request failed", exc_info=True)
