"""Jobs as raw commands, for tests that drive routers and partitions in this process."""

import pytest

from space.wire.codec.values import pack, unpack
from space.wire.commands import Batch, Define, Regulate
from tests.support.routers import Caller

SEEDS = [*range(3), *(pytest.param(seed, marks=pytest.mark.soak) for seed in range(3, 100))]


def rows(name, ids, **options):
    return [Batch(name, [pack({"id": id}) for id in ids], **options)]


def ids_in(entries):
    return [unpack(row)["id"] for row in entries.rows] if entries else []


def tables(grid):
    return [table for space in grid.spaces if (table := space.catalog.tables.get("Job"))]


async def regulated(grid, schema, **rules):
    admin = Caller(grid, "admin")
    await grid.run(admin.call(Define(0, [schema])))
    await grid.run(admin.call(Regulate(0, "Job", pack(rules))))
    return admin
