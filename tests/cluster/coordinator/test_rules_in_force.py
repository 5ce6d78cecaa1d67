"""`per` governs only the limits given with it, and `stats` shows what a type inherits. On one partition and on four."""

from collections import Counter
from dataclasses import dataclass

import pytest
from msgspec import msgpack

from space.engine.runtime.effects import Image
from space.engine.session import Session
from space.engine.state import HANDLERS, Space
from space.engine.storage.rules import RULES_TOPIC
from space.server.unary.values import plain_dict
from space.wire import limits
from space.wire import space_pb2 as pb
from space.wire.codec.schema import Schema
from space.wire.commands import Define
from space.wire.space_pb2_grpc import SpaceStub
from space_client import QueryError, connect, entry
from tests.support.raw import channel_to

ONE_A_DAY = 1 / 86_400


@entry(id="id")
@dataclass
class Export:
    id: int
    tenant: str = "a"
    host: str = "x"


@dataclass
class BulkExport(Export):
    pass


@pytest.fixture
def space(one_or_four):
    return one_or_four


def fill(space, tenants="abcd", each=3):
    space.write_many(Export(id, tenant) for id, tenant in enumerate(sorted(tenants * each)))


def tenants_of(claims):
    return Counter(claim.entry.tenant for claim in claims)


def test_a_whole_type_rate_stays_whole_when_a_per_tenant_concurrency_follows(space):
    space.regulate(Export, rate=ONE_A_DAY)
    rules = space.regulate(Export, concurrency=2, per="tenant")
    assert (rules["rate"], rules["concurrency"], rules["per"]) == (ONE_A_DAY, None, {"tenant": {"concurrency": 2}})
    fill(space)
    assert len(space.claim_many(Export, limit=12)) == 1
    assert space.claim(Export, "tenant = 'd'") is None


def test_a_per_tenant_concurrency_stays_so_when_a_whole_type_one_follows(space):
    space.regulate(Export, concurrency=2, per="tenant")
    space.regulate(Export, concurrency=5)
    fill(space)
    claims = space.claim_many(Export, limit=12)
    assert tenants_of(claims) == {"a": 2, "b": 2, "c": 1}
    claims[0].done()
    assert space.claim(Export, timeout=10).entry == Export(2, "a")
    assert space.claim(Export) is None


def test_both_rates_hold_at_once(space):
    space.regulate(Export, rate=ONE_A_DAY, per="tenant")
    space.regulate(Export, rate=10_000)
    fill(space)
    assert [space.take(Export, timeout=10).tenant for _ in range(4)] == list("abcd")
    assert space.take(Export, timeout=0.05) is None
    space.regulate(Export, rate=ONE_A_DAY)
    space.write_many([Export(100, "e"), Export(101, "f")])
    assert space.take_many(Export, limit=9) == [Export(100, "e")]


def test_a_waiting_claim_is_served_once_both_limits_allow_it(space):
    space.regulate(Export, concurrency=1, per="tenant")
    space.regulate(Export, concurrency=2, rate=200)
    fill(space)
    served = []
    with space.pool(Export, served.append, workers=4) as pool:
        assert pool.drain(timeout=30)
    assert sorted(export.id for export in served) == list(range(12))


def test_limits_for_two_fields_hold_at_once(space):
    space.regulate(Export, concurrency=1, per="tenant")
    space.regulate(Export, concurrency=2, per="host")
    space.write_many(Export(id, *names) for id, names in enumerate(["ax", "ay", "bx", "cx", "dy"]))
    assert [claim.entry.id for claim in space.claim_many(Export, limit=9)] == [0, 2, 4]


def test_subscribers_are_held_to_both_kinds(space):
    space.regulate(Export, concurrency=2, per="tenant")
    space.regulate(Export, concurrency=3)
    fill(space)
    with space.subscribe(Export, member="m") as claims:
        held = [claims.poll(timeout=10) for _ in range(3)]
        assert tenants_of(held) == {"a": 2, "b": 1}
        assert claims.poll(timeout=0.05) is None


