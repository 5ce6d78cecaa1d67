"""Entries and handlers that raise an exception of any class at any place, for pools and their children to import."""

import asyncio
import logging
from dataclasses import dataclass

from space_client import entry


class Unusual(BaseException):
    pass


ERRORS = {
    "Exception": lambda: Exception("boom"),
    "ValueError": lambda: ValueError("boom"),
    "Unusual": lambda: Unusual("boom"),
    "BaseException": lambda: BaseException("boom"),
    "SystemExit": lambda: SystemExit("boom"),
    "KeyboardInterrupt": lambda: KeyboardInterrupt("boom"),
    "GeneratorExit": lambda: GeneratorExit("boom"),
    "CancelledError": lambda: asyncio.CancelledError("boom"),
    "StopIteration": lambda: StopIteration("boom"),
    "ExceptionGroup": lambda: ExceptionGroup("boom", [ValueError()]),
    "BaseExceptionGroup": lambda: BaseExceptionGroup("boom", [SystemExit(), ValueError()]),
}


def explode(name, *_):
    raise ERRORS[name]()


@entry(id="id", group="key")
@dataclass(repr=False)
class Fault:
    id: int
    key: int
    place: str
    error: str

    def __post_init__(self):
        if self.place == "decoding":
            explode(self.error)

    def __repr__(self):
        explode(self.error)

    def __getattribute__(self, name):
        fields = object.__getattribute__(self, "__dict__")
        if fields.get("spoiled") and name != "__class__":
            explode(fields["error"])
        return object.__getattribute__(self, name)


class FaultyLogHandler(logging.Handler):
    """Raises the exception that a record asks for."""

    def emit(self, record):
        if "log:" in (message := record.getMessage()):
            explode(message.rpartition("log:")[2].split()[0])


@dataclass
class Result:
    error: str

    def __getattribute__(self, name):
        explode(object.__getattribute__(self, "error"))


def perform(job):
    name = job.error
    match job.place:
        case "handler":
            explode(name)
        case "result":
            return Result(name)
        case "results":
            return [Result(name)]
        case "text":
            raise type("Unprintable", (Exception,), {"__str__": lambda _: explode(name)})
        case "notes":
            raise type("Unprintable", (Exception,), {"__notes__": property(lambda _: explode(name))})
        case "attributes":
            raise type("Unprintable", (Exception,), {"__getattribute__": lambda *_: explode(name)})
        case "id":
            job.spoiled = True
            raise LookupError("spoiled")
        case "logging":
            raise LookupError(f"log:{name}")
    return "fine"


async def perform_async(job):
    await asyncio.sleep(0)
    if job.place == "subtask":
        await asyncio.create_task(explode_async(job.error))
    if job.place == "loop callback":
        asyncio.get_running_loop().call_soon(explode, job.error)
        await asyncio.sleep(0.001)
    return perform(job)


async def explode_async(name):
    explode(name)


def perform_wrapped(job):
    return perform_async(job)
