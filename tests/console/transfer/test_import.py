"""`space import` on files as people save them."""

import tracemalloc
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Literal

import pytest

from space_client import entry
from space_console.transfer import lines

CLEAN = 'id,name,price,zip\n1,Zoë,1.5,007\n2,"b, c",2,123\n3,,NA,456\n'
ENTRIES = [
    {"id": 1, "name": "Zoë", "price": 1.5, "zip": "007"},
    {"id": 2, "name": "b, c", "price": 2.0, "zip": "123"},
    {"id": 3, "name": None, "price": None, "zip": "456"},
]


def column(space):
    return [repr(each["v"]) for each in space.scan("T")]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";").replace('"b; c"', "b, c"),
        CLEAN.replace(",", "\t").replace('"b\t c"', "b, c"),
        CLEAN.replace(",", ", ").replace(",  ", ", "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n2", "\n\n  \n,,,\n2") + "\n\n",
        "Prices, as of today\n\n" + CLEAN,
        "Prices, as of today\n" + CLEAN.replace(",", ";").replace('"b; c"', "b, c"),
        "Prices,,,\n,,,\n" + CLEAN,
    ],
)
def test_one_table_saved_in_many_ways(load, space, text):
    load(text, "--id", "ID", "--ordered", "price")
    assert repr(list(space.scan("T"))) == repr(ENTRIES)
    [schema] = space.describe("T")
    assert (schema.id, schema.ordered) == ("id", (("price",),))


def test_it_says_what_it_chose(load, space):
    [report] = load("Title\nn,v,c\n1,5,NULL\n2,ca. 6,x\n", "--json", "--dry-run").lines
    assert report["fields"] == {"n": "int", "v": "str", "c": "str | None"}
    for words in ["names are on line 2", "v is text, because line 4 has 'ca. 6'", "--null ''"]:
        assert words in " ".join(report["notes"])
    assert space.describe() == []


@pytest.mark.parametrize(
    ("cells", "options", "values"),
    [
        (["1", "-2", "2.5"], [], [1.0, -2.0, 2.5]),
        (["1", "2", "x"], [], ["1", "2", "x"]),
        (["1", "007"], [], ["1", "007"]),
        (["+4930123"], [], ["+4930123"]),
        (["TRUE", "false"], [], [True, False]),
        (["1", "true"], [], ["1", "true"]),
        (["1\n2", "3"], [], ["1\n2", "3"]),
        (["1", "9007199254740993"], [], [1, 9007199254740993]),
        (["0.5", "9007199254740993"], [], [Decimal("0.5"), Decimal(9007199254740993)]),
        (["1", "9223372036854775808"], [], [Decimal(1), Decimal(2**63)]),
        (["0.12345678901234567890123"], [], [Decimal("0.12345678901234567890123")]),
        (["1e-3", "NaN", "-inf", "\u22124"], [], [0.001, float("nan"), float("-inf"), -4.0]),
        (["1.234,5", "2"], ["--decimal", "comma"], [1234.5, 2.0]),
        (["1.234"], ["--decimal", "comma"], [1234]),
        (["1,234.5"], ["--decimal", "point"], [1234.5]),
        (["1,5", "x"], [], ["1,5", "x"]),
        (["1,5"], ["--field", "v=str"], ["1,5"]),
        (["12.50"], ["--field", "V=decimal"], [Decimal("12.50")]),
        (["NA", "-"], ["--null", "-"], ["NA", None]),
        (["'tis", "'=1"], [], ["'tis", "=1"]),
        (["2027-01-02"], [], [date(2027, 1, 2)]),
        (["01/02/2027"], ["--date-format", "%d/%m/%Y"], [date(2027, 2, 1)]),
        (["20270102"], ["--date-format", "%Y%m%d"], [date(2027, 1, 2)]),
        (["2027-01-02 09:30+0100"], [], [datetime(2027, 1, 2, 8, 30, tzinfo=UTC)]),
        (
            ["2027-07-02", "2027-01-02 09:30"],
            ["--timezone", "Europe/Paris"],
            [datetime(2027, 7, 1, 22, tzinfo=UTC), datetime(2027, 1, 2, 8, 30, tzinfo=UTC)],
        ),
    ],
)
def test_a_type_is_inferred_from_the_whole_column(load, space, chunking, cells, options, values):
    load("n,v\n" + "".join(f'1,"{cell}"\n' for cell in cells), *options)
    assert column(space) == list(map(repr, values))


