"""`space import` of a CSV file, beside a script that loads it into Redis.

Ours checks the whole file and infers its types before it stores anything, and its time includes starting Python. The
script does neither: it stores each row as text under its id, many to a command.
"""

import csv
import random
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from msgspec import msgpack

from benchmarks.harness import Comparison, Measure, Setting
from benchmarks.servers import RedisServer, fastest_redis_client, space_address, space_server
from space_client import connect
from tests.support.server import SPACE

ROWS = 500_000
ROWS_PER_COMMAND = 2000


@contextmanager
def csv_file(setting: Setting) -> Iterator[tuple[Path, int]]:
    path, rows, rng = setting.folder / "tasks.csv", setting.scaled(ROWS), random.Random(1)
    with path.open("w") as file:
        file.write("name,cpu,memory,share,model,phase,retried,created\n")
        for number in range(rows):
            file.write(
                f"task-{number:07},{rng.randrange(64_000)},{rng.randrange(2**18)},{rng.random():.3f},"
                f"{rng.choice(['', 'small', 'large'])},{rng.choice(['running', 'failed'])},"
                f"{rng.choice(['true', 'false'])},2027-01-{rng.randint(1, 31):02}T09:{rng.randrange(60):02}:00Z\n"
            )
    yield path, rows


def rate(stored: int, rows: int, seconds: float) -> float:
    if stored != rows:
        raise AssertionError(f"{stored} rows are stored, of {rows}")
    return rows / seconds


@contextmanager
def ours(setting: Setting) -> Iterator[Measure]:
    path, rows = setting.shared(csv_file)
    with space_server(setting.folder) as server, connect(address := space_address(server, "socket")) as space:

        def rows_per_second() -> float:
            started = time.perf_counter()
            command = [*SPACE, "import", "Task", str(path), "--id", "name", "--address", address]
            subprocess.run(command, check=True, capture_output=True)
            seconds = time.perf_counter() - started
            return rate(space.drop_type("Task"), rows, seconds)

        yield rows_per_second


@contextmanager
def theirs(setting: Setting) -> Iterator[Measure]:
    path, rows = setting.shared(csv_file)
    with RedisServer(setting.folder) as server:
        client = fastest_redis_client(server.options())

        def rows_per_second() -> float:
            client.flushall()
            started = time.perf_counter()
            with path.open(newline="") as file:
                reader = csv.DictReader(file)
                while batch := {row["name"]: msgpack.encode(row) for row in islice(reader, ROWS_PER_COMMAND)}:
                    client.hset("tasks", mapping=batch)
            seconds = time.perf_counter() - started
            return rate(client.hlen("tasks"), rows, seconds)

        with client:
            yield rows_per_second


COMPARISONS = [
    Comparison(f"import {ROWS:,} rows of CSV", "Redis hash, unchecked text", "rows/s", ours, theirs, warm_up=False)
]
