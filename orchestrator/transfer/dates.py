"""Dates as trackers and spreadsheets spell them. One that could mean two days is never guessed."""

import re
from collections.abc import Iterable
from datetime import datetime

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:n]: number for number, name in enumerate(_MONTHS.split(), 1) for n in (3, 4, len(name))}
_TIME = (
    r"(?:(?:,? +(?:at )?|T)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,]\d+)?)?"
    r"\s*(?P<half>[ap]m)?\s*(?P<zone>Z|UTC|GMT|(?:GMT|UTC)?[+-]\d\d:?\d\d)?(?: \([\w ]+\))?)?"
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_NUMERIC = re.compile(rf"(?P<day>\d\d?)(?P<mark>[./-])(?P<month>\d\d?)(?P=mark){_YEAR}{_TIME}", re.IGNORECASE)
_SPELLINGS = [
    re.compile(date + _TIME, re.IGNORECASE)
    for date in (
        r"(?P<year>\d{4})[./-](?P<month>\d\d?)[./-](?P<day>\d\d?)",
        rf"{_WEEKDAY}(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[ /-](?P<month>[a-z]+)[.,]?[ /-]{_YEAR}",
        rf"{_WEEKDAY}(?P<month>[a-z]+)\.? (?P<day>\d\d?)(?:st|nd|rd|th)?,? {_YEAR}",
        r"(?P<year>(?:19|20)\d\d)(?P<month>\d\d)(?P<day>\d\d)",
    )
]


def is_day_first(values: Iterable[str]) -> bool | None:
    """What a file's dates such as 25/03/2026 show of its order. None if they show neither, or both."""
    pairs = {(int(match["day"]), int(match["month"])) for value in values if (match := _NUMERIC.fullmatch(value))}
    day_first, month_first = (any(pair[place] > 12 for pair in pairs) for place in (0, 1))
    return None if day_first == month_first else day_first


def read_date(text: str, day_first: bool | None = None) -> datetime | None:
    match = next(filter(None, (spelling.fullmatch(text) for spelling in (*_SPELLINGS, _NUMERIC))), None)
    if match is None:
        return None
    day = int(match["day"])
    month = int(match["month"]) if match["month"].isdigit() else _MONTH_NUMBERS.get(match["month"].lower(), 0)
    if match.re is _NUMERIC and match["mark"] != "." and day <= 12 and day != month:
        if month > 12 or day_first is False:
            day, month = month, day
        elif day_first is None:
            return None
    year = int(match["year"])
    if year < 100:
        year += 2000 if year < 70 else 1900
    hour, minute, second = (int(match[part] or 0) for part in ("hour", "minute", "second"))
    if match["half"]:
        hour = hour % 12 + (12 if match["half"].lower() == "pm" else 0)
    zone = match["zone"] and (match["zone"].upper().strip("ZUTCGM") or "Z")
    try:
        return datetime.fromisoformat(f"{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}{zone or ''}")
    except ValueError:
        return None


def spelt(moment: datetime) -> str:
    return moment.isoformat(" ").removesuffix(" 00:00:00")


def seconds(moment: datetime | None) -> int | None:
    """Go's trackers write the year 1 for "never"."""
    return int(moment.timestamp()) if moment and 1970 < moment.year < 9999 else None
