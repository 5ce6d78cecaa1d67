"""A model stays equal on each way through a real server, and its hints are never seen."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Literal
from uuid import UUID, uuid4

import pydantic
import pytest

import space_client
from space_client import entry
from tests.support.server import clean_environment

pytestmark = pytest.mark.interfaces("blocking-grpc", "asyncio-4 partitions")


class Email(pydantic.BaseModel):
    kind: Literal["email"] = "email"
    to: set[str]
    copy_to: str | None = None


class Folder(pydantic.BaseModel):
    kind: Literal["folder"] = "folder"
    path: Path


@entry(id="id", ordered=["rank"])
class Export(pydantic.BaseModel):
    id: int
    data: pydantic.Base64Bytes
    target: Email | Folder
    key: UUID = pydantic.Field(default_factory=uuid4)
    columns: Sequence[str] = ()
    note: str | None = None
    rank: int = pydantic.Field(0, ge=0)


def exports(ids, data=b"YWJjZGVmZ2g="):
    targets = [{"kind": "email", "to": ["a", "b"], "copy_to": None}, {"kind": "folder", "path": "out"}]
    return [Export(id=id, data=data, target=targets[id % 2], note=None) for id in ids]


def given(models):
    return sorted((model.id, model.model_dump(exclude_unset=True), model.key, model.columns) for model in models)


def test_a_model_is_equal_after_each_kind_of_write(space):
    written = exports(range(12))
    space.write(written[0])
    space.write_many(written[1:8])
    with space.transaction() as tx:
        tx.write(written[8])
    claim = space.claim(Export, "id = 0")
    for model in written[9:]:
        claim.write(model)
    claim.done()
    assert space.get("Export", 2)["target"] == {"kind": "email", "to": ["a", "b"], "copy_to": None}
    assert given(space.take_many(Export)) == given(written[1:])


def test_a_job_gets_its_model_and_gives_one(space):
    (job,) = exports([1])
    future = space.submit(job, returns=Export)
    claim = space.claim(Export)
    claim.done(claim.entry)
    assert future.result(10).data == b"abcdefgh"


def test_hints_outlast_a_change_and_a_restart(server):
    (large,) = exports([1], data=b"YWJj" * 100_000)
    with space_client.connect(server.address) as space:
        space.write(large)
        space.change(Export, set={"key": UUID(int=1)})
        server.restart()
        assert given([space.take(Export)]) == given([large.model_copy(update={"key": UUID(int=1)})])


@pytest.mark.parametrize("name", ["exports.jsonl", "exports.csv"])
def test_an_export_and_an_import_convert_nothing_again(server, tmp_path, name):
    def command(*words):
        environment = clean_environment(SPACE_ADDRESS=server.address)
        subprocess.run([sys.executable, "-m", "space_console", *words], env=environment, check=True)

    written = exports(range(2), data=b"/w==")
    with space_client.connect(server.address) as space:
        space.write_many(written)
        command("export", "Export", "-o", tmp_path / name)
        space.clear(Export)
        command("import", "Export", tmp_path / name)
        assert space.take_many(Export) == written
