"""What a model is shown of a card's repository: the code that the card concerns, and a digest of the whole.

Secrets are masked here for good, before any text is cut. So a model's reply cannot bring one onto the board.
"""

import re
import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from orchestrator.board.board import Board
from orchestrator.domain.problem import WorkspaceError
from orchestrator.domain.task import Task
from orchestrator.home import Home
from orchestrator.search.code import agent_guides, rank, text_of
from orchestrator.search.excerpts import Selection, Sources
from orchestrator.secrecy.gate import Gate
from orchestrator.store.store import Store
from orchestrator.workspaces.git import printable
from orchestrator.workspaces.outgoing import gate_for
from orchestrator.workspaces.tracked import TrackedFiles, tracked_for
from prompts.model import Model, room_for_context
from specifier.card import Card

# Sizes in characters. The card and its context share the first, which keeps a whole request within 36,000.
_WITH_CARD = 29_000
# The context of a long card, and of a model that cannot hold more.
_LESS = 12_000
_DIGEST, _DIGEST_SHARE = 4500, 0.4
_NESTED_GUIDES_SHARE = 0.1
# Where the search found code, these say little more.
_README_BESIDE_CODE, _FOLDERS_BESIDE_CODE = 1500, 1000
_MOST_FILES = 10
# With little room, only the best files would be shown anyway.
_FEWEST_FILES, _ROOM_FOR_A_FILE = 4, 700
_MOST_FOLDERS, _SHORTEST_LIST = 5, 40

_README = re.compile(r"readme(\.(md|rst|txt))?", re.IGNORECASE)
_LICENCE = re.compile(r"((un)?licen[cs]e|copying|notice)(-[a-z]+(-[\d.]+)?)?(\.(md|rst|txt))?", re.IGNORECASE)
# Only the start of a guide is shown, so a long one is still of use.
_LARGEST_GUIDE = 20_000_000
_LEFT_OUT = "\n[the rest is left out]"


class Excerpts:
    """Gives the code that each of many cards concerns. Cards that start from the same commit share what is read."""

    def __init__(self, board: Board) -> None:
        self._board = board
        self._sources: dict[tuple[str, str | None], Sources] = {}

    def of(self, store: Store, task: Task, characters: int) -> str:
        """Numbered lines under their paths, in at most `characters`. Empty if the card has no repository here."""
        with suppress(WorkspaceError):
            if tracked := tracked_for(self._board, store, task):
                if (key := (tracked.origin, tracked.commit)) not in self._sources:
                    gate = gate_for(self._board, store, tracked.origin if tracked.commit else None)
                    self._sources[key] = Sources(tracked, gate)
                selection = _selection(self._board.home, self._sources[key], *text_of(store, task), characters)
                return selection.within(characters)
        return ""


def with_repository(card: Card, model: Model, home: Home, gate: Gate, tracked: TrackedFiles | None) -> Card:
    """The card with its repository's paths, the code that it most likely concerns, and a digest."""
    room = room_for_context(model, max(_LESS, _WITH_CARD - len(card.all_words)))
    less, for_digest = min(room, _LESS), min(_DIGEST, int(room * _DIGEST_SHARE))
    found: list[str] = []
    with suppress(WorkspaceError):
        if tracked and tracked.entries:
            with suppress(WorkspaceError):
                card = replace(card, tracked={printable(path): path in tracked.shown for path in tracked.entries})
                body = "\n".join([card.body, *card.originals, *(comment.body for comment in card.comments)])
                selection = _selection(home, Sources(tracked, gate), card.title, body, room)
                found = selection.paths
                code, less_code = (_code(selection, tracked, gate, one - for_digest) for one in (room, less))
                card = replace(card, code=code, less_code="" if less_code == code else less_code)
            if tracked.shown:
                card = replace(card, repository=_digest(gate, tracked, found, max(for_digest, less - len(card.code))))
    return card


