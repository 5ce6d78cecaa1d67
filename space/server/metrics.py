"""Prometheus metrics. Each scrape asks the service for `Stats`, as any client would.

The only labels are a type's name, a state, a collection's kind, and a partition with its owner. Queries and
collections' names may hold entries' values, and there is no bound on how many there are.
"""

import asyncio
import logging
import ssl
import threading
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any

from prometheus_client import ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import generate_latest

from space.server.auth import Tokens
from space.server.driver import Driver
from space.server.listeners.network import Endpoint, Tls
from space.server.listeners.web import WebServer
from space.server.unary.calls import Calls
from space.wire.codec.values import unpack
from space.wire.commands import Stats
from space.wire.errors import Denied, SpaceError
from space.wire.frames import Hello
from space.wire.results import Failure, State

log = logging.getLogger("space.server")

TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"
STATS_SECONDS = 5.0
"""Below Prometheus's default scrape timeout, so that it gets the reason."""

_COUNTERS = {
    "written": "Entries written since the server or partition started.",
    "taken": "Entries handed out since the server or partition started.",
    "unreadable": "Times that a client's class could not read an entry.",
}
_OF_A_TYPE = {
    "oldest_ready_seconds": ("oldest_ready_seconds", "Age of the oldest ready entry, or 0."),
    "waiters": ("waiters", "Calls that wait for an entry."),
    "bytes": ("entry_bytes", "Size of the encoded entries."),
}
_OF_THE_SPACE = {
    "clients": ("clients", "Connected clients."),
    "transactions": ("transactions", "Open transactions."),
    "memory_bytes": ("memory_bytes", "Memory in use."),
    "memory_ceiling": ("memory_ceiling_bytes", "Memory beyond which writes are refused."),
    "disk_full": ("disk_full", "1 while writes are refused for want of disk."),
}


@dataclass(frozen=True)
class Scrape:
    """A prometheus-client collector over one answer to `Stats`."""

    stats: dict[str, Any]

    def collect(self) -> Iterator[Metric]:
        yield from self._of_types(self.stats["types"])
        yield from self._counters()
        for key, (name, meaning) in _OF_THE_SPACE.items():
            if self.stats[key] is not None:
                yield GaugeMetricFamily(f"space_{name}", meaning, self.stats[key])
        yield from self._of_collections([each for each in self.stats["collections"].values() if each["kind"]])
        if partitions := self.stats.get("partitions"):
            entries = GaugeMetricFamily("space_partition_entries", "Entries in each.", labels=["partition", "owner"])
            for number, figures in enumerate(partitions):
                entries.add_metric([str(number), figures["owner"]], figures["entries"])
            yield entries
        yield from ProcessCollector(registry=None).collect()

    def _of_types(self, types: dict[str, dict[str, Any]]) -> Iterator[Metric]:
        entries = GaugeMetricFamily("space_entries", "Entries in each state.", labels=["type", "state"])
        paused = GaugeMetricFamily("space_paused", "1 while nothing is handed out.", labels=["type"])
        for type_name, figures in types.items():
            paused.add_metric([type_name], figures["rules"]["paused"])
            for state in State:
                entries.add_metric([type_name, state.name.lower()], figures[state.name.lower()])
        yield from (entries, paused)
        for key, (name, meaning) in _OF_A_TYPE.items():
            metric = GaugeMetricFamily(f"space_{name}", meaning, labels=["type"])
            for type_name, figures in types.items():
                metric.add_metric([type_name], figures[key] or 0)
            yield metric

    def _counters(self) -> Iterator[Metric]:
        """Never summed over partitions: when one restarts the sum falls part way, and Prometheus sees a spike."""
        partitions = self.stats.get("partitions")
        shares = [one["counters"] for one in partitions] if partitions else [self.stats["types"]]
        for key, meaning in _COUNTERS.items():
            metric = CounterMetricFamily(f"space_{key}", meaning, labels=["type", "partition"])
            for number, types in enumerate(shares):
                for type_name, figures in types.items():
                    metric.add_metric([type_name, str(number)] if partitions else [type_name], figures[key])
            yield metric

    def _of_collections(self, collections: list[dict[str, Any]]) -> Iterator[Metric]:
        counts = GaugeMetricFamily("space_collections", "Collections of each kind.", labels=["kind"])
        values = GaugeMetricFamily("space_collection_values", "Values in those collections.", labels=["kind"])
        for kind, count in Counter(each["kind"] for each in collections).items():
            counts.add_metric([kind], count)
            values.add_metric([kind], sum(each["length"] for each in collections if each["kind"] == kind))
        yield from (counts, values)


