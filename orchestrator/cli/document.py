"""Reads the document that `triago plan FILE` names."""

import os
from pathlib import Path

from orchestrator.cli.arguments import text_from
from orchestrator.credentials import KEY_FILE_TEXT, SECRET_FILE
from orchestrator.domain.problem import InvalidInput
from orchestrator.operations.planning import DOCUMENT_SUFFIX, looks_like_file
from specifier.card import MAX_TITLE_CHARACTERS
from specifier.document import title_of

_NOT_PLAIN_TEXT = (".pdf", ".doc", ".docx", ".odt", ".rtf", ".pages")


def document_at(idea: str) -> tuple[str, str] | None:
    """The title and the text of the file that an idea names. None if the idea is only words."""
    # Unlike Path's methods, these take any text, such as an idea that is too long to be a file's name.
    name = os.path.expanduser(idea.strip())  # noqa: PTH111
    # A file's own name may end in a space.
    name = idea if os.path.isfile(idea) else name  # noqa: PTH113
    exists, is_folder = os.path.exists(name), os.path.isdir(name)  # noqa: PTH110, PTH112
    is_in_folder = DOCUMENT_SUFFIX.search(name) and os.path.isdir(os.path.dirname(name).rstrip("/"))  # noqa: PTH112, PTH120
    if idea == "-" or not ((exists and not is_folder) or is_in_folder or looks_like_file(idea)):
        return None
    if not exists or is_folder:
        problem = f"{idea} is a folder" if is_folder else f"There is no file {idea}"
        raise InvalidInput(f"{problem}, so nothing was planned. Name a document, or give the idea as a sentence.")
    path = Path(name)
    if secret := _secret_name(path):
        raise InvalidInput(f"{idea} was not read, because '{secret}' is named like a secret.")
    if path.suffix.lower() in _NOT_PLAIN_TEXT:
        raise InvalidInput(f"{idea} is not plain text. Save it as Markdown or as text.")
    if not (text := text_from("document", None, name) or "").strip():
        raise InvalidInput(f"{idea} is empty.")
    if KEY_FILE_TEXT.search(text):
        raise InvalidInput(f"{idea} holds a key or a certificate, so it was not used.")
    title = title_of(text)
    return title if 0 < len(title) <= MAX_TITLE_CHARACTERS else f"Carry out {path.name}", text


def _secret_name(path: Path) -> str | None:
    """The first name like a secret's on the way to a file, through every link. The folder that we are in is exempt."""
    steps = [path]
    while steps[-1].is_symlink():
        steps.append(steps[-1].parent / steps[-1].readlink())
    names = (name for step in [*steps, path.resolve()] for name in Path(os.path.relpath(step)).parts)
    return next(filter(SECRET_FILE.fullmatch, names), None)
