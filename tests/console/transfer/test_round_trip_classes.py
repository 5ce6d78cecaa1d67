"""Entries of users' classes, with every sort of field, come back from an export as they were."""

from dataclasses import dataclass
from datetime import UTC, date, time
from decimal import Decimal
from pathlib import Path
from typing import Literal, NamedTuple, TypedDict

import pytest


class Point(NamedTuple):
    x: float
    since: date


class Options(TypedDict):
    price: Decimal


@dataclass
class Card:
    kind: Literal["card"]
    limit: Decimal
    expires: date


@dataclass
class Cash:
    kind: Literal["cash"]
    share: float


@dataclass
class Sale:
    file: Path
    opens: time
    days: set[date]
    tags: frozenset[str]
    where: Point
    options: Options
    payment: Card | Cash
    refunds: list[Card | Cash]
    backup: Path | None


CARD, CASH = Card("card", Decimal("19.90"), date(2027, 1, 2)), Cash("cash", 0.1)
SALES = [
    Sale(
        file,
        opens,
        {date(2027, 1, 2), date(2027, 3, 4)},
        frozenset({"a", "NA"}),
        Point(1e22, date(2027, 1, 2)),
        {"price": Decimal("1.10")},
        payment,
        [CARD, CASH],
        backup,
    )
    for file, opens, payment, backup in [
        (Path("=in/a b.csv"), time(9, 30), CARD, None),
        (Path("007"), time(23, 59, 59, 120, UTC), CASH, Path("NULL")),
    ]
]


@pytest.mark.parametrize("format", ["csv", "tsv", "jsonl", "json"])
def test_export_and_import(run, space, format):
    space.write_many(SALES)
    exported = run("export", "Sale", "--format", format).stdout_bytes
    space.clear(Sale)
    run("import", "Sale", "-", input=exported)
    assert list(space.scan(Sale)) == SALES
    assert run("export", "Sale", "--format", format).stdout_bytes == exported


def test_read_and_write(run, space):
    space.write_many(SALES)
    for line in run("take", "Sale", "-n", 2).stdout.splitlines():
        run("write", "Sale", line)
    assert list(space.scan(Sale)) == SALES


def test_a_number_in_a_union_takes_the_type_of_its_field(run, space):
    space.write(SALES[0])
    line = run("take", "Sale").stdout.replace('{"$decimal":"19.90"}', "19.90")
    run("import", "Sale", "-", input=line)
    assert "$decimal" not in line and repr(space.read(Sale).payment) == repr(CARD)
