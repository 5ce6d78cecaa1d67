"""The errors that a space raises, and the table from wire code to class. A message names the cause and the remedy."""


class SpaceError(Exception):
    """The root of every error that a space raises."""


class QueryError(SpaceError):
    """A query, or an argument of a call, cannot be understood."""


class SchemaError(SpaceError):
    """A value does not fit its field, or a class does not fit the stored type."""


class Conflict(SpaceError):
    """The call contradicts what is stored now. Nothing was changed."""


class Full(SpaceError):
    """A type or collection is at its capacity, or the space at its memory ceiling."""


class HoldLost(SpaceError):
    """The hold on an entry has ended, and someone else may have the entry."""


class TooLarge(SpaceError):
    """Input or a result is past one of the named limits."""


class Denied(SpaceError):
    """The token is missing, wrong, or read-only."""


class Unavailable(SpaceError):
    """The space could not be reached within `retry_for`."""

    def __init__(self, message: str, may_have_happened: bool = False) -> None:
        super().__init__(message)
        self.may_have_happened = may_have_happened


class StorageError(SpaceError):
    """The journal cannot be written or read."""


class JobFailed(SpaceError):
    """A submitted entry ended in some other way than `done`."""


class Lagged(SpaceError):
    """A watcher has missed events."""


class ProtocolError(SpaceError):
    """A frame is malformed."""


class Misrouted(SpaceError):
    """A call that came straight to a partition is not wholly its own. The SDK sends it to the router instead."""


class UnknownShape(SchemaError):
    """The call names a class that the space has not been told of. The SDK defines it and calls again."""


class NoRoom(Full):
    """A partition has not been given room for a write. Nothing was changed, and the router looks for room."""


_ERRORS: list[type[SpaceError]] = [SpaceError, *SpaceError.__subclasses__(), UnknownShape, NoRoom]
ERROR_CLASSES = {error.__name__: error for error in _ERRORS}
