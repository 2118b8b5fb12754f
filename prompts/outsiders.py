"""The fence around an outsider's text, and what is left out of that text because a tracker's page does not show it."""

import re
from dataclasses import dataclass
from hashlib import sha256
from itertools import count

from prompts import overrides

FENCE_TAG = re.compile(r"</?outsider-[0-9a-f]{12}(?: [^<>\n]{0,100})?>")
_NOT_IN_A_NAME = re.compile(r"[^\w.@-]+")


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
    digests = (sha256(f"{salt}:{text}".encode(errors="replace")).hexdigest()[:12] for salt in count())
    tag = f"outsider-{next(digest for digest in digests if digest not in text.casefold())}"
    name = _NOT_IN_A_NAME.sub("_", without_invisible(source.name))[:40]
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
_INVISIBLE = re.compile(
    "[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f"
    "\u202a-\u202e\u2060-\u206f\u3164\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffb\U0001bca0-\U0001bca3"
    "\U0001d173-\U0001d17a\U000e0000-\U000e0fff]+"
)
# These shape emoji, and words in scripts such as Persian.
_JOINERS = ("\u200c", "\u200d", "\ufe0f", "\ufe0f\u200d")


def without_invisible(text: str) -> str:
    def kept(run: re.Match[str]) -> str:
        return run[0] if run[0] in _JOINERS and not text[max(0, run.start() - 1) : run.start()].isascii() else ""

    return _INVISIBLE.sub(kept, text)


_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_MAY_HIDE = re.compile(r"<|\][:(\[]|```|~~~|\|")
_QUOTED = r"""(?:"[^"]*+"|'[^']*+')"""
_COMMENT = r"(?P<comment><!--|<\?|<!\[CDATA\[|<![A-Za-z])"
_TAG = r"<(?P<tag>/?[A-Za-z][A-Za-z0-9-]*+)"
# In a block of HTML, a browser decides where a tag ends. In prose, CommonMark's stricter rule does.
_IN_HTML = re.compile(rf"""{_COMMENT}|{_TAG}(?P<attributes>[\s/](?:=\s*+"[^"]*+"?|=\s*+'[^']*+'?|[^>])*+)(?P<end>>)?""")
_ATTRIBUTES = rf"(?P<attributes>(?:\s++[\w:.-]++(?:\s*+=\s*+(?:{_QUOTED}|[^\s\"'<>]++))?)++)\s*/?(?P<end>>)"
_IN_PROSE = re.compile(
    rf"\\[!-/:-@\[-`{{-~]|(?P<ticks>`+)|{_COMMENT}|{_TAG}{_ATTRIBUTES}"
    rf"|(?P<alt>!\[(?:[^\[\]]|\[[^\[\]]*+\])++\])(?=[(\[])"
    rf"|(?P<link>\]\(\s*+[^\s()]*+)\s++(?:{_QUOTED}|\([^()]*+\))\s*\)"
)
_ENDS = {"<!--": "-->", "<?": "?>", "<![CDATA[": "]]>"}
_ADDRESS = re.compile(r"""\s(?:href|src)=(?:"[^"\s]*"|'[^'\s]*')""")
_AFTER_LANGUAGE = re.compile(r"((?:`{3,}|~{3,})[ \t]*[^\s`~]{0,30})[^\r\n]*")
_CELL_END = re.compile(r"(?<!\\)\|")


def as_displayed(markdown: str) -> str:
    """The text without what GitHub's page hides. Code, and all that is displayed, stay as they were typed.

    Hidden are invisible characters, HTML comments, tags' attributes, images' alternative text, links' titles, unused
    link definitions, the words after a code block's language, and the cells beyond a table's last column.
    """
    if not _MAY_HIDE.search(markdown):
        return without_invisible(markdown)
    # markdown-it is slow to import.
    from markdown_it import MarkdownIt

    parser = MarkdownIt("commonmark", {"inline_definitions": True, "maxNesting": 100})
    tokens = parser.enable("table").disable(["inline", "text_join"]).parse(markdown)
    lines, columns, is_in_comment = _LINE.findall(markdown), 0, False
    prose = " ".join(token.content for token in tokens if token.type == "inline")
    used = {" ".join(label.split()).casefold() for label in re.findall(r"\[([^\[\]]+)\]", prose)}
    # Lines that the parser passes over, such as those nested too deeply, are not known to be displayed.
    shown = [line if not line.strip(" \t\r\n>-*+|:=_.)0123456789") else "" for line in lines]
    for token in tokens:
        columns = 0 if token.type == "table_open" else columns + (token.type == "th_open")
        if token.map is None:
            continue
        start, end = token.map
        source = "".join(lines[start:end])
        if token.type in ("paragraph_open", "heading_open"):
            text = _without_hidden(source, _IN_PROSE)[0]
        elif token.type == "tr_open":
            cells = _CELL_END.split(source)
            most = columns + (not cells[0].strip(" \t>")) if columns else len(cells)
            row = "|".join([*cells[:most], "\n"]) if "".join(cells[most:]).strip() else source
            text = "|".join(_without_hidden(cell, _IN_PROSE)[0] for cell in _CELL_END.split(row))
        elif token.type == "html_block":
            text, is_in_comment = _without_hidden("<!--" * is_in_comment + source, _IN_HTML)
        elif token.type == "definition":
            label = " ".join(token.meta["label"].split())
            text = f"[{label}]: {token.meta['url']}\n" if label.casefold() in used else ""
            used.discard(label.casefold())
        elif token.type == "fence":
            text = _AFTER_LANGUAGE.sub(r"\1", source, count=1)
        elif token.type == "code_block":
            text = source
        else:
            continue
        shown[start:end] = ["" if is_in_comment and token.type != "html_block" else text, *[""] * (end - start - 1)]
    return without_invisible("".join(shown))


def _without_hidden(source: str, pattern: re.Pattern[str]) -> tuple[str, bool]:
    """One block's text, and whether it ends inside an HTML comment or tag, which then hides the blocks that follow."""
    pieces, position, unclosed = [], 0, set[str]()
    while found := pattern.search(source, position):
        pieces.append(source[position : found.start()])
        groups, piece, position = found.groupdict(), found[0], found.end()
        if ticks := groups.get("ticks"):
            closing = None if ticks in unclosed else re.compile(f"(?<!`){ticks}(?!`)").search(source, position)
            if closing:
                piece, position = source[found.start() : closing.end()], closing.end()
            else:
                unclosed.add(ticks)
        elif opening := groups["comment"]:
            ending = _ENDS.get(opening, ">")
            if ending not in unclosed and (at := source.find(ending, found.start() + 2)) >= 0:
                piece, position = "", at + len(ending)
            elif pattern is _IN_HTML:
                return "".join(pieces), opening == "<!--"
            else:
                unclosed.add(ending)
        elif groups["tag"] and not groups["end"]:
            return "".join(pieces), True
        elif groups["tag"]:
            piece = f"<{groups['tag']}{''.join(_ADDRESS.findall(groups['attributes']))}>"
        elif groups.get("alt"):
            # The closing bracket is read again, since a title may follow it.
            piece, position = "![image", position - 1
        elif groups.get("link"):
            piece = f"{groups['link']})"
        pieces.append(piece)
    return "".join(pieces) + source[position:], False
