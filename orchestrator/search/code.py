"""Ranks a repository's files by how likely a card is to concern them. No model is asked."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from enum import StrEnum
from functools import lru_cache
from itertools import islice, zip_longest
from pathlib import PurePosixPath

from orchestrator.board.amending import CHANGE_TITLE
from orchestrator.board.board import Board
from orchestrator.board.details import originals
from orchestrator.domain.problem import WorkspaceError
from orchestrator.domain.records import frozen
from orchestrator.domain.task import Task
from orchestrator.domain.testing import is_test
from orchestrator.home import Home
from orchestrator.search.outline import definitions, is_prose
from orchestrator.store.code_index import CodeIndex, IndexedFile, stemmer, with_index
from orchestrator.store.store import Store
from orchestrator.workspaces.git import printable
from orchestrator.workspaces.tracked import TrackedFiles, tracked_for


class Kind(StrEnum):
    SOURCE = "source"
    TEST = "test"
    PROSE = "prose"
    # Generated, vendored or huge. It is found only if the card names it, and its text is never shown.
    UNREAD = "unread"
    BINARY = "binary"


# The index holds every field's terms together, each behind one of these letters.
_WORD, _DEFINED, _IN_DEFINED, _IN_PATH = "wdnp"
_FIELD_WEIGHTS = {_WORD: 1.0, _DEFINED: 0.5, _IN_DEFINED: 0.3, _IN_PATH: 1.0}
_TITLE_WEIGHT = 3
# What it is worth to be named outright, as a share of the best score from terms.
_NAMED_WEIGHT = 0.6
# Tests and documents repeat a card's words more than the code that has to change does.
_SUPPORTING_WEIGHT = 0.5
# BM25's constants. Length counts against a file less than is usual for prose, because long files change more often.
_K1, _B = 1.2, 0.4
# A plain word such as `model` is also a defined name by chance. `Model.save()` is one on purpose.
_AS_CODE_WEIGHT = 3

_WAIT_SECONDS, _HURRIED_WAIT_SECONDS = 120, 1
_MOST_READ_IN_A_HURRY = 1000
_MOST_IN_BRIEF = 10
_AGENT_GUIDES = ("agents.md", "claude.md")

_CARD_CHARACTERS = 50_000
_LONGEST_NAME = 60
_MINIFIED_LINE = 500

_IDENTIFIER = re.compile(r"[^\W\d]\w+")
_UNSPACED = r"\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
# The words of an identifier. Scripts without spaces are cut into overlapping pairs of characters.
_PART = re.compile(rf"(?=([{_UNSPACED}]{{2}}))|([A-Z]{{2,}}(?![a-z])|[A-Z]?[^\W\dA-Z_{_UNSPACED}]+)")
_AS_CODE = re.compile(r"\b((?<=[.`])\w+|\w++(?=\(|\.\w)|(?=\w*?(_|[a-z][A-Z]))\w+)")
_REFERENCE = re.compile(r"(?<![\w@+-])[\w@+-]++(?:(?:[./\\]|::)[\w@+-]++)+")
_SEPARATOR = re.compile(r"[./\\]|::")
_PACKAGE_FILES = ("__init__", "index", "mod")
_STOP_WORDS = frozenset(
    re.findall(
        r"\w+",
        """a about also am an and any are as at be because been but by can could did do does for from had has have how
        if in into is it its just like me my no not of on one or our should so some such than that the their them
        then there these they think this to us was we were what when where which while who why will with would
        you your""",
    )
)

_FOREIGN_PATH = re.compile(
    r"(^|/)(node_modules|bower_components|site-packages|_?vendor(ed)?|third[_-]?party|Pods|dist|__snapshots__)/"
    r"|([.-]min\.(js|css)|\.(map|lock|po|pot|svg|snap|pb\.(go|cc|h))|_pb2(_grpc)?\.pyi?|-lock\.(json|yaml)|(^|/)go\.sum)$"
)
_GENERATED_HEADER = re.compile(r"@generated|generated\b.{0,120}?do not (edit|modify)", re.IGNORECASE | re.DOTALL)
_BENCHMARK_PATH = re.compile(r"(^|/)benchmarks/")
_TITLE_ASKS_FOR = {
    Kind.TEST: re.compile(r"\b(tests?|flaky|coverage|benchmarks?)\b", re.IGNORECASE),
    Kind.PROSE: re.compile(r"\b(docs?|document(ation)?|readme|changelog|guide|tutorial|typo)\b", re.IGNORECASE),
}


@frozen
class Ranking:
    # Every file that matches at all, best first.
    scores: Mapping[IndexedFile, float]
    # What each of the card's stems counts for in a text, and each of its names in a definition. Rare ones count more.
    stems: Mapping[str, float]
    names: Mapping[str, float]
    limit: int

    @property
    def files(self) -> list[IndexedFile]:
        return list(islice(self.scores, self.limit))


def relevant_files(board: Board, store: Store, task: Task, limit: int = 10) -> list[str]:
    """The paths that the card most likely concerns, best first. Empty if it has no repository on this host."""
    with suppress(WorkspaceError):
        if tracked := tracked_for(board, store, task):
            return [printable(file.path) for file in rank(board.home, tracked, *text_of(store, task), limit).files]
    return []


def starting_points(board: Board, store: Store, task: Task, *, hurried: bool) -> tuple[list[str], list[str]]:
    """For a brief: the files that stand out for the task or its root, and the guides that apply to them."""
    with suppress(WorkspaceError):
        if tracked := tracked_for(board, store, task):
            texts = [text_of(store, card) for card in filter(None, [task, store.parts.root(task.id)])]
            # Triago's own title for a requested change says nothing about the code.
            rankings = [
                rank(board.home, tracked, title.replace(CHANGE_TITLE, ""), body, _MOST_IN_BRIEF, hurried=hurried)
                for title, body in texts
            ]
            standing_out = [_standing_out(ranking, len(tracked.readable)) for ranking in rankings]
            in_turn = dict.fromkeys(file.path for files in zip_longest(*standing_out) for file in files if file)
            # A list of most of a small repository's files would point nowhere.
            paths = list(in_turn)[: min(_MOST_IN_BRIEF, max(2, len(tracked.readable) // 3))]
            return list(map(printable, paths)), list(map(printable, agent_guides(tracked, paths)))
    return [], []


def _standing_out(ranking: Ranking, file_count: int) -> list[IndexedFile]:
    """The files that score at least a third as much as the best, and twice as much as the median file."""
    scores = [*ranking.scores.values(), *[0.0] * (file_count - len(ranking.scores))]
    return [file for file in ranking.files if ranking.scores[file] >= max(scores[0] / 3, 2 * scores[file_count // 2])]


def rank(home: Home, tracked: TrackedFiles, title: str, body: str, limit: int, *, hurried: bool = False) -> Ranking:
    """Bring the index up to date with `tracked`, and rank its files. This may raise WorkspaceError.

    A `hurried` caller gets no files if it would have to wait for a large repository to be indexed.
    """

    def search(index: CodeIndex) -> Ranking:
        files = _updated(index, tracked, _MOST_READ_IN_A_HURRY if hurried else math.inf)
        return _ranked(index, files, title, body[:_CARD_CHARACTERS], limit)

    if not tracked.readable:
        return Ranking({}, {}, {}, limit)
    wait = _HURRIED_WAIT_SECONDS if hurried else _WAIT_SECONDS
    return with_index(home.state_folder / "code-index", tracked.origin, search, wait_seconds=wait)


def agent_guides(tracked: TrackedFiles, paths: Iterable[str]) -> list[str]:
    """Each AGENTS.md and CLAUDE.md at the top of the repository, or in a folder above one of `paths`."""
    folders = {PurePosixPath(), *(folder for path in paths for folder in PurePosixPath(path).parents)}
    guides = (path for path in tracked.readable if path.rpartition("/")[2].lower() in _AGENT_GUIDES)
    return [path for path in guides if PurePosixPath(path).parent in folders]


def identifiers_in(text: str) -> Counter[str]:
    return Counter(_IDENTIFIER.findall(text))


@lru_cache(maxsize=200_000)
def stems_of(identifier: str) -> frozenset[str]:
    return frozenset(map(stemmer(), _words_of(identifier)))


def text_of(store: Store, task: Task) -> tuple[str, str]:
    comments = (comment.body for comment in store.comments.without_notes(task.id))
    return task.title, "\n".join([task.body or "", *map(str, originals(store, task)), *comments])


def _words_of(identifier: str) -> list[str]:
    """`parseHTTPDate` gives parse, http, date and parsehttpdate. So does `parse_http_date`."""
    parts = [(pair or word).lower() for pair, word in _PART.findall(identifier)]
    words = dict.fromkeys([*parts, _whole(identifier)])
    return [word for word in words if 1 < len(word) <= _LONGEST_NAME and word not in _STOP_WORDS]


def _whole(identifier: str) -> str:
    return identifier.replace("_", "").lower()


def _file_terms(path: str, text: str) -> tuple[dict[str, int], int]:
    """A file's terms with their counts, and its length in words."""
    identifiers = identifiers_in(text)
    names = Counter(name for one in definitions(path, text) for name in _IDENTIFIER.findall(one.name))
    folder, _, file = printable(path).rpartition("/")
    in_path = Counter(_IDENTIFIER.findall(folder) + 2 * _IDENTIFIER.findall(file.rpartition(".")[0] or file))
    terms = _stemmed(_WORD, identifiers) | _stemmed(_IN_DEFINED, names) | _stemmed(_IN_PATH, in_path)
    return terms | {_DEFINED + name: 1 for name in names if len(name) <= _LONGEST_NAME}, identifiers.total()


