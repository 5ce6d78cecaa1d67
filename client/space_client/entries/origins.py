"""Tells two classes that happen to share a name from two copies or versions of one class."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

_MAIN_MODULES = ("__main__", "__mp_main__")


@dataclass(frozen=True)
class Origin:
    """Where a class is defined. A class that is made again there, by a reload or a notebook's cell, has the same."""

    module: str
    file: Path | None
    qualified_name: str
    named: bool
    """The class gives its type's name with `name=`."""

    @classmethod
    def of(cls, entry_class: type, named: bool) -> "Origin":
        module = entry_class.__module__
        file = getattr(sys.modules.get(module), "__file__", None)
        return cls(
            _MAIN_MODULES[0] if module in _MAIN_MODULES else module,
            Path(file).resolve() if file else None,
            entry_class.__qualname__,
            named,
        )

    def __str__(self) -> str:
        # Programs that run as __main__ are told apart by their files' names.
        module = self.file.stem if self.file and self.module in _MAIN_MODULES else self.module
        return f"{module}.{self.qualified_name}{' (with name=)' if self.named else ''}"

    def rivals(self, others: "Iterable[Origin]") -> tuple[str, ...]:
        """The other origins of this type name that are neither this class nor declared to be versions of it."""
        return tuple(sorted({str(other) for other in others if not self._is_version_of(other)} - {str(self)}))

    def _is_version_of(self, other: "Origin") -> bool:
        # A file may be loaded under two names, as a script is when one of its modules imports it.
        same_module = self.module == other.module or (self.file is not None and self.file == other.file)
        return (self.named and other.named) or (same_module and self.qualified_name == other.qualified_name)
