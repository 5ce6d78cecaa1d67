"""The dashboard in headless Chromium, against real processes."""

import os
import re
import shutil
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect, sync_playwright

from space_client import connect
from tests.server.scraping import scrape
from tests.support.dashboard import bury, dashboard
from tests.support.server import SPACE, free_port
from tests.support.three_nodes import REGISTERS, Cluster

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("the dashboard's browser tests need chromium on the PATH (Debian: apt-get install chromium)")
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-quic"])


@pytest.fixture
def page(browser):
    """Afterwards, checks that no script failed, the policy blocked nothing, and only one host was asked."""
    faults, hosts = [], set()
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        page.on("request", lambda request: hosts.add(request.url.split("/")[2]))
        yield page
    assert (faults, len(hosts)) == ([], 1)


def run_query(page, text):
    page.fill("#query", text)
    page.press("#query", "Enter")


def test_finding_out_what_waits_and_fixing_it(page, space, address):
    name = f"Job {MARKUP}&#"
    space.define(name, id="id", ordered=["size"])
    bury(space, name, [{"id": 2**63 - n, "note": MARKUP} for n in (1, 2, 3, 4)], f"Traceback:\n  here\nError: {MARKUP}")
    space.write_many([{"id": n, "size": n, MARKUP: MARKUP} for n in range(1200)], type=name)
    space.write({"id": -1}, type=name, delay=600)
    space.queue(MARKUP).push(1)
    with dashboard(address) as ui, ThreadPoolExecutor() as threads:
        waiter = threads.submit(space.take, name, f"note = '{MARKUP}'", timeout=60)
        page.goto(ui.link)
        expect(page.locator("#all-waiting")).to_contain_text(f"note = '{MARKUP}'")
        expect(page.locator("#collections")).to_contain_text(MARKUP)
        page.click("#types a")
        expect(page.locator("#title")).to_have_text(name)
        expect(page.locator(".tile b")).to_have_text(["1,200", "1", "0", "4", re.compile(r"\d+s"), "1"])
        expect(page.locator("#backlog .ready .line")).to_have_attribute("d", re.compile("L"))

        run_query(page, "size >= 1198")
        expect(page.locator("#results tbody tr")).to_have_text([f"11981198{MARKUP}", f"11991199{MARKUP}"])
        expect(page.locator(".plan")).to_contain_text("ordered index")
        page.locator(".cause").first.click()
        expect(page.locator(".traceback:visible")).to_have_text(f"Traceback:\n  here\nError: {MARKUP}")
        expect(page.locator(".fields:visible")).to_contain_text("9223372036854775807")
        expect(page.locator("#board img, #board b:text-is('bold')")).to_have_count(0)
        run_query(page, "size >")
        expect(page.locator("#results .error")).to_contain_text("size >")

        page.click("#pause")
        expect(page.locator("#paused")).to_be_visible()
        assert space.take(name) is None
        page.click("#pause")
        expect(page.locator("#paused")).to_be_hidden()

        page.locator("[data-verb=Revive]").first.click()
        assert waiter.result()["id"] == 2**63 - 1
        expect(page.locator("#dead details")).to_have_count(3)
        page.click("#clear-all")
        page.click("dialog button:text('Cancel')")
        page.locator("[data-verb=Clear]").first.click()
        page.click("#agree")
        expect(page.locator("#dead details")).to_have_count(2)
        page.fill("#dead-filter", f"id = {2**63 - 3}")
        page.press("#dead-filter", "Enter")
        page.click("button:text('Clear matches')")
        page.click("#agree")
        expect(page.locator("#dead")).to_have_text("No dead entry matches.")
        page.fill("#dead-filter", "")
        page.press("#dead-filter", "Enter")
        page.click("button:text('Revive all')")
        page.click("#agree")
        expect(page.locator("#dead")).to_have_text("No entry is dead.")
        assert [job["id"] for job in space.read_many(name, "note IS NOT NULL", state="any")] == [2**63 - 4]
    space.queue(MARKUP).destroy()


def test_tokens_and_a_server_that_goes_away(page, start_server):
    server = start_server("--token", "full", "--read-token", "look")
    with connect(server.address, token="full") as space:
        space.define("Job")
        bury(space, "Job", [{"n": 1}])
    with dashboard(server.address, SPACE_TOKEN="full") as ui:
        page.goto(f"{ui.url}#type=Job")
        page.fill("#token", "wrong")
        page.press("#token", "Enter")
        expect(page.locator("#sign-in-error")).to_contain_text("refused")
        page.fill("#token", "look")
        page.press("#token", "Enter")
        expect(page.locator("#read-only")).to_be_visible()
        expect(page.locator(".cause")).to_have_text("ValueError: no")
        expect(page.locator("[data-changes]:visible")).to_have_count(0)
        page.click("#sign-out")
        expect(page.locator("#sign-in")).to_be_visible()

        page.goto(ui.link)
        page.click("#types a")
        expect(page.locator("#pause")).to_be_visible()
        assert "key" not in page.url

        server.kill()
        expect(page.locator("#away")).to_contain_text("The space is away")
        expect(page.locator("#pause")).to_be_hidden()
        server.start()
        expect(page.locator("#link")).to_have_text("Live")
        ui.process.terminate()
        expect(page.locator("#away")).to_contain_text("“space ui” has stopped")


