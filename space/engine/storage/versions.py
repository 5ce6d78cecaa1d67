"""The `version` field, which goes on rising when an entry leaves and its id is written again.

Otherwise a copy that was read before could pass for a fresh one. So the last versions of the entries that left most
recently are remembered.
"""

from hashlib import blake2b
from itertools import islice

from msgspec import msgpack

from space.engine.runtime.core import Core
from space.engine.storage.state_store import Record
from space.query import Column
from space.wire import limits
from space.wire.codec.schema import Schema
from space.wire.codec.values import pack, unpack

TOPIC = "last version"
FORGOTTEN_AT_ONCE = 500


def version_of(schema: Schema, record: Record) -> int:
    value = Column(schema, schema.version).value(record) if schema.version else 0
    return value if isinstance(value, int) else 0


def is_first(schema: Schema, version: int) -> bool:
    """Whether a new instance has this version, rather than a copy that was read."""
    defaults = (field.default for field in schema.fields or () if field.name == schema.version and field.default)
    return version == 0 or version in map(unpack, defaults)


def remember(core: Core, schema: Schema, records: list[Record]) -> None:
    """Record the versions of entries that are leaving."""
    known = core.system_rows[TOPIC]
    for record in records[-limits.LAST_VERSIONS :]:
        key = _key(schema, record)
        if key in known:
            core.set_system_row(TOPIC, key, None)  # so that it counts as the most recent
        core.set_system_row(TOPIC, key, version_of(schema, record))
    if len(known) > limits.LAST_VERSIONS + FORGOTTEN_AT_ONCE:
        for key in list(islice(known, len(known) - limits.LAST_VERSIONS)):
            core.set_system_row(TOPIC, key, None)


def last_version(core: Core, schema: Schema, record: Record) -> int | None:
    """The version of the entry that last had this record's id, if that is remembered."""
    encoded = core.system_rows[TOPIC].get(_key(schema, record))
    return None if encoded is None else int(msgpack.decode(encoded))


def forget(core: Core, name: str) -> None:
    """Forget the versions of a type that is dropped."""
    for key in [key for key in core.system_rows[TOPIC] if key.rpartition(" ")[0] == name]:
        core.set_system_row(TOPIC, key, None)


def _key(schema: Schema, record: Record) -> str:
    identity = pack([Column(schema, field).value(record) for field in (schema.id, schema.routing_field) if field])
    return f"{schema.id_family or schema.name} {blake2b(identity, digest_size=10).hexdigest()}"
