"""What `space write` and `space import` say that they have stored."""

from typing import NamedTuple

from space_client import Space
from space_console.common import counted


class Stored(NamedTuple):
    """What became of the entries given to a write or an import, each counted once."""

    entries: int
    skipped: int
    replaced: int
    """Replaced by a later entry of the same call, which had the same id."""
    evicted: int
    """Evicted by later entries of the same call, at the type's capacity."""

    @classmethod
    def after(cls, space: Space, name: str, given: int, written: int, replaced: int) -> "Stored":
        distinct, evicted = written - replaced, 0
        if distinct > 1:
            rules = space.stats()["types"][name]["rules"]
            if rules["when_full"] == "evict" and rules["capacity"]:
                evicted = max(0, distinct - rules["capacity"])
        return cls(distinct - evicted, given - written, replaced, evicted)

    def in_words(self, where: str = "") -> str:
        words = f"Stored {counted(self.entries)}{where}{f', and skipped {self.skipped:,}' if self.skipped else ''}."
        if self.replaced:
            words += f" Later ones with the same id replaced {self.replaced:,} more."
        if self.evicted:
            words += f" The type's capacity evicted {self.evicted:,} more."
        return words
