"""Tells from an error's words why an agent could not work, and when its limit resets."""

import re
from datetime import datetime, timedelta, tzinfo
from enum import StrEnum


class Trouble(StrEnum):
    USAGE_LIMIT = "usage_limit"
    NO_CREDIT = "no_credit"
    NO_LOGIN = "no_login"
    BUDGET = "budget"
    NO_CONVERSATION = "no_conversation"

    @property
    def is_the_accounts(self) -> bool:
        """Whether any other task on the same account would meet it too."""
        return self in (Trouble.USAGE_LIMIT, Trouble.NO_CREDIT, Trouble.NO_LOGIN)


_BY_STATUS = {401: Trouble.NO_LOGIN, 402: Trouble.NO_CREDIT, 429: Trouble.USAGE_LIMIT}
# Credit comes first, because OpenAI reports it with status 429.
_BY_WORDS = {
    Trouble.NO_CREDIT: r"credit balance is too low|insufficient[ _](?:quota|credits?|balance)|credits exhausted"
    r"|out of (?:usage |extra )?(?:credits|usage)|(?:quota exceeded|current quota)\W+(?:please )?check your plan",
    Trouble.USAGE_LIMIT: r"you.ve (?:hit|reached) your [^.]{0,40}limit|too many requests|\brate.limited\b"
    r"|\b(?:usage|rate|hourly|\d-hour|daily|weekly|monthly|spend(?:ing)?)[ _]limit[ _](?:\w+ ){0,2}(?:reached|exceeded)"
    r"|exceed \w+ \w+.s rate limit|(?<!disk )quota (?:exceeded|exhausted)|\b(?:HTTP|status):? 429\b",
    Trouble.NO_LOGIN: r"not (?:logged|signed) in|run /login|(?:log|sign) in again|no \w+ credentials stored"
    r"|(?:invalid|incorrect|missing|no) (?:x-)?api.key|api.key is missing|token (?:has|is) expired",
}
_STATUS = r"\b(?:HTTP|status):? (\d{3})\b"

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_UNIT_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_RESETS = r"\b(?:resets?|try again|retry)\b"
_AMOUNT = r"(\d+(?:\.\d+)?) ?(days?|d|hours?|hrs?|h|minutes?|mins?|m|seconds?|secs?|s)(?![a-z])"
_MOMENT = (
    rf"{_RESETS}(?: at| on)?"
    rf"(?: (?P<weekday>{'|'.join(_WEEKDAYS)})(?:[a-z]*day)?\b,?)?"
    rf"(?: (?P<month>{'|'.join(_MONTHS)})[a-z]* (?P<day>\d\d?)(?:st|nd|rd|th)?,?(?: (?P<year>\d{{4}}),?)?)?"
    r"(?:(?: at)? (?P<hour>\d\d?)(?=:\d\d| ?[ap]m)(?::(?P<minute>\d\d))? ?(?P<half>[ap]m)?)?"
    r"(?: ?\(?(?P<zone>UTC|(?<=\()\w+/[\w/+-]+))?"
)
# A stated time has no seconds, and is read a little after it was written. One that has only just passed is today's.
_JUST_PASSED = timedelta(minutes=10)


def trouble_in_words(text: str) -> Trouble | None:
    return next((trouble for trouble, words in _BY_WORDS.items() if re.search(words, text, re.IGNORECASE)), None)


def trouble_of_error(text: str, status: int | None = None) -> Trouble | None:
    """For an error that is known to come from the model's provider, where an HTTP status alone is enough."""
    stated = re.search(_STATUS, text)
    return trouble_in_words(text) or _BY_STATUS.get(status or (int(stated[1]) if stated else 0))


def reset_time(text: str, now: float) -> int | None:
    """When the text says that a limit ends, in Unix seconds. A time with no zone is this machine's."""
    try:
        if match := re.search(r"resets_at\W+(\d{10})\b", text):
            return int(match[1])
        if match := re.search(rf"{_RESETS} (?:in|after) ((?:{_AMOUNT}(?:,| and)? ?)+)", text, re.IGNORECASE):
            amounts = re.findall(_AMOUNT, match[1].lower())
            return round(now + sum(float(number) * _UNIT_SECONDS[unit[0]] for number, unit in amounts))
        if match := re.search(rf"{_RESETS}\D{{1,5}}(\d{{4}}-\d\d-\d\d[T ][\d:]+\d(?:Z|[+-]\d\d:\d\d)?)", text):
            return int(datetime.fromisoformat(match[1]).timestamp())
        for match in re.finditer(_MOMENT, text, re.IGNORECASE):
            if match["weekday"] or match["month"] or match["hour"]:
                return int(_next_moment(match, now).timestamp())
    except (ValueError, OverflowError, LookupError, OSError):
        pass
    return None


def _next_moment(stated: re.Match[str], now: float) -> datetime:
    present = datetime.fromtimestamp(now, _zone(stated["zone"]))
    hour = int(stated["hour"] or 0)
    if stated["half"]:
        hour = hour % 12 + 12 * (stated["half"].lower() == "pm")
    moment = present.replace(hour=hour, minute=int(stated["minute"] or 0), second=0, microsecond=0)
    if stated["month"]:
        month, day = _MONTHS.index(stated["month"].lower()) + 1, int(stated["day"])
        return moment.replace(year=int(stated["year"] or present.year + (month < present.month)), month=month, day=day)
    if stated["weekday"]:
        moment += timedelta(days=(_WEEKDAYS.index(stated["weekday"].lower()) - present.weekday()) % 7)
    if moment < present - _JUST_PASSED:
        moment += timedelta(days=7 if stated["weekday"] else 1)
    return moment


def _zone(name: str | None) -> tzinfo | None:
    from zoneinfo import ZoneInfo

    return ZoneInfo(name) if name else None
