"""Users' classes as entry types: their declarations, their schemas, and their rows."""

from space_client.entries.codec import from_packed
from space_client.entries.declaration import Index
from space_client.entries.registry import EntryType, entry, entry_type, schema_for_open

__all__ = ["EntryType", "Index", "entry", "entry_type", "from_packed", "schema_for_open"]
