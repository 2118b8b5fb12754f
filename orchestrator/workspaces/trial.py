"""A throwaway copy of a commit, in which finished work is merged and commands are tried."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from orchestrator.board.board import Board
from orchestrator.domain.problem import WorkspaceError
from orchestrator.locks import locked
from orchestrator.workspaces import exclusions
from orchestrator.workspaces.own_repository import OwnRepository, forget_folders
from orchestrator.workspaces.worktree import Repository, Worktree, digest


@contextmanager
def trial_of(board: Board, repository: Repository, commit: str, *, with_files: bool = True) -> Iterator[Worktree]:
    """Without files, only those are there that tell git how to merge."""
    discard_left_trials(board, repository)
    folder = _trials(board, repository) / uuid4().hex[:8]
    with locked(folder.with_suffix(".lock"), wait=5):
        try:
            (tree := OwnRepository.at(repository, folder, "triago-trial")).make(commit)
            if with_files:
                check_out(tree, commit)
            elif names := [one for one in _names_in(tree, commit) if Path(one).name == ".gitattributes"]:
                tree.git.with_variables(GIT_LITERAL_PATHSPECS="1")("checkout", "--quiet", commit, "--", *names)
            yield tree
        finally:
            _discard(repository, folder)


def check_out(tree: Worktree, commit: str) -> None:
    tree.git("reset", "--hard", "--quiet", commit)
    exclusions.copy_in(tree)


def discard_left_trials(board: Board, repository: Repository) -> None:
    """Deletes the copies that an interrupted process has left."""
    for folder in _trials(board, repository).glob("*/"):
        with locked(folder.with_suffix(".lock"), wait=0) as is_unused:
            if is_unused:
                _discard(repository, folder)


def _names_in(tree: Worktree, commit: str) -> list[str]:
    return tree.git.names("ls-tree", "-r", "-z", "--name-only", commit)


def _trials(board: Board, repository: Repository) -> Path:
    return board.workspaces.resolve() / ".trials" / digest(repository.git_dir)


def _discard(repository: Repository, folder: Path) -> None:
    with suppress(WorkspaceError):
        forget_folders(repository, [folder])
    shutil.rmtree(folder, ignore_errors=True)
    folder.with_suffix(".lock").unlink(missing_ok=True)
