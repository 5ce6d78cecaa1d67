"""A file as numbered lines, and the faults that name them."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TextIO, TypeVar

from space.wire import limits
from space.wire.values import Misfit, clip
from space_console.common import Failure

T = TypeVar("T")

CHUNK_CHARS = 128 * limits.KIB
LINE_CHARS = 2 * limits.ENTRY_BYTES
"""An entry at its limit, with room for quoting."""


class BadLine(Failure):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")
        self.line = line
        self.problem = problem


def too_large(line: int) -> BadLine:
    return BadLine(line, f"an entry may be at most {limits.ENTRY_BYTES // limits.MIB} MiB")


def located(read: Callable[[Sequence[Any]], T], cells: Sequence[Any], name: str, lines: Sequence[int]) -> T:
    """Read a column at once. If that fails, find the first cell that fails alone."""
    try:
        return read(cells)
    except (ValueError, Misfit):
        for cell, line in zip(cells, lines):
            try:
                read([cell])
            except Misfit as misfit:
                raise BadLine(line, str(misfit.error(name))) from None
            except ValueError as error:
                raise BadLine(line, f"{name} is {clip(repr(cell))}, which {error}") from None
        raise


class Lines:
    """Each iteration starts from the top of the file."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self.number = 0
        self.chars = 0

    @property
    def bytes_read(self) -> int:
        return self._file.buffer.tell()

    def __iter__(self) -> Iterator[str]:
        self._file.seek(0)
        self.number = self.chars = 0
        return self._read()

    def _read(self) -> Iterator[str]:
        try:
            for line in iter(partial(self._file.readline, LINE_CHARS), ""):
                self.number += 1
                if (size := len(line)) == LINE_CHARS:
                    raise too_large(self.number)
                self.chars += size
                yield line
        except UnicodeError as error:
            before = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
            raise BadLine(
                self.number + len((before + b".").splitlines()),
                f"this is not {self._file.encoding.removesuffix('-sig')} text; "
                "name the file's encoding with --encoding, such as cp1252 or utf-16",
            ) from None

    def chunks(self, rows: Iterator[T]) -> Iterator[tuple[list[T], list[int]]]:
        """Rows that are being made from these lines, in chunks, with the line on which each begins."""
        chunk: list[T] = []
        starts: list[int] = []
        start, end = self.number + 1, self.chars + CHUNK_CHARS
        for row in rows:
            chunk.append(row)
            starts.append(start)
            start = self.number + 1
            if self.chars > end:
                yield chunk, starts
                chunk, starts, end = [], [], self.chars + CHUNK_CHARS
        if chunk:
            yield chunk, starts
