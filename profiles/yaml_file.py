"""Reads and edits the YAML files that people also edit, keeping their comments, order and unknown keys."""

import io
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.scalarstring import DoubleQuotedScalarString
from ruamel.yaml.util import load_yaml_guess_indent

from profiles.profile import ProfileError

# Values such as `no` and `12:30` are text in YAML 1.2. Hermes reads YAML 1.1, where they are a boolean and a number.
_TYPED_IN_YAML_1_1 = re.compile(r"(?i:y|n|yes|no|on|off)|[-+]?[\d_]+(:[\d_.]+)+")


def read_text(path: Path) -> str:
    """A file's text. A missing file is empty."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        return ""
    except UnicodeDecodeError:
        raise ProfileError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise ProfileError(f"Cannot read {path}: {error.strerror}.") from None


def parse(text: str, path: Path) -> dict[Any, Any]:
    try:
        data = _yaml().load(text)
    except (YAMLError, ValueError, LookupError, TypeError, RecursionError) as error:
        raise ProfileError(f"{path} is not valid YAML{_where(error)}. Fix it by hand.") from None
    if data is None:
        return CommentedMap()
    if not isinstance(data, dict):
        raise ProfileError(f"{path} must hold `key: value` lines. Fix it by hand.")
    return data


def read(path: Path) -> dict[Any, Any]:
    return parse(read_text(path), path)


@contextmanager
def edit(path: Path) -> Iterator[dict[Any, Any]]:
    """Change a file in place. It is replaced whole, or not at all if the block raises."""
    from filelock import FileLock

    with FileLock(path.with_name(f".{path.name}.lock")):
        text = read_text(path)
        data = parse(text, path)
        yield data
        replace_text(path.resolve(), _dump(data, text))


def scalar(text: str) -> str:
    """Quote a text if some YAML reader would take it for a boolean or a number."""
    return DoubleQuotedScalarString(text) if _TYPED_IN_YAML_1_1.fullmatch(text) else text


def _yaml() -> YAML:
    yaml = YAML()
    yaml.preserve_quotes = True
    yaml.width = 1 << 20
    return yaml


def _where(error: Exception) -> str:
    # ruamel's own message quotes the line, which may hold an API key.
    if not isinstance(error, MarkedYAMLError) or error.problem_mark is None:
        return ""
    problem = re.sub(r" with value .*", "", str(error.problem), flags=re.DOTALL)
    return f" (line {error.problem_mark.line + 1}: {problem})"


def _dump(data: dict[Any, Any], before: str) -> str:
    yaml = _yaml()
    _, sequence, offset = load_yaml_guess_indent(before)
    nested = re.search(r"^[^\s#].*:[ ]*(?:#.*)?\n(?:[ ]*(?:#.*)?\n)*( +)[^\s#-]", before, re.MULTILINE)
    mapping = len(nested[1]) if nested else 2
    yaml.indent(mapping=mapping, sequence=2 if offset is None else sequence, offset=offset or 0)
    yaml.explicit_start = bool(re.search(r"^---", before, re.MULTILINE))
    out = io.StringIO()
    yaml.dump(data, out)
    # ruamel drops comments that belong to no key, such as those above `---`.
    comments = re.findall(r"""^[^"'#\n]*?(?<!\S)(#.*?)\s*$""", before, re.MULTILINE)
    lost = [comment for comment in comments if comment not in out.getvalue()]
    return "".join(f"{line}\n" for line in lost) + out.getvalue()


def replace_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text)


@contextmanager
def replacing(path: Path, encoding: str = "utf-8") -> Iterator[TextIO]:
    """Write a file whole or not at all. A new one is for its owner only."""
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name[:50]}.")
    temporary = Path(name)
    try:
        with os.fdopen(descriptor, "w", encoding=encoding, newline="") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        if path.exists():
            shutil.copymode(path, temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