def _card_terms(title: str, body: str) -> dict[str, float]:
    """Each term to look for, with its weight. A term that the body repeats counts for more, up to a point."""
    weights: dict[str, float] = defaultdict(float)
    for text, weight in ((title, _TITLE_WEIGHT), (body, 1)):
        identifiers = identifiers_in(text)
        terms = {_DEFINED + name: count for name, count in identifiers.items() if name not in _STOP_WORDS}
        for field in (_WORD, _IN_DEFINED, _IN_PATH):
            terms |= _stemmed(field, identifiers)
        for term, count in terms.items():
            weights[term] += weight * saturated(count)
    as_code = {_DEFINED + match[0] for match in _AS_CODE.finditer(f"{title}\n{body}")}
    return {term: weight * (_AS_CODE_WEIGHT if term in as_code else 1) for term, weight in weights.items()}


def _stemmed(field: str, identifiers: Mapping[str, int]) -> dict[str, int]:
    counts: dict[str, int] = defaultdict(int)
    for identifier, count in identifiers.items():
        for stem in stems_of(identifier):
            counts[stem] += count
    return {field + stem: count for stem, count in counts.items()}


def _ranked(index: CodeIndex, indexed: list[IndexedFile], title: str, body: str, limit: int) -> Ranking:
    files = {file.id: file for file in indexed if file.kind != Kind.BINARY}
    lengths = {file.id: file.length for file in files.values() if file.kind != Kind.UNREAD}
    usual_length = sum(lengths.values()) / (len(lengths) or 1) or 1
    scores: dict[int, float] = defaultdict(float)
    worth = {}
    for term, weight in sorted(_card_terms(title, body).items()):
        counts = [(file, count) for file, count in index.counts(term) if file in lengths]
        rarity = math.log(1 + (len(lengths) - len(counts) + 0.5) / (len(counts) + 0.5))
        worth[term] = _FIELD_WEIGHTS[term[0]] * weight * rarity
        is_scaled = term[0] in (_WORD, _IN_DEFINED)
        for file, count in counts:
            scores[file] += worth[term] * saturated(count, lengths[file] / usual_length if is_scaled else 1)
    for kind, asks in _TITLE_ASKS_FOR.items():
        for file in () if asks.search(title) else scores:
            scores[file] *= _SUPPORTING_WEIGHT if files[file].kind == kind else 1
    best = max(scores.values(), default=1)
    for file, certainty in _named(f"{title}\n{body}", files.values()).items():
        # An unread file has no terms, so its name is all the evidence that there is.
        scores[file] += (_NAMED_WEIGHT + (files[file].kind == Kind.UNREAD)) * best * certainty
    ranked = sorted(scores, key=lambda file: (-scores[file], files[file].path))
    stems, names = ({term[1:]: worth[term] for term in worth if term[0] == field} for field in (_WORD, _DEFINED))
    return Ranking({files[file]: scores[file] for file in ranked}, stems, names, limit)


