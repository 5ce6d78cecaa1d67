"""The memory of a prepared query, which counts once however many caches, waiters and watchers refer to it."""

from space.engine.runtime.memory import Memory


class SharedBytes:
    """A size that is counted while anything holds it, and counted as cached while only caches do."""

    __slots__ = ("_caches", "_calls", "_memory", "size")

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self.size = 0
        """Set it before the first hold."""
        self._caches = self._calls = 0

    def hold(self, caches: int = 0, calls: int = 0) -> None:
        """Negative numbers let go."""
        self._count(-self.size)
        self._caches += caches
        self._calls += calls
        self._count(self.size)

    def _count(self, size: int) -> None:
        if self._calls:
            self._memory.used += size
        elif self._caches:
            self._memory.add_cached(size)
