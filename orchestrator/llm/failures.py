"""Reads a provider's error: what kind of failure it is, what it says, and how long it asks us to wait."""

import json
import re
import time
from collections.abc import Iterator, Mapping
from email.utils import parsedate_to_datetime
from typing import Any

from orchestrator.llm.endpoint import Endpoint
from orchestrator.llm.transport import FailureKind

_NAMES_THE_FORMAT = re.compile(
    r"response[_ ]?(format|schema|mime)|json[_ ]?(schema|object|mode)"
    r"|output_(config\.)?format|output_config(?!\.effort)|structured[_ ]output",
    re.IGNORECASE,
)
_OUT_OF_CREDIT = re.compile(
    r"insufficient_(quota|balance|credits)|credit[_ ]balance|(usage|spend)_limit_(exceeded|reached)|API usage limits"
    # Gemini suggests a short wait even if the quota is zero, or is used up for the day.
    r'|Quota exceeded for metric: \S+ limit: 0\b|"quotaId":\s*"\w+PerDay',
    re.IGNORECASE,
)
_BAD_KEY = re.compile(r"API_KEY_INVALID|API key not valid|(incorrect|invalid)[_ ]api[_ ]key", re.IGNORECASE)
_TOO_LONG = re.compile(
    r"exceed_context_size_error|context_length_exceeded|maximum context length|prompt is too long", re.IGNORECASE
)
_RETRY_DELAY = re.compile(r'"retryDelay":\s*"(\d+(\.\d+)?)s"')
_QUOTED_CHARACTERS = 600


def kind_of(status: int, body: str) -> FailureKind:
    if status == 402 or (status in (400, 403, 429) and _OUT_OF_CREDIT.search(body)):
        return "billing"
    if status in (401, 403) or (status == 400 and _BAD_KEY.search(body)):
        return "auth"
    if status in (400, 413) and _TOO_LONG.search(body):
        return "too_long"
    if status in (400, 404, 415, 422, 500, 501) and _NAMES_THE_FORMAT.search(error_message(body)):
        return "format_refused"
    if status in (408, 429) or status >= 500:
        return "busy"
    return "no_model" if status == 404 or status < 400 else "error"


def error_message(body: str) -> str:
    """The error message in a response, wherever the provider nests it. Any echo of our request is left out."""

    def words(found: Any) -> Iterator[str]:
        if isinstance(found, dict):
            found = [
                found.get(name) for name in ("error", "message", "detail", "msg", "metadata", "raw", "param", "loc")
            ]
        if isinstance(found, list):
            for item in found:
                yield from words(item)
        elif isinstance(found, str):
            yield found

    try:
        return " | ".join(dict.fromkeys(words(json.loads(body)))) or body
    except (ValueError, RecursionError):
        return body


def retry_after(headers: Mapping[str, str], body: str) -> float:
    """The seconds to wait. Gemini gives them in the body, and the others in a header."""
    delay = _RETRY_DELAY.search(body)
    value = headers.get("retry-after") or (delay[1] if delay else "")
    try:
        if re.fullmatch(r"[\d.]+", value):
            return float(value)
        return parsedate_to_datetime(value).timestamp() - time.time()
    except ValueError:
        return 0


def quoted(endpoint: Endpoint, text: str) -> str:
    """A provider's words as one short line, without the key."""
    text = " ".join(endpoint.redact(text).split()).rstrip(".")
    return text if len(text) <= _QUOTED_CHARACTERS else f"{text[:_QUOTED_CHARACTERS]} [...]"
