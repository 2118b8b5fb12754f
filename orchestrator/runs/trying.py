"""Tries a project's set-up and check on its base, so that no agent is paid for work that the sandbox would fail.

Only here does a command that failed in the sandbox run again outside it. That is always on the person's own base
branch, in a new copy, and never on an agent's work.
"""

import os
import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from orchestrator.board import sandbox_trials
from orchestrator.board.board import Board
from orchestrator.board.outsiders import reads_outsiders
from orchestrator.board.sandbox_trials import Trial, commands_of, settings_digest
from orchestrator.domain.landing import Project
from orchestrator.domain.problem import Problem, Remedy, WorkspaceError
from orchestrator.domain.records import frozen
from orchestrator.domain.run import CheckResult
from orchestrator.domain.task import Task
from orchestrator.runs import confinement
from orchestrator.runs.shell import Shell
from orchestrator.runs.turns import turn
from orchestrator.sandbox.policy import Policy
from orchestrator.sandbox.wrapping import with_sockets_hidden
from orchestrator.store.store import Store
from orchestrator.workspaces import locating, submodules
from orchestrator.workspaces.base_branch import Base
from orchestrator.workspaces.changes import survey
from orchestrator.workspaces.preparing import trial_of
from orchestrator.workspaces.sandboxed import save_policy

Progress = Callable[[str], None]
# A path in quotes, or one with no space: also after `~`, or after a scheme such as `unix://`.
_PATH = re.compile(r"""(?<=['"])(/[^'"]+)(?=['"])|(?<![\w.~])(~|/*)(/[^\s'"`:,;()<>\[\]]+)""")
_WRITING = re.compile(r"read-only file system|EROFS|operation not permitted|EPERM", re.IGNORECASE)
_SPEAKER = re.compile(r"\s*/[^\s:]+:")
_LAST_LINES = 5


@frozen
class Tried:
    """A failure is the last of the results."""

    results: list[CheckResult]
    # What the copy lacked, and the tracked files that the check changed.
    gaps: list[str]
    edited: set[str]
    policy: Policy | None
    refusal: Problem | None = None

    @property
    def has_passed(self) -> bool:
        return not self.results[-1].problem


def try_project(board: Board, store: Store, project: Project, progress: Progress) -> Tried:
    """Tries the commands where its tasks would run them: in the sandbox, if any profile has it."""
    if not _sandboxed_profiles(board):
        return _try(board, store, project, None, progress, is_inside=False)
    with turn(board, store, None, "trial", lambda: progress("waiting for another trial")):
        return _try_both(board, store, project, None, progress)


def refusal_for(board: Board, store: Store, task: Task, *, afresh: bool = False) -> Problem | None:
    """For a task whose check is confined: what the sandbox refuses the project's commands. The task then waits."""
    project = store.project.of(store.workspaces.of(task.id)) if task.workspace_kind == "worktree" else None
    if not (project and any(commands_of(project))):
        return None
    if (trial := _on_record(board, store, project, task)) and not (trial.refusal or afresh):
        return None
    # Runs that start together wait for the first one's trial.
    with turn(board, store, task, "trial", lambda: None):
        if afresh or not _on_record(board, store, project, task):
            # If no copy of the base can be made, the task's own folder may still do.
            with suppress(WorkspaceError):
                _try_both(board, store, project, task, lambda _: None)
        if not (trial := _on_record(board, store, project, task)):
            return None
        if trial.refusal and task.id not in trial.task_ids:
            sandbox_trials.put(board, replace(trial, task_ids=[*trial.task_ids, task.id]))
    return trial.refusal


def _blank(board: Board, store: Store, project: Project, task: Task | None) -> Trial:
    is_for_outsiders = task is not None and reads_outsiders(store, task)
    return Trial(board.home.host, is_for_outsiders, commands_of(project), settings_digest(board.home))


def _on_record(board: Board, store: Store, project: Project, task: Task) -> Trial | None:
    blank = _blank(board, store, project, task)
    found = (one for one in sandbox_trials.read(board) if replace(one, refusal=None, profiles=[], task_ids=[]) == blank)
    return next(found, None)


def _sandboxed_profiles(board: Board) -> list[str]:
    return [name for name in board.home.roster.names() if confinement.is_sandboxed(board.home, name)]