def owners_in_stats(address, *args):
    shown = subprocess.check_output([*SPACE, "stats", "--address", address, *args], text=True)
    return re.findall(r"^ +\d+ {3}(\S.*?) +\d+$", shown, re.MULTILINE)


def test_partitions_and_their_owners(page, start_server):
    server = start_server("--partitions", 2, "--token", "full", "--read-token", "look")
    with connect(server.address, token="full") as space, dashboard(server.address, "--token", "full") as ui:
        space.define("Job", id="id")
        bury(space, "Job", [{"id": n} for n in range(40)])
        page.goto(ui.link)
        owners = [partition["owner"] for partition in space.stats()["partitions"]]
        expect(page.locator("#partitions td:nth-child(2)")).to_have_text(owners)
        assert owners_in_stats(server.address, "--token", "look") == owners
        page.click("#types a")
        page.locator("[data-verb=Revive]").first.click()
        expect(page.locator("#tile-dead b")).to_have_text("39")
        assert [ui.ask("stats", token=token)["read_only"] for token in ("full", "look")] == [False, True]


@pytest.mark.timeout(300)
def test_a_cluster_shows_who_owns_what_as_a_node_leaves(page, tmp_path):
    def check_shown(*pairs):
        owners = [f"{owner.address} (standby {standby.address})" for owner, standby in pairs]
        expect(page.locator("#partitions td:nth-child(2)")).to_have_text(owners)
        assert owners_in_stats(cluster.address) == owners
        entries = {key[1:]: value for key, value in scrape(metrics).items() if key[0] == "space_partition_entries"}
        assert list(entries) == [(owner, str(number)) for number, owner in enumerate(owners)]
        assert sum(entries.values()) == REGISTERS

    cluster, metrics = Cluster(tmp_path), f"127.0.0.1:{free_port()}"
    a, b, c = cluster.nodes
    c.args += ["--metrics", metrics]
    with cluster, dashboard(cluster.address) as ui:
        cluster.write_everywhere()
        page.goto(ui.link)
        check_shown((a, b), (b, c), (c, a))
        a.stop()
        check_shown((b, c), (b, c), (c, b))
        expect(page.locator("#link")).to_have_text("Live")


@pytest.mark.soak
def test_a_million_entries(page, server):
    """Run with -s to see the times: from the action until the page has been drawn with its answer."""

    def timed(what, action, selector, text):
        times = []
        for _ in range(5):
            page.evaluate("document.querySelector('#results')?.replaceChildren()")
            began = time.perf_counter()
            action()
            page.wait_for_function(
                "([s, t]) => document.querySelector(s)?.textContent.includes(t)", arg=[selector, text]
            )
            times.append(time.perf_counter() - began)
        print(f"{what}: median {statistics.median(times) * 1000:.0f} ms, worst {max(times) * 1000:.0f} ms")

    with connect(server.address) as space, dashboard(server.address) as ui:
        space.define("Job", id="id", ordered=["size"], fields={"id": int, "size": int, "cost": int, "owner": str})
        for start in range(0, 1_010_000, 10_000):
            ids = range(start, start + 10_000)
            jobs = [{"id": n, "size": n % 1000, "cost": n * 7919 % 10007, "owner": f"user{n % 97}"} for n in ids]
            space.write_many(jobs, type="Job") if start else bury(space, "Job", jobs)
        page.goto(f"{ui.link}&type=Job")
        timed("opening the page", page.reload, ".found", "first 100")
        expect(page.locator("#tile-ready b")).to_have_text("1,000,000")
        expect(page.locator("#dead-summary")).to_have_text("the first 25 of 10,000")
        timed("one refresh's call", lambda: ui.ask("stats"), "#link", "Live")
        for query, text in [
            ("id = 777777", "1 match"),
            ("size > 500 ORDER BY size", "first 100"),
            ("owner = 'nobody'", "0 matches"),
            ("ORDER BY cost DESC", "first 100"),
        ]:
            timed(query, lambda query=query: run_query(page, query), ".found", text)
