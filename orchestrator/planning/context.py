"""What the planner is shown of a card's repository: a digest of the whole, and the code that the card concerns.

Secrets are masked here for good, before any text is cut. So a model's reply cannot bring one onto the board.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

from orchestrator.board.board import Board
from orchestrator.domain.landing import Workspace
from orchestrator.domain.problem import WorkspaceError
from orchestrator.domain.task import Task
from orchestrator.home import Home
from orchestrator.search.code import Kind, agent_guides, definitions, rank, text_of, words_in
from orchestrator.secrecy.gate import Gate
from orchestrator.store.store import Store
from orchestrator.workspaces.git import printable
from orchestrator.workspaces.outgoing import gate_for
from orchestrator.workspaces.tracked import TrackedFiles, tracked_at, tracked_for
from specifier.card import Card

_README = re.compile(r"readme(\.(md|rst|txt))?", re.IGNORECASE)
_LICENCE = re.compile(r"((un)?licen[cs]e|copying|notice)(-[a-z]+(-[\d.]+)?)?(\.(md|rst|txt))?", re.IGNORECASE)
# Only the start of a guide is shown, so a long one is still of use.
_LARGEST_GUIDE = 20_000_000
_LEFT_OUT = "\n[the rest is left out]"

_CODE_SHARE = 0.6
_MOST_FILES = 10
# Each file gets this much of the room that is left, so the best files get the most.
_FILE_SHARE = 0.3
_SHORTEST_EXCERPT = 200


class Excerpts:
    """Gives the code that each of many cards concerns. Cards that start from the same commit share what is read."""

    def __init__(self, board: Board) -> None:
        self._board = board
        self._read: dict[tuple[str, str | None], tuple[TrackedFiles, Gate]] = {}

    def of(self, store: Store, task: Task, characters: int) -> str:
        """Numbered lines under their paths, in at most `characters`. Empty if the card has no repository here."""
        with suppress(WorkspaceError):
            if tracked := tracked_for(self._board, store, task):
                if (key := (tracked.origin, tracked.commit)) not in self._read:
                    self._read[key] = tracked, gate_for(self._board, store, tracked.origin if tracked.commit else None)
                tracked, gate = self._read[key]
                return _code(Card(*text_of(store, task)), self._board.home, gate, tracked, characters)[:characters]
        return ""


def with_repository(card: Card, home: Home, gate: Gate, task: Task, base: Workspace | None, characters: int) -> Card:
    """The card with its repository's paths, and about `characters` of the likeliest files' excerpts and of a digest.

    A worktree task is described from its base commit, and a `dir:` workspace from the folder as it is now.
    """
    with suppress(WorkspaceError):
        if (tracked := tracked_at(task, base)) and tracked.entries:
            with suppress(WorkspaceError):
                paths = {printable(path): path in tracked.shown for path in tracked.entries}
                card = replace(
                    card, tracked=paths, code=_code(card, home, gate, tracked, int(characters * _CODE_SHARE))
                )
            if tracked.shown:
                card = replace(card, repository=_digest(gate, tracked, characters - len(card.code)))
    return card


def _digest(gate: Gate, tracked: TrackedFiles, characters: int) -> str:
    """The tracked files, the README, AGENTS.md and CLAUDE.md."""
    names = _top_guides(tracked)
    guides = _guides(tracked, names, gate, characters - characters // (len(names) + 1))
    tree = _tree(list(map(printable, tracked.shown)), characters - sum(map(len, guides)))
    return "\n\n".join([f"Tracked files:\n{tree}", *guides])


def _code(card: Card, home: Home, gate: Gate, tracked: TrackedFiles, room: int) -> str:
    body = "\n".join([card.body, *card.originals, *(comment.body for comment in card.comments)])
    ranking = rank(home, tracked, card.title, body, _MOST_FILES)
    headings = {}
    # A licence has many common words, so it matches most long cards.
    is_about_licence = re.search("licen[cs]|copyright", card.title, re.IGNORECASE)
    files = [file for file in ranking.files if is_about_licence or not _LICENCE.fullmatch(file.path)]
    for file in files:
        if len(heading := f"File {printable(file.path)}") + 2 <= room:
            headings[file.path] = heading
            room -= len(heading) + 2
    # The guides at the top of the repository are in the digest.
    nested = [name for name in agent_guides(tracked, list(headings)[:3]) if "/" in name]
    guides = _guides(tracked, nested, gate, int(room * _FILE_SHARE))
    room -= sum(len(guide) + 2 for guide in guides)
    # The digest has only the start of a long guide, so a card about one still gets its passages.
    in_digest = {name for name in _top_guides(tracked) if name.partition(".")[0].lower() not in card.title.lower()}
    texts = dict(
        tracked.texts([file.path for file in files if file.kind != Kind.UNREAD and file.path not in in_digest], gate)
    )
    blocks = []
    for path, heading in headings.items():
        text, share = texts.get(path), min(room, max(int(room * _FILE_SHARE), 2 * _SHORTEST_EXCERPT))
        lines = excerpt(path, text, ranking.weights, share) if text and share >= _SHORTEST_EXCERPT else ""
        room -= len(lines) + 1
        blocks.append(f"{heading}\n{lines}".rstrip())
    return "\n\n".join([*blocks, *guides])


def _top_guides(tracked: TrackedFiles) -> list[str]:
    return [*filter(_README.fullmatch, tracked.readable), *agent_guides(tracked, [])]


def _guides(tracked: TrackedFiles, names: Iterable[str], gate: Gate, characters: int) -> list[str]:
    """The start of each file, under its name. A short one leaves its room to the others, and a copy is shown once."""
    by_text: dict[str, str] = {}
    for name, text in tracked.texts(list(names), gate, _LARGEST_GUIDE):
        if text and text.strip():
            by_text.setdefault(text.strip(), name)
    shown: dict[str, str] = {}
    for text in sorted(by_text, key=len):
        share = characters // (len(by_text) - len(shown))
        shown[text] = _shortened(f"{printable(by_text[text])}:\n{text}", share)
        characters -= len(shown[text])
    return [shown[text] for text in by_text]


def _tree(files: list[str], characters: int) -> str:
    """List every file if the list fits. Otherwise list folders with counts of their files, as deep as fits."""
    for depth in (99, 4, 3, 2, 1):
        counts = Counter(
            "/".join(parts[:depth]) + ("/" if len(parts) > depth else "") for parts in (f.split("/") for f in files)
        )
        text = "\n".join(f"{name} ({count} files)" if name.endswith("/") else name for name, count in counts.items())
        if len(text) <= characters:
            break
    return _shortened(text, characters)


def _shortened(text: str, characters: int) -> str:
    return text if len(text) <= characters else text[: max(0, characters - len(_LEFT_OUT))] + _LEFT_OUT


_PASSAGE_LINES = 10
_MOST_PASSAGES = 4
_LINE_CHARACTERS = 160
_OUTLINE_SHARE = 0.4


def excerpt(path: str, text: str, weights: Mapping[str, float], characters: int) -> str:
    """Numbered lines of the file, in at most `characters`. `weights` says what each of the card's words counts for."""
    lines = text.split("\n")
    matches = [words_in(line[:_LINE_CHARACTERS]) & weights.keys() for line in lines]
    defining = {one.line for one in definitions(path, text)}
    chosen: dict[int, str] = {}
    used = 0

    def worth(numbers: range) -> float:
        """Each word counts once, and once more if it is in the definition that opens the passage."""
        words = sorted({word for number in numbers for word in matches[number]})
        opening = sorted(matches[numbers[0]]) if numbers[0] in defining else []
        return sum(weights[word] for word in [*words, *opening])

    def take(numbers: list[int], up_to: float) -> None:
        nonlocal used
        for number in numbers:
            if number not in chosen and (line := lines[number].rstrip()):
                cut = line if len(line) <= _LINE_CHARACTERS else f"{line[:_LINE_CHARACTERS]} ..."
                if used + len(numbered := f"{number + 1}: {cut}") + 1 > up_to:
                    return
                chosen[number] = numbered
                used += len(numbered) + 1

    starts = [number for number, words in enumerate(matches) if words] or [0]
    candidates = [range(start, min(start + _PASSAGE_LINES, len(lines))) for start in starts]
    passages: list[range] = []
    for one in sorted(candidates, key=worth, reverse=True):
        if len(passages) < _MOST_PASSAGES and all(abs(one.start - other.start) >= _PASSAGE_LINES for other in passages):
            passages.append(one)
    in_passages = [number for passage in passages for number in (*_enclosing(lines, defining, passage.start), *passage)]
    outline = sorted(defining, key=lambda number: (-worth(range(number, number + 1)), _depth(lines[number]), number))
    take(in_passages, characters * (1 - _OUTLINE_SHARE))
    take(outline, characters)
    take(in_passages, characters)
    return "\n".join(chosen[number] for number in sorted(chosen))


def _enclosing(lines: list[str], defining: set[int], number: int) -> list[int]:
    """The definitions that a line lies in, going by indentation."""
    found, depth = [], _depth(lines[number])
    for earlier in sorted((one for one in defining if one < number), reverse=True):
        if _depth(lines[earlier]) < depth:
            found.append(earlier)
            depth = _depth(lines[earlier])
    return found


def _depth(line: str) -> int:
    return len(line) - len(line.lstrip())
