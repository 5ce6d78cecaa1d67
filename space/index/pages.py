"""Rows by seq, in write order, in pages. A snapshot shares the pages, which are copied when next changed."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import islice, pairwise, repeat
from operator import gt

PAGE_ROWS = 1024


class Pages:
    """Page i holds, in ascending order, seqs from `_starts[i]` up to the next start. O(log pages) a row."""

    __slots__ = ("_highest", "_pages", "_shared", "_starts", "size")

    def __init__(self) -> None:
        self._starts = [0]
        self._pages: list[dict[int, bytes]] = [{}]
        self._shared: set[int] = set()  # ids of the pages that a snapshot may still read
        self._highest = 0
        self.size = 0

    def get(self, seq: int) -> bytes | None:
        return self._pages[bisect_right(self._starts, seq) - 1].get(seq)

    def get_many(self, seqs: list[int]) -> list[bytes]:
        """They must be present."""
        pages = self._pages
        if len(pages) == 1:
            return list(map(pages[0].__getitem__, seqs))
        if stretches := self._stretches(seqs):
            return [row for position, some in stretches for row in map(pages[position].__getitem__, some)]
        return [pages[after - 1][seq] for after, seq in zip(map(bisect_right, repeat(self._starts), seqs), seqs)]

    def add(self, ascending: list[int], rows: list[bytes]) -> None:
        self.size += len(rows)
        if ascending[0] > self._highest:
            self._highest = ascending[-1]
            if len(self._pages[-1]) + len(rows) <= PAGE_ROWS and not self._shared:
                self._pages[-1].update(zip(ascending, rows))
                return
            for start in range(0, len(rows), PAGE_ROWS):
                page = dict(zip(ascending[start : start + PAGE_ROWS], rows[start : start + PAGE_ROWS]))
                if len(self._pages[-1]) + len(page) <= PAGE_ROWS:
                    self._own(-1).update(page)
                else:
                    self._starts.append(ascending[start])
                    self._pages.append(page)
            return
        self._highest = max(self._highest, ascending[-1])
        end = len(ascending)
        while end:  # from the back, so that splitting a page moves none that is still to come
            position = bisect_right(self._starts, ascending[end - 1]) - 1
            start = bisect_right(ascending, self._starts[position] - 1, 0, end)
            self._merge_into(position, ascending[start:end], rows[start:end])
            end = start

    def replace(self, seqs: list[int], rows: list[bytes]) -> None:
        for seq, row in zip(seqs, rows):
            self._own(bisect_right(self._starts, seq) - 1)[seq] = row

    def remove(self, seqs: list[int]) -> list[bytes]:
        """They must be present. Gives their rows."""
        pages = self._pages
        self.size -= len(seqs)
        if len(pages) == 1 and not self._shared:
            rows = list(map(pages[0].pop, seqs))
            if not self.size:
                pages[0].clear()
                self._highest = 0
            return rows
        if stretches := self._stretches(seqs):
            rows = []
            for position, some in stretches:
                rows += map(self._own(position).pop, some)
            touched = [position for position, _ in stretches]
        else:
            afters = list(map(bisect_right, repeat(self._starts), seqs))
            touched = [after - 1 for after in sorted(set(afters))]
            for position in touched if self._shared else ():
                self._own(position)
            rows = [pages[after - 1].pop(seq) for after, seq in zip(afters, seqs)]
        for position in reversed(touched):
            if len(pages[position]) < PAGE_ROWS // 4:
                self._join_neighbour(position)
        return rows

    def after(self, seq: int) -> Iterator[list[int]]:
        """The seqs past one, ascending. The first few come alone, as most callers want no more."""
        few = 4
        for position in range(bisect_right(self._starts, seq) - 1, len(self._pages)):
            page = self._pages[position]
            if seq and self._starts[position] <= seq:
                rest = list(page)
                seqs = iter(rest[bisect_right(rest, seq) :])
            else:
                seqs = iter(page)
            while some := list(islice(seqs, few)):
                yield some
                few = min(few * 16, PAGE_ROWS)

    def snapshot(self) -> "Pages":
        """A copy to read from, for O(pages)."""
        copy = Pages()
        copy._starts, copy._pages, copy.size = self._starts[:], self._pages[:], self.size
        self._shared = set(map(id, self._pages))
        return copy

    def _stretches(self, seqs: list[int]) -> list[tuple[int, list[int]]]:
        """The seqs by page, if they ascend and lie close enough together for that to be the quicker way."""
        starts = self._starts
        first = bisect_right(starts, seqs[0])
        if len(seqs) == 1:
            return [(first - 1, seqs)]
        last = bisect_right(starts, seqs[-1])
        if not 0 <= last - first <= len(seqs) // 8 or any(map(gt, seqs, islice(seqs, 1, None))):
            return []
        ends = [0, *(bisect_left(seqs, start) for start in starts[first:last]), len(seqs)]
        return [(position, seqs[a:b]) for position, (a, b) in enumerate(pairwise(ends), first - 1) if a < b]

    def _own(self, position: int) -> dict[int, bytes]:
        page = self._pages[position]
        if id(page) in self._shared:
            self._shared.remove(id(page))
            page = self._pages[position] = page.copy()
        return page

    def _merge_into(self, position: int, ascending: list[int], rows: list[bytes]) -> None:
        page = self._own(position)
        in_order = not page or next(reversed(page)) < ascending[0]
        page.update(zip(ascending, rows))
        if in_order and len(page) <= PAGE_ROWS:
            return
        seqs = sorted(page)
        step = PAGE_ROWS if len(seqs) <= PAGE_ROWS else PAGE_ROWS // 2
        parts = [seqs[start : start + step] for start in range(0, len(seqs), step)]
        self._pages[position : position + 1] = [dict(zip(part, map(page.__getitem__, part))) for part in parts]
        self._starts[position + 1 : position + 1] = [part[0] for part in parts[1:]]

    def _join_neighbour(self, position: int) -> None:
        """A dict does not shrink, so thin pages are joined into fresh ones."""
        pages = self._pages
        for left in (position - 1, position):
            if 0 <= left < len(pages) - 1 and (
                not pages[position] or len(pages[left]) + len(pages[left + 1]) <= PAGE_ROWS // 2
            ):
                if pages[position]:
                    self._shared -= {id(pages[left]), id(pages[left + 1])}
                    pages[left] = {**pages[left], **pages[left + 1]}
                elif left == position:
                    pages[left] = pages[left + 1]
                del pages[left + 1], self._starts[left + 1]
                return
