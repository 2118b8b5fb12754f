"""Finds what a card or a requirements document asks for, and checks whether another text covers it.

Texts are compared by their terms, which are the stems of their meaningful words. "Exporting the invoices" and
"export an invoice" have the same terms.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import groupby, pairwise, zip_longest

import snowballstemmer

from specifier.card import NAMES_REQUIREMENTS, Card, Requirement
from specifier.markdown import Line, parse_lines

_ENGLISH_FILLER = """
a about after all also am an and any are as at be been before but by can could d did do does for from had has have he
her his how i if in into is it its just let like ll m me my need of on or our please s she should so some t than that
the their them then there these they this those to up us ve want was we were what when where which who will with would
you your
"""
_FILLER = frozenset(_ENGLISH_FILLER.split())
# Thai, Japanese and Chinese put no spaces between words, so pairs of characters stand in for them.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"(?=([{_UNSPACED}]{{2}}))|([^\W_{_UNSPACED}]+)")

# A short line such as "Out of scope:" works as a heading.
_LABEL = re.compile(r".{1,40}:\**\s*")
_EXCLUDING = re.compile(r"out of scope|non-goals?", re.IGNORECASE)
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\b\w\.\w\.)\s+(?![a-z])|(?<=[。！？])")  # noqa: RUF001
_COLON = re.compile(r":\s|：")  # noqa: RUF001
_COMMA = re.compile(r"(?:[,;]\s+|[，、；])(?![^(]*\))(?:and\s+)?(?:then\s+)?")  # noqa: RUF001
_CLAUSE_END = re.compile(r"[,;:]\s|[，、；：]|\s(?:and|then)\s")  # noqa: RUF001
_RULE = re.compile(
    r"^(?:keep|never|do not|don.t|no|not|only|without|avoid|leave|stay|at (?:most|least))\b(?!-)"
    r"|\b(?:must|may not|should not|shouldn.t|budget|deadline)\b",
    re.IGNORECASE,
)
_BACKGROUND = re.compile(r"(?:the|it|this|there|they|our)\b(?!.*\b(?:should|needs?|wants?|please|to be)\b)[^?]*", re.I)
_ENOUGH = 0.5


def terms(text: str) -> frozenset[str]:
    words = (pair or word for pair, word in _WORD.findall(text.casefold()))
    return frozenset(_stem(word) for word in words if word not in _FILLER)


def share_in(text: str, other: frozenset[str]) -> float:
    """The share of a text's terms that are also in `other`, from 0 to 1."""
    own = terms(text)
    return len(own & other) / len(own) if own else 1


@lru_cache(maxsize=20_000)
def _stem(word: str) -> str:
    # A stemmer keeps state, so threads cannot share one.
    return str(snowballstemmer.stemmer("english").stemWord(word))


def listed(card: Card) -> list[str]:
    """What the card lists: the parts of a title such as "Export: API, button", and the body's list items.

    Ticked items are left out, and so are those under "Out of scope".
    """
    parts = _COMMA.split(_COLON.split(card.title, maxsplit=1)[-1]) if _COLON.search(card.title) else []
    found = [*parts[:-1], *parts[-1].split(" and ", 1)] if len(parts) > 1 else []
    is_excluded = False
    for line in parse_lines(card.body):
        if _is_heading(line):
            is_excluded = bool(_EXCLUDING.search(line.text))
        elif _is_item(line) and not _is_ticked(line) and not is_excluded:
            found.append(line.text)
    return list(dict.fromkeys(text.strip() for text in found if terms(text)))


def statements(text: str) -> list[str]:
    """A text's sentences and unticked list items. Headings and code blocks are left out."""
    found: list[str] = []
    for line in parse_lines(text):
        if line.kind == "code" or _is_heading(line) or _is_ticked(line):
            continue
        found += [line.text] if _is_item(line) else sentences(line.source)
    return list(dict.fromkeys(sentence.strip() for sentence in found if terms(sentence)))


def sentences(paragraph: str) -> list[str]:
    return _SENTENCE_END.split(paragraph)


def _is_heading(line: Line) -> bool:
    return line.kind == "heading" or (line.kind == "text" and bool(_LABEL.fullmatch(line.source)))


def _is_item(line: Line) -> bool:
    # A line that starts with "2026." is the end of a wrapped sentence.
    return 0 < len(line.marker) <= len("999.")


def _is_ticked(line: Line) -> bool:
    # Without a bullet, "[x]" may be part of a pasted log.
    return bool(line.marker) and line.checkbox in ("x", "X")


def clauses(text: str) -> list[str]:
    return [part.strip() for sentence in statements(text) for part in _CLAUSE_END.split(sentence) if terms(part)]


def is_rule(text: str) -> bool:
    """Whether the text is a constraint, such as "Do not change the API". Only English is recognised."""
    return bool(_RULE.search(text))


def is_background(sentence: str) -> bool:
    """Whether the sentence reports something, such as "The page is slow". Only English is recognised."""
    return bool(_BACKGROUND.fullmatch(sentence))


