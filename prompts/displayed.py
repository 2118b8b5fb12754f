"""What is left out of an outsider's text because a tracker's page does not show it."""

import re

from prompts.outsiders import without_invisible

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
