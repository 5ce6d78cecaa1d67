"""The commands about types and rules."""

import pytest

pytestmark = pytest.mark.usefixtures("orders")


def test_regulate(run):
    [rules] = run("regulate", "Order", "--pause", "--backoff", "2m", "--json").lines
    assert (rules["paused"], rules["backoff"]) == (True, 120)
    run("take", "Order", code=1)
    assert "Order (paused)" in run("stats").stdout
    [rules] = run("regulate", "Order", "--reset", "backoff", "--json").lines
    assert (rules["paused"], rules["backoff"]) == (True, 1)
    run("regulate", "Order", "--resume")
    run("take", "Order")


def test_regulate_shows_limits_of_both_kinds(run):
    run("regulate", "Order", "--rate", "10")
    assert "concurrency per priority" in run("regulate", "Order", "--concurrency", "2", "--per", "priority").stdout
    [rules] = run("regulate", "Order", "--json").lines
    assert (rules["rate"], rules["per"]) == (10, {"priority": {"concurrency": 2}})
    [rules] = run("regulate", "Order", "--reset", "per", "--rate", "5", "--json").lines
    assert (rules["rate"], rules["per"]) == (5, None)


def test_types_describe_explain_and_sql(run):
    assert "id, priority, note" in run("types").stdout
    [described] = run("describe", "Order", "--json").lines
    assert (described["ordered"], described["fields"][2]) == (
        ["priority"],
        {"name": "note", "type": "str", "default": ""},
    )
    assert "priority int" in " ".join(run("describe", "Order").stdout.split())
    assert "priority" in run("explain", "Order", "priority < 4").stdout
    script = "SELECT sum(priority) AS s\nFROM Order;\n\nSELECT id FROM Order WHERE note = 'a;\n\n' OR id = 2"
    assert run("sql", input=script).lines == [{"s": 15}, {"id": 2}]