def saturated(count: int, relative_length: float = 1) -> float:
    return count * (_K1 + 1) / (count + _K1 * (1 - _B + _B * relative_length))


def _updated(index: CodeIndex, tracked: TrackedFiles, most_read: float) -> list[IndexedFile]:
    """The index's record of each readable file, or of none if more than `most_read` are new to it."""
    versions = tracked.readable
    files = index.files(versions)
    if new := [path for path in versions if path not in files]:
        own = [path for path in new if not _FOREIGN_PATH.search(path)]
        if len(own) > most_read:
            return []
        marked = tracked.marked_foreign(own)
        for path, text in tracked.texts([path for path in own if path not in marked]):
            kind = _kind(path, text)
            found, length = _file_terms(path, text) if text is not None and kind != Kind.UNREAD else ({}, 0)
            files[path] = index.add(path, versions[path], kind, length, found)
        files |= {path: index.add(path, versions[path], Kind.UNREAD, 0, {}) for path in new if path not in files}
        index.finish_adding(files.values())
    return list(files.values())


def _kind(path: str, text: str | None) -> Kind:
    if text is None:
        return Kind.BINARY
    if _GENERATED_HEADER.search(text[:500]):
        return Kind.UNREAD
    if is_prose(path):
        return Kind.PROSE
    if len(text) > _MINIFIED_LINE * (text.count("\n") + 2):
        return Kind.UNREAD
    return Kind.TEST if is_test(path) or _BENCHMARK_PATH.search(path) else Kind.SOURCE


