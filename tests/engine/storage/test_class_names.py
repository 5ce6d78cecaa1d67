"""A class that only shares a type's name is refused, and one that is a version of the type is not."""

import importlib
import subprocess
import sys
from dataclasses import dataclass, field, make_dataclass

import pytest

import space_client
from space_client import SchemaError, entry

pytestmark = pytest.mark.interfaces("blocking-socket", "asyncio-4 partitions")


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Writes and imports a module that has a class `Notify`."""
    monkeypatch.syspath_prepend(tmp_path)
    names = []

    def module(name, declaration="", rest=""):
        imports = "from dataclasses import dataclass\nfrom space_client import connect, entry\n"
        source = f"{imports}@entry({declaration})\n@dataclass\nclass Notify:\n    user: int\n{rest}"
        (tmp_path / f"{name}.py").write_text(source)
        importlib.invalidate_caches()
        names.append(name)
        return importlib.import_module(name)

    yield module
    for name in names:
        del sys.modules[name]


@pytest.mark.parametrize("declaration", ["", "name='Notify'"])
def test_two_classes_of_one_name_do_not_share_jobs(space, other, module, declaration):
    signup, dunning = module("signup").Notify, module("dunning", declaration).Notify
    space.write(signup(1))
    for call in (other.take, space.read, lambda cls: space.write(cls(2))):
        with pytest.raises(SchemaError, match=r"signup\.Notify and dunning\.Notify.* are different classes.*name="):
            call(dunning)
    assert space.take_many(signup) == [signup(1)]


def test_bases_may_share_a_name_until_a_call_names_one(space, module):
    signup = module("signup", rest="@dataclass\nclass Welcome(Notify): pass")
    dunning = module("dunning", rest="@dataclass\nclass Remind(Notify): pass")
    space.write_many([signup.Welcome(1), dunning.Remind(2)])
    for base in (signup.Notify, dunning.Notify):
        with pytest.raises(SchemaError, match="different classes"):
            space.clear(base)
    assert (space.take(dunning.Remind), space.take(signup.Welcome)) == (dunning.Remind(2), signup.Welcome(1))


def test_bases_of_one_name_do_not_share_their_ids(space, module):
    space.write(module("signup", "id='user'", "@dataclass\nclass Welcome(Notify): pass").Welcome(1))
    with pytest.raises(SchemaError, match="different classes"):
        space.write(module("dunning", "id='user'", "@dataclass\nclass Remind(Notify): pass").Remind(1))


def test_each_may_have_a_space_of_its_own(space, module):
    signup, dunning = module("signup").Notify, module("dunning").Notify
    with space_client.connect("memory:") as elsewhere:
        elsewhere.write(signup(1))
        space.write(dunning(2))
        assert (elsewhere.take(signup), space.take(dunning)) == (signup(1), dunning(2))
    with pytest.raises(SchemaError, match="different classes"):
        space.write(signup(1))
    space.drop_type("Notify")
    assert space.write(signup(1))


def test_classes_that_both_give_the_name_are_versions(space, module):
    old, new = (module(name, "name='Notify'").Notify for name in ("old_jobs", "new_jobs"))
    space.write(old(1))
    assert space.take(new) == new(1)


def test_a_reloaded_class_is_a_version(space, module):
    jobs = module("reloaded_jobs")
    space.write(jobs.Notify(1))
    assert space.take(importlib.reload(jobs).Notify) == jobs.Notify(1)


def test_subclasses_and_inner_classes_of_one_name_are_told_apart(space):
    @dataclass
    class Message:
        user: int

    class Signup:
        @dataclass
        class Send(Message): ...

    space.write(Signup.Send(1))

    class Dunning:
        @dataclass
        class Send(Message): ...

    with pytest.raises(SchemaError, match=r"Signup\.Send and .*Dunning\.Send are different classes"):
        space.take(Message)


def test_nested_classes_may_share_a_name(space, module):
    signup, dunning = module("signup").Notify, module("dunning").Notify
    both = make_dataclass("Both", [("a", signup), ("b", dunning)])(signup(1), dunning(2))
    space.write(both)
    assert space.take(type(both)) == both


PROGRAM = """
def work(address):
    import program
    with connect(address) as space:
        space.write(Notify(1))
        assert space.take(program.Notify) == program.Notify(1)

