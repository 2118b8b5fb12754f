"""Reads the dates in an imported file, with dateutil.

Left to itself, dateutil guesses. It completes "March 2026" with today's day, and reads "March 10-12" as a day in 2012.
So it is given only text that has the outline of one whole date, and it is told whether the day or the month is first.
"""

import re
from collections.abc import Iterable
from datetime import datetime, timedelta, timezone
from functools import lru_cache
from unicodedata import normalize

from dateutil import parser

_LONGEST_DATE = 100
_TIME = r"(?:(?:,? +(?:at )?|T)\d\d?:\d\d[\d:.,]*[a-z.\s]*(?:[+-]\d\d:?\d\d)?)?"
# 01/02/2026 or 01.02.26: either of the first two numbers may be the day.
_DAY_AND_MONTH = re.compile(rf"(\d\d?)([./-])(\d\d?)\2(?:\d{{4}}|\d\d){_TIME}", re.IGNORECASE)
_UNAMBIGUOUS = re.compile(
    r"(?:\d{4}[./-]\d\d?[./-]\d\d?"  # 2026-03-25
    r"|(?:19|20)\d{6}"  # 20260325
    r"|\D*\d\d?\D+\d{4}"  # 25 March 2026
    r"|\D*\d\d?(?!\s*(?:[-/]|and)\s*\d)\D+\d\d"  # 25-Mar-26, but not March 10-12
    rf"){_TIME}",
    re.IGNORECASE,
)
_ISO = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)?", re.ASCII)
# JavaScript writes "Wed Mar 04 2026 14:30:00 GMT+0100 (Central European Time)". The weekday and the zone's names add
# nothing, and dateutil would take GMT+0100 for an hour behind GMT.
_REDUNDANT_NAMES = re.compile(
    r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? |(?:GMT|UTC)(?=[+-])|(?<=[\dZCT]) \([\w ]+\)$", re.IGNORECASE
)
# dateutil knows only English months. These are the French, German and Spanish ones, as Jira abbreviates them or whole.
_MONTHS = {
    "Jan": "janv janvier januar ene enero",
    "Feb": "févr février februar febrero",
    "Mar": "mars mär mrz märz marzo",
    "Apr": "avr avril abr abril",
    "May": "mai mayo",
    "Jun": "juin juni junio",
    "Jul": "juil juillet juli julio",
    "Aug": "août ago agosto",
    "Sep": "sept septembre septiembre",
    "Oct": "octobre okt oktober octubre",
    "Nov": "novembre noviembre",
    "Dec": "déc décembre dez dezember dic diciembre",
}
_IN_ENGLISH = {name: month for month, names in _MONTHS.items() for name in [month.lower(), *names.split()]}
_WORD = re.compile(r"([^\W\d_]{3,})\.?")
# dateutil fills a missing year, month or day from its default. These two differ in all three.
_DEFAULT, _OTHER_DEFAULT = datetime(4, 1, 1), datetime(8, 3, 15)


def is_day_first(values: Iterable[str]) -> bool | None:
    """Whether a file puts the day first, as 25/03/2026 shows. None if its dates show neither order, or both."""
    matches = (_DAY_AND_MONTH.fullmatch(_REDUNDANT_NAMES.sub("", value)) for value in values)
    pairs = {(int(match[1]), int(match[3])) for match in matches if match}
    day_first, month_first = (any(pair[index] > 12 for pair in pairs) for index in (0, 1))
    return None if day_first == month_first else day_first


def read_date(text: str, day_first: bool | None = None) -> datetime | None:
    """None unless the text is clearly one date. 01/02/2026 is read only if `day_first` gives the order."""
    if len(text) > _LONGEST_DATE:
        return None
    text = _REDUNDANT_NAMES.sub("", text)
    text = _WORD.sub(lambda word: _IN_ENGLISH.get(word[1].lower(), word[0]), normalize("NFC", text))
    match = _DAY_AND_MONTH.fullmatch(text)
    if match is None:
        return _parse(text, False) if _UNAMBIGUOUS.fullmatch(text) else None
    first, second = int(match[1]), int(match[3])
    # Countries that write dates with dots put the day first.
    if match[2] == ".":
        day_first = True
    if day_first is None and first != second and max(first, second) <= 12:
        return None
    moment = _parse(text, bool(day_first))
    # dateutil would take the 45 of 45/01/02 for the year.
    return moment if moment and {moment.day, moment.month} == {first, second} else None


def format_date(moment: datetime) -> str:
    return moment.isoformat(" ").removesuffix(" 00:00:00")


def timestamp(moment: datetime | None) -> int | None:
    """Seconds since 1970. None for a placeholder, such as the year 1 that trackers written in Go use for "never"."""
    return int(moment.timestamp()) if moment and 1970 < moment.year < 9999 else None


@lru_cache(maxsize=4096)
def _parse(text: str, day_first: bool) -> datetime | None:
    def parse_with(default: datetime) -> datetime:
        # dateutil knows the names of zones only in capitals.
        return parser.parse(text.upper(), default=default, dayfirst=day_first, tzinfos=_fixed_offset)

    try:
        if _ISO.fullmatch(text):
            # Most trackers write this form, and the standard library reads it many times faster.
            return datetime.fromisoformat(text).replace(microsecond=0)
        moment = parse_with(_DEFAULT)
        # With a weekday in the text, a missing day becomes the first such weekday of the month.
        may_be_filled_in = moment.year == _DEFAULT.year or moment.month == _DEFAULT.month or moment.day <= 7
        if may_be_filled_in and moment != parse_with(_OTHER_DEFAULT):
            return None
    except (ValueError, OverflowError):
        return None
    return moment.replace(microsecond=0)


def _fixed_offset(name: str | None, offset: int | None) -> timezone | None:
    if name and offset != 0:
        raise ValueError(f"{name} does not name one time zone everywhere")
    return None if offset is None else timezone(timedelta(seconds=offset))
