"""Renders the files in templates/. A missing variable is an error, and values are never interpreted."""

import json
import tomllib
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jinja2 import (
    Environment,
    FileSystemBytecodeCache,
    FileSystemLoader,
    StrictUndefined,
    TemplateError,
    TemplateSyntaxError,
    __version__,
)

from prompts import overrides
from prompts.overrides import HomeFileError

if TYPE_CHECKING:
    from prompts.model import Example


def tagged(text: str, tag: str) -> str:
    """Wrap text in <tag>...</tag>.

    If the text contains the closing tag, the tag gets a suffix, so the text cannot end it.
    """
    folded = text.casefold()
    if f"</{tag}" in folded:
        from hashlib import sha256

        tag = f"{tag}-{sha256(text.encode()).hexdigest()[:8]}"
    return f"<{tag}>\n{text}\n</{tag}>" if "\n" in text else f"<{tag}>{text}</{tag}>"


@lru_cache(maxsize=4)
def _environment(folders: tuple[Path, ...], own_files: object) -> Environment:
    """`own_files` is only part of the cache key, so that a running daemon notices a new or edited template."""
    environment = Environment(
        loader=FileSystemLoader(folders, encoding="utf-8-sig"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["tagged"] = tagged
    return environment


def keep_compiled(folder: Path) -> None:
    """Saves the built-in templates' compiled code for later processes. No agent may be able to write the folder."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Jinja notices a changed template, but not a change of its own version or of the options in this file.
    names = f"{__version__}-{Path(__file__).stat().st_mtime_ns}-%s"
    _environment((overrides.BUILT_IN,), ()).bytecode_cache = FileSystemBytecodeCache(str(folder), names)


def render(template: str, /, **values: object) -> str:
    folders = overrides.search_path()
    own = tuple((str(path), path.stat().st_mtime_ns) for folder in folders[:-1] for path in folder.glob("*"))
    try:
        return _environment(folders if own else folders[-1:], own).get_template(template).render(values).strip()
    except (TemplateError, UnicodeDecodeError, TypeError, RecursionError) as error:
        if not own:
            raise
        location = f"{error.filename}, line {error.lineno}" if isinstance(error, TemplateSyntaxError) else folders[0]
        raise HomeFileError(
            f"Cannot render the prompt {template} with your own templates ({location}): {error}"
        ) from None


def examples(name: str, request_for: Callable[[dict[str, Any]], str]) -> "tuple[Example, ...]":
    """Load worked examples. `request_for` lays out each example's request, so that it looks like the real one."""
    from prompts.model import Example

    path = next(folder / name for folder in overrides.search_path() if (folder / name).exists())
    try:
        cases = tomllib.loads(path.read_text(encoding="utf-8-sig"))["example"]
        return tuple(Example(request_for(case), json.dumps(case["reply"], ensure_ascii=False)) for case in cases)
    except (ValueError, LookupError, TypeError) as error:
        raise HomeFileError(f"Cannot use the examples in {path}: {error!r}") from None
