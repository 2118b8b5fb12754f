"""JSON columns, which another program may have filled with anything."""

import json
from typing import Any


def to_column(value: Any) -> str | None:
    return None if value is None else json.dumps(value, ensure_ascii=False)


def from_column(text: str | None) -> Any:
    """The parsed value, or the text itself if it is not JSON."""
    try:
        return None if text is None else json.loads(text)
    except (ValueError, TypeError, RecursionError):
        return text
