"""Runs a class's validators on an entry that was written by name, and so has never met them.

The validators only accept or refuse the entry. It may be a copy of one that they have converted already, as after
an export and an import, so they are given a spare instance and what they change is thrown away.
"""

import sys
from collections import deque
from collections.abc import Mapping, Set
from contextlib import suppress
from typing import Any

from space.wire.codec.values import fields_of

_POST_INITS = ("__post_init__", "__attrs_post_init__")


def has_checks(cls: type) -> bool:
    validators = any(attribute.validator for attribute in getattr(cls, "__attrs_attrs__", ()))
    return validators or any(hasattr(cls, name) for name in ("__pydantic_validator__", *_POST_INITS))


def run_checks(spare: Any) -> None:
    """Run the validators of every instance in a value, and raise what they raise."""
    if (fields := fields_of(spare)) is not None:
        run_checks(fields)
        # A validator that expects its input in another form, such as text to split, fails so. That is no refusal.
        pydantic_errors = [KeyError] if hasattr(spare, "__pydantic_validator__") else []
        with suppress(AttributeError, TypeError, *pydantic_errors):
            _check_instance(spare, fields)
    elif isinstance(spare, Mapping | list | tuple | Set | deque):
        for item in spare.values() if isinstance(spare, Mapping) else spare:
            run_checks(item)


def _check_instance(spare: Any, fields: dict[str, Any]) -> None:
    if validator := getattr(spare, "__pydantic_validator__", None):
        try:
            given = spare.root if getattr(spare, "__pydantic_root_model__", False) else fields
            validator.validate_python(given, strict=False, by_alias=False, by_name=True)
        except ValueError as refusal:
            # A field such as Base64Bytes accepts only what its serializer gives.
            try:
                dumped = spare.__pydantic_serializer__.to_python(spare, by_alias=False, round_trip=True, warnings=False)
                validator.validate_python(dumped, strict=False, by_alias=False, by_name=True)
            except ValueError:
                raise refusal from None
        return
    if hasattr(spare, "__attrs_attrs__"):
        sys.modules["attr"].validate(spare)
    for name in _POST_INITS:
        if post_init := getattr(spare, name, None):
            post_init()
