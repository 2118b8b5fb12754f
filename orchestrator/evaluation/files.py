"""Measures the search for a card's files, on cards whose fix is known to have changed a certain file.

Each case becomes a card in a temporary home, and goes through the code that a real board uses. Nothing is downloaded.
"""

import os
import re
import shlex
import zipfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

from orchestrator.board.board import Board
from orchestrator.board.create import NewTask, create
from orchestrator.domain.problem import InvalidInput
from orchestrator.evaluation.cases import Record, read_lines
from orchestrator.home import Home
from orchestrator.triage.code_search import relevant_files
from orchestrator.workspaces.git import Git
from orchestrator.workspaces.locating import located
from prompts.model import Line

_COMMITTER = {"user.name": "Triago", "user.email": "triago@localhost", "commit.gpgSign": "false"}


class _FileCase(Record):
    id: Line
    title: Line
    body: str | None = None
    file: Line
    # The code, as a released wheel such as `Django==4.1`, or else as the path of a git repository.
    wheel: str = ""
    repository: str = ""


def files_report(path: Path, limit: int | None, sources: Path, on_count: Callable[[int, int], None]) -> dict[str, Any]:
    """`sources` is the folder that holds the cases' wheels, and in which a relative `repository` is looked for."""
    lines = read_lines(path, _FileCase)[:limit]
    code = [_code_of(location, case, sources) for location, case in lines]
    ranks: dict[str, int | None] = {}
    with TemporaryDirectory() as scratch:
        board = Board.locate(Home(Path(scratch, "home")))
        unpacked = cache(lambda wheel: _committed(wheel, Path(mkdtemp(dir=scratch))))
        for (location, case), source in zip(lines, code, strict=True):
            if case.id in ranks:
                raise InvalidInput(f"{location}: the id '{case.id}' is used twice.")
            workspace = f"worktree:{unpacked(source) if case.wheel else source}"
            try:
                new = located(board, NewTask(case.title, case.body, triage=True, workspace=workspace))
                with board.write() as store:
                    found = relevant_files(board, store, create(store, new))
            except InvalidInput as error:
                raise InvalidInput(f"{location}: {error}") from None
            ranks[case.id] = found.index(case.file) + 1 if case.file in found else None
            on_count(len(ranks), len(lines))

    def share_within(places: int) -> float:
        return round(fmean(rank is not None and rank <= places for rank in ranks.values()), 4)

    shares = {"first": share_within(1), "in_first_five": share_within(5), "in_first_ten": share_within(10)}
    return {"cases": len(ranks), **shares, "ranks": ranks}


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
