"""Fills one space for each case, and times each call through each interface for a bounded time."""

import asyncio
import statistics
import traceback
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, closing
from itertools import count, islice
from pathlib import Path
from time import perf_counter
from typing import Any

from benchmarks.harness import scratch_folder
from benchmarks.servers import space_address, space_server
from benchmarks.wide.calls import LONG_DEQUE, LONG_PRIORITY_QUEUE, SCHEDULE, Call, Trial, now, tidy
from benchmarks.wide.command_line import CommandLine
from benchmarks.wide.data import Data
from benchmarks.wide.report import Cell
from benchmarks.wide.unary import Unary
from space_client import Space, aio, connect

CELL_SECONDS = 0.02
LEAST_REPEATS = 5
SLOW_SECONDS = 0.2
"""A cell that has taken this long settles for fewer repeats."""
WHOLE_SECONDS = 1.0
"""A call over the whole space that takes longer is timed once, and through the first interface only."""
SETTLE_SECONDS = 10.0
PROMPT_SECONDS = 0.0005
FILL_BYTES = 2**24


def fill(space: Space, data: Data) -> None:
    def chunks(items: Iterator[Any]) -> Iterator[list[Any]]:
        return iter(lambda: list(islice(items, min(2000, max(1, FILL_BYTES // data.payload_bytes)))), [])

    for chunk in chunks(iter(data.residents())):
        space.write_many(chunk)
    for numbers in chunks(iter(range(data.values))):
        space.deque(LONG_DEQUE).push_back(*map(data.value, numbers))
        space.priority_queue(LONG_PRIORITY_QUEUE).push({data.value(number): number for number in numbers})


def size_of(answer: Any) -> int:
    if isinstance(answer, list):
        return sum(item is not None for item in answer)
    return answer if isinstance(answer, int) else int(answer is not None)


def settle(helper: Space) -> None:
    """Wait out a checkpoint that earlier cells have earned. While it lasts, even a trivial call waits for a slice."""
    prompt, deadline = 0, perf_counter() + SETTLE_SECONDS
    while prompt < 3 and (started := perf_counter()) < deadline:
        helper.describe()
        prompt = prompt + 1 if perf_counter() - started < PROMPT_SECONDS else 0


async def time_once(call: Call, trial: Trial) -> float:
    if call.before:
        call.before(trial)
    started = perf_counter()
    answer = await now(call.run(trial))
    seconds = perf_counter() - started
    await asyncio.sleep(0)  # The asyncio interface sends a feed's closing only when its loop runs.
    if call.after:
        call.after(trial)
    if not (size_of(answer) > 0 if call.answer is None else size_of(answer) == call.answer):
        raise AssertionError(f"{call.name} gave {size_of(answer)}, not {call.answer or 'some'}")
    return seconds


class Sweep:
    """Times every call on one case of data."""

    def __init__(self, data: Data, calls: Sequence[Call], folder: Path) -> None:
        self._data, self._calls, self._folder = data, calls, folder
        self._numbers = count()
        self._too_long: set[str] = set()

    async def through(self, interfaces: dict[str, Any], helper: Space) -> AsyncIterator[Cell]:
        """A call goes through all the interfaces before the next does, so that they find the same views."""
        data = self._data
        for call in self._calls:
            for interface, space in interfaces.items():
                cell = Cell(data.case, data.entries, data.payload_bytes, call.name, interface, call.carries, call.whole)
                if not hasattr(space, call.method) or (call is SCHEDULE and isinstance(space, CommandLine)):
                    continue
                if call.name not in self._too_long:
                    try:
                        await self._measure(call, space, helper, cell)
                    except Exception as error:  # The other cells are still worth having.
                        error.add_note(f"in {call.name!r}, through the {interface} interface")
                        traceback.print_exc()
                        cell.failed = True
                        tidy(Trial(space, helper, data, self._folder, 0))
                yield cell
        if (left := helper.count(data.type, state="any")) != data.entries:
            raise AssertionError(f"the calls left {left:,} entries of {data.entries:,}")

    async def _measure(self, call: Call, space: Any, helper: Space, cell: Cell) -> None:
        async def once() -> float:
            return await time_once(call, Trial(space, helper, self._data, self._folder, next(self._numbers)))

        settle(helper)
        first, times = await once(), []
        if call.whole and first > SLOW_SECONDS:
            times.append(first)
            if first > WHOLE_SECONDS and call is not SCHEDULE:
                self._too_long.add(call.name)
        else:
            started = perf_counter()
            while perf_counter() - started < (CELL_SECONDS if len(times) >= LEAST_REPEATS else SLOW_SECONDS):
                times.append(await once())
        cell.median_us, cell.least_us = statistics.median(times) * 1e6, min(times) * 1e6
        cell.first_us, cell.repeats = first * 1e6, len(times)


async def sweep(data: Data, calls: Sequence[Call], interfaces: Sequence[str]) -> AsyncIterator[Cell]:
    """The embedded interface comes last, and opens the folder that the server has left."""
    with scratch_folder() as folder:
        case = Sweep(data, calls, folder)
        async with AsyncExitStack() as stack:
            server = stack.enter_context(space_server(folder / "data"))
            socket = space_address(server, "socket")
            helper = stack.enter_context(connect(socket))
            fill(helper, data)
            served = {
                "blocking": helper,
                "asyncio": await stack.enter_async_context(aio.connect(socket)),
                "gRPC": stack.enter_context(connect(server.grpc_address)),
                "unary": stack.enter_context(closing(Unary(server.address))),
                "command": CommandLine(server.address, helper),
            }
            async for cell in case.through(
                {interface: served[interface] for interface in served if interface in interfaces}, helper
            ):
                yield cell
        if "embedded" in interfaces:
            with connect(folder / "data") as space:
                async for cell in case.through({"embedded": space}, space):
                    yield cell
