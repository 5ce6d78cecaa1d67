"""Calls that go straight to a partition: that they do, and that every guarantee goes with them."""

import asyncio
import itertools
import socket
import threading
from contextlib import ExitStack, closing, suppress
from dataclasses import make_dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from uuid import UUID

import psutil
import pytest
import trustme
from msgspec import structs

import space_client
from space_client import Denied, HoldLost, Unavailable, aio, entry
from tests.cluster.participant.tenants import (
    MINE,
    PARTITIONS,
    TENANTS,
    A,
    Account,
    B,
    C,
    Job,
    Receipt,
    learn,
    routed,
    unrouted,
)
from tests.support import eventually
from tests.support.direct import listeners_of, pid_of, stopped
from tests.support.entries import Note, Proxy, background, run_program, waiting


def every_evident_call(space, numbers):
    for tenant, number in zip(TENANTS, numbers):
        first, second, third = jobs = [Job(3 * number + at, tenant, -at) for at in range(3)]
        assert space.write(first) and space.write_many(jobs[1:]) == 2
        assert space.get(Job, first.id, routing=tenant) == first
        assert space.status(Job, first.id, routing=tenant).state == "ready"
        assert space.read(Job, {"tenant": tenant, "id": second.id}) == second
        assert space.count(Job, "id >= ? AND ? = tenant", first.id, tenant) == 3
        assert space.change(Job, "tenant IN ? AND id = ?", [tenant], third.id, add={"priority": -1}) == 1
        assert space.take(Job, MINE, tenant) == first
        space.claim(Job, MINE, tenant).fail("not yet", delay=0)
        with (claim := space.claim(Job, MINE, tenant)) as job:
            assert (job, claim.attempt, claim.lost) == (second, 2, False)
            claim.write(Receipt(job.id, tenant))
        assert space.take_many("Receipt", f"tenant = '{tenant}'") == [{"job": second.id, "tenant": tenant}]
        assert space.clear(Job, {"tenant": tenant}) == 1
        space.write({"id": number}, type="Account")
        assert space.get(Account, number) == space.take(Account, "id = ?", number) == Account(number)
    space.write(Note("kept whole"))
    assert space.take(Note) == Note("kept whole")
    space.queue("line").push(1)
    assert space.queue("line").pop() == 1


@pytest.mark.parametrize("interface", ["address", "tcp_address", "grpc_address"])
def test_evident_calls_need_no_router(server, connect, sdk, interface, monkeypatch):
    space, numbers = connect(getattr(server, interface)), itertools.count()
    space.define(Account)
    if sdk == "asyncio":
        queue = space.target.queue
        monkeypatch.setattr(space, "queue", lambda name: type(space)(space.loop, queue(name)), raising=False)
    learn(space, lambda: every_evident_call(space, numbers))
    with stopped(server.pid), unrouted(space):
        every_evident_call(space, numbers)
    links = {type(direct._active.link).__name__ for direct in space._connection._direct.values()}
    assert links == {{"address": "UnixLink", "tcp_address": "TcpLink", "grpc_address": "StreamLink"}[interface]}
    assert space.stats()["clients"] == 1
    assert space.stats()["links"] == {"unix" if interface == "address" else interface.removesuffix("_address"): 1}


def test_one_partition_has_no_direct_connections_and_a_one_off_call_opens_none(shared_server, server):
    with space_client.connect(shared_server.address) as space:
        assert type(space._connection).__name__ == "Connection"
    with space_client.connect(server.address) as space:
        space.define(Job)
        for number in range(20):
            space.take(Job, f"tenant = '{number}'")
        assert routed(space) == 22 and not space._connection._direct


class Colour(Enum):
    RED = "red"
    BLUE = "blue"


@pytest.mark.parametrize(
    ("annotation", "value_of"),
    [
        (float, lambda n: n / 2),
        (int | None, lambda n: n or None),
        (bytes, lambda n: bytes([n])),
        (Decimal, lambda n: Decimal(n) / 10),
        (UUID, lambda n: UUID(int=n << 100)),
        (date, lambda n: date(2027, 1, n + 1)),
        (datetime, lambda n: datetime(2027, 1, 1, n, tzinfo=UTC)),
        (timedelta, lambda n: timedelta(minutes=n)),
        (Colour, lambda n: list(Colour)[n % 2]),
    ],
)
def test_each_kind_of_routing_value_finds_its_partition(eager, annotation, value_of):
    keyed = entry(routing="key")(make_dataclass("Keyed", [("key", annotation)]))
    with space_client.connect(eager.address) as space:
        space.define(keyed)
        for value in map(value_of, range(8)):
            with unrouted(space):
                space.write(keyed(value))
                space.write({"key": value}, type="Keyed")
                assert space.take_many(keyed, {"key": value}) == [keyed(value)] * 2


