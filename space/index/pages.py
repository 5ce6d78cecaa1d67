"""Rows by seq, in write order, in pages. A snapshot shares the pages, which are copied when next changed."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import islice, repeat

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
        pages, starts = self._pages, self._starts
        position = bisect_right(starts, min(seqs))
        if position == len(starts) or max(seqs) < starts[position]:
            return list(map(pages[position - 1].__getitem__, seqs))
        return [pages[after - 1][seq] for after, seq in zip(map(bisect_right, repeat(starts), seqs), seqs)]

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

    def remove(self, seqs: list[int]) -> None:
        """They must be present."""
        pages, starts = self._pages, self._starts
        self.size -= len(seqs)
        if len(pages) == 1 and not self._shared:
            page = pages[0]
            if self.size:
                for seq in seqs:
                    del page[seq]
            else:
                page.clear()
                self._highest = 0
            return
        afters = list(map(bisect_right, repeat(starts), seqs))
        touched = sorted(set(afters), reverse=True)
        if self._shared:
            for after in touched:
                self._own(after - 1)
        for after, seq in zip(afters, seqs):
            del pages[after - 1][seq]
        for after in touched:
            if len(pages[after - 1]) < PAGE_ROWS // 4:
                self._join_neighbour(after - 1)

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