def test_each_limit_is_reset_by_itself(space):
    def limits_after(**rules):
        rules = space.regulate(Export, **rules)
        assert space.stats()["types"]["Export"]["rules"] == rules
        return rules["rate"], rules["concurrency"], rules["per"]

    space.regulate(Export, rate=9, concurrency=8)
    assert limits_after(rate=2, concurrency=1, per="tenant") == (9, 8, {"tenant": {"rate": 2, "concurrency": 1}})
    saved = space.regulate(Export)
    assert limits_after(rate=None, per="tenant") == (9, 8, {"tenant": {"concurrency": 1}})
    assert limits_after(concurrency=None) == (9, None, {"tenant": {"concurrency": 1}})
    assert limits_after(rate=7, per=None) == (7, None, {"tenant": {"concurrency": 1}})
    assert limits_after(per=None) == (7, None, None)
    assert space.regulate(Export, **saved) == saved
    assert limits_after(rate=None, concurrency=None, per=None) == (None, None, None)


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ({"per": "tenant"}, "give a rate or a concurrency"),
        ({"per": "tenant", "capacity": 5}, "give a rate or a concurrency"),
        ({"per": "tenant", "rate": 0}, "rate"),
        ({"per": "tenat", "rate": 1}, "tenat"),
        ({"per": 3, "rate": 1}, "cannot regulate"),
        ({"per": {"tenant": {"capacity": 1}}}, "not 'capacity'"),
    ],
)
def test_a_bad_per_is_refused_and_changes_nothing(space, rules, cause):
    before = space.regulate(Export, rate=10)
    with pytest.raises(QueryError, match=cause):
        space.regulate(Export, **rules)
    assert space.regulate(Export) == before


def test_the_fields_with_limits_are_limited(space):
    space.define("Open")
    with pytest.raises(QueryError, match="at most 8 fields"):
        space.regulate("Open", per={f"f{n}": {"rate": 1} for n in range(limits.PER_FIELDS + 1)})


def test_a_subclass_shows_as_paused_by_its_base(space):
    space.write(BulkExport(1))
    space.regulate(Export, paused=True)
    assert space.regulate(BulkExport, paused=False)["paused"]
    figures = space.stats()["types"]["BulkExport"]
    assert (figures["rules"]["paused"], figures["paused_by"]) == (True, ["Export"])
    assert space.take(BulkExport) is None
    space.regulate(Export, paused=False)
    assert space.stats()["types"]["BulkExport"]["paused_by"] == []
    assert space.take(BulkExport) == BulkExport(1)


def test_a_subclass_shows_the_tightest_limits_and_whose_they_are(space):
    base = {"rate": 10, "capacity": 5, "max_attempts": 2, "per": {"tenant": {"concurrency": 1}}}
    space.regulate(Export, **base)
    space.regulate(BulkExport, rate=99, capacity=50, when_full="evict", max_attempts=9, concurrency=4)
    space.regulate(BulkExport, concurrency=3, rate=7, per="tenant")
    figures = space.stats()["types"]["BulkExport"]
    expected = {"rate": 10, "capacity": 5, "when_full": "wait", "max_attempts": 9, "concurrency": 4}
    assert figures["rules"].items() >= expected.items()
    assert figures["rules"]["per"] == {"tenant": {"concurrency": 1, "rate": 7}}
    assert figures["inherited_rules"] == {"Export": base}


@pytest.mark.parametrize("server", ["shared_server", "partitioned_server"])
def test_the_plain_rpc_gives_limits_of_both_kinds(request, server):
    server = request.getfixturevalue(server)
    with connect(server.address) as space, channel_to(server) as channel:
        space.define("Metered", id="id")
        for rules in ({"rate": 10}, {"concurrency": 2, "per": "tenant"}):
            given = pb.RegulateRequest(type="Metered", rules={name: value_of(rule) for name, rule in rules.items()})
            in_force = plain_dict(SpaceStub(channel).Regulate(given).fields)
        assert (in_force["rate"], in_force["per"]) == (10, {"tenant": {"concurrency": 2}})
        space.drop_type("Metered")


def value_of(rule):
    return pb.Value(text=rule) if isinstance(rule, str) else pb.Value(integer=rule)


def test_a_per_that_was_stored_for_both_limits_keeps_its_meaning():
    def reopened(notes):
        image = Image()
        image.system_rows.update(notes)
        return Space(image, 0.0, 0)

    first = reopened({})
    HANDLERS[Define](first, Session("", False, 0, {}), Define(0, [Schema("Job")]))
    first.core.system_rows[RULES_TOPIC]["Job"] = msgpack.encode({"rate": 10, "concurrency": 2, "per": "tenant"})
    catalog = reopened(first.core.system_rows).catalog
    table = catalog.tables["Job"]
    assert [(one.rules.rate, one.rules.concurrency, one.rules.per) for one in table.limiters] == [(10, 2, "tenant")]
    catalog.regulate(table, {"rate": 50})
    shown = catalog.rule_set.shown(table)
    assert (shown["rate"], shown["per"]) == (50, {"tenant": {"rate": 10, "concurrency": 2}})