def _try_both(board: Board, store: Store, project: Project, task: Task | None, progress: Progress) -> Tried:
    trial = _blank(board, store, project, task)
    tried = inside = _try(board, store, project, task, progress, is_inside=True)
    if not inside.has_passed:
        # Asked twice, since the command may make outside what it could not make inside.
        needed = _needs(board, inside)
        tried = _try(board, store, project, task, lambda step: progress(f"{step}, outside the sandbox"))
        if tried.has_passed:
            refusal = _refusal(board, project, inside, needed or _needs(board, inside))
            trial = replace(trial, refusal=refusal, profiles=_sandboxed_profiles(board))
    sandbox_trials.put(board, trial)
    return replace(tried, refusal=trial.refusal)


def _try(
    board: Board, store: Store, project: Project, task: Task | None, progress: Progress, *, is_inside: bool = False
) -> Tried:
    repository = locating.repository_at(board, project.repository)
    if (base := Base.of(repository, project.base)) is None:
        raise WorkspaceError(f"the branch {project.base} is gone")
    progress(f"making a worktree of {project.base}")
    with trial_of(board, repository, base.tip) as tree:
        gaps = submodules.fill(tree)
        # Agents write the sandbox's caches, so even the base may come to hold their files.
        save_policy(
            tree.state, policy := confinement.policy_for(board, store, task, tree.folder) if is_inside else None
        )
        shell = Shell.of(board, store, board.home, tree.folder, project, task, policy)
        results = shell.set_up_and_check(tree, filter(None, [project.check]), progress)
        changes = survey(tree)
    return Tried(results, gaps, set(changes.uncommitted) - set(changes.untracked), policy)


def _refusal(board: Board, project: Project, inside: Tried, needed: dict[Path, str]) -> Problem:
    assert inside.policy
    failed, policy = inside.results[-1], inside.policy
    sentence = f"{failed} in the sandbox, and passes outside it, on {project.base}"
    if board.backend.spans_hosts:
        sentence += f" on the host {board.home.host}"
    steps = [Remedy("sandbox", rest="--off", purpose="To turn the sandbox off")]
    if needed:
        verbs = {"--socket": "connect to", "--read": "read", "--write": "write"}
        sentence += ". It may not " + ", or ".join(f"{verbs[flag]} {path}" for path, flag in needed.items())
        flags = shlex.join(word for path, flag in needed.items() for word in (flag, str(path)))
        steps.insert(0, Remedy("sandbox", rest=flags, purpose="To allow that to every sandboxed agent"))
    else:
        if policy.hosts is not None:
            sentence += ". This card has an outsider's text, so its check has no network but the listed hosts"
            steps.insert(0, Remedy("sandbox", rest="--host HOST", purpose="To list one"))
        steps.insert(0, Remedy("sandbox", rest="--read PATH", purpose="To allow what it needs (or --write, --socket)"))
    return Problem(
        "sandbox_refuses", "\n".join([f"{sentence}.", *failed.output.splitlines()[-_LAST_LINES:]]), tuple(steps)
    )


def _needs(board: Board, inside: Tried) -> dict[Path, str]:
    """The paths that a failure names and that the sandbox keeps from it, each with the flag that allows it."""
    assert inside.policy
    policy, user = with_sockets_hidden(inside.policy), Path(board.home.environ.get("HOME", "/")).resolve()
    failed, ours = inside.results[-1], [board.home.root.resolve(), board.home.kanban_root.resolve()]
    needed: dict[Path, str] = {}
    for line in [*failed.output.splitlines(), failed.command]:
        named = _PATH.findall(line)
        # An error begins with the program or script that reports it, as in `/bin/sh: 1: cannot create PATH`.
        for quoted, start, plain in named[1:] if len(named) > 1 and _SPEAKER.match(line) else named:
            path = Path(os.path.realpath(quoted or f"{user if start == '~' else ''}{plain.rstrip('.')}"))
            there = next(one for one in (path, *path.parents) if os.path.exists(one))  # noqa: PTH110
            # Never suggested: the board's own files, a whole home folder, or a folder at the top.
            if any(map(there.is_relative_to, ours)) or user.is_relative_to(there) or there.parent == Path("/"):
                continue
            access = policy.access_to(there)
            if there.is_socket() and there not in policy.sockets:
                needed[there] = "--socket"
            elif access != "write" and _WRITING.search(line) and not (there.is_file() and os.access(there, os.X_OK)):
                needed[there] = "--write"
            elif access == "hidden" and there == path:
                needed.setdefault(there, "--read")
    return needed
