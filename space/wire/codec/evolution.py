"""How the versions of a type, and a type and its bases, fit together."""

from collections.abc import Collection, Iterator, Sequence

from msgspec.structs import replace

from space.wire.codec.conform import describe
from space.wire.codec.schema import Field, Kind, Schema, variants_by_tag
from space.wire.codec.validation import ROLES
from space.wire.codec.values import NIL, clip
from space.wire.errors import SchemaError

_REMEDY = "give the type a new name, or remove the stored one with drop_type"
_NUMBERS = {"int", "float"}


def check_version(incoming: Schema, versions: Collection[Schema]) -> None:
    """Refuse a class that has the name of a type with these versions, but seems to be something else."""
    name = incoming.name
    for version in versions:
        are_rivals = version.origin in incoming.rivals or incoming.origin in version.rivals
        if are_rivals and not (version.only_base and incoming.only_base):
            raise SchemaError(
                f"{version.origin} and {incoming.origin} are different classes, but both would be the type {name}; "
                f'give one another name with @entry(name=...), or give both name="{name}" if they are versions of it'
            )
    mismatches = []
    for version in versions:
        added = [path for path in _extra_paths(incoming.fields, version.fields) if path not in version.dropped]
        lacking = [path for path in _extra_paths(version.fields, incoming.fields) if path not in incoming.dropped]
        if not (added and lacking):
            return
        mismatches.append((added, lacking))
    if mismatches:
        added, lacking = min(mismatches, key=lambda paths: sum(map(len, paths)))
        raise SchemaError(
            f"this {name} adds {clip(', '.join(added), 300)} and lacks {clip(', '.join(lacking), 300)}, so it would "
            f"ignore stored values; if that is meant, declare dropped={clip(repr(lacking), 300)}, or else {_REMEDY}"
        )


def _extra_paths(fields: Sequence[Field] | None, others: Sequence[Field] | None, prefix: str = "") -> Iterator[str]:
    """The fields, nested ones too, that `others` lacks. A path has only fields' names, as in "lines.sku"."""
    known = {field.name: field.kind for field in others or ()}
    for field in fields or ():
        if field.name not in known:
            yield prefix + field.name
            continue
        for own, other in _nested_classes(field.kind, known[field.name]):
            yield from _extra_paths(own.fields, other.fields, f"{prefix}{field.name}.")


def _nested_classes(kind: Kind, other: Kind) -> Iterator[tuple[Kind, Kind]]:
    """The outermost classes that are at the same place in two kinds."""
    if kind.name == other.name == "class":
        yield kind, other
    for items in zip(kind.items, other.items):
        yield from _nested_classes(*items)
    if kind.variants and kind.tag == other.tag:
        by_tag = variants_by_tag(other)
        pairs = [(own, by_tag[tag]) for tag, own in variants_by_tag(kind).items() if tag in by_tag]
        yield from {tuple(map(id, pair)): pair for pair in pairs}.values()  # a class may have many tags


def first_version(schema: Schema) -> Schema:
    """A new type's schema, without what is true only of the class that declared it."""
    return replace(schema, dropped=(), origin=None, rivals=(), only_base=False)


def merge(stored: Schema, incoming: Schema) -> Schema:
    """The schema that reads every row of both, with the indexes of `stored`."""
    name = stored.name
    for role in ROLES:
        if (before := getattr(stored, role)) != (after := getattr(incoming, role)):
            raise SchemaError(f"{name} is stored with {role}={before!r}, not {after!r}; declare the same, or {_REMEDY}")
    if (stored.fields is None) != (incoming.fields is None):
        how = "as an open type, so use it by name" if stored.fields is None else "with fields, so declare them"
        raise SchemaError(f"{name} is stored {how}, or {_REMEDY}")
    fields = None if stored.fields is None else _merge_fields(stored.fields, incoming.fields or (), name)
    for before_field, after_field in zip(stored.fields or (), fields or ()):
        if before_field.name in (stored.id, stored.version) and before_field.kind.name != after_field.kind.name:
            raise _changed(f"{name}.{before_field.name}", before_field.kind, after_field.kind)
    bases = tuple(dict.fromkeys(stored.bases + incoming.bases))
    return replace(stored, fields=fields, bases=bases, checked=stored.checked or incoming.checked)


def _changed(where: str, stored: Kind, incoming: Kind) -> SchemaError:
    return SchemaError(
        f"{where} is stored as {describe(stored)} and cannot become {describe(incoming)}; "
        f"add a field with another name and a default, or {_REMEDY}"
    )


def _merge_fields(stored: Sequence[Field], incoming: Sequence[Field], place: str) -> tuple[Field, ...]:
    added = {field.name: field for field in incoming}
    merged = []
    for field in stored:
        where = f"{place}.{field.name}"
        if (other := added.pop(field.name, None)) is not None:
            kind = _merge_kinds(field.kind, other.kind, where)
            field = Field(field.name, kind, field.default or other.default, field.factory and other.factory)
        elif field.default is None:
            raise SchemaError(
                f"{where} is stored without a default, so it cannot be left out; "
                f"first use a version that gives it a default, or {_REMEDY}"
            )
        else:
            field = replace(field, factory=False)
        merged.append(field)
    for field in added.values():
        if field.default is None:
            raise SchemaError(
                f"{place}.{field.name} is new, so stored entries lack it; give it a default, or {_REMEDY}"
            )
        merged.append(replace(field, factory=False))  # The writers from before it must keep working.
    return tuple(merged)


