"""Measures the search for duplicates, tags and code, on cards whose answers are known.

The cases become the cards of a temporary board, and go through the code that a real board uses. Nothing is downloaded.
"""

import os
import re
import shlex
import zipfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any, NoReturn

from decomposer.decompose import draft_plan
from orchestrator.board.board import Board
from orchestrator.board.card import read_card
from orchestrator.board.create import NewTask, create
from orchestrator.config import KanbanSettings
from orchestrator.domain.problem import InvalidInput
from orchestrator.domain.task import Task
from orchestrator.evaluation.cases import CardLine, Identified, read_lines
from orchestrator.home import Home
from orchestrator.planning.context import with_repository
from orchestrator.search.cards import Comparer
from orchestrator.search.code import relevant_files
from orchestrator.search.tags import Tagger
from orchestrator.secrecy.gate import SHAPES_ONLY
from orchestrator.store.sqlite import in_memory
from orchestrator.store.store import Store
from orchestrator.workspaces.git import Git
from orchestrator.workspaces.locating import located
from orchestrator.workspaces.tracked import TrackedFiles, tracked_for
from prompts.model import Line, Prompt, Similarity

_FOLDS = 10

OnCount = Callable[[int, int], None]


class _DuplicateCase(Identified):
    duplicates: tuple[Line, ...]


class _LabelCase(CardLine):
    project: str = ""
    label: Line


def duplicates_report(
    path: Path, limit: int | None, similarity: Similarity | None, on_count: OnCount
) -> dict[str, Any]:
    """Every case is on the board, and the first `limit` are asked about. A link counts in both directions."""
    lines = read_lines(path, _DuplicateCase)
    with in_memory() as store:
        tasks = {case.id: _add(store, location, case) for location, case in lines}
        known = defaultdict(set)
        for _, case in lines:
            for other in (tasks.keys() & case.duplicates) - {case.id}:
                known[tasks[case.id].id].add(tasks[other].id)
                known[tasks[other].id].add(tasks[case.id].id)
        asked = list(tasks.values())[:limit]
        in_five, flagged, rightly, wrongly = [], [], [], []
        comparer = Comparer(store, similarity)
        for done, task in enumerate(asked, 1):
            found = comparer.related(task)
            named = {one.task.id for one in found if one.likely_duplicate}
            if duplicates := known.get(task.id):
                in_five.append(any(one.task.id in duplicates for one in found[:5]))
                flagged.append(bool(named))
                rightly.append(bool(named & duplicates))
            else:
                wrongly.append(bool(named))
            on_count(done, len(asked))
    return {
        "cases": len(asked),
        "with_duplicate": len(in_five),
        "in_first_five": _share(in_five),
        "flagged": _share(flagged),
        "flagged_rightly": _share(rightly),
        "without_duplicate": len(wrongly),
        "flagged_wrongly": _share(wrongly),
    }


def labels_report(path: Path, limit: int | None, similarity: Similarity | None, on_count: OnCount) -> dict[str, Any]:
    """Each project has a board. A tenth of its cards at a time lose their tags, and are asked about."""
    lines = read_lines(path, _LabelCase)[:limit]
    projects = defaultdict(list)
    for location, case in lines:
        projects[case.project].append((location, case))
    answers: list[tuple[list[str], list[str]]] = []
    for cases in projects.values():
        with in_memory() as store:
            tasks = [_add(store, location, case, case.label) for location, case in cases]
            for fold in range(_FOLDS):
                hidden = [(task, store.tasks.tags(task.id)) for task in tasks[fold::_FOLDS]]
                _retag(store, store.tasks.remove_tags, hidden)
                tagger = Tagger(Comparer(store, similarity))
                for task, tags in hidden:
                    answers.append((tagger.likely_tags(task), tags))
                    on_count(len(answers), len(lines))
                _retag(store, store.tasks.add_tags, hidden)
    return {
        "cases": len(lines),
        "boards": len(projects),
        "accuracy": _share([suggested[:1] == right for suggested, right in answers]),
        "no_answer": _share([not suggested for suggested, _ in answers]),
        "several_tags": _share([len(suggested) > 1 for suggested, _ in answers]),
    }


def _add(store: Store, location: str, case: CardLine, *tags: str) -> Task:
    try:
        return create(store, NewTask(case.title, case.body, triage=True, tags=tags))
    except InvalidInput as error:
        raise InvalidInput(f"{location}: ", error) from None


def _retag(store: Store, change: Callable[[str, list[str]], object], cards: Sequence[tuple[Task, list[str]]]) -> None:
    with store.transaction():
        for task, tags in cards:
            change(task.id, tags)
            store.events.add(task.id, "edited")


def _share(outcomes: Sequence[bool]) -> float | None:
    return round(fmean(outcomes), 4) if outcomes else None


_COMMITTER = {"user.name": "Triago", "user.email": "triago@localhost", "commit.gpgSign": "false"}


class _FileCase(Identified):
    file: Line
    # The code, as a released wheel such as `Django==4.1`, or else as the path of a git repository.
    wheel: str = ""
    repository: str = ""
    # A commit of that repository. Without it, the tip of its current branch.
    commit: str = ""
    # Lines of the file that the fix changed.
    lines: tuple[str, ...] = ()


