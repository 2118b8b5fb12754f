"""Recognises the parts of a document that ask for nothing: metadata, background, and work that is not wanted now.

Metadata is known by its form, in any language. A heading is known by its meaning, in English only. For the rest, the
model that plans the document may set a section aside.
"""

import re
from collections.abc import Collection, Iterator, Sequence

from specifier.markdown import Line
from specifier.requirements import is_rule

DEMAND = re.compile(r"\b(must|shall|should|(needs?|has|have) to|(is|are) required|requires|i want)\b", re.IGNORECASE)
# A document's own name for a requirement, such as FR-12.
NUMBER = re.compile(r"\b[A-Z]{1,5}-?\d+(?:\.\d+)*\b")

# A heading means "not now" if it refuses or defers, and names no subject. So "Future payments" is still wanted.
_DEFERS = re.compile(
    r"\b(no[nt]?|nongoals?|anti|out(side)?|wont|beyond|post|after(?= (the )?(mvp|v|launch)\b)|future|later|someday"
    r"|deferred|postponed|exclu(ded|sions)|descoped|rejected|parking lot|parked|icebox"
    r"|(open|unresolved) (questions|issues))\b"
)
_ABOUT_PLANS = """
a an are be being by can deliberately do does doing explicit explicitly for from in intentionally is it of on s that the
this to we were what will yet currently current now initial first next potential possible maybe
scope scoped goal goals objectives requirements feature features work idea ideas plan plans planned item items things
have build building built included covered addressed part considered consideration considerations possibilities
enhancement enhancements improvements extensions expansion directions roadmap vision development additions capabilities
mvp v version versions release releases launch phase phases iteration iterations milestone project product document prd
"""
_NO_SUBJECT = frozenset(_ABOUT_PLANS.split())
# Each must match a whole heading, so that "Risk engine" stays a section of requirements.
_REFERENCE = re.compile(
    r"(table of )?contents|references|(revision|version|document|change) (history|log)|changelog"
    r"|(appendix \w )?(glos+a(r|ir)\w*( of terms)?|terminology|definitions|acronyms|abbreviations)"
)
_BACKGROUND = re.compile(
    r"((project|product|executive) )?(overview|summary|vision)|introduction|background|context|motivation|status"
    r"|problem( statement)?|target (users?|audience)|(user )?personas?|success metrics|risks?|mitigations?"
    r"|competit(ors|ive (landscape|analysis))|alternatives( considered)?|stakeholders|drawbacks|prior art"
    r"|rationale|why( .*)?"
)
_QUALIFIER = re.compile(r"[()\[\]:]|\s[-\u2013\u2014]\s")
_AND = re.compile(r"\band\b|[&/,]", re.IGNORECASE)

_FIELD = re.compile(r"[>*_\s]*([^\W\d_][^:\uff1a|]{0,40}?)[*_]*(?::[*_]*\s+|\uff1a[*_]*\s*)(\S.*)")
_BETWEEN_FIELDS = re.compile(r"\s[|·•/\u2013\u2014]\s|[;,]\s(?=\*\*)|;\s")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    r"\d{4}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2\d{4}|\d{4} ?[年년] ?\d\d? ?[月월]( ?\d\d? ?[日일])?"
    rf"|(\d\d?\.? )?{_MONTH} (\d\d?(st|nd|rd|th)?,? )?\d{{4}}",
    re.IGNORECASE,
)
_VERSION = re.compile(r"v?\d{1,2}(\.\d{1,3}){1,2}|v\d+", re.IGNORECASE)
# A schedule has the dates and versions of a revision history, but its rows are work.
_SCHEDULE = re.compile(r"roadmap|milestone|release|timeline|schedule|plan|deliver", re.IGNORECASE)
_CELL_END = re.compile(r"[|()\[\]]|\s[-\u2013\u2014]\s|:\s")
_ANCHOR = re.compile(r"[\d.\s*]*\[[^\]]*\]\(#[^)]*\)\**")
_BADGES = re.compile(r"(?>\[?!\[[^\]]*\]\((?=[^)]{0,200}(shields\.io|badge))[^)]*\)(\]\([^)]*\))?\s*)+")
_KEY_WORDS = 4
_VALUE_WORDS = 3
_DATED_VALUE_WORDS = 4
_FEWEST_CONTENTS = 3
_FOOT_LINES = 4


def name_of(heading: str) -> str:
    """A heading without its number and punctuation: "7. Non-Goals" is "non goals"."""
    return " ".join(re.findall(r"[^\W\d_]+", re.sub("['\u2019]", "", heading.casefold())))


def is_unwanted(heading: str) -> bool:
    """Whether nothing under a heading is to be done now. "Sync (post-MVP)" is, and "Goals and non-goals" is not."""
    first, *qualifiers = _QUALIFIER.split(heading)
    if _is_all_unwanted(_names(first), is_reference=True) or _defers_all(name_of(first)):
        return True
    return any(_is_all_unwanted(_names(one), is_reference=name_of(first).startswith("appendix")) for one in qualifiers)