def _selection(home: Home, sources: Sources, title: str, body: str, characters: int) -> Selection:
    most = min(_MOST_FILES, max(_FEWEST_FILES, characters // _ROOM_FOR_A_FILE))
    ranking = rank(home, sources.tracked, title, body, _MOST_FILES)
    # A licence has many common words, so it matches most long cards. The digest has the start of each guide.
    is_about_licence = re.search("licen[cs]|copyright", title, re.IGNORECASE)
    guides = {name for name in _top_guides(sources.tracked) if name.partition(".")[0].lower() not in title.lower()}
    files = [
        file
        for file in ranking.files
        if file.path not in guides and (is_about_licence or not _LICENCE.fullmatch(file.path))
    ]
    return Selection(sources, ranking, files[:most], f"{title}\n{body}")


def _code(selection: Selection, tracked: TrackedFiles, gate: Gate, characters: int) -> str:
    # The guides at the top of the repository are in the digest.
    nested = [name for name in agent_guides(tracked, selection.paths[:3]) if "/" in name]
    guides = _guides(_texts(tracked, nested, gate), int(characters * _NESTED_GUIDES_SHARE))
    return "\n\n".join([selection.within(characters - sum(len(guide) + 2 for guide in guides)), *guides])


def _digest(gate: Gate, tracked: TrackedFiles, found: Sequence[str], characters: int) -> str:
    """The tracked files, the README, AGENTS.md and CLAUDE.md."""
    texts = _texts(tracked, _top_guides(tracked), gate)
    for name in filter(_README.fullmatch, texts):
        texts[name] = _shortened(_substance(texts[name]), _README_BESIDE_CODE if found else characters)
    guides = _guides(texts, characters * 2 // 3)
    room = characters - sum(len(guide) + 2 for guide in guides)
    return "\n\n".join([_files(list(map(printable, tracked.shown)), list(map(printable, found)), room), *guides])


def _top_guides(tracked: TrackedFiles) -> list[str]:
    return [*filter(_README.fullmatch, tracked.readable), *agent_guides(tracked, [])]


def _texts(tracked: TrackedFiles, names: Sequence[str], gate: Gate) -> dict[str, str]:
    return {name: text.strip() for name, text in tracked.texts(names, gate, _LARGEST_GUIDE) if text}


def _guides(texts: Mapping[str, str], characters: int) -> list[str]:
    """The start of each text, under its name. A short one leaves its room to the others, and a copy is shown once."""
    by_text: dict[str, str] = {}
    for name, text in texts.items():
        if text:
            by_text.setdefault(text, name)
    shown: dict[str, str] = {}
    for text in sorted(by_text, key=len):
        share = characters // (len(by_text) - len(shown))
        shown[text] = _shortened(f"{printable(by_text[text])}:\n{text}", share)
        characters -= len(shown[text])
    return [shown[text] for text in by_text]


_README_READ = 50_000
# Each is replaced by its group `words`, if it has one.
_DECORATIONS = [
    re.compile(pattern, re.MULTILINE | re.IGNORECASE)
    for pattern in (
        r"(?s:<!--.*?(?:-->|\Z))",
        # A section of credits, with all that follows it up to the next heading.
        r"^#+ \W*(?:(?:table of )?contents|sponsors?|backers|contributors|star history|licen[cs]e)\W*?$(?:\n(?!#).*)*+",
        # An image, which is what a badge is, in Markdown and in reStructuredText.
        r"!\[[^\]\n]{0,200}+\](?:\([^)\n]{0,500}+\)|\[[^\]\n]{0,200}+\])?",
        r"^\.\. (?:\|[^|\n]++\| )?(?:image|figure)::.*(?:\n[ \t]++.*)*+|^(?:\|[\w -]++\| ?)++$",
        # The address of a link.
        r"^\[[^\]\n]{1,200}+\]: \S++$|^\.\. _.*: http\S++$",
        r"(?<!\w)\[(?P<words>[^\]\n]{0,200}+)\](?:\([^)\n]{0,500}+\)|\[[^\]\n]{0,200}+\])",
        r"</?(?:a|p|b|br|hr|em|div|img|h\d|picture|source|span|strong|su[bp]|table|tbody|t[dhr]|center)\b[^<>]{0,999}+>",
    )
]


def _substance(readme: str) -> str:
    """A README without its badges, pictures, addresses and credits."""
    text = readme[:_README_READ]
    for pattern in _DECORATIONS:
        text = pattern.sub(lambda match: match.groupdict().get("words", ""), text)
    return re.sub(r"\n{3,}", "\n\n", "\n".join(line.rstrip() for line in text.split("\n"))).strip()


def _files(paths: Sequence[str], found: Sequence[str], characters: int) -> str:
    """Every path if they fit. Otherwise what lies beside the `found` files, and the repository's folders."""
    if len(whole := "\n".join(["Tracked files:", *paths])) <= characters:
        return whole
    folders = list(dict.fromkeys(path[: path.rfind("/") + 1] for path in found))[:_MOST_FOLDERS]
    lines: list[str] = []
    room = characters * 3 // 4
    for folder in folders:
        inside = (path[len(folder) :].partition("/") for path in paths if path.startswith(folder))
        names = dict.fromkeys(name + slash for name, slash, _ in inside if not name.startswith("."))
        share = room // min(2, len(folders) - len(lines))
        if share > len(start := f"In {folder or './'}: ") + _SHORTEST_LIST:
            lines.append(start + textwrap.shorten(", ".join(names), share - len(start), placeholder=" ..."))
            room -= len(lines[-1]) + 1
    room = characters - sum(len(line) + 1 for line in lines)
    return "\n".join([*lines, _folders(paths, min(room, _FOLDERS_BESIDE_CODE) if found else room)])


def _folders(paths: Sequence[str], characters: int) -> str:
    """The folders with counts of their files, as deep as fits, and the files at the top. Hidden ones are left out."""
    split = [path.split("/") for path in paths if not path.startswith(".")]
    for depth in (4, 3, 2, 1):
        counts = Counter("/".join(parts[:-1][:depth]) for parts in split if parts[1:])
        listed = [f"{name}/ ({count} files)" for name, count in counts.items()]
        text = "\n".join(["Tracked files:", *listed, ", ".join(parts[0] for parts in split if not parts[1:])])
        if len(text) <= characters:
            break
    return _shortened(text, characters)


def _shortened(text: str, characters: int) -> str:
    return text if len(text) <= characters else text[: max(0, characters - len(_LEFT_OUT))] + _LEFT_OUT
