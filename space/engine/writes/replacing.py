"""What a write inherits from the entry that has, or last had, its id: fields that its class lacks, and the version."""

from space.engine.storage import versions
from space.engine.storage.catalog import Writer
from space.engine.storage.state_store import Record
from space.engine.storage.table import Table
from space.wire.errors import Conflict


def describe(table: Table, record: Record) -> str:
    if table.identity is None:
        return f"an entry of {table.name}"
    return f"{table.name} with {table.identity.column.path} = {table.identity.column.value(record)!r:.200}"


def may_replace(new: Table, old: Table) -> bool:
    """Types that merely inherit one id are different things, and only a base and its subclass are the same one."""
    return new is old or new.name in old.schema.bases or old.name in new.schema.bases


def has_siblings(table: Table) -> bool:
    return not all(may_replace(table, relative) for relative in table.id_family)


def over(writer: Writer, row: bytes, record: Record, old: Table, old_row: bytes, is_leaving: bool) -> bytes:
    """The row to store in the place of another. One that `is_leaving` is being finished by the same commit."""
    table = writer.table
    if not writer.knows_all and writer.codec is not None and old is table:
        row = writer.codec.keep_unknown(old_row, row)
    if table.schema.version is None:
        return row
    return _next_version(table, row, record, _version_in(old, old_row), is_leaving)


def after(table: Table, row: bytes, record: Record, finished: tuple[Table, bytes] | None) -> bytes:
    """The row to store under an id that no live entry has. `finished` is one whose result is still kept."""
    if table.schema.version is None or table.identity is None:
        return row
    last = _version_in(*finished) if finished else versions.last_version(table.core, table.schema, record)
    return row if last is None else _next_version(table, row, record, last, True)


def _version_in(table: Table, row: bytes) -> int:
    return versions.version_of(table.schema, table.codec.decode([row])[0])


def _next_version(table: Table, row: bytes, record: Record, last: int, is_gone: bool) -> bytes:
    schema = table.schema
    assert schema.version is not None
    given = versions.version_of(schema, record)
    if given != last and not (is_gone and (given > last or versions.is_first(schema, given))):
        raise Conflict(f"{describe(table, record)} is at {schema.version} {last}, not {given}; read it again and retry")
    return table.codec.with_field(row, schema.version, max(given, last + 1))