@pytest.mark.parametrize(
    ("content", "options", "words"),
    [
        ("n;v\n1;2\n2;1,5\n", [], ["line 3", "'1,5'", "--decimal comma"]),
        ("n,v\n1,01/02/2027\n", [], ["line 2", "--date-format '%d/%m/%Y' or --date-format '%m/%d/%Y'"]),
        ("n,v\n1,2027-01-02T09:30Z\n2,2027-01-02T09:30\n", [], ["line 3", "--timezone"]),
        ("n,v\n1,2027-01-02\n2,2027-01-02T09:30Z\n", [], ["line 2", "--timezone"]),
        ("n,v\n1,2027-10-31 02:30\n", ["--timezone", "Europe/Paris"], ["line 2", "clocks change"]),
        ("n,v\n1,2027-02-30\n", [], ["line 2", "not a valid date", "--field v=str"]),
        ("n,v\n1,1e999\n", ["--field", "v=float"], ["line 2", "too large"]),
        (("n,v\n" + "1,plain\n" * 3000 + "2,Zoë\n").encode("cp1252"), [], ["line 3002", "--encoding"]),
        ("n,v\n1,a\n".encode("utf-16-le"), [], ["line 1", "--encoding"]),
        ('n,v\n1,"a\nb"\n2,"open\n3,c\n', [], ["line 4", "quote"]),
        ("n,v\n1,a\n2,b,c\n3,d\n", [], ["line 3", "3 cells"]),
        ("n,v,w\n1,a,b\n2,c", [], ["line 3", "2 cells"]),
        ("1,a\n2,b\n", [], ["line 1", "--header-line"]),
        (",v,w\n0,a,b\n", [], ["line 2", "--ignore ''"]),
        ("v,v\na,b\n", [], ["two columns"]),
        ("n,v\n1,a\n2,b\n1,c\n", ["--id", "n"], ["line 4", "line 2", "--if-exists"]),
        ("n,v\n1,a\n,b\n", ["--id", "n"], ["line 3", "no value for the id"]),
        ("key,v\n1,a\n", ["--id", "kye"], ["did you mean 'key'"]),
        ("k,v\na,1\nb,2\nTotal,3\n", [], ["line 4", "--last-line 3"]),
        ("n;v\n1;12\n2;1.234\n", [], ["line 3", "'1.234'", "--decimal comma"]),
        ("", [], ["empty"]),
        ("n,v\n", [], ["no rows"]),
        ('{"n": 1}\n\n{"n": 2,}\n', ["--format", "jsonl"], ["line 3", "not valid JSON"]),
        ('{"n": 1}\n[{"n": 1}]\n', ["--format", "jsonl"], ["line 2", "not an object"]),
        ('{"n": 1}\n{"n": [18446744073709551615]}\n', ["--format", "jsonl"], ["line 2", "64 bits"]),
        ('{"n": 1}\n{"v": 2}\n', ["--format", "jsonl", "--id", "n"], ["line 2", "no value for the id"]),
        pytest.param("n,v\n1,a\n2," + "x" * 2**24, [], ["line 3", "16 MiB"], id="too large"),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, list) else "",
)
def test_a_bad_file_stores_nothing_and_is_told_where(load, space, chunking, content, options, words):
    message = load(content, *options, code=2).stderr
    assert all(each in message for each in [*words, "Nothing was stored."]), message
    assert space.describe() == []


@pytest.mark.parametrize(
    "option",
    ["--date-format=%d %d", "--date-format=%d/%m", "--timezone=../x", "--encoding=hex", "--separator=ab", "--field=v"],
)
def test_a_bad_option_is_named(load, option):
    assert option.partition("=")[0] in load(CLEAN, option, code=2).stderr


