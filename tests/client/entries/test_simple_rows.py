"""Rows of simple fields take a quick path through `from_plain`, which must agree with the conformer."""

from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Literal

import pytest

from space.wire.codec.rows import RowCodec
from space.wire.codec.values import pack
from space.wire.errors import SchemaError
from space_client.entries import schema_for_open

VALUES = [
    None, True, 1, 2**63 - 1, 1.0, 1.5, "", "a", "1", b"a", [1], (1,), Decimal(1), date(2027, 1, 2), "2027-01-02",
    datetime(2027, 1, 2, tzinfo=UTC), "2027-01-02T03:04:05+01:00", "2027-01-02T03:04:05", "0001-01-01T00:00:00+05:00",
]  # fmt: skip


def outcome(convert):
    try:
        return convert()
    except SchemaError as error:
        return str(error)


@pytest.mark.parametrize("annotation", [bool, int, float, float | None, str, date, datetime, Literal["a"], Literal[1]])
def test_the_quick_path_agrees(annotation):
    schema = schema_for_open("T", fields={"v": annotation, "w": int | None})
    quick, careful = RowCodec(schema), RowCodec(schema)
    assert quick._decode_simple is not None
    careful._decode_simple = None
    for given in [{}, {"v": 1, "x": 1}, [1, 1], *({"v": value} for value in VALUES)]:
        rows = [pack(given)]
        assert outcome(lambda: quick.from_plain(rows)) == outcome(lambda: careful.from_plain(rows)), given  # noqa: B023
