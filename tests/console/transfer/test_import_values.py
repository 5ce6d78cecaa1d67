"""`space import` changes no value, and says truly how much it stored."""

import json
import random
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any, Literal

import pytest

from space_console.transfer import lines

LONG = ["1.123456789012345678", "12345678901234567.89"]


def table(cells):
    return "n,v\n" + "".join(f"{n},{cell}\n" for n, cell in enumerate(cells))


def objects(numbers):
    return "".join(f'{{"n": {n}, "v": {number}}}\n' for n, number in enumerate(numbers))


def assert_column(space, values):
    assert [repr(each["v"]) for each in space.scan("T")] == list(map(repr, values))


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (LONG, list(map(Decimal, LONG))),
        (["0.5", "999999999999999.9999"], [Decimal("0.5"), Decimal("999999999999999.9999")]),
        (["1e-400", "1.0e999"], [Decimal("1e-400"), Decimal("1.0e999")]),
        (["0.30000000000000004", "1.990E+01"], [0.1 + 0.2, 19.9]),
        (["1E5", "2E3"], ["1E5", "2E3"]),
        (["100", "2E3"], ["100", "2E3"]),
        (["0.5", "2E3"], [0.5, 2000.0]),
        (["Nan", "Inf"], ["Nan", "Inf"]),
        (["1", "NaN"], [1.0, float("nan")]),
        (['"  two spaces"', '"line\n"', '"NULL"', '" "', " bare "], ["  two spaces", "line\n", "NULL", " ", "bare"]),
        (['"a ""b"" "', '  " c"', '" 12"'], ['a "b" ', " c", " 12"]),
        (['"1"', '"NULL"', '""', "NA"], [1, None, None, None]),
        (["NO", "NA", "NULL", ""], ["NO", "NA", None, None]),
        (["2012/01/02", "2012/1/13", "2012.01.14"], [date(2012, 1, day) for day in (2, 13, 14)]),
        (["4 Mar 2026", '"March 4, 2026"', "04-MAR-2026"], [date(2026, 3, 4)] * 3),
        (
            ['"Wed, 04 Mar 2026 21:30:00 GMT"', "2026/03/04 10:30 PM +01:00"],
            [datetime(2026, 3, 4, 21, 30, 0, 0, UTC)] * 2,
        ),
        (["2027-01-02T09:30:00.123456789Z"], ["2027-01-02T09:30:00.123456789Z"]),
        (["2027-01-02T09:30:00.123456000Z"], [datetime(2027, 1, 2, 9, 30, 0, 123456, UTC)]),
        (["March 2026", "1.2.3"], ["March 2026", "1.2.3"]),
    ],
)
def test_a_new_column_gets_a_type_that_holds_it(load, space, chunking, cells, values):
    load(table(cells))
    assert_column(space, values)


@pytest.mark.parametrize(
    ("numbers", "values"),
    [
        ([*LONG, "19.90", "3"], list(map(Decimal, [*LONG, "19.90", "3"]))),
        (["19.90", "1E2", "3"], [19.9, 100.0, 3.0]),
        (["1", str(2**64)], [Decimal(1), Decimal(2**64)]),
        (["0.5", str(2**53 + 1)], [Decimal("0.5"), Decimal(2**53 + 1)]),
        ([f'[{LONG[0]}, {{"a": 1.50}}]'], [[Decimal(LONG[0]), {"a": 1.5}]]),
    ],
)
def test_a_new_key_gets_a_type_that_holds_it(load, space, chunking, numbers, values):
    load(objects(numbers), suffix=".jsonl")
    assert_column(space, values)


@pytest.mark.parametrize("seed", range(10))
def test_any_number_keeps_its_value(load, space, seed):
    rng = random.Random(seed)

    def number():
        digits = str(rng.randrange(1, 10 ** rng.choice([3, 15, 16, 17, 19, 25])))
        point = rng.randint(1, len(digits))
        return rng.choice(["", "-"]) + f"{digits[:point]}.{digits[point:]}".rstrip(".") + rng.choice(["", "", "e-320"])

    rows = [{f"c{column}": number() for column in range(40)} for _ in range(2)]
    load("\n".join(",".join(row) for row in [rows[0], *(row.values() for row in rows)]), name="A")
    load(
        "\n".join(json.dumps(row).replace(': "', ": ").replace('",', ",")[:-2] + "}" for row in rows),
        name="B",
        suffix="",
    )
    for name in "AB":
        stored = [{field: Decimal(str(value)) for field, value in each.items()} for each in space.scan(name)]
        assert stored == [{field: Decimal(text) for field, text in row.items()} for row in rows]


@dataclass
class Line:
    price: Decimal
    weight: float


