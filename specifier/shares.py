"""Cuts a long document down to what the planner of one of its parts needs.

Only text that belongs to other parts' requirements is left out. A passage that asks for no work of its own, such as
background, an example or a list of constraints, goes with all the work under the nearest heading that has some.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from prompts.outsiders import fenced
from specifier.card import Card
from specifier.document import read_document

_GAP = "[…]"
# A document up to this length is sent whole, and so is a section up to the second.
_SHORT_DOCUMENT = 20_000
_SHORT_SECTION = 8000
# These bind every part, even if the plan gave them to one task.
_BINDS_ALL = re.compile(
    r"\b(constraints?|non-?functional|nfrs?|cross-cutting|conventions|principles|assumptions|glossary|definitions"
    r"|(general|global|common) (requirements|rules))\b",
    re.IGNORECASE,
)


class _Passage(NamedTuple):
    # The first lines of the passages that it lies in, and its own. The whole document is 0.
    path: tuple[int, ...]
    text: str
    quotes: list[str]
    binds_all: bool
    # Whether it has nothing but its heading and requirements of one line.
    is_plain: bool


def request_for_part(
    whole: Card, offered: Collection[str], quoted: Collection[str], set_aside: Collection[str]
) -> tuple[str, ...]:
    """The request, fenced: first what all its parts are shown alike, then any passages for this part alone.

    The collections hold quotes of requirements: those that the part may take, those that its own body has, and those
    that ask for no work.
    """
    offered, quoted, set_aside = set(offered), set(quoted), set(set_aside)
    passages = list(_passages(whole.body)) if offered and len(whole.body) > _SHORT_DOCUMENT else []
    if not (wanted := {line for one in passages if not offered.isdisjoint(one.quotes) for line in one.path}):
        return (whole.fenced.request,)
    with_work = (one for one in passages if not one.binds_all and not set_aside.issuperset(one.quotes))
    work = Counter(line for one in with_work for line in one.path)
    common, own = set(), set()
    for one in passages:
        scope = next((line for line in reversed(one.path) if work[line]), 0)
        if work[scope] == work[0]:
            common.add(one.path)
        elif scope in wanted and not (one.is_plain and quoted.issuperset(one.quotes)):
            own.add(one.path)
    shared = replace(whole, body=_joined(passages, common)).fenced.request
    return (shared, fenced(_joined(passages, own), whole.body_source)) if own else (shared,)


def _passages(text: str) -> Iterator[_Passage]:
    """Each section. A long one is cut again before each requirement."""
    document, lines = read_document(text), re.split(r"\r\n?|\n", text)
    quotes = defaultdict(list)
    for requirement in document.requirements:
        quotes[requirement.line].append(requirement.quote)
    # A sentence that asks for nothing may share its line with one that does.
    mixed = {one.line for one in document.asides}
    starts = [headings[-1][0] for headings in document.sections]
    for headings, end in zip([(), *document.sections], [*starts, len(lines) + 1], strict=True):
        path = (0, *(line for line, _ in headings))
        binds_all = any(_BINDS_ALL.search(heading) for _, heading in headings)
        span = range(path[-1] or 1, end)
        is_long = sum(len(lines[line - 1]) for line in span) > _SHORT_SECTION
        cuts = [line for line in span if is_long and line in quotes and line != path[-1]]
        for start, stop in zip([path[-1], *cuts], [*cuts, end], strict=True):
            own = {line: lines[line - 1] for line in range(start or 1, stop)}
            rest = ((line, words) for line, words in own.items() if words.strip() and line != path[-1])
            yield _Passage(
                path if start == path[-1] else (*path, start),
                "\n".join(own.values()),
                [quote for line in own for quote in quotes.get(line, ())],
                binds_all,
                all(line in quotes and line not in mixed and not words[0].isspace() for line, words in rest),
            )


def _joined(passages: list[_Passage], shown: Collection[tuple[int, ...]]) -> str:
    runs = groupby((one for one in passages if one.text), key=lambda one: one.path in shown)
    return "\n".join("\n".join(one.text for one in run) if is_shown else _GAP for is_shown, run in runs)