def _defers_all(name: str) -> bool:
    """In "Future work and extensions", the first word is about both."""
    return name.startswith("future ") and _defers(name.replace(" and ", " "))


def _is_all_unwanted(names: list[str], *, is_reference: bool) -> bool:
    return bool(names) and all(_defers(name) or (is_reference and _REFERENCE.fullmatch(name)) for name in names)


def is_background(heading: str) -> bool:
    names = _names(heading.partition("(")[0])
    return bool(names) and all(
        _BACKGROUND.fullmatch(name) or _defers(name) or _REFERENCE.fullmatch(name) for name in names
    )


def _names(heading: str) -> list[str]:
    return list(filter(None, map(name_of, _AND.split(heading))))


def _defers(name: str) -> bool:
    rest, found = _DEFERS.subn("", name)
    # "No" and "Post" alone are a column's name or a subject.
    return bool(found) and name not in ("no", "not", "post", "out") and _NO_SUBJECT.issuperset(rest.split())


def field_of(text: str) -> tuple[str, str] | None:
    """The key and the value of a line such as "**Status**: Draft"."""
    match = _FIELD.fullmatch(text)
    return (match[1], match[2]) if match and len(match[1].split()) <= _KEY_WORDS else None


def metadata(
    lines: Sequence[Line], heading: str, headings: Collection[str], *, is_head: bool, is_foot: bool
) -> Iterator[Line]:
    """A section's lines of metadata.

    `headings` holds the names of all the document's headings. `heading` is empty under the title, and the
    head is the first section.
    """
    fields = {line.number: field for line in lines if (field := _field_or_row(line))}
    values = [_bare(value) for _, value in fields.values()]
    is_dated, has_version = (any(map(form.fullmatch, values)) for form in (_DATE, _VERSION))
    is_schedule = bool(_SCHEDULE.search(heading))
    is_only_fields = len(fields) == len(lines) and is_dated and not is_schedule
    is_header = (is_head and not heading) or (is_only_fields and (is_head or has_version))
    items = [line for line in lines if line.kind == "item"]
    entries = {line.number for line in items if _ANCHOR.fullmatch(line.text) or name_of(line.text) in headings}
    if items and all(_ANCHOR.fullmatch(line.text) for line in items if line.indent <= items[0].indent):
        entries = {line.number for line in items}
    foot = [line.number for line in lines[-_FOOT_LINES:] if is_foot and line.kind == "text" and line.number in fields]
    is_signed = not is_schedule and any(_DATE.fullmatch(_bare(fields[number][1])) for number in foot)
    is_contents = len(entries) >= max(_FEWEST_CONTENTS, len(items) * 2 / 3)
    for line in lines:
        key, value = fields.get(line.number, ("", ""))
        # Without a date or a version beside it, "- Database: PostgreSQL" is more likely to be asked for.
        most = _DATED_VALUE_WORDS if is_dated or has_version else _VALUE_WORDS if line.kind == "text" else 0
        if (is_contents and line.number in entries) or _BADGES.fullmatch(line.text):
            yield line
        elif DEMAND.search(line.text) or is_rule(line.text) or NUMBER.match(key):
            continue
        elif (
            ((is_header or (is_signed and line.number in foot)) and key and _length(value) <= most)
            or (line.kind == "text" and _DATE.fullmatch(_bare(line.text)))
            or (line.kind == "item" and not is_schedule and _is_revision(line))
        ):
            yield line


def _field_or_row(line: Line) -> tuple[str, str] | None:
    if not line.source.lstrip().startswith("|"):
        return _telling_field(line.text)
    key, *values = filter(None, map(str.strip, line.source.split("|"))) if line.text else [""]
    return (_bare(key), values[0]) if len(values) == 1 and len(key.split()) <= _KEY_WORDS else None


def _telling_field(text: str) -> tuple[str, str] | None:
    """Of a line with several fields, the one that best tells whether it is metadata: a long one, or else a date."""
    parts = _BETWEEN_FIELDS.split(text)
    if len(fields := list(filter(None, map(field_of, parts)))) < len(parts):
        return field_of(text)
    longest = max(fields, key=lambda one: _length(one[1]))
    dated = (one for one in fields if _DATE.fullmatch(_bare(one[1])))
    return longest if _length(longest[1]) > _DATED_VALUE_WORDS else next(dated, longest)


def _is_revision(line: Line) -> bool:
    """Whether a row opens with a version and a date."""
    cells = list(filter(None, map(_bare, _CELL_END.split(line.source.strip().removeprefix(line.marker)))))[:3]
    return any(map(_DATE.fullmatch, cells)) and any(map(_VERSION.fullmatch, cells))


def _bare(text: str) -> str:
    return text.strip("*_`> ")


def _length(value: str) -> float:
    """In words. Chinese and Japanese have no spaces, and about two characters to a word."""
    return len(value.split()) + len(re.findall("[\u3040-\u30ff\u3400-\u9fff]", value)) / 2
