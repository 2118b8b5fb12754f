"""The fence around an outsider's text, and the invisible characters that are left out of it."""

import re
from dataclasses import dataclass
from itertools import count

from prompts import overrides

FENCE_TAG = re.compile(r"</?outsider-[0-9a-f]{12}(?: [^<>\n]{0,100})?>")
_NOT_IN_A_NAME = r"[^\w.@-]+"


@dataclass(frozen=True)
class Source:
    """Where marked text came from."""

    # An outsider's login, if it is known.
    name: str = ""
    # Whether an agent or a model wrote it after reading an outsider's text.
    is_derived: bool = False

    @property
    def speaker(self) -> str:
        """Stands where an author's name would, since an outsider may have chosen the name `user`."""
        return "an agent" if self.is_derived else "an outsider"


DERIVED = Source(is_derived=True)


def fenced(text: str, source: Source | None) -> str:
    """The text between tags that name it as an outsider's. Text with no source comes back as it is.

    The tags hold a digest that does not occur in the text, so nothing in the text can close them, or look as if it did.
    """
    if source is None or not (text := without_invisible(text)).strip():
        return text
    from hashlib import sha256

    digests = (sha256(f"{salt}:{text}".encode(errors="replace")).hexdigest()[:12] for salt in count())
    tag = f"outsider-{next(digest for digest in digests if digest not in text.casefold())}"
    name = re.sub(_NOT_IN_A_NAME, "_", without_invisible(source.name))[:40]
    about = " retold" if source.is_derived else f' login="{name}"' if name else ""
    return f"<{tag}{about}>\n{text}\n</{tag}>" if "\n" in text else f"<{tag}{about}>{text}</{tag}>"


def notice_for(text: str) -> str:
    """What a model must be told about the fences in the text. Empty if it has none."""
    if not FENCE_TAG.search(text):
        return ""
    paths = (folder / "outsiders.md" for folder in overrides.search_path())
    return next(path for path in paths if path.exists()).read_text(encoding="utf-8-sig", errors="replace").strip()


def with_notice(text: str) -> str:
    return f"{notice}\n\n{text}" if (notice := notice_for(text)) else text


# Control characters, and Unicode's Default_Ignorable_Code_Point.
_INVISIBLE = (
    "[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f"
    "\u202a-\u202e\u2060-\u206f\u3164\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffb\U0001bca0-\U0001bca3"
    "\U0001d173-\U0001d17a\U000e0000-\U000e0fff]+"
)
# These shape emoji, and words in scripts such as Persian.
_JOINERS = ("\u200c", "\u200d", "\ufe0f", "\ufe0f\u200d")


def without_invisible(text: str) -> str:
    def kept(run: re.Match[str]) -> str:
        return run[0] if run[0] in _JOINERS and not text[max(0, run.start() - 1) : run.start()].isascii() else ""

    return re.sub(_INVISIBLE, kept, text)
