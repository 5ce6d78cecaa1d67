"""One handler for each command. Importing this package registers them."""

from space.engine.handlers import admin, futures, holding, reading, selecting, subscribing, writing

__all__ = ["admin", "futures", "holding", "reading", "selecting", "subscribing", "writing"]