@dataclass(frozen=True)
class MetricsSettings:
    at: Endpoint
    tls_files: tuple[Path, Path] | None
    """The server's certificate and key."""

    @classmethod
    def check(
        cls, listen: str, tokens: Tokens, tls_files: tuple[Path, Path] | None, insecure: bool
    ) -> "MetricsSettings":
        """The rules for the server's own port hold for this one. Raises `CannotServe`."""
        at = Endpoint.resolve(listen)
        if not insecure:
            at.check_safe(tokens, Tls.load(*tls_files) if tls_files else None)
        at.check_free("--metrics")
        return cls(at, tls_files)

    def open(self, driver: Driver, tokens: Tokens) -> "MetricsDoor":
        return MetricsDoor(self.at, driver, tokens, self.tls_files)


class MetricsDoor:
    """Answers scrapes on threads of its own; only the `Stats` call runs on the driver's loop."""

    def __init__(self, at: Endpoint, driver: Driver, tokens: Tokens, tls_files: tuple[Path, Path] | None) -> None:
        self.tokens = tokens
        self._driver = driver
        self._server = WebServer(at, lambda *connection: _Handler(self, *connection), "--metrics")
        if tls_files:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*tls_files)
            self._server.socket = context.wrap_socket(self._server.socket, True, do_handshake_on_connect=False)
        threading.Thread(target=self._server.serve_forever, name="space-metrics", daemon=True).start()
        log.info("metrics are at http%s://%s/metrics", "s" if tls_files else "", self._server.endpoint)

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def scrape(self) -> bytes:
        asking = asyncio.run_coroutine_threadsafe(self._ask(), self._driver.loop)
        try:
            answer = asking.result(STATS_SECONDS)
        except TimeoutError:
            asking.cancel()
            raise SpaceError(f"the space gave no figures within {STATS_SECONDS:g} seconds") from None
        if isinstance(answer, Failure):
            raise answer.error()
        return generate_latest(Scrape(unpack(answer.packed)))

    async def _ask(self) -> Any:
        calls = Calls(self._driver)
        self._driver.attach(calls, Hello(client=""), read_only=True)
        try:
            return await calls.call(Stats(0))
        finally:
            calls.leave(answered=True)


class _Handler(BaseHTTPRequestHandler):
    timeout = 30

    def __init__(self, door: MetricsDoor, *connection: Any) -> None:
        self._door = door
        super().__init__(*connection)

    def do_GET(self) -> None:
        if self.path.partition("?")[0] != "/metrics":
            return self._send(HTTPStatus.NOT_FOUND, b"The metrics are at /metrics.\n")
        try:
            self._door.tokens.admit_bearer([("authorization", self.headers.get("Authorization", ""))])
            self._send(HTTPStatus.OK, self._door.scrape(), TEXT_FORMAT)
        except Denied:
            self._send(HTTPStatus.UNAUTHORIZED, b"Send one of the space's tokens as `Authorization: Bearer TOKEN`.\n")
        except SpaceError as error:
            self._send(HTTPStatus.SERVICE_UNAVAILABLE, f"{error}\n".encode())

    def _send(self, status: HTTPStatus, body: bytes, content_type: str = "text/plain; charset=utf-8") -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        log.debug("metrics: %r", format % args)
