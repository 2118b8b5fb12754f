"""Taking a task over with `open`, and handing it back with `resume`.

A takeover is not one of the holds: a task may have both, and nothing that ends a hold ends a takeover.
"""

import os
import shlex
from collections.abc import Iterable
from dataclasses import field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orchestrator import agents
from orchestrator.board import editing
from orchestrator.board.board import Board
from orchestrator.board.outsiders import reads_outsiders
from orchestrator.board.takeovers import check_may_end, why_not_here, why_not_to_open
from orchestrator.domain.problem import Conflict, Remedy, WorkspaceError
from orchestrator.domain.records import frozen
from orchestrator.domain.task import PERSON, Actor, Role, Status, Task
from orchestrator.hermes.hiding import update_all_hidden
from orchestrator.operations.permissions import opened, require_person
from orchestrator.operations.runs import ask_runs_to_stop, await_stopped_runs
from orchestrator.store.holds import Takeover
from orchestrator.store.store import Store

if TYPE_CHECKING:
    from orchestrator.processes import Command
    from orchestrator.workspaces.worktree import Worktree

_WHY_STOPPED = "a person took the task over"
_MOST_NAMED = 30


@frozen
class Opened:
    task: Task
    folder: Path
    # Whether a run had to be ended.
    stopped_run: bool
    # What a person should know before they begin, a sentence each.
    notes: list[str]

    def json(self) -> dict[str, Any]:
        facts = {"task_id": self.task.id, "status": self.task.status, "folder": str(self.folder)}
        return {"ok": True} | facts | {"stopped_run": self.stopped_run, "notes": self.notes}


@frozen
class HandedBack:
    # The files that changed while it was open. None if that cannot be told.
    edited: list[str] | None
    # For finished work: the branch that has gained the edits, and the files that were left out of it, by reason.
    branch: str | None = None
    left_out: dict[str, str] = field(default_factory=dict)


def take_over(board: Board, actor: Actor, task_id: str) -> Opened:
    """Ends the task's run, and keeps automation out of its folder until it is handed back. Makes the folder."""
    from orchestrator.workspaces.edits import snapshot

    require_person(actor, "take a task over")
    with opened(board, actor, task_id) as (store, _):
        # This is stored first, so that no dispatcher starts the task again, whatever happens to this process.
        with store.transaction():
            if problem := why_not_to_open(board, store, task := store.tasks.get(task_id)):
                raise Conflict(problem, code=problem.code)
            if (earlier := store.takeovers.find(task.id)) is None:
                store.takeovers.put(Takeover(task.id, store.now(), actor.is_agent))
                store.events.add(task.id, "taken_over", {"by": actor.name})
                update_all_hidden(board, store)
            elif not actor.is_agent:
                store.takeovers.put(replace(earlier, by_agent=False))
        await_stopped_runs(board, store, ask_runs_to_stop(board, store, [task], _WHY_STOPPED), _WHY_STOPPED)
        stopped_run, task = task.status == Status.RUNNING, store.tasks.get(task.id)
        if earlier and earlier.folder and Path(earlier.folder).is_dir():
            return Opened(task, Path(earlier.folder), stopped_run, _cautions(store, task, Path(earlier.folder)))
        try:
            # Its run may have begun on another host a moment ago.
            if problem := why_not_here(board, store, task):
                raise Conflict(problem, code=problem.code)
            folder, notes = _ready_folder(board, store, task)
        except (Conflict, WorkspaceError, OSError) as error:
            end_takeovers(board, store, actor, [] if earlier else [task])
            raise error if isinstance(error, Conflict) else Conflict("Cannot open ", task, ": ", error) from None
        task = store.tasks.get(task.id)
        files = snapshot(folder, _worktree(board, store, task))
        with store.transaction():
            if takeover := store.takeovers.find(task.id):
                store.takeovers.put(replace(takeover, folder=str(folder), snapshot=files))
            # A plan may drop or rewrite a task that has not started.
            task = store.tasks.update(task := store.tasks.get(task.id), started_at=task.started_at or store.now())
            update_all_hidden(board, store)
        return Opened(task, folder, stopped_run, [*notes, *_cautions(store, task, folder)])


def _ready_folder(board: Board, store: Store, task: Task) -> tuple[Path, list[str]]:
    """A folder that exists is left exactly as it is. A new one is made as it would be for a worker."""
    from orchestrator.runs.checking import prepare, set_up
    from orchestrator.workspaces.preparing import make_folder

    if task.workspace_kind != "worktree" or _worktree(board, store, task):
        return make_folder(board, store, task), []
    prepared = prepare(board, store, task)
    try:
        prepared = set_up(board, store, PERSON, store.tasks.get(task.id), prepared)
    except WorkspaceError as error:
        # The person may have come to find out why it fails.
        prepared = replace(prepared, gaps=[*prepared.gaps, f"The folder is not ready, because {error}"])
    conflicts = f"There are conflicts to resolve in {prepared.conflict.names}." if prepared.conflict else None
    return prepared.path, [*filter(None, [conflicts, prepared.obstacle]), *prepared.gaps]


def _worktree(board: Board, store: Store, task: Task) -> "Worktree | None":
    from orchestrator.workspaces.branches import TaskBranch

    branch = TaskBranch.of(board, store, task)
    return branch.tree if branch else None


