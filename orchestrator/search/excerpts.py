"""Chooses the passages of a repository that a card most likely concerns, and their tests.

Secrets are masked as a file is read, before it is cut.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import PurePosixPath

from orchestrator.search.code import Kind, Ranking, identifiers_in, saturated, stems_of
from orchestrator.search.outline import definitions, passages
from orchestrator.secrecy.gate import Gate
from orchestrator.store.code_index import IndexedFile
from orchestrator.workspaces.git import printable
from orchestrator.workspaces.tracked import TrackedFiles

# Beside the card's words in a passage: such a word in the name that it defines, and the card naming its class.
_IN_NAME_WEIGHT = _OWNER_WEIGHT = 0.5
# As shares of the best score from words and names: the card quotes one of its lines, or gives that line's number.
_QUOTED_WEIGHT, _POINTED_WEIGHT = 0.3, 0.5
# In identifiers.
_USUAL_LENGTH = 120
# A passage that scores under this share of the best is left out, even if there is room.
_WEAKEST = 0.02
# This many of the best passages have their tests looked for, and are cut down if they do not fit whole.
_LEADING = 3

_TEST_SHARE = 0.12
_MOST_TEST_FILES = 2
_NAMESAKE_WEIGHT, _USES_WEIGHT = 3, 2

_SHORTEST_QUOTE = 20
_LONGEST_LINE = 200
_MOST_FILES_KEPT = 300
# `cart.py", line 12`, `cart.go:12`, `cart.ts(12,3)` and `cart.rs#L12`
_PLACE = re.compile(r'(?<![\w.-])([\w.-]++)(?:", line |:|\(|#L)(\d{1,7})\b')


@dataclass(frozen=True, eq=False)
class Excerpt:
    path: str
    # Numbered lines by their numbers: the passage's own, and those that open the definitions around it.
    lines: dict[int, str]
    heads: dict[int, str]
    # The names that it defines, or that of the definition that it is a part of. `owners` are the names around that.
    names: frozenset[str]
    owners: frozenset[str]
    identifiers: Counter[str]


class Sources:
    """A repository's files as excerpts. A file that many cards concern is read and cut once."""

    def __init__(self, tracked: TrackedFiles, gate: Gate) -> None:
        self.tracked, self.gate = tracked, gate
        self._kept: dict[str, list[Excerpt]] = {}

    def excerpts(self, paths: Sequence[str]) -> list[Excerpt]:
        # The cache is replaced and never changed, so that threads may share it.
        kept = self._kept if len(self._kept) <= _MOST_FILES_KEPT else {}
        new = self.tracked.texts([path for path in paths if path not in kept], self.gate)
        self._kept = kept = kept | {path: list(_cut(path, text or "")) for path, text in new}
        return [excerpt for path in paths for excerpt in kept.get(path, ())]


def _cut(path: str, text: str) -> Iterator[Excerpt]:
    lines = text.split("\n")
    defined = {one.line: one.name for one in definitions(path, text)}

    def numbered(numbers: Iterable[int]) -> dict[int, str]:
        return {
            number + 1: f"{number + 1}: {line[:_LONGEST_LINE]}{' ...' if len(line) > _LONGEST_LINE else ''}"
            for number in numbers
            if (line := lines[number].rstrip())
        }

    for passage in passages(path, text, defined):
        if own := numbered(passage.lines):
            around = [defined[head] for head in passage.heads if head in defined]
            names = frozenset([*around[-1:], *(defined[number] for number in passage.lines if number in defined)])
            words = identifiers_in("\n".join(lines[passage.lines.start : passage.lines.stop]))
            yield Excerpt(path, own, numbered(passage.heads), names, frozenset(around[:-1]), words)


