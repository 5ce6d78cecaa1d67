"""Types that are stored as their text, such as paths and URLs. They are known by name, so that none is imported."""

import re
from collections.abc import Callable
from datetime import datetime, time
from functools import lru_cache
from typing import Any, NamedTuple


class TextForm(NamedTuple):
    """How the values of one type become text, and come back."""

    parse: Callable[[str], Any]
    format: Callable[[Any], str] = str


_PARSED_BY_CONSTRUCTOR = {
    "pathlib.PurePath", "zoneinfo.ZoneInfo", "fractions.Fraction",
    "ipaddress.IPv4Address", "ipaddress.IPv6Address", "ipaddress.IPv4Network", "ipaddress.IPv6Network",
    "pydantic.IPvAnyAddress", "pydantic.IPvAnyNetwork", "pydantic.IPvAnyInterface",
    "pydantic._BaseUrl", "pydantic._BaseMultiHostUrl", "pydantic_core.Url", "pydantic_core.MultiHostUrl",
}  # fmt: skip
_OTHERS = {
    "datetime.time": TextForm(time.fromisoformat),
    "pydantic.NaiveDatetime": TextForm(datetime.fromisoformat, datetime.isoformat),
    "re.Pattern": TextForm(re.compile, lambda pattern: pattern.pattern),
}


def library_name(cls: type) -> str:
    """As in "pathlib.PurePath", whichever module of its package defines the class."""
    return f"{cls.__module__.partition('.')[0]}.{cls.__name__}"


@lru_cache(maxsize=1024)
def text_form(cls: type) -> TextForm | None:
    if any(library_name(base) in _PARSED_BY_CONSTRUCTOR for base in cls.__mro__):
        return TextForm(cls)
    return _OTHERS.get(library_name(cls))