def uncovered(requirements: Iterable[str], texts: Iterable[str]) -> list[str]:
    """The requirements for which no single text has half of their terms. A paraphrase may be reported by mistake."""
    written = [terms(text) for text in texts]
    return [one for one in requirements if all(share_in(one, words) < _ENOUGH for words in written)]


def terms_in_order(text: str) -> tuple[str, ...]:
    return tuple(term for word in re.findall(r"\w+", text) for term in sorted(terms(word)))


def repeats(text: str, sentence: str) -> bool:
    """Whether the text has all of the sentence's terms, in the same order."""
    left = iter(terms_in_order(text))
    return all(term in left for term in terms_in_order(sentence))


def likeness(one: str, other: str) -> int:
    """How many terms two texts share, plus how many pairs of neighbouring terms."""
    pairs = [set(pairwise(terms_in_order(text))) for text in (one, other)]
    return len(terms(one) & terms(other)) + len(pairs[0] & pairs[1])


def labelled_statements(text: str) -> dict[str, str]:
    """Map each statement to how it is quoted: after its heading, without which "Out of scope: PDF" would ask for PDF.

    A heading with no statement under it is a statement itself.
    """
    found: dict[str, str] = {}
    heading, is_used = "", True
    for line in parse_lines(text):
        said = [] if line.kind == "code" else statements(line.source)
        if not said and line.kind in ("heading", "text") and terms(line.text):
            found |= {} if is_used else {heading: heading}
            heading, is_used = line.text.strip("*_: "), False
        for sentence in said:
            found.setdefault(sentence, f"{heading}: {sentence}" if heading else sentence)
            is_used = True
    return found if is_used else found | {heading: heading}


# Each must match a whole heading, so that "Risk engine" and "Future payments" stay sections of requirements.
_EXCLUDED_HEADING = re.compile(
    r"(explicitly )?(out of|not in) scope\b.*|non ?goals?( .*)?|won ?t (have|do)|open (questions|issues)"
    r"|future( (work|scope|ideas|plans|features|enhancements|considerations|improvements|extensions|roadmap))?"
    r"|(table of )?contents|references|glossary|(revision|version|document|change) (history|log)|changelog"
)
_BACKGROUND_HEADING = re.compile(
    r"((project|product|executive) )?(overview|summary|vision)|introduction|background|context|motivation|status"
    r"|problem( statement)?|target (users?|audience)|(user )?personas?|success metrics|risks?( (and )?mitigations?)?"
    r"|competit(ors|ive (landscape|analysis))|alternatives( considered)?|stakeholders"
)
_DEMAND = re.compile(r"\b(must|shall|should|(needs?|has|have) to|(is|are) required|requires|i want)\b", re.IGNORECASE)
# Front matter, comments, and the lines of a lone tag such as Task Master's <PRD>.
_NOT_TEXT = re.compile(r"\A---\n\w+:.*?\n---$|^<!--.*?-->|^</?\w+>[ \t]*$", re.DOTALL | re.MULTILINE)
_UNDERLINE = re.compile(r"={3,}|-{3,}|~{3,}")
_TABLE_RULE = re.compile(r"\|?(\s*:?-+:?\s*\|)+(\s*:?-+:?\s*)?")
# "Required settings:" or "**Checkout**", which introduces what follows it.
_INTRODUCTION = re.compile(r".*[:\uff1a][*_]*|\*\*[^*]+\*\*")
_LABEL_WORDS = 6
_MOST_ON_A_CARD = 12


@dataclass(frozen=True)
class Document:
    requirements: tuple[Requirement, ...] = ()
    # The headings of the sections that were taken for background, or for work that is not wanted.
    passed_over: tuple[str, ...] = ()


@dataclass
class _Section:
    # From the outermost heading to the section's own.
    headings: list[Line]
    lines: list[Line] = field(default_factory=list)


def title_of(text: str) -> str:
    """The heading that the document opens with, if it does."""
    first = next((line for line in _blocks(text) if line.kind != "blank"), None)
    return _plain(first.text) if first and first.kind == "heading" and first.heading_level == 1 else ""


def pasted_document(text: str) -> Document:
    """The text as a document, if a heading calls it one and it asks for more than a card does. Otherwise empty."""
    document = read_document(text) if NAMES_REQUIREMENTS.search(text) else Document()
    return document if len(document.requirements) > _MOST_ON_A_CARD else Document()


def read_document(text: str) -> Document:
    """The reading errs towards too much.

    A line that is wrongly counted costs its reader a glance at a gap, while one that is wrongly passed over would go
    missing unseen.
    """
    sections = _sections(text)
    found: dict[str, Requirement] = {}
    passed_over = []
    for section, following in pairwise([*sections, _Section([])]):
        own = list(_requirements(section, has_subsections=len(following.headings) > len(section.headings)))
        if excluded := next((one for one in section.headings if _EXCLUDED_HEADING.fullmatch(_name(one.text))), None):
            kept, heading = [], excluded.text
        elif section.headings and _BACKGROUND_HEADING.fullmatch(_name(heading := section.headings[-1].text)):
            kept = [one for one in own if _DEMAND.search(one.text)]
        else:
            kept = own
        passed_over += [_plain(heading)] if len(kept) < len(own) else []
        found |= {one.quote: one for one in kept if one.quote not in found}
    return Document(tuple(found.values()), tuple(dict.fromkeys(passed_over)))


