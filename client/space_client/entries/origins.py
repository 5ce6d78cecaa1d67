"""Tells two classes that happen to share a name from two copies or versions of one class."""

import sys
from pathlib import Path

_MAIN_MODULES = ("__main__", "__mp_main__")

_in_use: dict[str, dict[tuple[str, Path | None], "Origin"]] = {}
"""The origins of the classes that this process has used, by type name."""


class Origin:
    """Where a class is defined. A class that is made again there, by a reload or a notebook's cell, has the same."""

    def __init__(self, cls: type, named: bool) -> None:
        file = getattr(sys.modules.get(cls.__module__), "__file__", None)
        self.module = _MAIN_MODULES[0] if cls.__module__ in _MAIN_MODULES else cls.__module__
        self.file = Path(file).resolve() if file else None
        self.qualified_name = cls.__qualname__
        self.named = named
        """The class gives its type's name with `name=`."""

    def __str__(self) -> str:
        # Programs that run as __main__ are told apart by their files' names.
        module = self.file.stem if self.file and self.module in _MAIN_MODULES else self.module
        return f"{module}.{self.qualified_name}{' (with name=)' if self.named else ''}"

    def use(self, type_name: str) -> tuple[str, ...]:
        """Record this use of a name, and give its *rivals*: the other classes that use it, and are not versions."""
        used = _in_use.setdefault(type_name, {})
        used[str(self), self.file] = self  # First, so that of two threads at least one sees the other's class.
        rivals = {str(other) for other in used.copy().values() if not self._is_version_of(other)}
        return tuple(sorted(rivals - {str(self)}))

    def _is_version_of(self, other: "Origin") -> bool:
        # A file may be loaded under two names, as a script is when one of its modules imports it.
        same_module = self.module == other.module or (self.file is not None and self.file == other.file)
        return (self.named and other.named) or (same_module and self.qualified_name == other.qualified_name)
