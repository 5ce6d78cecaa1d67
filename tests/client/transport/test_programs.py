"""What shows only in a whole program: imports, the environment, forks and exits."""

import subprocess
import sys

import pytest

import space_client
from tests.support.entries import run_program
from tests.support.server import free_port

remote = pytest.mark.parametrize("interface", ["socket", "tcp", "grpc"])


def test_importing_loads_no_server_and_no_grpc():
    loaded = run_program("import sys, space_client, space_client.aio; print(*sys.modules)").split()
    assert "space.wire.frames" in loaded
    assert [name for name in loaded if name.startswith(("grpc", "google.protobuf"))] == []
    shared = ("space.wire", "space.system")
    assert [name for name in loaded if name.startswith("space.") and not name.startswith(shared)] == []
    assert "asyncio" not in run_program("import sys, space_client; print(*sys.modules)").split()


def test_loopback_is_reached_directly_when_a_proxy_is_set(shared_server):
    program = "import sys, space_client; print(space_client.connect(sys.argv[1], retry_for=0).describe())"
    proxy = f"http://127.0.0.1:{free_port()}"
    address = f"grpc://localhost:{shared_server.port}"
    assert run_program(program, address, http_proxy=proxy, https_proxy=proxy, no_proxy="") == "[]"


PRELUDE = """
import asyncio, os, sys, warnings
import space_client
from space_client import aio
warnings.filterwarnings("ignore", "This process .* is multi-threaded")
"""

FORKING = {
    "blocking": """
space = space_client.connect(sys.argv[1])
space.define("Ball")
for turn in range(2):
    if not (child := os.fork()):
        space.write({"back": space.take("Ball", "out >= 0", timeout=20)["out"]}, type="Ball")
        os._exit(0)
    space.write({"out": turn}, type="Ball")
    print(space.take("Ball", "back >= 0", timeout=20)["back"], os.waitpid(child, 0)[1])
""",
    "asyncio": """
import multiprocessing

async def answer(space):
    await space.write({"back": (await space.take("Ball", "out >= 0", timeout=20))["out"]}, type="Ball")

async def main():
    async with aio.connect(sys.argv[1]) as space:
        await space.define("Ball")
        for turn in range(2):
            child = multiprocessing.get_context("fork").Process(target=lambda: asyncio.run(answer(space)))
            child.start()
            await space.write({"out": turn}, type="Ball")
            ball = await space.take("Ball", "back >= 0", timeout=20)
            child.join()
            print(ball["back"], child.exitcode)

asyncio.run(main())
""",
}


@remote
def test_parent_and_child_both_work_after_a_fork(sdk, address):
    assert run_program(PRELUDE + FORKING[sdk], address).splitlines() == ["0 0", "1 0"]


CLAIMING = {
    "blocking": """
space = space_client.connect(sys.argv[1])
assert space.claim("Ball", sys.argv[2])
""",
    "asyncio": """
async def main():
    space = await aio.connect(sys.argv[1])
    assert await space.claim("Ball", sys.argv[2])
    return space

space = asyncio.run(main())
""",
}


@remote
def test_a_program_that_exits_releases_its_claims_at_no_cost(sdk, address):
    with space_client.connect(address) as space:
        space.define("Ball")
        space.write({"n": 1}, type="Ball")
        run_program(PRELUDE + CLAIMING[sdk], address, "n = 1")
        assert not space.claim("Ball", timeout=10).redelivered


@pytest.mark.parametrize("interface", ["socket"])
def test_a_dead_parents_holds_end_though_its_child_lives(address, shared_server):
    dying = "if not os.fork():\n    sys.stdin.read()\nos._exit(0)"
    ways = [(source, way) for source in CLAIMING.values() for way in (address, shared_server.grpc_address)]
    with space_client.connect(address) as space:
        space.define("Ball")
        space.write_many([{"n": n} for n in range(len(ways))], type="Ball")
        parents = [
            subprocess.Popen([sys.executable, "-c", PRELUDE + source + dying, way, f"n = {n}"], stdin=subprocess.PIPE)
            for n, (source, way) in enumerate(ways)
        ]
        try:
            assert [parent.wait(30) for parent in parents] == [0] * len(ways)
            assert all(space.claim("Ball", timeout=15).redelivered for _ in ways)
        finally:
            for parent in parents:
                parent.stdin.close()


def test_a_child_reaches_an_embedded_space_by_its_address():
    program = """
space = space_client.connect("memory:")
space.define("Ball")
if not (child := os.fork()):
    try:
        space.count("Ball")
    except space_client.SpaceError as error:
        space_client.connect(space.address).write({"error": str(error)}, type="Ball")
    sys.exit()
os.waitpid(child, 0)
print(space.take("Ball")["error"])
"""
    assert "connect(space.address)" in run_program(PRELUDE + program)