def _blocks(text: str) -> list[Line]:
    """The lines, with each wrapped paragraph or list item joined into one, and underlined headings recognised."""
    blocks: list[Line] = []
    header, columns = "", list[str]()
    for line in parse_lines(_NOT_TEXT.sub(lambda match: "\n" * match[0].count("\n"), text)):
        last = blocks[-1] if blocks else replace(line, kind="blank")
        columns = columns if line.text.startswith("|") else []
        if last.kind == "text" and line.kind != "code" and _UNDERLINE.fullmatch(line.text):
            last.kind, last.heading_level = "heading", "=-~".index(line.text[0]) + 1
        elif line.kind == "text" and _TABLE_RULE.fullmatch(line.text):
            # The line above names the columns.
            last.kind, columns = "rule", _cells(header)
        elif line.kind == "text" and line.text.startswith("|"):
            named = zip_longest(columns, _cells(line.text), fillvalue="")
            cells = [f"{_plain(column)}: {cell}" if column else cell for column, cell in named if cell]
            blocks.append(replace(line, kind="item", text=" | ".join(cells)))
        elif line.kind == "text" and _continues(last, line):
            last.text += f" {line.text}"
        else:
            blocks.append(line)
        header = line.text
    return blocks


def _cells(row: str) -> list[str]:
    return [cell.strip() for cell in re.split(r"(?<!\\)\|", row.removeprefix("|"))]


def _continues(last: Line, line: Line) -> bool:
    """Whether a line is the rest of a wrapped sentence. People also write one requirement a line, with no bullets."""
    is_wrapped = not line.text[0].isupper() and line.text[0] not in "*_#>" and not last.text.endswith((":", "**"))
    return last.kind in ("item", "text") and (is_wrapped or (last.kind == "item" and line.indent > last.indent))


def _sections(text: str) -> list[_Section]:
    sections = [_Section([])]
    for line in _blocks(text):
        if line.kind == "heading":
            above = [one for one in sections[-1].headings if one.heading_level < line.heading_level]
            sections.append(_Section([*above, line]))
        elif line.kind in ("item", "text"):
            sections[-1].lines.append(line)
    return sections


def _requirements(section: _Section, *, has_subsections: bool) -> Iterator[Requirement]:
    heading = section.headings[-1] if section.headings else None
    # The document's title is context for nothing, since everything stands under it.
    context = [_plain(heading.text)] if heading and (heading.number > 1 or heading.heading_level > 1) else []
    if heading and not section.lines and not has_subsections:
        yield Requirement(f"L{heading.number}", "", _plain(heading.text))
    label, per_line = "", Counter[int]()
    for kind, group in groupby(section.lines, key=lambda line: line.kind):
        lines = list(group)
        if kind == "item":
            found = [] if _EXCLUDED_HEADING.fullmatch(_name(label)) else list(_items(lines, [*context, label]))
        else:
            introduces = lines[-1] is not section.lines[-1] and _INTRODUCTION.fullmatch(lines[-1].text)
            label = _plain(lines.pop().text) if introduces and _is_label(lines[-1].text) else ""
            found = [(line.number, context, sentence) for line in lines for sentence in sentences(line.text)]
        for number, above, text in found:
            if terms(text):
                per_line[number] += 1
                suffix = f".{per_line[number]}" if per_line[number] > 1 else ""
                yield Requirement(f"L{number}{suffix}", " > ".join(filter(None, above)), _plain(text))


def _items(items: list[Line], context: list[str]) -> Iterator[tuple[int, list[str], str]]:
    """Each open item of a list, with what it stands under. A short item with items under it only names their group."""
    above: list[Line] = []
    for item, following in zip(items, [*items[1:], None], strict=True):
        above = [one for one in above if one.indent < item.indent]
        is_group = following is not None and following.indent > item.indent and _is_label(item.text)
        if not is_group and item.checkbox not in ("x", "X", "-"):
            yield item.number, [*context, *(_plain(one.text) for one in above if _is_label(one.text))], item.text
        above.append(item)


def _is_label(text: str) -> bool:
    return len(text.split()) <= _LABEL_WORDS and not _DEMAND.search(text)


def _plain(text: str) -> str:
    return " ".join(text.replace("**", "").split()).rstrip(":\uff1a")


def _name(heading: str) -> str:
    """A heading without its number, punctuation and brackets: "7. Non-Goals (v1)" is "non goals"."""
    return " ".join(re.findall(r"[^\W\d_]+", heading.partition("(")[0].casefold()))