class Selection:
    """The excerpts of `files` for one card, best first. `text` is the card's, and `ranking` was made from it."""

    def __init__(self, sources: Sources, ranking: Ranking, files: Sequence[IndexedFile], text: str) -> None:
        self._sources, self._ranking = sources, ranking
        self.paths = [file.path for file in files]
        read = [file for file in files if file.kind != Kind.UNREAD]
        worth = _worth(sources.excerpts([file.path for file in read]), ranking, text)
        likelihood = {file.path: ranking.scores[file] ** 2 / math.sqrt(place) for place, file in enumerate(read, 1)}
        self._best = _best_first({one: worth[one] * likelihood[one.path] for one in worth})

    @cached_property
    def _tests(self) -> list[Excerpt]:
        """The tests of the best passages, from the test files that match the card or are named after their files."""
        best = self._best[:_LEADING]
        subjects = {_subject(one.path) for one in best}
        scores = {
            file.path: score * (_NAMESAKE_WEIGHT if _subject(file.path) in subjects else 1)
            for file, score in self._ranking.scores.items()
            if file.kind == Kind.TEST
        }
        paths = sorted(scores, key=lambda path: -scores[path])[:_MOST_TEST_FILES]
        names = {name for one in best for name in one.names}
        worth = _worth(self._sources.excerpts(paths), self._ranking, "")
        uses = {one: 1 if names.isdisjoint(one.identifiers) else _USES_WEIGHT for one in worth}
        return _best_first({one: worth[one] * scores[one.path] * uses[one] for one in worth})

    def within(self, characters: int) -> str:
        """Each file's path with its chosen lines, in at most `characters`."""
        page = _Page(self._ranking)
        page.name(self.paths, characters // 4)
        page.add(self._best, int(characters * (1 - _TEST_SHARE)))
        page.add(self._tests, min(characters, page.size + int(characters * _TEST_SHARE)))
        page.add(self._best, characters)
        return page.text


@lru_cache(maxsize=50_000)
def _subject(path: str) -> frozenset[str]:
    """The words of a file's name, which `cart.go` shares with `cart_test.go`."""
    name = PurePosixPath(path).name.partition(".")[0]
    return frozenset(stem for word in re.split(r"[_-]|(?=Tests?$)", name) for stem in stems_of(word)) - {"test", "spec"}


def _best_first(scores: dict[Excerpt, float]) -> list[Excerpt]:
    least = _WEAKEST * max(scores.values(), default=0)
    return sorted((one for one in scores if scores[one] >= least), key=lambda one: -scores[one])


def _worth(excerpts: Sequence[Excerpt], ranking: Ranking, text: str) -> dict[Excerpt, float]:
    """How well each excerpt matches the card. The best match by words and names is worth 1."""
    sought = {
        name: stems
        for name in set().union(*(one.identifiers for one in excerpts))
        if (stems := stems_of(name).intersection(ranking.stems))
    }
    counts = {one: Counter[str]() for one in excerpts}
    for one, found in counts.items():
        for name in sought.keys() & one.identifiers.keys():
            for stem in sought[name]:
                found[stem] += one.identifiers[name]
    worth = {}
    for one, found in counts.items():
        length = one.identifiers.total() / _USUAL_LENGTH
        in_names = {stem for name in one.names for stem in sought.get(name, ())}
        worth[one] = math.fsum(
            [
                *(ranking.stems[stem] * saturated(count, length) for stem, count in found.items()),
                *(_IN_NAME_WEIGHT * ranking.stems[stem] for stem in in_names),
                *(ranking.names.get(name, 0) for name in one.names),
                *(_OWNER_WEIGHT * ranking.names.get(name, 0) for name in one.owners),
            ]
        )
    best = max(worth.values(), default=0) or 1
    quoted = {line for written in text.split("\n") if len(line := _bare(written)) >= _SHORTEST_QUOTE}
    places = defaultdict(set)
    for name, number in _PLACE.findall(text):
        places[name].add(int(number))
    for one in excerpts:
        is_quoted = bool(quoted) and not quoted.isdisjoint(map(_bare, one.lines.values()))
        is_pointed_at = not places[one.path.rpartition("/")[2]].isdisjoint(one.lines)
        worth[one] = worth[one] / best + _QUOTED_WEIGHT * is_quoted + _POINTED_WEIGHT * is_pointed_at
    return worth


def _bare(line: str) -> str:
    """A line of code without what a traceback, a patch or an excerpt puts before it."""
    return line.lstrip(" \t-+>|:0123456789").rstrip()


class _Page:
    """The lines that have been chosen, by file."""

    def __init__(self, ranking: Ranking) -> None:
        self._ranking = ranking
        self._lines: dict[str, dict[int, str]] = {}
        self.size = 0

    @property
    def text(self) -> str:
        # The secrets' gate knows source code in a request by this form: a heading, and then only numbered lines.
        return "\n\n".join(
            "\n".join([_heading(path), *(lines[number] for number in sorted(lines))])
            for path, lines in self._lines.items()
        )

    def name(self, paths: Iterable[str], up_to: int) -> None:
        for path in paths:
            self._put(path, {}, up_to)

    def add(self, excerpts: Iterable[Excerpt], up_to: int) -> None:
        """Add those that fit. One of the best that would take over half of the room is cut down to that."""
        for place, one in enumerate(excerpts):
            lines = one.heads | one.lines
            if place < _LEADING and _size(lines.values()) > up_to // 2:
                lines = self._middle(one, min(up_to // 2, up_to - self.size))
            self._put(one.path, lines, up_to)

    def _put(self, path: str, lines: dict[int, str], up_to: int) -> None:
        shown = self._lines.get(path, {})
        more = _size(line for number, line in lines.items() if number not in shown)
        if (size := self.size + more + (0 if path in self._lines else len(_heading(path)) + 2)) <= up_to:
            self._lines[path], self.size = shown | lines, size

    def _middle(self, excerpt: Excerpt, characters: int) -> dict[int, str]:
        """The excerpt's heads, and the lines around the one that matches the card best."""

        def worth(number: int) -> float:
            stems = {stem for name in identifiers_in(excerpt.lines[number]) for stem in stems_of(name)}
            return math.fsum(self._ranking.stems.get(stem, 0) for stem in stems)

        middle, lines = max(excerpt.lines, key=worth), dict(excerpt.heads)
        for number in sorted(excerpt.lines, key=lambda number: abs(number - middle)):
            if _size((lines | {number: excerpt.lines[number]}).values()) > characters:
                break
            lines[number] = excerpt.lines[number]
        return lines


def _heading(path: str) -> str:
    return f"File {printable(path)}"


def _size(lines: Iterable[str]) -> int:
    return sum(len(line) + 1 for line in lines)
