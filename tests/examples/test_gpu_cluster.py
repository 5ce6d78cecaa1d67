"""The GPU cluster example, on small made-up traces."""

import re
import subprocess
import sys

import click
import pytest

from examples.gpu_cluster.trace import Task, read_tasks

TASKS = """name,cpu_milli,memory_mib,num_gpu,gpu_spec,qos,creation_time
spare,4000,1024,1,T4,BE,1
newer,4000,1024,2,T4|P100,LS,30
older,8000,2048,1,T4,LS,20
first,4000,1024,1,T4,Guaranteed,99
cpu-hungry,32000,1024,0,,Burstable,5
any-gpu,1000,1024,8,,LS,6
other-model,1000,1024,1,A10,LS,7
too-big,1000,999999,0,,LS,8
"""
NODES = """sn,cpu_milli,memory_mib,gpu,model
a,8000,2048,2,T4
b,8000,2048,2,T4
c,32000,4096,0,
d,2000,4096,8,V100
"""


def test_each_shape_takes_what_fits_it_most_urgent_first(tmp_path, pytestconfig, shared_server):
    (tmp_path / "tasks.csv").write_text(TASKS)
    (tmp_path / "nodes.csv").write_text(NODES)
    arguments = [tmp_path / "tasks.csv", tmp_path / "nodes.csv", "--verbose", "--address", shared_server.address]
    command = [sys.executable, "-m", "examples.gpu_cluster", *arguments]
    output = subprocess.check_output(command, text=True, cwd=pytestconfig.rootpath)
    assert "8 tasks for 3 node shapes" in output
    assert re.findall(r"took (\d+)", output) == ["1", "4", "1"]
    assert re.findall(r"(\S+) \w+ created", output) == ["any-gpu", "first", "older", "newer", "spare", "cpu-hungry"]
    assert "6 tasks taken once each; 2 left." in output
    assert re.findall(r"(\S+) is left because no node fits it", output) == ["other-model", "too-big"]


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "tasks.csv").write_bytes(text.encode(encoding))
        return read_tasks(tmp_path / "tasks.csv")

    return read


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + TASKS.replace("\n", "\r\n"),
        "Tasks of March\n\n" + TASKS.replace(",", ";") + ";;;;;;\n",
        TASKS.replace(",,", ",NA,").replace(",", "\t"),
        TASKS.replace("cpu_milli", "CPU Milli").replace("4000", "4000.0").replace("T4|P100", "t4 | p100"),
    ],
    ids=["windows", "title and semicolons", "tabs and NA", "retyped"],
)
def test_files_as_people_save_them(read, saved):
    assert read(saved) == read(TASKS)
    assert read(saved)[1] == Task("newer", 4000, 1024, 2, ["T4", "P100"], 1, 30)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("8000", "8.000", "line 4: cpu_milli '8.000' is not a whole number"),
        ("8000", "8,000", "line 4: it has 8 cells"),
        ("older", "newer", "line 4: name 'newer'"),
        ("too-big", "Total", "line 9: it is a row of totals"),
        ("Guaranteed", "Gold", "line 5: qos 'Gold'"),
        ("T4|P100", "T4;P100", "line 3: gpu_spec"),
        ("qos", "class", "no header with the columns"),
        ("spare", "späre", "not UTF-8"),
    ],
)
def test_doubtful_files_are_refused(read, old, new, message):
    with pytest.raises(click.ClickException, match=message):
        read(TASKS.replace(old, new), "latin-1")
