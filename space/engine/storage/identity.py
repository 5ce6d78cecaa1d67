"""Finding a type's entries by id. An id is unique within its routing value."""

from collections.abc import Callable, Sequence
from itertools import chain

from space.engine.storage.state_store import Record
from space.index.keyed import HashIndex, Key
from space.index.sharded import ShardedMap
from space.query import Column
from space.query.cost import key_bytes
from space.wire.codec.schema import Schema

SLOT_BYTES = 50
INTEGER_ID_BYTES = SLOT_BYTES + 32


class Identity:
    """The index of one table's entries by id."""

    def __init__(self, schema: Schema) -> None:
        self.seqs: ShardedMap[int] = ShardedMap()
        """By id, or by (id, routing value) where another field routes."""
        self._by_id_alone = HashIndex()
        self.adopt(schema)

    def adopt(self, schema: Schema) -> None:
        assert schema.id is not None and schema.routing_field is not None
        self.column = column = Column(schema, schema.id)
        self.routing = routing = None if schema.routing_field == schema.id else Column(schema, schema.routing_field)
        self._is_integer = routing is None and column.kind.name == "int"
        self.keys: Callable[[Sequence[Record]], list[Key]] = column.keys
        if routing is not None:
            self.keys = lambda records: list(zip(column.keys(records), routing.keys(records)))

    def add(self, ascending: list[int], records: list[Record], keys: list[Key] | None) -> int:
        """Gives about how many bytes it has grown by, and `remove` how many it has shrunk by."""
        keys = keys or self.keys(records)
        if len(keys) == 1:
            self.seqs.add(keys[0], ascending[0])
        else:
            self.seqs.add_many(keys, ascending)
        if self.routing is not None:
            self._by_id_alone.add(self.column.keys(records), ascending)
        return INTEGER_ID_BYTES * len(keys) if self._is_integer else self._weigh(keys)

    def remove(self, seqs: list[int], records: list[Record]) -> int:
        self.seqs.delete_many(keys := self.keys(records))
        if self.routing is not None:
            self._by_id_alone.discard(self.column.keys(records), seqs)
        return INTEGER_ID_BYTES * len(keys) if self._is_integer else self._weigh(keys)

    def _weigh(self, keys: list[Key]) -> int:
        return SLOT_BYTES * len(keys) * (1 if self.routing is None else 2) + key_bytes(keys)

    def find(self, id_key: Key, routing_keys: tuple[Key, ...] | None = None) -> list[int]:
        if self.routing is None:
            seq = self.seqs.get(id_key)
            return [] if seq is None else [seq]
        if routing_keys is None:
            return list(chain.from_iterable(self._by_id_alone.under(id_key)))
        return [seq for key in routing_keys if (seq := self.seqs.get((id_key, key))) is not None]

    def lookup(self, id_value: object, *routing_value: object) -> list[int]:
        """Like `find`, by a caller's plain values."""
        keys = tuple(map(self.routing.key_of, routing_value)) if self.routing and routing_value else None
        return self.find(self.column.key_of(id_value), keys)
