"""Which tasks a person can take over, and who may hand one back. operations/takeover.py does both."""

from pathlib import Path

from orchestrator.board.board import Board
from orchestrator.domain.problem import Conflict, Problem, Remedy, titled
from orchestrator.domain.task import Actor, Move, Status, Task, next_steps
from orchestrator.store.store import Store


def why_not_to_open(board: Board, store: Store, task: Task) -> Problem | None:
    if elsewhere := why_not_here(board, store, task):
        return elsewhere
    known = store.workspaces.of(task.id)
    if task.status == Status.TRIAGE and not known.path:
        return Problem.of("no_folder", task, " is in triage, so it has no folder yet.", *next_steps(task, Move.CLAIM))
    if not known.path and (subtasks := store.parts.open_subtasks(task.id)):
        one = Remedy("open", (subtasks[0].id,), purpose="To take that over")
        return Problem.of("no_folder", "The work of ", task, " is in its subtasks, such as ", titled(subtasks[0]), one)
    folder = known.path if task.workspace_kind == "worktree" else task.workspace_path
    if task.closed and not (known.head_commit or (folder and Path(folder).is_dir())):
        read = Remedy("show", (task.id,), purpose="To read its result")
        return Problem.of("no_folder", task, " has left no files to open.", read)
    return None


def why_not_here(board: Board, store: Store, task: Task) -> Problem | None:
    if (host := store.workspaces.of(task.id).host) in (None, board.home.host):
        return None
    return Problem.of("on_another_host", "The folder of ", task, f" is on {host}. Run this there.")


def check_may_end(store: Store, actor: Actor, task: Task) -> None:
    """An agent cannot know whether a person has finished typing."""
    takeover = store.takeovers.find(task.id)
    if takeover and actor.is_agent and not takeover.by_agent:
        raise Conflict("A person has taken ", task, " over, and only they can hand it back.", code="taken_over")
