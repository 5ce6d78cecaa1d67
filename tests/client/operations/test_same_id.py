"""What a write does when its id is, or lately was, another entry's."""

from dataclasses import dataclass, replace

import pytest

from space_client import Conflict, JobFailed, QueryError, entry


@entry(id="id", version="version")
@dataclass
class Ledger:
    id: int
    total: int = 0
    version: int = 0


@entry(name="Parcel", id="id")
@dataclass
class OldParcel:
    id: int
    stop: int = 0


@entry(name="Parcel", id="id")
@dataclass
class NewParcel:
    id: int
    stop: int = 0
    insured: bool = False


@entry(id="id")
@dataclass
class Chore:
    id: str


@dataclass
class Thumbnail(Chore):
    pass


@dataclass
class Reindex(Chore):
    pass


@dataclass
class Anonymous:
    text: str


def by_take(space, cls, edit):
    space.write(edit(space.take(cls, {"id": 1})))


def by_claim(space, cls, edit):
    with (claim := space.claim(cls, {"id": 1})) as held:
        claim.write(edit(held))


def after_claim(space, cls, edit):
    with space.claim(cls, {"id": 1}) as held:
        pass
    space.write(edit(held))


def by_transaction(space, cls, edit):
    with space.transaction() as tx:
        tx.write(edit(tx.take(cls, {"id": 1})))


def after_kept_result(space, cls, edit):
    space.regulate(cls, keep_done=60)
    after_claim(space, cls, edit)


def after_clear(space, cls, edit):
    space.clear(cls)
    space.write(edit(cls(1)))


@pytest.mark.parametrize("rewrite", [by_take, by_claim, after_claim, by_transaction, after_kept_result, after_clear])
def test_a_version_goes_on_when_an_entry_leaves_and_returns(space, rewrite):
    space.write(Ledger(1))
    stale = space.get(Ledger, 1)
    for total in (5, 6):
        rewrite(space, Ledger, lambda ledger, total=total: replace(ledger, total=total))
    with pytest.raises(Conflict, match="is at version 2, not 0"):
        space.write(replace(stale, total=99))
    assert space.get(Ledger, 1) == Ledger(1, 6, 2)
    space.write(Ledger(2))
    assert space.get(Ledger, 2).version == 0


def test_a_stale_copy_cannot_slip_in_while_the_entry_is_out(space):
    space.write(Ledger(1))
    space.change(Ledger, {"id": 1}, add={"total": 1})
    stale = space.get(Ledger, 1)
    space.change(Ledger, {"id": 1}, add={"total": 1})
    taken = space.take(Ledger)
    with pytest.raises(Conflict):
        space.write(stale)
    space.write(taken)
    assert space.get(Ledger, 1) == Ledger(1, 2, 3)


@pytest.mark.parametrize("rewrite", [by_claim, by_transaction])
def test_an_old_class_that_takes_and_writes_keeps_the_newer_fields(space, rewrite):
    space.write(NewParcel(1, insured=True))
    rewrite(space, OldParcel, lambda parcel: replace(parcel, stop=1))
    assert space.get(NewParcel, 1) == NewParcel(1, 1, True)


@pytest.mark.parametrize("if_exists", ["replace", "skip"])
def test_classes_that_inherit_one_id_do_not_erase_each_other(space, if_exists):
    space.write_many(Thumbnail(f"doc{n}") for n in range(8))
    with pytest.raises(Conflict, match="would erase the Thumbnail"):
        space.write(Reindex("doc1"), if_exists=if_exists)
    for n in range(8):
        with pytest.raises(Conflict):
            space.write_many([Reindex("new"), Reindex(f"doc{n}")], if_exists=if_exists)
        with pytest.raises(Conflict):
            space.write_many([Reindex("new"), Thumbnail(f"both{n}"), Reindex(f"both{n}")], if_exists=if_exists)
    with pytest.raises(Conflict), space.transaction() as tx:
        tx.write(Reindex("doc1"))
    assert space.read_many(Chore) == [Thumbnail(f"doc{n}") for n in range(8)]


def test_a_base_and_its_subclass_replace_each_other_and_a_claim_may_pass_its_id_on(space):
    space.write(Thumbnail("doc"))
    space.write(Chore("doc"))
    space.write(Reindex("doc"))
    with (claim := space.claim(Reindex)):
        claim.write(Thumbnail("doc"))
    assert space.read_many(Chore, state="any") == [Thumbnail("doc")]


def test_a_claims_write_never_erases_a_sibling(space):
    """Where it is forwarded to another partition it is past refusing, and both are kept."""
    names = [f"doc{n}" for n in range(8)]
    space.write_many(map(Thumbnail, names))
    stored = []
    for name in names:
        space.write(Anonymous(name))
        claim = space.claim(Anonymous, {"text": name})
        claim.write(Reindex(name))
        try:
            claim.done()
            stored.append(Reindex(name))
        except Conflict:
            claim.release()
    assert len(stored) < len(names)
    assert space.take_many(Reindex) == stored
    assert space.take_many(Thumbnail) == list(map(Thumbnail, names))


@pytest.mark.parametrize("if_exists", ["skip", "fail"])
def test_if_exists_needs_an_id(space, if_exists):
    with pytest.raises(QueryError, match="Anonymous has none"):
        space.write(Anonymous("a"), if_exists=if_exists)
    assert space.count(Anonymous) == 0


def finish(space, result):
    space.claim(OldParcel).done(result)


class TestSubmit:
    @pytest.fixture
    def sdk(self):
        return "blocking"

    def test_an_unfinished_id_is_refused(self, space):
        first = space.submit(OldParcel(1, 1))
        with pytest.raises(Conflict, match="not finished"):
            space.submit(OldParcel(1, 2))
        claim = space.claim(OldParcel)
        with pytest.raises(Conflict):
            space.submit(OldParcel(1, 2))
        claim.done(claim.entry.stop)
        assert first.result(5) == 1

    def test_an_id_that_is_done_or_dead_runs_again(self, space):
        space.regulate(OldParcel, keep_done=60)
        first = space.submit(OldParcel(1))
        space.claim(OldParcel).fail("no", retry=False)
        assert isinstance(first.exception(5), JobFailed)
        for result in "ab":
            future = space.submit(OldParcel(1))
            finish(space, result)
            assert future.result(5) == result

    @pytest.mark.parametrize("if_exists", ["skip", "fail"])
    def test_a_result_kept_only_for_its_future_does_not_count_as_existing(self, space, if_exists):
        for result in "ab":
            future = space.submit(OldParcel(1), if_exists=if_exists)
            finish(space, result)
            assert future.result(5) == result
        assert space.write(OldParcel(1), if_exists=if_exists)

    def test_skip_shares_a_run_and_then_what_keep_done_keeps(self, space):
        space.regulate(OldParcel, keep_done=60)
        futures = [space.submit(OldParcel(1, stop), if_exists="skip") for stop in (1, 2)]
        finish(space, "once")
        futures.append(space.submit(OldParcel(1, 3), if_exists="skip"))
        assert [future.result(5) for future in futures] == ["once"] * 3

    def test_a_claim_that_writes_its_own_id_still_gives_its_result(self, space):
        future = space.submit(OldParcel(1))
        claim = space.claim(OldParcel)
        claim.write(OldParcel(1, 1))
        claim.done("first leg")
        assert future.result(5) == "first leg"
        assert space.status(OldParcel, 1).state == "ready"
        assert space.take_many(OldParcel) == [OldParcel(1, 1)]