def test_a_wrong_guess_is_put_right_and_learnt_from(server, connect):
    space = connect(server.address)
    space.define("Moving", routing="a")
    rows = [{"a": one, "b": other} for one in TENANTS for other in TENANTS]

    def work():
        for row in rows:
            space.write(row, type="Moving")
            assert space.take("Moving", row) == row

    learn(space, work)
    space.drop_type("Moving")
    space.define("Moving", routing="b")
    for row in rows:
        space.write(row, type="Moving")
    assert [space.count("Moving", "b = ?", tenant) for tenant in TENANTS] == [3, 3, 3]
    assert space.take_many("Moving") == rows
    learn(space, work)


def test_write_order_holds_across_clients_direct_connections_and_the_router(eager):
    with space_client.connect(eager.address) as one, space_client.connect(eager.grpc_address) as other:
        written, ids = [], itertools.count()
        for turn in range(12):
            space, before = (one, other)[turn % 2], datetime.now(UTC)
            batch = [Job(next(ids), TENANTS[turn % 3]) for _ in range(5000)]
            lone, spread = Job(next(ids), TENANTS[(turn + 1) % 3]), [Job(next(ids), tenant) for tenant in TENANTS]
            with unrouted(space):
                space.write_many(batch)
                space.write(lone)
            space.write_many(spread)
            written += [*batch, lone, *spread]
        assert list(one.scan(Job)) == written
        first, last = (one.claim(Job, {"tenant": job.tenant, "id": job.id}) for job in (batch[0], batch[-1]))
        assert last.written_at - first.written_at < timedelta(microseconds=len(batch) + 2)
        assert before - timedelta(seconds=0.1) < last.written_at < datetime.now(UTC) + timedelta(seconds=0.1)


def test_takers_on_a_direct_connection_and_at_the_router_are_both_served(eager, connect):
    space = connect(eager.address)
    anyone = waiting(space, space.take, Job, timeout=30)
    direct = waiting(space, space.take, Job, MINE, A, timeout=30)
    with unrouted(space):
        space.write(Job(1, A))
        space.write(Job(2, A))
        assert {anyone.result().id, direct.result().id} == {1, 2}


def test_a_new_rule_for_the_whole_space_moves_calls_to_the_router(eager, connect):
    space, other = connect(eager.address), connect(eager.address)
    space.write_many([Job(1, B), Job(2, B)])
    with unrouted(space):
        held = space.claim(Job, MINE, B)
        space.write(Job(3, C))
        assert space.count(Job, MINE, C) == 1
    taking = waiting(space, space.take, Job, MINE, A, timeout=30)
    before = routed(space)
    other.regulate(Job, concurrency=1)
    eventually(lambda: routed(space) > before)
    assert space.claim(Job, MINE, C) is None
    with unrouted(space):
        held.done()
    assert space.claim(Job, MINE, C).entry == Job(3, C)
    other.write(Job(4, A))
    assert taking.result() == Job(4, A)


def test_a_claim_on_a_direct_connection_writes_to_other_partitions(eager, connect):
    space = connect(eager.address)
    with unrouted(space):
        space.write(Job(1, A))
        claim = space.claim(Job, MINE, A)
    for tenant in TENANTS:
        claim.write(Receipt(1, tenant))
    claim.done()
    assert [space.count(Receipt, {"tenant": tenant}) for tenant in TENANTS] == [1, 1, 1]
    assert space.count(Job, state="any") == 0
    assert not any(direct.held for direct in space._connection.conversation.direct.values())


def test_holds_on_a_direct_connection_are_lost_and_end_with_the_client(eager, connect):
    space, other = connect(eager.address), connect(eager.address)
    space.write_many([Job(1, A), Job(2, A)])
    with unrouted(space):
        kept, overdue = space.claim(Job, MINE, A), space.claim(Job, MINE, A, time_limit=0.05)
    eventually(lambda: overdue.lost)
    with pytest.raises(HoldLost):
        overdue.done()
    assert not kept.lost
    taking = waiting(space, space.take, Job, MINE, B, timeout=None)
    space.close()
    assert kept.lost and isinstance(taking.exception(), Unavailable)
    assert other.claim(Job, {"tenant": A, "id": 1}).attempt == 1
    with pytest.raises(Unavailable, match="closed"):
        space.write(Job(3, A))


def test_what_a_task_cancels_is_given_back_before_its_next_call(eager):
    async def scenario():
        async with aio.connect(eager.address) as space:
            await space.write(job := Job(1, A))
            for _ in range(20):
                with pytest.raises(TimeoutError), unrouted(space):
                    async with asyncio.timeout(0):
                        await space.take(Job, MINE, A)
                assert await space.read(Job) == job
            claim = await space.claim(Job)
            with stopped(eager.pid):  # The release is held up there, and the direct call must not overtake it.
                await claim.__aexit__(None, asyncio.CancelledError(), None)
                taking = asyncio.create_task(space.take(Job, MINE, A))
                await asyncio.sleep(0.1)
            assert await taking == job

    asyncio.run(scenario())


FORKING = """
    import os, sys
    from space_client import connect
    from tests.cluster.participant.tenants import A, MINE, Job, learn

    def work():
        space.write(Job(os.getpid(), A))
        assert space.take(Job, MINE, A) == Job(os.getpid(), A)

    with connect(sys.argv[1]) as space:
        learn(space, work)
        space.write(Job(0, A))
        claim = space.claim(Job, MINE, A)
        if not (child := os.fork()):
            learn(space, work)
            sys.exit()
        assert os.waitpid(child, 0)[1] == 0
        learn(space, work)
        claim.done()
        print(space.count(Job, state="any"))
"""


