"""Text to dates and times. A form that can be read in only one way is read; the others ask for an option.

A function raises `ValueError` with the end of a sentence that begins "placed is '01/02/2027', which".
"""

import re
from contextlib import suppress
from datetime import date, datetime, time, tzinfo
from functools import lru_cache

_CLOCK = r"[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:[.,][0-9]+)?)?"
_OFFSET = r"Z|[-+](?:[01][0-9]|2[0-3])(?::?[0-5][0-9])?"
_ANY_CLOCK = rf"(?:(?:T|,? ){_CLOCK}(?: ?(?i:[AP]M))?(?: ?(?:{_OFFSET}|UTC|GMT))?)?"
_MONTH = (
    r"(?i:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?"
    r"|nov(?:ember)?|dec(?:ember)?)\.?"
)
_WEEKDAY = r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun|(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day),? )?"
_DAY = r"[0-9]{1,2}(?:st|nd|rd|th)?"
_YEAR = r"[12][0-9]{3}"

ISO_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
ISO_TIME = rf"{ISO_DATE}[T ]{_CLOCK} ?(?:{_OFFSET})?"
UNAMBIGUOUS = (
    rf"(?:{ISO_DATE}|{_YEAR}/[0-9]{{1,2}}/[0-9]{{1,2}}|{_YEAR}\.[0-9]{{2}}\.[0-9]{{2}}"
    rf"|{_WEEKDAY}(?:{_DAY}[-/ ]{_MONTH}|{_MONTH}[-/ ]{_DAY})(?:[-/]|,? ){_YEAR}){_ANY_CLOCK}"
)
"""Dates whose year has four digits, and comes first unless the month is named."""
_AMBIGUOUS = (
    r"(?:[0-9]{1,2}[-/.][0-9]{1,2}[-/.][0-9]{4}|[0-9]{1,2}/[0-9]{1,2}/[0-9]{2}"
    rf"|[0-9]{{1,2}}[- ]{_MONTH}[- ][0-9]{{2}}){_ANY_CLOCK}"
)
ANY_DATE = f"{ISO_DATE}|{UNAMBIGUOUS}|{_AMBIGUOUS}"
SERIAL = r"(?:3[6-9]|4[0-9]|5[0-4])[0-9]{3}(?:\.[0-9]+)?"
"""How a spreadsheet counts the days from about 2000 to 2050."""
_TOO_FINE = re.compile(r"[.,][0-9]{6,}[1-9]")


def is_too_fine(text: str) -> bool:
    """Whether the text has a time with a part of a microsecond, which a datetime would drop."""
    return ("." in text or "," in text) and _TOO_FINE.search(text) is not None


@lru_cache(maxsize=4096)
def moment(cell: str, formats: tuple[str, ...]) -> date:
    """Parse a cell as a date, or as a datetime that may lack its zone."""
    for form in formats:
        with suppress(ValueError):
            parsed = datetime.strptime(cell, form)
            return parsed if re.search("%[HIcX]", form) else parsed.date()
    # A format such as %Y/%d/%m contradicts the usual reading, so beside formats only ISO 8601 is trusted.
    if re.fullmatch(f"{ISO_DATE}|{ISO_TIME}" if formats else UNAMBIGUOUS, cell):
        from dateutil.parser import parse

        try:
            parsed = parse(cell, yearfirst=cell[:4].isdigit())
        except ValueError as error:
            raise ValueError(f"is not a valid date: {str(error).removesuffix(f': {cell}')}") from None
        return parsed if ":" in cell else parsed.date()
    if formats:
        raise ValueError(f"does not fit --date-format {' or '.join(map(repr, formats))}")
    if re.fullmatch(SERIAL, cell):
        raise ValueError("looks like a spreadsheet's number for a date; format the column as dates, and save it again")
    if fitting := _formats_of(cell):
        raise ValueError(f"is a date whose order varies by country; say how to read it with {' or '.join(fitting)}")
    raise ValueError("is not a date such as 2027-01-02; say how to read it with --date-format, as in '%d/%m/%Y %H:%M'")


def _formats_of(cell: str) -> list[str]:
    clocks = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
    orders = ("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%d/%b/%y")
    fitting = []
    for form in (order.replace("/", mark) + clock for order in orders for mark in "/.- " for clock in clocks):
        with suppress(ValueError):
            datetime.strptime(cell, form)
            fitting.append(f"--date-format '{form}'")
    return fitting


def zoned(when: date, zone: tzinfo | None) -> datetime:
    if not isinstance(when, datetime):
        when = datetime.combine(when, time.min)
    if when.tzinfo is not None:
        return when
    if zone is None:
        raise ValueError("has no time zone; give one with --timezone, such as UTC or Europe/Paris")
    when = when.replace(tzinfo=zone)
    if when.utcoffset() != when.replace(fold=1).utcoffset():
        raise ValueError(f"is skipped or repeated as the clocks change in {zone}; write its offset after it")
    return when