def test_options_settle_what_was_refused(load, space):
    text = "x\n,k,2027\n0,1,Zoë\n1,1,Chloé\n,Total,2\n".encode("cp1252")
    load(
        text,
        "--encoding",
        "cp1252",
        "--last-line",
        4,
        "--header-line",
        2,
        "--ignore",
        "",
        "--id",
        "k",
        "--if-exists",
        "replace",
        "--ordered",
        "2027",
    )
    assert list(space.scan("T")) == [{"k": 1, "2027": "Chloé"}]


@entry(id="order_id")
@dataclass
class Order:
    order_id: int
    country: str
    price: Decimal
    size: Literal["S", "L"] = "S"
    weight: float | None = None


def test_values_take_the_types_of_an_existing_type(load, space):
    space.define(Order)
    load("Order ID,COUNTRY ,Price,size,weight\n007,NA,1.50,,NA\n8.0,12,2,L,3\n", name="Order")
    load('{"orderId": "9", "country": "", "price": 0.1, "weight": 4}\n', name="Order", suffix=".JSONL")
    assert repr(list(space.scan(Order))) == repr(
        [Order(7, "NA", Decimal("1.50")), Order(8, "12", Decimal(2), "L", 3.0), Order(9, "", Decimal("0.1"), "S", 4.0)]
    )


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("order_id,country,price\n1,a,1\n2.5,b,2\n", "line 3: order_id is '2.5', which is not a whole number"),
        ("order_id,country,price\n1,a,1\n2,b,\n", "line 3: price is '', which is no value"),
        ("order_id,country,price,size\n1,a,1,S\n2,b,2,M\n", "line 3: size cannot be 'M'"),
        ("order_id,country,prize\n1,a,1\n", "did you mean 'price'"),
        ("order_id,country\n1,a\n", "no column for 'price'"),
        ('{"order_id": 1, "country": "a", "price": 1}\n{"order_id": 2, "price": 1}\n', "line 2: 'country' is missing"),
        ('{"order_id": 1, "country": 5, "price": 1}\n', "line 1: country must be str"),
    ],
)
def test_a_value_that_does_not_fit_an_existing_type(load, space, chunking, content, words):
    space.define(Order)
    assert words in load(content, name="Order", suffix=".jsonl" if "{" in content else ".csv", code=2).stderr
    assert space.count(Order) == 0


def test_json_lines_into_a_new_type(run, space, chunking):
    text = '{"n": 1, "z": "007", "on": "2027-01-02", "m": 1}\n{"n": 2.5, "z": "NA", "m": "x", "deep": {"a": [1]}}\n'
    run("import", "T", "-", "--format", "jsonl", input=text)
    assert repr(list(space.scan("T"))) == repr(
        [
            {"n": 1.0, "z": "007", "on": date(2027, 1, 2), "m": 1, "deep": None},
            {"n": 2.5, "z": "NA", "on": None, "m": "x", "deep": {"a": [1]}},
        ]
    )


def test_a_failure_of_the_space_says_how_much_was_stored(load, space, monkeypatch):
    monkeypatch.setattr(lines, "CHUNK_CHARS", 0)
    space.define("T", fields={"v": int})
    space.regulate("T", capacity=3)
    assert "Stored 3 of 6 entries: the rows up to line 4." in load("v\n1\n2\n3\n4\n5\n6\n", code=5).stderr
    assert column(space) == ["1", "2", "3"]


@pytest.mark.parametrize(
    ("suffix", "header", "row"),
    [(".csv", "id,text\n", "%060d,%s\n"), (".jsonl", "", '{"id": "%060d", "text": "%s"}\n')],
)
def test_memory_does_not_grow_with_the_file(load, run, space, tmp_path, monkeypatch, suffix, header, row):
    monkeypatch.setattr(lines, "CHUNK_CHARS", 8192)
    load("id,text\n" + f"{'x' * 60},a\n", "--id", "id")
    path = tmp_path / f"large{suffix}"
    path.write_text(header + "".join(row % (number, "y" * 140) for number in range(20_000)))
    tracemalloc.start()
    try:
        run("import", "T", path)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert space.count("T") == 20_001
    assert peak < path.stat().st_size / 4
