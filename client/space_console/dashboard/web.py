"""HTTP for the dashboard: the page's files by GET, and the views by POST, for this page alone."""

import ipaddress
import logging
import re
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.resources import files
from typing import Any

import msgspec

from space.wire.limits import QUERY_BYTES
from space_client import Denied, SpaceError, Unavailable
from space_console.dashboard.views import VIEWS, ViewRequest
from space_console.dashboard.visitors import Visitors

log = logging.getLogger("space.ui")

REQUEST_BYTES = 2 * QUERY_BYTES
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_FILES = {
    f"/{file.name}".removesuffix("index.html"): (file.read_bytes(), media_type)
    for file in (files("space_console.dashboard") / "static").iterdir()
    if (media_type := _MEDIA_TYPES.get(file.name.rpartition(".")[2]))
}


class Refusal(Exception):
    """An error that answers a request with an HTTP status and a message."""

    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


class DashboardHandler(BaseHTTPRequestHandler):
    """Answers the HTTP requests of one connection from a browser."""

    timeout = 30
    disable_nagle_algorithm = True

    def __init__(self, visitors: Visitors, host_names: set[str], *connection: Any) -> None:
        self._visitors = visitors
        self._host_names = host_names
        super().__init__(*connection)

    def do_GET(self) -> None:
        try:
            self._check_host()
            if not (file := _FILES.get(self.path.partition("?")[0])):
                raise Refusal(HTTPStatus.NOT_FOUND, "there is no such page")
            self._send(HTTPStatus.OK, *file)
        except Refusal as refusal:
            self._send(refusal.status, str(refusal).encode(), "text/plain")

    def do_POST(self) -> None:
        try:
            status, reply = HTTPStatus.OK, self._answer()
        except Refusal as refusal:
            status, reply = refusal.status, {"error": str(refusal)}
        except SpaceError as error:
            status, reply = _status_of(error), {"error": str(error)}
        self._send(status, msgspec.json.encode(reply), "application/json")

    def _answer(self) -> dict[str, Any]:
        length = self.headers.get("Content-Length", "")
        if not re.fullmatch(r"[0-9]{1,9}", length) or int(length) > REQUEST_BYTES:
            raise Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"a request has a length, of {REQUEST_BYTES:,} at most")
        body = self.rfile.read(int(length))
        host = self._check_host()
        if self.headers.get("Origin") not in (f"http://{host}", f"https://{host}"):
            raise Refusal(HTTPStatus.FORBIDDEN, "only the dashboard's own page may ask this")
        if not (view := VIEWS.get(self.path)):
            raise Refusal(HTTPStatus.NOT_FOUND, "there is no such call")
        try:
            request = msgspec.json.decode(body, type=ViewRequest)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise Refusal(HTTPStatus.BAD_REQUEST, f"the request cannot be read: {error}") from None
        if not re.fullmatch(r"[!-~]{0,4096}", request.token):
            raise Denied("the token is wrong")
        with self._visitors.admit(request.token) as visit:
            return view(visit, request)

    def _check_host(self) -> str:
        """Another site can point its own name at this port, but cannot make a browser send a bare IP address."""
        host = self.headers.get("Host", "")
        name = re.sub(r":[0-9]+$", "", host).lower()
        if name not in self._host_names:
            try:
                ipaddress.ip_address(name.strip("[]"))
            except ValueError:
                message = "the dashboard does not know this host name; if it should, add --allow-host"
                raise Refusal(HTTPStatus.FORBIDDEN, message) from None
        return host

    def _send(self, status: HTTPStatus, body: bytes, media_type: str) -> None:
        self.send_response(status)
        own = {"Content-Type": f"{media_type}; charset=utf-8", "Content-Length": str(len(body))}
        for name, value in (HEADERS | own).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        log.debug("%r", format % args)


def _status_of(error: SpaceError) -> HTTPStatus:
    if isinstance(error, Denied):
        return HTTPStatus.UNAUTHORIZED
    return HTTPStatus.SERVICE_UNAVAILABLE if isinstance(error, Unavailable) else HTTPStatus.BAD_REQUEST
