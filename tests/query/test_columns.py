"""Paths, and the keys that are read from them."""

import math
from datetime import timedelta
from decimal import Decimal
from uuid import UUID

from sortedcontainers import SortedList

from space.query import EACH, NULL, TOP, Column, canonical, path_steps

from .generate import POOLS
from .samples import NESTED, OPEN, TYPED, nested


def test_null_and_top_follow_every_key():
    for path, pool in POOLS.items():
        keys = sorted(map(Column(TYPED, path).key_of, pool))
        expected = [(key, 0) for key in (*keys, NULL)] + [(NULL, TOP), (TOP,)]
        assert list(SortedList(reversed(expected))) == expected
    assert NULL <= NULL < TOP >= TOP and not NULL < NULL


def test_dynamic_keys():
    column = Column(OPEN, "a")
    one, one_float, true, *nulls = column.keys([{"a": value} for value in (1, 1.0, True, None, math.nan, [1], {})])
    assert one == one_float == column.key_of(1) != true
    assert nulls == [NULL] * 4


def test_an_id_takes_its_type():
    assert Column(TYPED, "key").key_of(str(UUID(int=7))) == UUID(int=7)
    assert Column(TYPED, "wait").key_of("PT1M") == Column(TYPED, "wait").key_of(60) == timedelta(minutes=1)
    assert Column(TYPED, "price").key_of(0.1) == Decimal("0.1")


def test_paths():
    assert canonical(' "ship" . city ') == canonical("ship['city']") == "ship.city"
    assert canonical("odd name") == canonical('"odd name"') == '"odd name"'
    assert canonical("null") == '"null"'
    assert path_steps('a[*]."b""c"[-1]') == ("a", EACH, 'b"c', -1)
    assert Column(NESTED, "odd-name 1").keys(nested()) == [1, 2]
    assert Column(NESTED, "a.b").path == canonical("a.b", NESTED) == '"a.b"'
    assert Column(NESTED, "grid[*][*]").keys(nested()) == [{1, 2, 3}, {NULL, 4}]