if __name__ == "__main__":
    import multiprocessing, sys
    work(sys.argv[1])
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.apply(work, sys.argv[1:])
    with connect(sys.argv[1]) as space:
        space.write(Notify(2))
"""


def test_a_script_is_one_module_however_it_is_loaded_and_another_program_may_have_its_own_class(space, module):
    subprocess.run([sys.executable, module("program", rest=PROGRAM).__file__, space.address], check=True)
    own = module("consumer").Notify
    assert space.take(own) == own(2)


def test_a_read_only_client_is_refused_too(start_server, module):
    server = start_server("--token", "full", "--read-token", "read", data=None)
    signup, dunning = module("signup").Notify, module("dunning").Notify
    with space_client.connect(server.address, token="read") as space:
        assert space.read(signup) is None
        with pytest.raises(SchemaError, match="different classes"):
            space.read(dunning)


def version(*names, nested=(), **declared):
    step = make_dataclass("Step", [(name, int, 0) for name in nested])
    fields = [("id", int), ("steps", list[step], field(default_factory=list)), *((name, bool, False) for name in names)]
    return entry(id="id", **declared)(make_dataclass("Purge", fields))


def test_a_renamed_field_is_refused_unless_it_is_declared(space, other):
    old = version("dry_run")
    space.write(old(1, dry_run=True))
    with pytest.raises(SchemaError, match=r"adds dryrun and lacks dry_run.*dropped=\['dry_run'\]"):
        other.take(version("dryrun"))
    assert [field.name for field in space.describe("Purge")[0].fields] == ["id", "steps", "dry_run"]
    new = version("dryrun", dropped=["dry_run"])
    assert other.read(new) == new(1)
    assert other.read(version("dryrun", "verbose")).id == 1
    assert space.take(old) == old(1, dry_run=True)


def test_the_older_class_may_come_second(space):
    space.write(version("dryrun", dropped=["dry_run"])(1))
    assert space.take(version("dry_run")).id == 1


def test_fields_may_be_added_and_dropped_in_separate_versions(space):
    for cls in (version("a"), version(), version("b"), version("a", "b", "c")):
        assert space.write(cls(1))


def test_a_rename_in_a_nested_class_is_refused_too(space):
    space.define(version(nested=["retries"]))
    with pytest.raises(SchemaError, match=r"adds steps\.tries and lacks steps\.retries"):
        space.define(version(nested=["tries"]))
    space.define(version(nested=["tries"], dropped=["steps[*].retries"]))


def test_a_subclass_inherits_what_its_base_has_dropped(space):
    space.write(make_dataclass("Deep", [], bases=(version("dry_run"),))(1))
    deep = make_dataclass("Deep", [], bases=(version("dryrun", dropped=["dry_run"]),))
    assert space.take(deep) == deep(1)


def test_a_type_without_a_class_declares_what_it_drops(space):
    space.define("Visit", fields={"note": str | None})
    with pytest.raises(SchemaError, match="adds text and lacks note"):
        space.define("Visit", fields={"text": str | None})
    space.define("Visit", fields={"text": str | None}, dropped=["note"])


def test_the_stored_versions_outlast_a_restart(server):
    with space_client.connect(server.address) as space:
        space.define(version("dry_run"))
        server.restart()
        with pytest.raises(SchemaError, match="lacks dry_run"):
            space.define(version("dryrun"))


def order(*line_fields, **declared):
    line = make_dataclass("Line", [("sku", str), ("count", int), *line_fields])
    return entry(id="id", **declared)(make_dataclass("Basket", [("id", int), ("lines", list[line])])), line


def test_an_old_class_cannot_lose_or_swap_the_new_fields_of_items_that_it_edits_and_moves(space):
    (old, line), (new, wide) = order(), order(("gift", bool, False))
    stored = new(1, [wide("a", 1, True), wide("b", 2)])
    space.write(stored)
    for lines in ([line("a", 5), line("b", 2), line("c", 3)], [line("b", 6), line("a", 5)]):
        with pytest.raises(SchemaError, match=r"does not know lines\.gift"):
            space.write(old(1, lines))
    assert space.get(new, 1) == stored
    space.write(old(1, [line("c", 3), line("a", 1), line("b", 7)]))
    assert space.get(new, 1).lines == [wide("c", 3), wide("a", 1, True), wide("b", 7)]
    assert space.write(order(dropped=["lines.gift"])[0](1, [line("a", 9)]))