@pytest.mark.parametrize(
    ("annotation", "content", "values"),
    [
        (Decimal, objects([*LONG, "19.90"]), list(map(Decimal, [*LONG, "19.90"]))),
        (list[Line], objects(['[{"price": 19.90, "weight": 1.50}]']), [[{"price": Decimal("19.90"), "weight": 1.5}]]),
        (dict[str, Decimal], table([f'"{{""a"": {LONG[0]}}}"']), [{"a": Decimal(LONG[0])}]),
        (int, objects(["9007199254740993.0", "1E2"]), [2**53 + 1, 100]),
        (float, table(["0.10000000000000001", "1.000000000000000056e-01", '" 2 "']), [0.1, 0.1, 2.0]),
        (str | None, table(["NA", '"NULL"', "NULL", '" a"']), ["NA", "NULL", None, " a"]),
        (Literal["N/A", "ok"] | None, table(["N/A", "NULL"]), ["N/A", None]),
        (Any, objects([LONG[0], "0.50"]), [Decimal(LONG[0]), 0.5]),
    ],
)
def test_a_declared_field_gets_the_value_as_written(load, space, annotation, content, values):
    space.define("T", fields={"n": int, "v": annotation})
    load(content, suffix="")
    assert_column(space, values)


@pytest.mark.parametrize(
    ("annotation", "content", "option", "value"),
    [
        (float, table([LONG[1]]), "--field v=float", float(LONG[1])),
        (float, objects([LONG[1]]), "--field v=float", float(LONG[1])),
        (float, objects([2**53 + 1]), "--field v=float", 2.0**53),
        (int, table(["1.000"]), "--decimal comma", 1000),
        (datetime, table(["2027-01-02T00:00:00.0000001Z"]), "--field v=datetime", datetime(2027, 1, 2, tzinfo=UTC)),
    ],
)
def test_a_declared_field_changes_a_value_only_when_told_to(load, space, annotation, content, option, value):
    space.define("T", fields={"n": int, "v": annotation})
    assert option in load(content, suffix="", code=2).stderr
    load(content, *option.split(), suffix="")
    assert_column(space, [value])


def test_write_keeps_the_digits_of_a_number(run, space):
    space.define("T", fields={"v": Decimal})
    run("write", "T", f'[{{"v": {LONG[1]}}}, {{"v": 19.90}}]')
    assert_column(space, [Decimal(LONG[1]), Decimal("19.90")])


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (table(["$5.00", "$7.25"]), "v is text, because line 2 has '$5.00'"),
        (table(["1E5"]), "--field v=decimal"),
        (table(["46389", "46390"]), "If a spreadsheet meant dates"),
        (table(["NO", "NA"]), "--null NA"),
        (objects(['"12"']), "in quotes"),
    ],
)
def test_a_choice_that_may_surprise_is_remarked_on(load, content, words):
    assert words in load(content, suffix="").stderr


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize("ids", [["1.1", "1.10"], ["1", "1.0"], ["0", "-0"], ["1E5", "100000"], ["NA", "NO"]])
def test_ids_that_differ_as_text_stay_apart(load, space, chunking, ids, is_open):
    if is_open:
        space.define("T", id="v")
    assert "Stored 2 entries" in load(table(ids), "--id", "v").stdout
    assert_column(space, ids)


@pytest.mark.parametrize(
    ("fields", "content"),
    [
        (None, table(["a", "a"])),
        (None, table(["true", "TRUE"])),
        (None, table(["=1", "'=1"])),
        (None, table(["2027-01-02", "2 Jan 2027"])),
        (None, objects(["1", "1.0"])),
        (None, objects(['"2027-01-02T09:30Z"', '"2027-01-02T10:30+01:00"'])),
        ({"n": int, "v": Decimal}, table(["1.1", "1.10"])),
        ({"n": int, "v": int}, table(["7", "007"])),
    ],
)
def test_rows_with_one_id_are_one_entry(load, space, chunking, fields, content):
    if fields:
        space.define("T", id="v", fields=fields)
    assert "has the id" in load(content, "--id", "v", suffix="", code=2).stderr
    [report] = load(content, "--id", "v", "--if-exists", "replace", "--json", suffix="").lines
    assert (report["rows"], report["stored"], space.count("T")) == (2, 1, 1)
    space.clear("T")
    assert "Stored 1 entry in T, and skipped 1." in load(content, "--if-exists", "skip", suffix="").stdout


def test_a_failure_counts_no_repeated_id_as_stored(load, space, monkeypatch):
    monkeypatch.setattr(lines, "CHUNK_CHARS", 0)
    space.define("T", id="v", fields={"n": int, "v": int})
    space.regulate("T", capacity=2)
    message = load(table([1, 1, 2, 3]), "--if-exists", "replace", code=5).stderr
    assert "Stored 2 of 3 entries: the rows up to line 4." in message


def test_what_was_evicted_or_replaced_at_once_is_not_counted(run, load, space):
    space.define("T", id="v", fields={"n": int, "v": Decimal})
    assert run("write", "T", '[{"n": 1, "v": "1.5"}, {"n": 2, "v": 1.50}]', "--json").lines[0]["stored"] == 1
    space.regulate("T", capacity=2, when_full="evict")
    assert "Stored 2 entries in T. The type's capacity evicted 3 more." in load(table(range(5))).stdout
    assert space.count("T") == 2
