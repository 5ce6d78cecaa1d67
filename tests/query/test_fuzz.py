"""Whatever the text and the parameters, a query runs or is refused with one of our errors."""

import math
import os
import random
import re
import time
from collections import Counter
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest

from space.query import Column, canonical, prepare_select
from space.wire.errors import QueryError, TooLarge

from .generate import POOLS, Generator
from .samples import OPEN, TYPED, bind, records_of, rows_of, run

VOCABULARY = r"""
    ship tags marks extra[*] extra.a extra[0] ship[*] tags[-9] ( ) ( ) [ ] . , * ? ? = != < >= - + ; ' " \ %
    NOT AND OR IN IS NULL TRUE BETWEEN LIKE ILIKE ESCAPE ORDER GROUP BY DESC NULLS HAVING LIMIT OFFSET
    SELECT DISTINCT FROM AS WHERE count(*) sum(wait) avg(wait) min(extra) sum(extra) max(tags[*]) count(ship) sum(
    0 1 2 1e999 1e99999999999999999999 -0.0 .5 x'0' x'00' '' 'NaN' 'sNaN' 'Infinity' '1e9999999' 'P1D' 'P9999999999D'
    '2027-01-02' '2027-01-02T00:00' '0001-01-01T00:00+23:00' '%' '_' "" "name" é ٣ ²
"""
WORDS = [*POOLS, *VOCABULARY.split(), "9" * 5000, "\x00", "\ud800", '"\ud800"', "'\ud800'"]
VALUES = [
    *(value for pool in POOLS.values() for value in pool[:2]),
    *(None, math.nan, math.inf, 2**63 - 1, Decimal("NaN"), Decimal("-Infinity"), Decimal("1e999999"), "%", "!"),
    *(datetime(2027, 1, 2), datetime.max.replace(tzinfo=UTC), date.min, timedelta.max, timedelta.min),
    *([], [None], [[1]], (1, "a"), ["a"], {}, {"city": "a", "zone": None}, {(1, 2): {}}, [{"a": [math.nan]}]),
]


def mutated(text, rng):
    tokens = re.findall(r"'[^']*'|[\w.\[\]*]+|[<>!=]+|\S", text)
    for _ in range(rng.choice([0, 1, 1, 1, 2, 5])):
        place = rng.randrange(len(tokens) + 1)
        tokens[place : place + rng.choice([0, 1, 1, 1, 3])] = rng.choices(WORDS, k=rng.choice([0, 1, 1, 1, 2]))
    return rng.choice("  \n").join(tokens)


def attempt(schema, records, generator, rng):
    form = rng.choice(["query", "query", "select", "select", "template", "column"])
    case = generator.select("Sample") if form == "select" else generator.query()
    text = mutated(case.text, rng)
    params = [rng.choice(VALUES) if rng.random() < 0.2 else value for value in case.params]
    params = (params + rng.choices(VALUES, k=8))[: text.count("?")]
    path, value = mutated(rng.choice(WORDS), rng), rng.choice(VALUES)
    try:
        if form == "query":
            run(bind(schema, text, params, partial=rng.random() < 0.2), records)
        elif form == "select":
            rows_of(prepare_select(schema, text).bind(params), records)
        elif form == "template":
            run(bind(schema, {path: value}, ()), records)
        else:
            column = Column(schema, path)
            assert canonical(column.path) == column.path
            keys = column.keys(records)
            sorted([column.key_of(value), *(set().union(*keys) if column.many else keys)])
    except (QueryError, TooLarge) as error:
        assert len(str(error).encode()) < 4000
        return "refused"
    except Exception as error:
        error.add_note(ascii((form, schema is OPEN, text, params, path, value)))
        raise
    return "ran"


def fuzz(seconds, first_seed):
    outcomes, deadline, seed = Counter(), time.monotonic() + seconds, first_seed
    while seed == first_seed or time.monotonic() < deadline:
        print("seed", seed)
        generator, rng = Generator(seed), random.Random(seed)
        entries = generator.entries(12)
        for entry in entries:
            entry.extra = rng.choice([value for value in VALUES if value != datetime(2027, 1, 2)])
        for schema in (TYPED, OPEN):
            records = records_of(schema, entries)
            outcomes.update(attempt(schema, records, generator, rng) for _ in range(500))
        seed += 1
    assert min(outcomes["ran"], outcomes["refused"]) > outcomes.total() / 10


def test_fuzz():
    fuzz(2, first_seed=0)


@pytest.mark.soak
@pytest.mark.timeout(0)
def test_fuzz_for_long():
    fuzz(float(os.environ.get("SOAK_SECONDS", 600)), first_seed=1000)
