"""Makes the folder in which a task is worked, and the throwaway copies in which a commit is tried.

Nothing here runs inside a transaction, since git can be slow.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import field, replace
from itertools import takewhile
from pathlib import Path
from uuid import uuid4

from orchestrator.board.board import Board, folder_name
from orchestrator.board.editing import note
from orchestrator.domain.landing import Workspace, WorktreeState
from orchestrator.domain.problem import WorkspaceError
from orchestrator.domain.records import frozen
from orchestrator.domain.task import Task
from orchestrator.home import real_path
from orchestrator.locks import locked
from orchestrator.store.store import Store
from orchestrator.workspaces import exclusions, locating, submodules
from orchestrator.workspaces.base_branch import Base
from orchestrator.workspaces.branches import TaskBranch, collect_prerequisites
from orchestrator.workspaces.merging import MergeConflict
from orchestrator.workspaces.own_repository import BranchPair, OwnRepository, forget_folders
from orchestrator.workspaces.worktree import Repository, Worktree, digest


@frozen
class Prepared:
    path: Path
    # What the worker has to mend before the task can be done.
    conflict: MergeConflict | None = None
    obstacle: str | None = None
    # A sentence about each thing that the folder lacks, such as a submodule that could not be fetched.
    gaps: list[str] = field(default_factory=list)
    # Whether the folder is a linked worktree, which has the person's own branches and stash.
    shares_refs: bool = False


def expected_folder(board: Board, store: Store, task: Task) -> Path:
    """Where the task will run, without making anything."""
    named = store.workspaces.of(task.id).path if task.workspace_kind == "worktree" else task.workspace_path
    return real_path(named) if named else _own_folder(board, task)


def prepare(board: Board, store: Store, task: Task) -> Prepared:
    """Makes the folder for a worker that is about to start. A worktree also gets its prerequisites' work.

    The folder of a closed task, which a person opens to try the result, gets nothing that its branch does not have.
    """
    folder = make_folder(board, store, task)
    if (branch := TaskBranch.of(board, store, store.tasks.get(task.id))) is None:
        return Prepared(folder)
    conflict, obstacle = None, None
    if not task.closed:
        collect_prerequisites(board, store, task)
        conflict, obstacle = branch.prepare_for_run()
    if not (tree := branch.tree).has_its_git():
        return Prepared(folder, conflict, obstacle)
    with tree.lock():
        if isinstance(tree, OwnRepository) and tree.policy():
            tree.pin_common_dir()
        elif isinstance(tree, OwnRepository) and any(path.exists() for path in board.home.traces_of_hermes):
            tree.pass_for_linked()
        gaps = submodules.fill(tree)
    if gaps:
        note(store, task.id, "workspace_incomplete", "\n".join(gaps))
    return Prepared(folder, conflict, obstacle, gaps, tree.shares_refs)


def make_folder(board: Board, store: Store, task: Task) -> Path:
    """Makes the task's folder if it is missing, and records the path on the card."""
    task = _on_this_host(board, store, task)
    if task.workspace_kind == "worktree" and not locating.resolve(board, store, task).state:
        with store.transaction():
            task = store.tasks.update(task, workspace_kind="scratch")
            note(store, task.id, "workspace_incomplete", f"{locating.NO_REPOSITORY}.")
    makers = {"worktree": _worktree, "scratch": _scratch, "dir": _existing}
    if task.workspace_kind not in makers:
        raise WorkspaceError(f"'{task.workspace_kind}' is not a kind of workspace")
    folder = makers[task.workspace_kind](board, store, task)
    on_card, branch = store.tasks.get(task.id), store.workspaces.of(task.id).branch or task.branch_name
    if (on_card.workspace_path, on_card.branch_name) != (str(folder), branch):
        with store.transaction():
            store.tasks.update(on_card, workspace_path=str(folder), branch_name=branch)
    return folder


def _own_folder(board: Board, task: Task) -> Path:
    return board.workspaces / folder_name(task.id)


def _on_this_host(board: Board, store: Store, task: Task) -> Task:
    """Records that the task now runs on this host. A folder that another host made for it is forgotten."""
    known = store.workspaces.of(task.id)
    if known.host == board.backend.host:
        return task
    with store.transaction():
        if known.host and task.workspace_kind != "dir":
            # A worktree with no stored base is resolved again, here.
            state = WorktreeState.PLANNED if known.state and (known.base_commit or known.base_branch) else None
            store.workspaces.update(task.id, path=None, state=state, branch=state and known.branch)
            path = known.repository if task.workspace_kind == "worktree" else None
            task = store.tasks.update(task, workspace_path=path)
        store.workspaces.update(task.id, host=board.home.host)
    return task


def _existing(board: Board, store: Store, task: Task) -> Path:
    folder = Path(task.workspace_path or "").expanduser()
    if not (folder.is_absolute() and folder.is_dir()):
        raise WorkspaceError(f"the workspace {folder} is not an existing folder")
    return folder.resolve()


