"""Renders the files in templates/. A missing variable is an error, and values are never interpreted."""

import json
import tomllib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

if TYPE_CHECKING:
    from prompts.model import Example

_FOLDER = Path(__file__).parent / "templates"


def tagged(text: str, tag: str) -> str:
    """Wrap text, unchanged, in a tag that the text itself cannot close."""
    folded = text.casefold()
    if f"</{tag}" in folded:
        from hashlib import sha256

        tag = f"{tag}-{sha256(text.encode()).hexdigest()[:8]}"
    return f"<{tag}>\n{text}\n</{tag}>" if "\n" in text else f"<{tag}>{text}</{tag}>"


_ENVIRONMENT = Environment(
    loader=FileSystemLoader(_FOLDER), undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)
_ENVIRONMENT.filters["tagged"] = tagged


def render(template: str, /, **values: object) -> str:
    return _ENVIRONMENT.get_template(template).render(values).strip()


@cache
def _example_cases(name: str) -> list[dict[str, Any]]:
    cases: list[dict[str, Any]] = tomllib.loads((_FOLDER / name).read_text(encoding="utf-8"))["example"]
    return cases


def examples(name: str, request_for: Callable[[dict[str, Any]], str]) -> "tuple[Example, ...]":
    """Worked examples whose requests are laid out by the same code as the real one."""
    from prompts.model import Example

    return tuple(
        Example(request_for(case), json.dumps(case["reply"], ensure_ascii=False)) for case in _example_cases(name)
    )
