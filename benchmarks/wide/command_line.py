"""The `space` command behind the SDK's method names. Each call is a process, whose start-up is most of its time."""

import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from msgspec import json

from benchmarks.wide.data import query_of
from space_client import Space
from space_client.operations.queries import name_of
from tests.support.server import SPACE, clean_environment

POLL_SECONDS = 0.002


def with_literals(text: str, params: tuple[Any, ...]) -> str:
    return text.replace("?", "{!r}").format(*params)


def selecting(*selection: Any) -> list[str]:
    asked = query_of(*selection)
    return [name_of(asked.source), *([with_literals(str(asked.where), asked.params)] if asked.where else [])]


class CommandLine:
    """The `space` command behind the SDK's method names."""

    def __init__(self, address: str, helper: Space) -> None:
        self._environment = clean_environment(SPACE_ADDRESS=address)
        self._helper = helper

    def _run(self, *args: Any, input: bytes | None = None) -> list[Any]:
        command = [*SPACE, *map(str, args), "--json"]
        ended = subprocess.run(command, input=input, capture_output=True, env=self._environment)
        if ended.returncode and ended.stderr:  # Finding nothing ends with 1, in silence.
            raise ChildProcessError(ended.stderr.decode())
        return list(map(json.decode, ended.stdout.splitlines()))

    @contextmanager
    def _running(self, *args: str) -> Iterator[Any]:
        pipe = subprocess.PIPE
        with subprocess.Popen([*SPACE, *args], stdout=pipe, stderr=pipe, env=self._environment) as process:
            try:
                process.stderr.readline()  # It says when it has begun.
                yield process
            finally:
                process.terminate()

    def write(self, entry: Any, **options: Any) -> Any:
        return self.write_many([entry], **options)

    def write_many(self, entries: list[Any], **options: Any) -> Any:
        flags = [f"--{name}={option}" for name, option in options.items()]
        return self._run("write", name_of(type(entries[0])), "-", *flags, input=json.encode(entries))[0]["stored"]

    def read(self, *selection: Any) -> list[Any]:
        return self._run("read", *selecting(*selection))

    def read_many(self, *selection: Any, limit: int) -> list[Any]:
        return self._run("read", *selecting(*selection), "-n", limit)

    def statuses(self, *selection: Any, limit: int) -> list[Any]:
        return self._run("read", *selecting(*selection), "-n", limit, "--status")

    def take(self, *selection: Any) -> list[Any]:
        return self._run("take", *selecting(*selection))

    def take_many(self, *selection: Any, limit: int) -> list[Any]:
        return self._run("take", *selecting(*selection), "-n", limit)

    def count(self, *selection: Any) -> Any:
        return self._run("count", *selecting(*selection))[0]["count"]

    def clear(self, *selection: Any) -> Any:
        return self._run("clear", *selecting(*selection))[0]["removed"]

    def revive(self, *selection: Any) -> Any:
        return self._run("revive", *selecting(*selection))[0]["revived"]

    def explain(self, *selection: Any) -> list[Any]:
        return self._run("explain", *selecting(*selection))

    def select(self, sql: str, *params: Any) -> list[Any]:
        return self._run("sql", with_literals(sql, params))

    def stats(self) -> list[Any]:
        return self._run("stats")

    def regulate(self, cls: type, max_attempts: int) -> list[Any]:
        return self._run("regulate", name_of(cls), "--max-attempts", max_attempts)

    def describe(self, cls: type) -> list[Any]:
        return self._run("describe", name_of(cls))

    def export(self, selection: Any, file: Path) -> int:
        command = [*SPACE, "export", *selecting(selection), "--output", str(file)]
        subprocess.run(command, check=True, capture_output=True, env=self._environment)
        return file.read_bytes().count(b"\n") - 1

    def import_file(self, cls: type, file: Path) -> Any:
        return self._run("import", name_of(cls), file)[0]["stored"]

    def backup(self, file: Path) -> Any:
        return self._run("backup", file, "--force")[0]["bytes"]

    def restore(self, file: Path, folder: Path) -> Any:
        return self._run("restore", file, "--data", folder)[0]["entries"]

    @contextmanager
    def watch(self, selection: Any) -> Iterator[Any]:
        with self._running("watch", *selecting(selection), "--json") as process:
            yield SimpleNamespace(poll=lambda timeout: json.decode(process.stdout.readline()))

    @contextmanager
    def pool(self, selection: Any, handler: Any) -> Iterator[Any]:
        def drain(timeout: float) -> bool:
            deadline = time.monotonic() + timeout
            while (left := self._helper.count(selection, state="any")) and time.monotonic() < deadline:
                time.sleep(POLL_SECONDS)
            return not left

        name, where = selecting(selection)
        with self._running("work", f"{handler.__module__}:{handler.__name__}", "--type", name, "--where", where):
            yield SimpleNamespace(drain=drain)