def _merge_kinds(stored: Kind, incoming: Kind, where: str) -> Kind:
    optional = stored.optional or incoming.optional
    if {stored.name, incoming.name} == _NUMBERS:
        return Kind("float", optional)
    if stored.name != incoming.name or len(stored.items) != len(incoming.items):
        raise _changed(where, stored, incoming)
    return Kind(
        stored.name,
        optional,
        tuple(dict.fromkeys(stored.choices + incoming.choices)) if stored.choices and incoming.choices else None,
        tuple(_merge_kinds(before, after, f"{where}[*]") for before, after in zip(stored.items, incoming.items)),
        _merge_fields(stored.fields, incoming.fields, where),
        *_merge_variants(stored, incoming, where),
    )


def _merge_variants(stored: Kind, incoming: Kind, where: str) -> tuple[str | None, tuple[Kind, ...]]:
    """The tag and the classes of a union that has those of both. With a plain `Any`, it is one too."""
    if not (stored.variants and incoming.variants):
        return None, ()
    if stored.tag != incoming.tag:
        raise SchemaError(f"{where} is stored with the tag {stored.tag!r}, not {incoming.tag!r}; keep it, or {_REMEDY}")
    merged = {id(variant): variant for variant in stored.variants}
    by_tag = variants_by_tag(stored)
    for tag, variant in variants_by_tag(incoming).items():
        key = id(by_tag.get(tag, variant))
        merged[key] = _merge_kinds(merged[key], variant, where) if key in merged else variant
    return stored.tag, tuple(dict.fromkeys(merged.values()))


def inherit(base: Schema, sub: Schema) -> Schema:
    """`sub` with every field of `base`, so that a query on the base can be run on its records."""
    if (base.fields is None) != (sub.fields is None):
        raise SchemaError(f"{sub.name} cannot derive from {base.name}: only one of them is an open type")
    if base.fields is None or sub.fields is None:
        return sub
    return replace(sub, fields=_inherit_fields(base.fields, sub.fields, sub.name, base.name))


def _inherit_fields(base: Sequence[Field], sub: Sequence[Field], place: str, base_name: str) -> tuple[Field, ...]:
    fields = {field.name: field for field in sub}
    for field in base:
        if (own := fields.get(field.name)) is not None:
            kind = _inherit_kind(field.kind, own.kind, f"{place}.{field.name}", base_name)
            fields[field.name] = replace(own, kind=kind)
        elif field.default is None:
            fields[field.name] = Field(field.name, replace(field.kind, optional=True), NIL)
        else:
            fields[field.name] = replace(field, factory=False)
    return tuple(fields.values())


def _inherit_kind(base: Kind, sub: Kind, where: str, base_name: str) -> Kind:
    # Nulls and choices may differ: they change which entries a class can read, never what a value means.
    if base.name == "any" or {base.name, sub.name} == _NUMBERS:
        return sub
    if base.name != sub.name or len(base.items) != len(sub.items):
        raise SchemaError(
            f"{where} is {describe(sub)}, but {describe(base)} in its base {base_name}; declare the same type in both"
        )
    return replace(
        sub,
        items=tuple(_inherit_kind(wide, own, f"{where}[*]", base_name) for wide, own in zip(base.items, sub.items)),
        fields=_inherit_fields(base.fields, sub.fields, where, base_name),
    )


def cover(base: Schema, sub: Schema) -> Schema:
    """`base`, loosened to describe the same fields in `sub`, which has inherited from it."""
    return base if base.fields is None else replace(base, fields=_cover_fields(base.fields, sub.fields or ()))


def _cover_fields(base: Sequence[Field], sub: Sequence[Field]) -> tuple[Field, ...]:
    kinds = {field.name: field.kind for field in sub}
    return tuple(replace(field, kind=_cover_kind(field.kind, kinds[field.name])) for field in base)


def _cover_kind(base: Kind, sub: Kind) -> Kind:
    if base.name == "any" or base == sub:
        return base
    return Kind(
        base.name if base.name == sub.name else "float",
        base.optional or sub.optional,
        tuple(dict.fromkeys(base.choices + sub.choices)) if base.choices and sub.choices else None,
        tuple(map(_cover_kind, base.items, sub.items)),
        _cover_fields(base.fields, sub.fields),
    )


def reads_all(reader: Schema, merged: Schema) -> bool:
    """Whether a class with the schema `reader` can read every row that is valid under `merged`."""
    return reader.fields is None or (merged.fields is not None and _reads_fields(reader.fields, merged.fields))


def _reads_fields(reader: Sequence[Field], merged: Sequence[Field]) -> bool:
    stored = {field.name: field for field in merged}
    for field in reader:
        other = stored.get(field.name)
        may_be_absent = other is None or other.default is not None
        if (may_be_absent and field.default is None) or (other and not _reads_kind(field.kind, other.kind)):
            return False
    return True


def _reads_kind(reader: Kind, merged: Kind) -> bool:
    return reader.name == "any" or (
        (reader.name == merged.name or (reader.name, merged.name) == ("float", "int"))
        and (reader.optional or not merged.optional)
        and (reader.choices is None or (merged.choices is not None and set(merged.choices) <= set(reader.choices)))
        and len(reader.items) == len(merged.items)
        and all(map(_reads_kind, reader.items, merged.items))
        and _reads_fields(reader.fields, merged.fields)
    )


def knows_all(writer: Schema, merged: Schema) -> bool:
    """Whether `writer` has every field of `merged`, so that replacing an entry cannot drop one."""
    return writer.fields is None or not any(_extra_paths(merged.fields, writer.fields))
