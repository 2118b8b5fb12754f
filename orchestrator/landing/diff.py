"""What a task or a whole plan changed against its base. Nothing here writes."""

import os
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import islice

from orchestrator.board.board import Board
from orchestrator.board.dependencies import finished_chain
from orchestrator.board.details import left_out_of
from orchestrator.domain.landing import Workspace
from orchestrator.domain.problem import Conflict, WorkspaceError, titled
from orchestrator.domain.records import frozen
from orchestrator.domain.task import Task
from orchestrator.landing.finished import merge_advice
from orchestrator.landing.status import uncommitted_in
from orchestrator.store.store import Store
from orchestrator.workspaces import locating
from orchestrator.workspaces.exclusions import Reason, has_secret_name
from orchestrator.workspaces.git import Git, listed, printable
from orchestrator.workspaces.merged import FOUND, Results

# A plumbing command, so that none of the user's settings for `git diff` changes the output or runs a program.
_DIFF = ("diff-tree", "-r", "-M", "--ignore-submodules=none")


@frozen
class FileChange:
    path: str
    # Set if the file was renamed.
    old_path: str | None
    # Lines. None for a binary file.
    added: int | None
    removed: int | None


@frozen
class BranchDiff:
    task_id: str
    title: str
    branch: str
    base_commit: str
    commit: str
    files: list[FileChange]
    # As git wrote it. Bytes that are not UTF-8 are kept as surrogates.
    patch: str


@frozen
class Excerpt:
    """As much of a diff as fits in a brief."""

    branch: str
    summary: str
    patch: str
    # The names of the changed files that `patch` leaves out.
    omitted: str


@dataclass
class TaskDiff:
    repository: str
    status: str
    # One for a task or a finished plan. A plan under way has one for each branch that no other has taken in yet.
    branches: list[BranchDiff] = field(default_factory=list)
    # What the diff does not show, and whether and how to merge it.
    notes: list[str] = field(default_factory=list)
    # The notes about files that are not committed or were left out.
    omissions: list[str] = field(default_factory=list)


def diff_of(board: Board, store: Store, task: Task, *, with_patch: bool = True) -> TaskDiff:
    known = locating.lookup(board, store, task) if task.workspace_kind == "worktree" else None
    if known is None or not known.repository:
        folder = f" Its files are in {task.workspace_path}" if task.workspace_path else ""
        raise Conflict(task, f" has no git worktree, so there is no diff.{folder}")
    if locating.is_elsewhere(board, known):
        raise Conflict("The branch of ", task, f" is on {known.host}. Run this there.")
    results, diff = Results.of(board, store, known), TaskDiff(known.repository, task.status)
    tips: dict[str, tuple[Task, Workspace]] = {}
    for one in [task, *store.parts.descendants(task.id)]:
        own = known if one is task else store.workspaces.of(one.id)
        if own.repository != known.repository or (one is not task and one.closed and not one.finished):
            continue
        if tip := own.base_commit and results.tip(own):
            tips.setdefault(tip, (one, own))
        elif own.head_commit:
            raise Conflict(f"{known.repository} no longer has the branch {own.branch}, or its last commit.")
        if names := uncommitted_in(results, own):
            diff.omissions.append(f"Not shown, as {titled(one)} has not committed them in {own.path}: {names}")
        if tip and (ours := results.conflicting_in_folder(own, tip)):
            diff.omissions.append(f"Not shown, as it conflicts with {own.branch}: the commit {ours[:12]} in {own.path}")
        left_out = [f"{names} ({why})" for why, names in left_out_of(own).items() if why != Reason.REGENERABLE]
        diff.omissions += [f"Left out by {titled(one)}: {names}" for names in left_out]
    diff.notes += diff.omissions
    diff.branches = _branch_diffs(results, tips, with_patch=with_patch)
    if not diff.branches and task.finished and (tip := results.tip(known)) and tip != known.base_commit:
        diff.notes.append(f"The commits of {task.id} change nothing, taken together.")
        diff.notes += merge_advice(results, task, known, tip)
    elif not diff.branches:
        diff.notes.append(f"{task.id} has committed no change.")
    elif not task.finished:
        diff.notes.append(f"{task.id} is not done.")
    elif later := [branch.task_id for branch in diff.branches if branch.task_id != task.id]:
        diff.notes.append(f"The branch of {task.id} lacks later work of {', '.join(later)}.")
    else:
        diff.notes += merge_advice(results, task, known, diff.branches[0].commit)
    return diff