def _scratch(board: Board, store: Store, task: Task) -> Path:
    folder = Path(task.workspace_path or _own_folder(board, task))
    is_managed = folder.parent in (board.workspaces, board.checked_workspaces)
    is_recorded = store.workspaces.of(task.id).path == str(folder)
    if not (is_managed or is_recorded) and (checkout := locating.checkout_around(folder)):
        raise WorkspaceError(
            f"its scratch folder {folder} is in the repository {checkout.repository}. Only a dir: workspace may be"
        )
    if not is_recorded and (is_managed or not folder.is_dir()):
        with store.transaction():
            store.workspaces.update(task.id, path=str(folder))
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _worktree(board: Board, store: Store, task: Task) -> Path:
    workspace = locating.pin_base(board, store, task)
    # git resolves symbolic links in a folder's path, so resolve them here too.
    own = _own_folder(board, task).resolve()
    folder = Path(workspace.path or own)
    repository, branch = locating.repository_of(board, workspace), str(workspace.branch)
    if locating.worktree_of(board, workspace, repository):
        return folder
    if workspace.state == WorktreeState.MADE:
        lost = f"{folder} had been deleted, with anything in it that was not fetched. It is made again from {branch}."
        note(store, task.id, "workspace_incomplete", lost)
    tree, linked = OwnRepository.at(repository, folder, branch), repository.worktree_at(folder, branch)
    if workspace.state != WorktreeState.MAKING and not locating.is_vacant(folder):
        # With several hosts, a task may come back to the worktree that it had on this host.
        if folder != own or not (linked or tree.has_its_git()):
            raise WorkspaceError(f"{folder} is not empty, so its worktree cannot be made there. Move that folder away")
    else:
        if linked:
            # The folder was a linked worktree that has been deleted, or that a kill left half-made.
            (folder / ".git").unlink(missing_ok=True)
            shutil.rmtree(linked.git_dir)
        _free_branch(board, store, workspace, repository)
        start, base = _start(board, store, task, workspace, tree)
        with store.transaction():
            store.workspaces.update(task.id, path=str(folder), state=WorktreeState.MAKING, base_commit=base)
        _check_out(tree, start, base)
    with store.transaction():
        store.workspaces.update(task.id, path=str(folder), state=WorktreeState.MADE)
    return folder


def _check_out(tree: OwnRepository, start: str, base: str) -> None:
    """Makes the repository and checks out its files. It is safe to repeat after a kill: no worker has run yet."""
    with tree.lock():
        BranchPair.of(tree).begin(start)
        tree.make(start)
        fetch_as_person(tree, base)
        check_out(tree, start)


def _free_branch(board: Board, store: Store, workspace: Workspace, repository: Repository) -> None:
    """Collects the work of closed cards that have the same --branch, and refuses if anyone still works on it."""
    busy = {worker.task_id for worker in store.workers.all()}
    for sharer in store.workspaces.on_same_branch(workspace):
        if not (other := store.tasks.find(sharer.task_id)) or not (earlier := TaskBranch.of(board, store, other)):
            continue
        if not other.closed or other.id in busy or store.takeovers.find(other.id):
            raise WorkspaceError(f"{other.id} is working on its branch {workspace.branch}, in {sharer.path}")
        earlier.release_branch()
    for folder in repository.checkouts_of(str(workspace.branch)):
        raise WorkspaceError(
            f"its branch {workspace.branch} is checked out in {folder}. Switch that folder to another branch"
        )


def _start(board: Board, store: Store, task: Task, workspace: Workspace, tree: Worktree) -> tuple[str, str]:
    """The commit at which the task's folder begins, and its base.

    A task that a judge adds starts from the root's merged branch.
    """
    git, base, pair = tree.repository.git, str(workspace.base_commit), BranchPair.of(tree)
    if earlier := pair.theirs or pair.agreed or next(iter(git.existing([workspace.head_commit])), None):
        return earlier, base
    for root in takewhile(lambda root: root.workspace_kind == "worktree", store.parts.ancestors(task.id)):
        shared = locating.resolve(board, store, root)
        is_begun = shared.state == WorktreeState.MADE and shared.repository == workspace.repository
        if is_begun and (tip := git.tip_of(str(shared.branch))):
            return tip, str(shared.base_commit)
    if git.commit_of(base):
        return base, base
    # The base was rewritten after the card was planned, and git has dropped the old one.
    if board.backend.spans_hosts or not (now := Base.of(tree.repository, str(workspace.separate_base_branch))):
        raise WorkspaceError(f"its base commit {base} is not in {workspace.repository}. Fetch it")
    with store.transaction():
        store.events.add(task.id, "base_changed", {"from": base, "to": now.tip})
    return now.tip, now.tip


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


def fetch_as_person(tree: Worktree, base: str) -> None:
    """For a new folder in which git is confined. It gets the base's files first, since those may need a login."""
    if tree.policy() and (theirs := replace(tree, is_persons=True)).git.commit_of(base):
        theirs.git("read-tree", "--reset", "-u", base)
        submodules.fill(theirs)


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