def test_a_forked_child_opens_direct_connections_of_its_own(server):
    assert run_program(FORKING, server.address) == "0"


def test_partitions_that_a_tunnel_hides_cost_callers_nothing(server, connect, tmp_path):
    """Where the tunnel ends, one partition's port is silent and the others are closed."""
    with (
        closing(Proxy(server, "grpc", tmp_path, "127.0.0.2")) as tunnel,
        socket.create_server(("127.0.0.2", listeners_of(server)[0].port)) as silent,
        connect(tunnel.address) as space,
    ):
        silent.settimeout(0.01)
        direct, ids, callers = space._connection._direct, itertools.count(), []

        def tried_all():
            for tenant in TENANTS:
                space.write(job := Job(next(ids), tenant))
                assert space.take(Job, MINE, tenant) == job
            with suppress(TimeoutError):
                callers.append(silent.accept()[0])
            return callers and list(direct) == [0]

        eventually(tried_all)
        assert tried_all() and not direct[0].dialer.up and len(callers) == 1
        callers[0].close()


def test_tokens_and_tls_guard_the_direct_connections(start_server, tmp_path, connect):
    authority = trustme.CA()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pair := tmp_path / "server.pem")
    security = "--token", "full", "--read-token", "look", "--tls-cert", pair, "--tls-key", pair
    server, ca = start_server("--partitions", PARTITIONS, *security, data=None), authority.cert_pem.bytes()
    for address in (server.address, f"tls://{server.address}", f"grpcs://{server.address}"):
        writer, reader = (connect(address, token=token, ca=ca) for token in ("full", "look"))
        assert reader.count(Account, "id = 1") == reader.count(Account, "id = 1") == 0  # a class of its own
        learn(writer, lambda: writer.write(Job(1, A)))  # noqa: B023
        learn(reader, lambda: reader.read(Job, MINE, A))  # noqa: B023
        with unrouted(reader), pytest.raises(Denied, match="read-only"):
            reader.take(Job, MINE, A)

    with space_client.connect(f"grpcs://{server.address}", token="full", ca=ca) as space:
        dialer, listeners = space._connection.dialer, listeners_of(server)
        with pytest.raises(space_client.Unavailable, match="not at its address"):
            dialer._port_of(structs.replace(listeners[0], instance=listeners[1].instance))
        for token, listener in itertools.product((None, "wrong"), listeners):
            with pytest.raises(Denied):
                space_client.connect(f"unix:{listener.socket}", token=token)
        with pytest.raises(Denied):
            space_client.connect(f"grpcs://127.0.0.1:{listeners[0].port}", token="wrong", ca=ca)


def test_a_call_whose_reply_is_lost_is_resent_on_its_direct_connection_alone(eager):
    with space_client.connect(eager.address) as space:
        space.write_many([Job(1, A), Job(2, A)])
        direct, pid = space._connection._direct[0], pid_of(space, 0)
        with unrouted(space):
            with stopped(pid):
                calls = background(space.write, Receipt(1, A)), background(space.take, Job, MINE, A)
                eventually(lambda: sum(call.sent for call in direct.conversation.pending()) == 2)
                direct._active.link.close()
                assert space.read(Job, MINE, B) is None
            assert [call.result() for call in calls] == [True, Job(1, A)]
        assert (space.read_many(Receipt), space.read_many(Job)) == ([Receipt(1, A)], [Job(2, A)])


@pytest.mark.parametrize("interface", ["address", pytest.param("grpc_address", marks=pytest.mark.soak)])
def test_direct_calls_have_one_effect_through_kills(start_server, interface):
    server, stop = start_server("--partitions", PARTITIONS), threading.Event()
    moved = {tenant: [] for tenant in TENANTS}

    def work(tenant):
        for number in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
            space.write(Receipt(number, tenant))
            moved[tenant] += space.take_many(Receipt, {"tenant": tenant})

    def all_go_straight():
        before = list(map(len, moved.values()))
        eventually(lambda: all(len(now) > then + 5 for now, then in zip(moved.values(), before)), 60)

    with space_client.connect(getattr(server, interface), retry_for=60) as space, ExitStack() as stack:
        learn(space, lambda: space.write(Job(1, A)) and space.claim(Job, MINE, A).release())
        with unrouted(space):
            claim = space.claim(Job, MINE, A)
        workers = [background(work, tenant) for tenant in TENANTS]
        stack.callback(stop.set)
        learn(space, all_go_straight)
        for process in psutil.Process(server.pid).children():
            process.kill()
        learn(space, all_go_straight)
        server.restart()
        learn(space, all_go_straight)
        stop.set()
        for tenant, worker in zip(TENANTS, workers):
            worker.result()
            assert moved[tenant] == [Receipt(number, tenant) for number in range(len(moved[tenant]))]
        claim.done()
        assert space.count(Job, state="any") == space.count(Receipt) == 0
    assert "Traceback" not in server.log