def _named(text: str, files: Iterable[IndexedFile]) -> dict[int, float]:
    """The files that a text names, each with a certainty of up to 1. A name that fits several is shared among them."""
    by_last_part: dict[str, list[tuple[int, list[str]]]] = defaultdict(list)
    for file in files:
        for parts in _spellings(file.path):
            by_last_part[parts[-1]].append((file.id, parts))
    certainties: dict[int, float] = {}
    for reference in set(_REFERENCE.findall(text)):
        parts = _SEPARATOR.split(reference)
        # A module may be followed by a name inside it, so the match may end anywhere. The last that matches is taken.
        for end in range(len(parts), 1, -1):
            shared = [
                (_shared_end(parts, end, own), file)
                for file, own in by_last_part.get(parts[end - 1], ())
                if own[-2:-1] == [parts[end - 2]]
            ]
            if shared:
                longest = max(shared)[0]
                fitting = {file for length, file in shared if length == longest}
                certainties |= {one: max(certainties.get(one, 0), 1 / len(fitting)) for one in fitting}
                break
    # A long traceback names many files, and says less about each.
    dilution = math.sqrt(max(1, sum(certainties.values())))
    return {file: certainty / dilution for file, certainty in certainties.items()}


@lru_cache(maxsize=100_000)
def _spellings(path: str) -> list[list[str]]:
    """The parts of a file's name as a path, as a module, and as the package that it stands for."""
    parts = _SEPARATOR.split(path)
    if len(parts) > 2 and "." in path.rpartition("/")[2]:
        return [parts, parts[:-2] if parts[-2] in _PACKAGE_FILES else parts[:-1]]
    return [parts]


def _shared_end(parts: list[str], end: int, own: list[str]) -> int:
    most = min(end, len(own))
    return next((count for count in range(most) if parts[end - 1 - count] != own[-1 - count]), most)