def _cautions(store: Store, task: Task, folder: Path) -> list[str]:
    others = [worker.task_id for worker in store.workers.all() if worker.folder == str(folder)]
    outsider = "It has an outsider's text, and what you run here is outside the sandbox. Read the changes first."
    cautions = [
        f"{one} is still working in this folder. {Remedy('stop', (one,), '', 'To end that').advice}" for one in others
    ]
    return [outsider, *cautions] if reads_outsiders(store, task) else cautions


def session(board: Board, task: Task, folder: Path, *, shell: bool = False) -> tuple["Command", str | None]:
    """What to run at a person's terminal: the agent in the task's last conversation, or else their shell. And a note.

    It has none of a run's variables, so it is never taken for the task's worker, nor ended as one's leftover.
    """
    from orchestrator.agents.programs import Opening
    from orchestrator.processes import Command
    from orchestrator.runs import environment
    from orchestrator.secrecy.known import Known

    home = board.home
    with board.read() as store:
        talks = [run for run in store.usage.of(task.id) if run.conversation and not run.restored]
        project = store.project.of(store.workspaces.of(task.id))
    argv, variables, note = [home.environ.get("SHELL") or "/bin/sh"], dict(home.environ), None
    program = agents.in_lane(talks[-1].lane) if talks and not shell else None
    if program and program.opens and (executable := agents.executable((last := talks[-1]).lane, home.environ)):
        args, own = program.opens(Opening(str(last.conversation), last.profile, folder))
        if found := [name for name in program.always_loads if os.path.lexists(folder / name)]:
            note = (
                f"This is a shell, because the agent would run what {' and '.join(found)} can name, and a worker may "
                f"have written that. Once you have read it: {shlex.join([executable, *args])}"
            )
        else:
            argv = [executable, *args]
            # The profile's variables choose the agent's login, and where it keeps its conversations.
            variables = environment.for_profile(home, Known.of(home), last.profile).variables | own
    if project:
        variables = environment.in_project(home, variables, project, folder)
        # A worker may have put any program in the folder, and it must not run in place of `git` or `node` unasked.
        path = sorted(os.get_exec_path(variables), key=lambda entry: Path(entry).is_relative_to(folder))
        variables["PATH"] = os.pathsep.join(path)
    variables = variables | environment.in_folder(task.workspace_kind, folder) | {"HERMES_KANBAN_BOARD": board.slug}
    return Command("session", argv, folder, variables), note


def hand_back(board: Board, store: Store, actor: Actor, task: Task) -> HandedBack | None:
    """Ends the task's takeover, and tells its next worker of the edits. None if it was not taken over.

    The edits of finished work are committed to its branch, since no later run would do that.
    """
    if (takeover := store.takeovers.find(task.id)) is None:
        return None
    from orchestrator.workspaces.git import listed

    check_may_end(store, actor, task)
    try:
        done = _take_edits(board, store, task, takeover)
    except (WorkspaceError, OSError) as error:
        if task.finished:
            raise Conflict(task, " stays open, because your edits cannot be committed: ", error) from None
        # Its next run reports what is wrong with the folder.
        done = HandedBack(None)
    with store.transaction():
        if done.edited != []:
            files = f"changed these files: {listed(done.edited, _MOST_NAMED)}" if done.edited else "may have changed it"
            text = f"A person worked in this task's folder, and {files}. Read their edits first, and keep them."
            editing.comment(store, task.id, "triago", text, Role.AGENT)
            store.workspaces.update(task.id, edited_by=actor.name)
            # An earlier `retry` must not send it to a host that lacks the edits.
            store.progress.record(task.id, retried_after=None)
            if store.tasks.get(task.id).status == Status.BLOCKED and done.edited:
                editing.unblock(store, task.id)
        end_takeovers(board, store, actor, [task])
    return done


def _take_edits(board: Board, store: Store, task: Task, takeover: Takeover) -> HandedBack:
    from orchestrator.board.details import left_out_of
    from orchestrator.workspaces.branches import TaskBranch
    from orchestrator.workspaces.edits import edited_since
    from orchestrator.workspaces.git import printable

    if takeover.folder is None:
        return HandedBack([])
    if elsewhere := why_not_here(board, store, task):
        if task.finished and task.workspace_kind == "worktree":
            raise Conflict(elsewhere, code=elsewhere.code)
        return HandedBack(None)
    if not (folder := Path(takeover.folder)).is_dir():
        return HandedBack([])
    branch = TaskBranch.of(board, store, task)
    edited = edited_since(takeover.snapshot, folder, branch.tree if branch else None)
    if not (task.finished and branch) or edited == []:
        return HandedBack(edited)
    before = branch.workspace.head_commit
    branch.collect_later_edits()
    # These are what a merge would now bring, including any edit from before it was opened.
    edited = list(map(printable, branch.tree.git.changed_between(before, branch.tree.head()))) if before else edited
    return HandedBack(edited, branch.tree.branch, left_out_of(branch.workspace))


def end_takeovers(board: Board, store: Store, actor: Actor, tasks: Iterable[Task]) -> None:
    with store.transaction():
        if ended := [task for task in tasks if store.takeovers.remove(task.id)]:
            for task in ended:
                store.events.add(task.id, "handed_back", {"by": actor.name})
            update_all_hidden(board, store)
