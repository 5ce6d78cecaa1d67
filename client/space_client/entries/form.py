"""A form says how the values of one annotation are stored, and how they are read back."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import msgspec
from msgspec import msgpack

from space.wire.codec import values
from space.wire.codec.conform import Conformer, Leniency, conformer
from space.wire.codec.schema import Kind

Build = Callable[[Any], Any]


@dataclass(frozen=True)
class Form:
    """How one annotation's values go into a row and come out of it. `build` gives back what `write` accepted."""

    kind: Kind
    wire: Any
    """The type to which msgspec decodes the stored value."""
    write: Conformer
    """Converts the user's value to the stored one."""
    build: Build | None = None
    """Converts the decoded value to the user's, if they differ."""
    guard: Any = None
    """A type with which `msgspec.convert` can do the work of `write`, faster."""
    direct: bool = False
    """If msgspec can decode a stored value by the user's own annotation, the result is right."""
    nullable: bool = False
    sequence_depths: tuple[int, ...] = ()
    """How many lists and dicts are around each `Sequence` in it, which is stored as a list but may be a tuple."""
    options: "tuple[Form, ...]" = ()
    """A union's alternatives."""
    members: "tuple[tuple[str, Form], ...]" = ()
    """A class's fields, each with its form."""
    with_hints: Callable[[Any], dict[str, Any]] | None = None
    """For a class whose instances may have hints: gives an instance's fields, and its hints under `HINTS`."""
    needs_write: bool = False
    """For a class: `write` does more than its members' `write` or `guard` would."""

    def reader(self, leniency: Leniency) -> Build:
        """What makes the user's value from plain data. It raises `Misfit`, or what `build` does."""
        conform, read_back = conformer(self.kind, leniency), self.read_back()
        return lambda plain: read_back(conform(plain))

    def read_back(self) -> Build:
        """What makes the user's value from the result of `write`, as a reader would."""
        decode, build = msgpack.Decoder(self.wire, ext_hook=values.ext_hook).decode, self.build or same
        return lambda stored: build(decode(values.encode_packable(stored)))


def same(value: Any) -> Any:
    return value


def untyped_form(depth: int) -> Form:
    return Form(
        Kind("any"), Any, lambda value: values.packable(value, depth, values.exactly), direct=True, nullable=True
    )


def optional(form: Form) -> Form:
    if form.nullable:
        return form
    build, write = form.build, form.write
    return replace(
        form,
        kind=msgspec.structs.replace(form.kind, optional=form.kind.name != "any"),
        wire=Any if form.wire is Any else form.wire | None,
        write=lambda value: None if value is None else write(value),
        build=build and (lambda value: None if value is None else build(value)),
        guard=form.guard and form.guard | None,
        nullable=True,
    )
