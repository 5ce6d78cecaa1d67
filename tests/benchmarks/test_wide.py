"""The wide sweep covers the SDK, and names what grows too fast. Nothing is timed here."""

import pytest

import space_client
from benchmarks.wide import report
from benchmarks.wide.calls import CALLS


def cell(entries, payload_bytes, us, carries=False, whole=False, interface="blocking"):
    return report.Cell(
        f"{entries} x {payload_bytes}", entries, payload_bytes, "call", interface, carries, whole, us, us
    )


def test_each_method_of_a_space_is_swept():
    public = {name for name in dir(space_client.Space) if not name.startswith("_")}
    assert public - {call.method for call in CALLS} == {"address", "close"}


@pytest.mark.parametrize(
    ("entries", "payload_bytes", "median_us", "traits", "named"),
    [
        (100_000, 64, 200, {}, False),
        (100_000, 64, 1000, {}, True),
        (100_000, 64, 1000, {"carries": True}, True),
        (100_000, 64, 10_000, {"whole": True}, False),
        (100_000, 64, 100_000, {"whole": True}, True),
        (1000, 6400, 1000, {}, True),
        (1000, 6400, 10_000, {"carries": True}, False),
        (1000, 6400, 100_000, {"carries": True}, True),
    ],
)
def test_a_cost_may_grow_only_as_its_answer_does(entries, payload_bytes, median_us, traits, named):
    cells = [cell(1000, 64, 100, **traits), cell(entries, payload_bytes, median_us, **traits)]
    assert list(report.outgrowing(cells)) == ([tuple(cells)] if named else [])


def test_an_interface_that_lacks_a_call_shows_a_dash():
    other = report.Cell("1000 x 64", 1000, 64, "other", "unary", False, False, 1234)
    assert report.by_interface([cell(1000, 64, 100), other]).splitlines()[2:] == [
        "| call | 100 | - |",
        "| other | - | 1,234 |",
    ]
