"""What watches and subscriptions have in common, for the two shells to iterate over."""

from abc import ABC, abstractmethod
from typing import Any, Generic, TypeVar

from space_client.operations.arguments import Duration
from space_client.transport.calls import Operation

T = TypeVar("T")


class BaseFeed(ABC, Generic[T]):
    _space: Any
    _closed = False

    @abstractmethod
    def _open(self) -> Operation[None]: ...

    @abstractmethod
    def _next(self, timeout: Duration | None) -> Operation[T | None]: ...

    @abstractmethod
    def _close(self) -> None: ...