def file_patch(board: Board, known: Workspace, base: str, tip: str, position: int) -> str:
    """The patch of one of a BranchDiff's `files`. It goes by position, since a printable path may not be git's own."""
    if not known.repository or locating.is_elsewhere(board, known):
        raise Conflict("This card has no branch on this host.")
    git = locating.repository_of(board, known).git
    commits = [commit for name in (base, tip) if (commit := git.commit_of(name))]
    fields = iter(git.names(*_DIFF, "-z", "--name-status", *commits) if len(commits) == 2 else ())
    files = [list(islice(fields, 2 if status.startswith("R") else 1)) for status in fields]
    if position >= len(files):
        raise Conflict("The repository no longer has this change.")
    own = files[position]
    # If a folder has taken the file's place, the path also matches what is in that folder.
    folders = tuple(f"{path}/" for path in own)
    inside = [path for other in files if other is not own for path in other if path.startswith(folders)]
    paths = [*(f":(top,literal){path}" for path in own), *(f":(top,literal,exclude){path}" for path in inside)]
    patch = git(*_DIFF, "--patch", *commits, "--", *paths) + "\n"
    return os.fsencode(patch).decode(errors="replace")


def excerpts_for(board: Board, store: Store, task: Task, most: int) -> list[Excerpt]:
    """The work that a task builds on or reviews, with at most `most` characters of patches. Keys are left out."""
    by_repository: dict[str, list[tuple[Task, Workspace]]] = defaultdict(list)
    excerpts = []
    for one in [task, *_last_of_chains(store, task)]:
        if (known := store.workspaces.of(one.id)).base_commit and not locating.is_elsewhere(board, known):
            by_repository[str(known.repository)].append((one, known))
    # A repository that cannot be read stops the task's start elsewhere, with the cause.
    with suppress(WorkspaceError):
        for tasks in by_repository.values():
            results = Results.of(board, store, tasks[0][1])
            tips = {tip: (one, known) for one, known in reversed(tasks) if (tip := results.tip(known))}
            for diff in _branch_diffs(results, tips, with_patch=most > 0):
                excerpts.append(excerpt := _excerpt(diff, most))
                most -= len(excerpt.patch)
    return excerpts


def _last_of_chains(store: Store, task: Task) -> list[Task]:
    """The finished tasks before this one, but for those whose work it gets only through a later one's branch."""
    prerequisites, workspace = cache(store.links.prerequisites), cache(store.workspaces.of)
    earlier = finished_chain(prerequisites, task)
    handed_on = {
        other.id
        for one in earlier
        for other in prerequisites(one.id)
        if workspace(one.id).head_commit and workspace(other.id).repository == workspace(one.id).repository
    }
    handed_on.difference_update(one.id for one in prerequisites(task.id))
    return [one for one in earlier if one.id not in handed_on]


def _excerpt(diff: BranchDiff, most: int) -> Excerpt:
    """Each file's patch is whole or left out. The smallest are taken first, so that a lock file crowds nothing out."""
    text = os.fsencode(diff.patch).decode(errors="replace").replace("\0", "")
    # A file whose type has changed has two patches with the same first line.
    by_header: dict[str, str] = defaultdict(str)
    for piece in re.split(r"^(?=diff --git )", text, flags=re.MULTILINE)[1:]:
        by_header[piece.partition("\n")[0]] += piece
    patches = dict(zip((change.path for change in diff.files), by_header.values(), strict=False))
    shown = set()
    for path, patch in sorted(patches.items(), key=lambda pair: len(pair[1])):
        if len(patch) <= most and not has_secret_name(path) and "PRIVATE KEY-----" not in patch:
            shown.add(path)
            most -= len(patch)
    added, removed = (sum(getattr(change, name) or 0 for change in diff.files) for name in ("added", "removed"))
    return Excerpt(
        diff.branch,
        f"Files: {len(diff.files):,}. Lines: +{added:,} -{removed:,}.",
        "".join(patch for path, patch in patches.items() if path in shown).removesuffix("\n"),
        listed(change.path for change in diff.files if change.path not in shown),
    )


def _branch_diffs(results: Results, tips: dict[str, tuple[Task, Workspace]], *, with_patch: bool) -> list[BranchDiff]:
    """A diff for each of the commits that no other of them holds."""
    git, diffs = results.git, []
    for tip in git.newest(tips):
        task, own = tips[tip]
        if files := _changes(git, start := _start(results, own, tip), tip):
            patch = git(*_DIFF, "--patch", start, tip) + "\n" if with_patch else ""
            diffs.append(BranchDiff(task.id, task.title, str(own.branch), start, tip, files, patch))
    return diffs


def _start(results: Results, workspace: Workspace, tip: str) -> str:
    """The commit from which a merge takes the changes, or took them."""
    base = str(workspace.base_commit)
    if tip == base or not (results.base(workspace) and (target := results.target(workspace))):
        return base
    if landing := results.landing_of(workspace, tip):
        return next(iter(results.git.existing([landing.start if landing.how != FOUND else None])), base)
    return target.changes(workspace.task_id, tip).start


def _changes(git: Git, base: str, tip: str) -> list[FileChange]:
    fields, changes = iter(git.names(*_DIFF, "-z", "--numstat", base, tip)), []
    for line in fields:
        added, removed, path = line.split("\t", 2)
        old_path, path = (None, path) if path else (printable(next(fields)), next(fields))
        lines = (None, None) if added == "-" else (int(added), int(removed))
        changes.append(FileChange(printable(path), old_path, *lines))
    return changes
