"""How two editions of a document differ in what they ask for."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

from specifier.asides import DEMAND, NUMBER
from specifier.card import Requirement
from specifier.document import Document, read_document
from specifier.markdown import code_blocks
from specifier.requirements import terms

# The number that opens a requirement, as in "FR-12: ", "3.2.1 " or a table's "ID: 7 | ".
_OWN_NUMBER = re.compile(
    rf"^(?:[^:|]*: (?:{NUMBER.pattern}|[\d.]+) \||\[?{NUMBER.pattern}[\].:)]+|\d+(?:\.\d+){{2,}}\.?)\s"
)
_SHARE_OF_A_REWORDING = 0.5
# A requirement is compared only with those that share its rarest words, so that the cost grows with the edit.
_RAREST = 3
_MOST_COMPARED = 30


@dataclass(frozen=True)
class Change:
    """Requirements are given as tasks quote them. A pair is the old quote and the new."""

    added: Sequence[str] = ()
    reworded: Sequence[tuple[str, str]] = ()
    removed: Sequence[str] = ()
    # The same words, under another heading or number.
    moved: Sequence[tuple[str, str]] = ()
    # New or changed code blocks. They hold no requirement, but often the details of one.
    code: Sequence[str] = ()
    # Other new or changed lines, such as a date.
    lines: Sequence[str] = ()
    # The share of the two editions' requirements that have a counterpart in the other, from 0 to 1.
    likeness: float = 0
    # Sentences that came to, or went from, the parts that are passed over, such as a glossary.
    new_asides: Sequence[str] = ()
    dropped_asides: Sequence[str] = ()

    @property
    def asks_for_work(self) -> bool:
        return bool(self.added or self.reworded or self.removed or self.code or self._rules)

    @property
    def _asides(self) -> list[str]:
        return [
            *(f"Now says: {one}" for one in self.new_asides),
            *(f"No longer says: {one}" for one in self.dropped_asides),
        ]

    @property
    def _rules(self) -> list[str]:
        """A "must" may bind the work wherever it stands, so a model has to read its change."""
        return list(filter(DEMAND.search, self._asides))

    @property
    def has_unread_text(self) -> bool:
        """Whether text has changed of which nothing tells if it matters."""
        return bool(self.lines or self._asides)

    def listed(self) -> list[str]:
        return [
            *(f"Added: {one}" for one in self.added),
            *(f"Reworded: {new} (it was: {old})" for old, new in self.reworded),
            *(f"Removed: {one}" for one in self.removed),
            *(f"New or changed code: {' '.join(one.split())[:80]}" for one in self.code),
            *self._asides,
            *(f"Moved or renumbered: {new} (it was: {old})" for old, new in self.moved),
            *(f"Not taken for a requirement: {one}" for one in self.lines),
        ]

    def as_request(self) -> str:
        """The body of a card that asks for the change alone. It is a document too, so its plan is checked for gaps."""
        sections = {
            "Added": self.added,
            "Reworded": [f"{new} (it was: {old})" for old, new in self.reworded],
            "Withdrawn, so take it out if it was built": self.removed,
            "Changed rules": self._rules,
            "Changed code": ["Bring the work in line with these blocks of the document."] if self.code else [],
        }
        others = [*self.lines, *(one for one in self._asides if not DEMAND.search(one))]
        parts = [
            "## Background",
            "The document that the earlier work was planned from has been edited. This card asks only for the change.",
            *(["These lines have changed too:", *(f"> {one}" for one in others)] if others else []),
            *(f"## {name}\n\n" + "\n".join(f"- {one}" for one in items) for name, items in sections.items() if items),
            *self.code,
        ]
        return "\n\n".join(parts)


def compare(old_text: str, new_text: str) -> Change:
    before, after = read_document(old_text), read_document(new_text)
    # To tick an item is to report it done, and not to withdraw it.
    old, new = list(before.requirements), [*after.requirements, *after.ticked]
    _take_pairs(old, new, lambda one: one.quote)
    moved = _take_pairs(old, new, lambda one: _OWN_NUMBER.sub("", one.text).casefold().rstrip("."))
    ticked = set(after.ticked)
    new = [one for one in new if one not in ticked]
    reworded = dict(_rewordings(old, new))
    replaced = set(reworded.values())
    added, removed = [one for one in new if one not in replaced], [one for one in old if one not in reworded]
    old_code = set(code_blocks(old_text))
    code = [one for one in code_blocks(new_text) if one not in old_code]
    new_asides = _asides_only_in(after, before)
    told = terms(" ".join([*(one.quote for one in [*new, *moved.values(), *after.asides]), *code]))
    old_lines = {line.strip() for line in old_text.splitlines()}
    lines = [line for line in map(str.strip, new_text.splitlines()) if line not in old_lines]
    matched = len(before.requirements) - len(removed)
    return Change(
        [one.quote for one in added],
        [(was.quote, now.quote) for was, now in reworded.items()],
        [one.quote for one in removed],
        [(was.quote, now.quote) for was, now in moved.items()],
        code,
        [line for line in lines if not terms(re.sub(r"^\d+[.)]", "", line)) <= told],
        2 * matched / ((2 * matched + len(added) + len(removed)) or 1),
        new_asides,
        _asides_only_in(before, after),
    )


def _asides_only_in(document: Document, other: Document) -> list[str]:
    """One that is a requirement in the other edition is told as added or removed."""
    known = {one.text for one in (*other.asides, *other.requirements)}
    return [one.quote for one in document.asides if one.text not in known]


def _take_pairs(
    old: list[Requirement], new: list[Requirement], key: Callable[[Requirement], Hashable]
) -> dict[Requirement, Requirement]:
    """Take out of both lists the requirements that have the same key, and return each old one with its new one."""
    waiting = defaultdict(list)
    for one in reversed(new):
        waiting[key(one)].append(one)
    pairs = {one: same.pop() for one in old if (same := waiting[key(one)])}
    taken = set(pairs.values())
    old[:], new[:] = [one for one in old if one not in pairs], [one for one in new if one not in taken]
    return pairs


def _rewordings(old: Sequence[Requirement], new: Sequence[Requirement]) -> Iterator[tuple[Requirement, Requirement]]:
    """Each old requirement with the new one that shares most of its words. The closest pairs are made first."""
    words = [terms(one.text) for one in old]
    having = defaultdict(list)
    for index, own in enumerate(words):
        for term in own:
            having[term].append(index)
    scored = []
    for position, own in enumerate(terms(one.text) for one in new):
        rarest = sorted((term for term in own if term in having), key=lambda term: (len(having[term]), term))[:_RAREST]
        for index in {index for term in rarest for index in having[term][:_MOST_COMPARED]}:
            if (share := 2 * len(own & words[index]) / (len(own) + len(words[index]))) > _SHARE_OF_A_REWORDING:
                scored.append((-share, index, position))
    pairs, taken = dict[int, int](), set[int]()
    for _, index, position in sorted(scored):
        if index not in pairs and position not in taken:
            pairs[index] = position
            taken.add(position)
    return ((old[index], new[position]) for index, position in sorted(pairs.items()))
