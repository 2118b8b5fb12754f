"""Taking in the commits that others have added to a task's pushed branch."""

from contextlib import suppress
from dataclasses import replace

from orchestrator.board.board import Board
from orchestrator.board.editing import note
from orchestrator.config import sandbox_of
from orchestrator.domain.problem import Conflict, Remedy, WorkspaceError
from orchestrator.domain.task import Task
from orchestrator.landing.finished import FinishedWork, finished_work
from orchestrator.landing.pushed import Addition, PushedBranch, name_on_remote, turn_to_push
from orchestrator.landing.remote import Remote
from orchestrator.landing.status import uncommitted_in
from orchestrator.runs import confinement
from orchestrator.runs.sandboxed_work import confine_git
from orchestrator.secrecy.gate import Gate
from orchestrator.store.store import Store
from orchestrator.workspaces import history
from orchestrator.workspaces.branches import MergeNeedsWorker, TaskBranch
from orchestrator.workspaces.git import listed
from orchestrator.workspaces.outgoing import gate_for
from orchestrator.workspaces.preparing import make_folder

_MOST_NAMED = 10


def take_in_commits(board: Board, store: Store, task: Task) -> int:
    """Call it before finished work is sent back, outside a transaction. Returns how many commits were new.

    They are merged into the task's branch at once. If they conflict, its next run finds the conflict in its folder.
    """
    if not any(one.pushed for one in store.landings.of(task.id)):
        return 0
    try:
        work = finished_work(board, store, task)
    except Conflict:
        # Its next push takes them in.
        return 0
    gate = gate_for(board, store)
    return take_in(work, remote_of(work, gate), name_on_remote(work, gate))[1]


def remote_of(work: FinishedWork, gate: Gate, *, may_prompt: bool = False) -> Remote:
    """A fork that has the task's issue or its pull request, or that the board tracks, is the project itself."""
    store, home = work.results.store, work.results.board.home
    facts = (store.pulls.find(work.task.id), store.sources.find(work.task.id))
    project = store.project.of(work.workspace)
    projects = [*(one.repository for one in facts if one), project.tracked if project else None]
    return Remote.of(work.repository, work.base.name, home, gate.mask, projects=projects, may_prompt=may_prompt)


def take_in(work: FinishedWork, remote: Remote, name: str) -> tuple[PushedBranch, int]:
    """Returns the remote's branch with the work as it is afterwards, and how many commits were new."""
    with turn_to_push(work):
        branch = PushedBranch.fetch(work, remote, name)
        if addition := branch.addition():
            _accept(branch, addition)
        if _is_waiting(work := _again(work)) and not _conflicts(work):
            _merge(work)
            work = _again(work)
    return replace(branch, work=work), addition.count if addition else 0


def why_not_taken_in(work: FinishedWork) -> str | None:
    if not _is_waiting(work):
        return None
    files = _conflicts(work)
    return f"it conflicts with the commits that others pushed{f', in {listed(files, _MOST_NAMED)}' if files else ''}."


def _again(work: FinishedWork) -> FinishedWork:
    store = work.results.store
    return finished_work(work.results.board, store, store.tasks.get(work.task.id))


def _is_waiting(work: FinishedWork) -> bool:
    return bool(work.repository.git.commits(filter(None, [work.workspace.pushed_to_merge]), [work.commit]))


def _conflicts(work: FinishedWork) -> list[str]:
    with work.repository.scratch() as git:
        return history.merge(git, work.commit, str(work.workspace.pushed_to_merge)).conflicts


def _accept(branch: PushedBranch, addition: Addition) -> None:
    """From here on, the task's checks and set-up run someone else's code. So they are confined, as an agent's are."""
    work, store = branch.work, branch.work.results.store
    is_confined = not addition.is_only_base
    if is_confined and sandbox_of(work.results.board.home).enabled and (problem := confinement.obstacle()):
        off = Remedy("sandbox", rest="--off", purpose="To run them with all your rights")
        raise WorkspaceError("others have pushed commits to its branch, and no sandbox can run here: ", problem, off)
    commit, head = branch.to_merge(addition), str(branch.head)
    with store.transaction():
        if is_confined:
            store.progress.record(work.task.id, has_sandboxed_work=True)
        branch.record(addition.commit, head)
        store.workspaces.update(work.task.id, pushed_to_merge=commit)
        text = f"Someone else has moved its pushed branch to {head[:12]}. That is taken in, and must not be undone."
        note(store, work.task.id, "commits_taken_in", text)


def _merge(work: FinishedWork) -> None:
    """A person's uncommitted edits in the folder are left alone. The next run then merges."""
    board, store, task = work.results.board, work.results.store, work.task
    if uncommitted_in(work.results, work.workspace):
        return
    confine_git(board, store, task)
    make_folder(board, store, task)
    if branch := TaskBranch.of(board, store, task):
        # The folder's own merge drivers may find a conflict that was not foreseen. It stays there for the agent.
        with suppress(MergeNeedsWorker):
            branch.collect(with_prerequisites=False, with_pushed=True, clear_locks=True, by_person=True)
