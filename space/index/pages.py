"""Rows by seq, in write order, in pages. A copy shares the pages, which are copied when next changed."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import islice, pairwise
from operator import gt

PAGE_ROWS = 1024
FEW_SEQS = 16


class Pages:
    """A map from seqs to rows, at O(log pages) a row, that can be walked in order and copied cheaply."""

    __slots__ = ("_highest", "_pages", "_shared", "_starts", "_unsorted", "size")

    def __init__(self) -> None:
        self._starts = [0]  # page i holds the seqs from _starts[i] up to the next start
        self._pages: list[dict[int, bytes]] = [{}]
        self._shared: set[int] = set()  # ids of the pages that a copy may still read
        self._unsorted: set[int] = set()  # starts of the pages that must be put in order before they are walked
        self._highest = 0
        self.size = 0

    def get(self, seq: int) -> bytes | None:
        return self._pages[bisect_right(self._starts, seq) - 1].get(seq)

    def get_many(self, seqs: list[int]) -> list[bytes]:
        """The seqs must be present."""
        pages, starts = self._pages, self._starts
        if len(seqs) == 1:
            return [pages[bisect_right(starts, seqs[0]) - 1][seqs[0]]]
        if len(pages) == 1:
            return list(map(pages[0].__getitem__, seqs))
        rows: list[bytes] = []
        if len(seqs) > FEW_SEQS and (stretches := self._stretches(seqs)):
            for position, some in stretches:
                rows += map(pages[position].__getitem__, some)
        else:
            for seq in seqs:
                rows.append(pages[bisect_right(starts, seq) - 1][seq])
        return rows

    def add(self, ascending: list[int], rows: list[bytes]) -> None:
        self.size += len(rows)
        if ascending[0] > self._highest:
            self._highest = ascending[-1]
            if len(self._pages[-1]) + len(rows) <= PAGE_ROWS:
                _put(self._own(-1) if self._shared else self._pages[-1], ascending, rows)
                return
            for start in range(0, len(rows), PAGE_ROWS):
                page = dict(zip(ascending[start : start + PAGE_ROWS], rows[start : start + PAGE_ROWS]))
                if len(self._pages[-1]) + len(page) <= PAGE_ROWS:
                    self._own(-1).update(page)
                else:
                    self._starts.append(ascending[start])
                    self._pages.append(page)
            return
        if ascending[-1] > self._highest:
            self._highest = ascending[-1]
        end = len(ascending)
        while end:  # from the back, so that splitting a page moves none that is still to come
            position = bisect_right(self._starts, ascending[end - 1]) - 1
            start = bisect_left(ascending, self._starts[position], 0, end)
            page = self._own(position) if self._shared else self._pages[position]
            _put(page, ascending[start:end], rows[start:end])
            self._unsorted.add(self._starts[position])
            if len(page) > PAGE_ROWS:
                self._sort(position)
            end = start

    def replace(self, seqs: list[int], rows: list[bytes]) -> None:
        for seq, row in zip(seqs, rows):
            self._own(bisect_right(self._starts, seq) - 1)[seq] = row

    def remove(self, seqs: list[int]) -> list[bytes]:
        """Remove seqs, which must be present, and return their rows."""
        pages, starts, thin = self._pages, self._starts, PAGE_ROWS // 4
        self.size -= len(seqs)
        rows: list[bytes] = []
        if len(seqs) > FEW_SEQS and (stretches := self._stretches(seqs)):
            for position, some in stretches:
                rows += map(self._own(position).pop, some)
            for position, _ in reversed(stretches):
                if len(pages[position]) <= thin:
                    self._join_neighbour(position)
        else:
            for seq in seqs:
                position = bisect_right(starts, seq) - 1
                page = self._own(position) if self._shared else pages[position]
                rows.append(page.pop(seq))
                if (not page or len(page) == thin) and len(pages) > 1:
                    self._join_neighbour(position)
        if not self.size:
            self._starts, self._pages, self._highest = [0], [{}], 0
            self._unsorted.clear()
            self._shared.clear()
        return rows

    def after(self, seq: int) -> Iterator[list[int]]:
        """The seqs past `seq`, ascending, in lists of growing length, since most callers want only the first few."""
        few = 4
        for position in range(bisect_right(self._starts, seq) - 1, len(self._pages)):
            if self._starts[position] in self._unsorted:
                self._sort(position)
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
        copy._unsorted = self._unsorted.copy()
        self._shared = set(map(id, self._pages))
        return copy

    def _stretches(self, seqs: list[int]) -> list[tuple[int, list[int]]]:
        """The seqs by page, if they ascend and lie close enough together for that to be the quicker way."""
        starts = self._starts
        first = bisect_right(starts, seqs[0])
        last = bisect_right(starts, seqs[-1])
        if len(starts) > 1 and (not 0 <= last - first <= len(seqs) // 8 or any(map(gt, seqs, islice(seqs, 1, None)))):
            return []
        ends = [0, *(bisect_left(seqs, start) for start in starts[first:last]), len(seqs)]
        return [(position, seqs[a:b]) for position, (a, b) in enumerate(pairwise(ends), first - 1) if a < b]

    def _own(self, position: int) -> dict[int, bytes]:
        page = self._pages[position]
        if id(page) in self._shared:
            self._shared.remove(id(page))
            page = self._pages[position] = page.copy()
        return page

    def _sort(self, position: int) -> None:
        """Put a page in order, and split it if it is too long."""
        page = self._pages[position]
        self._unsorted.remove(self._starts[position])
        self._shared.discard(id(page))
        seqs = sorted(page)
        step = PAGE_ROWS if len(seqs) <= PAGE_ROWS else PAGE_ROWS // 2
        parts = [seqs[start : start + step] for start in range(0, len(seqs), step)] or [[]]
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
                if self._starts[left + 1] in self._unsorted:
                    self._unsorted.remove(self._starts[left + 1])
                    self._unsorted.add(self._starts[left])
                del pages[left + 1], self._starts[left + 1]
                return


def _put(page: dict[int, bytes], seqs: list[int], rows: list[bytes]) -> None:
    if len(seqs) == 1:
        page[seqs[0]] = rows[0]
    else:
        page.update(zip(seqs, rows))