def files_report(path: Path, limit: int | None, sources: Path, on_count: OnCount) -> dict[str, Any]:
    """`sources` is the folder that holds the cases' wheels, and in which a relative `repository` is looked for."""
    lines = read_lines(path, _FileCase)[:limit]
    code = [_code_of(location, case, sources) for location, case in lines]
    ranks: dict[str, int | None] = {}
    shown: dict[str, bool] = {}
    sizes: list[int] = []
    with TemporaryDirectory() as scratch:
        board = Board.locate(Home(Path(scratch, "home")))
        unpacked = cache(lambda wheel: _committed(wheel, Path(mkdtemp(dir=scratch))))
        for (location, case), source in zip(lines, code, strict=True):
            workspace = f"worktree:{unpacked(source) if case.wheel else source}"
            try:
                new = located(board, NewTask(case.title, case.body, triage=True, workspace=workspace))
                with board.write() as store:
                    task = create(store, new)
                    if case.commit:
                        _start_from(store, task, case.commit)
                    found = relevant_files(board, store, task)
                    if (tracked := tracked_for(board, store, task)) and (changed := _countable(case, tracked)):
                        prompt = _planning_prompt(board, store, task, tracked)
                        shown[case.id] = not changed.isdisjoint(_lines_shown(prompt, case.file))
                        sizes.append(len(prompt))
            except InvalidInput as error:
                raise InvalidInput(f"{location}: ", error) from None
            ranks[case.id] = found.index(case.file) + 1 if case.file in found else None
            on_count(len(ranks), len(lines))
    shares = {
        name: _share([rank is not None and rank <= places for rank in ranks.values()])
        for name, places in (("first", 1), ("in_first_five", 5), ("in_first_ten", 10))
    }
    prompts = {
        "with_lines": len(shown),
        "line_in_prompt": _share(list(shown.values())),
        "mean_prompt": round(fmean(sizes)) if sizes else None,
        "longest_prompt": max(sizes, default=None),
    }
    return {"cases": len(ranks), **shares, **prompts, "ranks": ranks, "shown": shown}


def _start_from(store: Store, task: Task, commit: str) -> None:
    git = Git.at(Path(str(store.workspaces.of(task.id).repository)))
    if not (found := git.ask("rev-parse", "--verify", "--quiet", "--end-of-options", f"{commit}^{{commit}}")):
        raise InvalidInput(f"the repository has no commit {commit}.")
    with store.transaction():
        store.workspaces.update(task.id, base_commit=found.strip())


def _countable(case: _FileCase, tracked: TrackedFiles) -> set[str]:
    """The case's lines that are in its file, and that the card does not give away."""
    text = dict(tracked.texts([case.file] if case.lines else [])).get(case.file) or ""
    present = {line.strip() for line in text.split("\n")} & {line.strip() for line in case.lines}
    return {line for line in present if line not in f"{case.title}\n{case.body or ''}"}


def _lines_shown(prompt: str, path: str) -> set[str]:
    """The same line in another file does not count."""
    block = re.search(rf"^File {re.escape(path)}((\n\d+: .*)*)$", prompt, re.MULTILINE)
    return {line.partition(": ")[2].strip() for line in block[1].split("\n")} if block else set()


class _Asked(Exception):
    """Carries a prompt out of the planner, unanswered."""


class _Listener:
    """Stands where a strong model would."""

    small = False

    def ask(self, prompt: Prompt, schema: object) -> NoReturn:
        raise _Asked(f"{prompt.instructions}\n{prompt.request}")

    def similarity(self) -> None:
        return None


def _planning_prompt(board: Board, store: Store, task: Task, tracked: TrackedFiles) -> str:
    """The system message and the request with which `decompose` would begin."""
    card = with_repository(read_card(store, task), _Listener(), board.home, SHAPES_ONLY, tracked)
    try:
        draft_plan(_Listener(), card, board.home.roster.all(), KanbanSettings().max_plan_tasks)
    except _Asked as asked:
        return str(asked)
    raise AssertionError("the planner asked nothing")


def _code_of(location: str, case: _FileCase, sources: Path) -> Path:
    if bool(case.wheel) == bool(case.repository):
        raise InvalidInput(f"{location}: give either a wheel or a repository.")
    if case.repository:
        if not (folder := (sources / Path(case.repository).expanduser()).absolute()).is_dir():
            raise InvalidInput(f"{location}: there is no folder {folder}.")
        return folder
    name, _, version = case.wheel.partition("==")
    start = f"{re.sub(r'[-_.]+', '_', name)}-{version}-".lower()
    if found := [wheel for wheel in sorted(sources.glob("*.whl")) if wheel.name.lower().startswith(start)]:
        return found[0]
    command = shlex.join(["pip", "download", "--no-deps", "--only-binary", ":all:", "--dest", str(sources), case.wheel])
    raise InvalidInput(f"{location}: {sources} has no wheel of {case.wheel}. Get it with: {command}")


def _committed(wheel: Path, folder: Path) -> Path:
    try:
        with zipfile.ZipFile(wheel) as archive:
            # git would obey the settings in a .git folder that came with the wheel.
            archive.extractall(folder, [name for name in archive.namelist() if ".git" not in name.lower().split("/")])
    except (zipfile.BadZipFile, OSError) as error:
        raise InvalidInput(f"Cannot unpack {wheel}: {error}.") from None
    git = Git(folder).with_settings(_COMMITTER).with_variables(GIT_CONFIG_GLOBAL=os.devnull)
    for words in (("init", "--quiet"), ("add", "--all"), ("commit", "--quiet", "--message", wheel.name)):
        git(*words)
    return folder
