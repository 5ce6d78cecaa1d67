"""Export then import gives the same entries, and a spreadsheet finds no formula in between."""

import csv
import io
import math
import random
import sys
import tracemalloc
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import pytest

PIECES = [
    "", "NA", "null", "007", "12", "1,5", "true", "2027-01-02", "01/02/2027", "=1+1", "+1", "-x", "@a", "'", '"', " ",
    "\t", "\r", "\n", ";", ",", "ë", "\x00", "\ufeff", "\u2028", "[1]", "a", ":str", "$date", "Total",
]  # fmt: skip
FLOATS = [0.0, -0.0, 1.0, 0.1 + 0.2, 1e22, 5e-324, sys.float_info.max, -0.00012345678901234567, math.nan, -math.inf]


@dataclass
class Place:
    city: str
    since: date


def text(rng):
    return "".join(rng.choices(PIECES, k=rng.choice([1, 1, 1, 2, 4])))


SCALARS = {
    bool: lambda rng: rng.random() < 0.5,
    int: lambda rng: rng.choice([0, -1, 12, 2**53 + 1, 2**63 - 1, -(2**63)]),
    float: lambda rng: rng.choice(FLOATS),
    str: text,
    date: lambda rng: date(rng.choice([1, 2027, 9999]), 1, 2),
    datetime: lambda rng: datetime(2027, 1, 2, 3, 4, 5, rng.choice([0, 120]), UTC),
    bytes: lambda rng: rng.choice([b"", b"\xfb\xff", b"\x9e\xe9\x65", rng.randbytes(4)]),
    timedelta: lambda rng: timedelta(rng.randint(-2, 2), 0, rng.randint(0, 1)),
    Decimal: lambda rng: Decimal(rng.choice(["12.50", "-1E+3", "7", "0.1234567890123456789012345"])),
    UUID: lambda rng: UUID(int=rng.getrandbits(128)),
}


def anything(rng, depth=0):
    items = [anything(rng, depth + 1) for _ in range(rng.randrange(3 - depth))]
    keyed = [{text(rng): item for item in items}, dict(enumerate(items)), {"$date": "2027-01-02"}]
    return rng.choice([None, items, tuple(items), *keyed, *(make(rng) for make in SCALARS.values())])


DECLARED = {
    **SCALARS,
    Any: anything,
    list[float]: lambda rng: rng.sample(FLOATS, 2),
    tuple[int, str]: lambda rng: (1, text(rng)),
    dict[int, Decimal]: lambda rng: {1: Decimal("1.10")},
    Place: lambda rng: {"city": text(rng), "since": date(2027, 1, 2)},
}


def stored(space, name):
    return [repr(sorted(each.items())) for each in space.scan(name)]


@pytest.mark.parametrize("seed", range(40))
def test_declared_types(run, space, tmp_path, seed):
    rng = random.Random(seed)
    annotations = rng.choices([*DECLARED, str, str, str], k=rng.choice([1, 2, 3, 12]))
    names = rng.sample(["2027", "=x", "a b", "a;b", "NA", "v:int", *"abcdefghijkl"], len(annotations))
    optional = [rng.random() < 0.5 for _ in names]
    fields = {name: each | None if maybe else each for name, each, maybe in zip(names, annotations, optional)}
    space.define("T", fields=fields)
    entries = [
        {
            name: None if maybe and rng.random() < 0.4 else DECLARED[each](rng)
            for name, each, maybe in zip(names, annotations, optional)
        }
        for _ in range(rng.choice([1, 2, 30]))
    ]
    space.write_many(entries, type="T")
    for suffix in ("csv", "tsv", "jsonl", "json"):
        run("export", "T", "-o", tmp_path / f"t.{suffix}")
        space.define(suffix, fields=fields)
        run("import", suffix, tmp_path / f"t.{suffix}")
        assert stored(space, suffix) == stored(space, "T")
    run("import", "New", tmp_path / "t.csv")
    assert stored(space, "New") == stored(space, "T")


@pytest.mark.parametrize("format", ["csv", "tsv", "jsonl", "json"])
@pytest.mark.parametrize("seed", range(15))
def test_open_types(run, space, seed, format):
    rng = random.Random(seed)
    makers = {text(rng): rng.choice([anything, text, *SCALARS.values()]) for _ in range(rng.choice([1, 2, 6]))}
    space.define("T")
    space.define("Copy")
    entries = [{name: make(rng) for name, make in makers.items() if rng.random() < 0.7} for _ in range(20)]
    space.write_many(entries, type="T")
    run("import", "Copy", "-", "--format", format, input=run("export", "T", "--format", format).stdout_bytes)
    assert stored(space, "Copy") == stored(space, "T")


def test_a_plain_file_comes_back_byte_for_byte(run):
    file = b'name,gpus,spec,zip,share,at\npod-1,1,,007,0.5,2027-01-02T03:04:05Z\npod-2,-2,"A|B, C",123,,\n'
    run("import", "T", "-", "--id", "name", input=file)
    assert run("export", "T").stdout_bytes == file


@pytest.mark.parametrize("name", ["\ufeffv", "a;b", "2027", "v:int", " v"])
def test_one_column_of_separators(run, space, name):
    space.define("T")
    space.define("Copy")
    space.write_many([{name: "a;b;c"}, {name: "d,e;f\tg"}], type="T")
    run("import", "Copy", "-", input=run("export", "T").stdout_bytes)
    assert stored(space, "Copy") == stored(space, "T")


def test_no_cell_is_a_formula(run, space):
    space.define("T")
    formulas = ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1", "\r=1", " =1"]
    space.write_many([{"=name": formula, "n": -1} for formula in formulas], type="T")
    rows = list(csv.reader(io.StringIO(run("export", "T").stdout_bytes.decode(), newline="")))
    assert rows == [["'=name", "n"], *([f"'{formula}", "-1"] for formula in formulas)]


def test_export_says_what_it_leaves_out_and_keeps_an_old_file_on_failure(run, space, tmp_path):
    space.define("T", fields={"v": int})
    space.write_many([{"v": 1}, {"v": 2}], type="T")
    space.write({"v": 3}, type="T", delay=60)
    assert "Left out 1 entry" in run("export", "T", "v > 1", "-o", tmp_path / "t.csv").stderr
    assert "write order" in run("export", "T", "ORDER BY v DESC", code=2).stderr
    space.define("Bare")
    space.write({}, type="Bare")
    run("export", "Bare", "-o", tmp_path / "t.csv", code=2)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["v\n2\n"]


@dataclass
class Shape:
    name: str


@dataclass
class Circle(Shape):
    radius: float


def test_the_fields_of_subclasses_are_exported(run, space):
    space.write_many([Shape("a"), Circle("b", 2.0)])
    result = run("export", "Shape")
    assert result.stdout == "name,radius\na,\nb,2.0\n" and "Circle" in result.stderr


def test_an_export_holds_few_large_entries_at_a_time(run, space, tmp_path):
    space.define("Blob", fields={"text": str})
    space.write_many([{"text": "x" * 2**20}] * 100, type="Blob")
    tracemalloc.start()
    try:
        run("export", "Blob", "--output", tmp_path / "blobs.jsonl")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 100 * 2**20 < (tmp_path / "blobs.jsonl").stat().st_size
