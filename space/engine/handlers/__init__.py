"""One handler for each command. Importing this package registers them."""

from space.engine.handlers import admin, collections, futures, holding, reading, selecting, subscribing, writing

__all__ = ["admin", "collections", "futures", "holding", "reading", "selecting", "subscribing", "writing"]
