"""The brief that a worker reads before it starts a task."""

from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.board import checks, details, reviews
from orchestrator.board.board import Board
from orchestrator.board.dependencies import finished_chain
from orchestrator.domain import Attachment, Comment, Revision, Task
from orchestrator.store.store import Store
from orchestrator.triage.documents import gaps_of
from prompts.render import render

PATCH_CHARACTERS = 30_000
_MOST_RESULTS = 20


@dataclass(frozen=True)
class _Ancestor:
    """A root above the task, with the request that it holds."""

    root: Task
    originals: list[Revision]
    comments: list[Comment]
    attachments: list[Attachment]


@dataclass(frozen=True)
class _Handoff:
    """What a prerequisite or a subtask left for the worker."""

    task: Task
    text: str
    # That task's folder, if the worker should be told of it.
    folder: str | None
    # The files that were left out of that task's branch, and the conflicts that its worker had to resolve.
    git_notes: list[str]
    attachments: list[Attachment]


@dataclass(frozen=True)
class _Start:
    """Paths in the task's repository: those that its plan lists, those that a search found, and guides for agents."""

    planned: list[str]
    files: list[str]
    guides: list[str]


def worker_context(
    board: Board, store: Store, task_id: str, patch_characters: int = PATCH_CHARACTERS, *, hurried: bool = False
) -> str:
    """`hurried` is for a dispatcher's tick, which must not wait for a large repository to be indexed."""
    so_far = _work_so_far(board, store, store.tasks.get(task_id), patch_characters)
    return f"{_context(board, store, task_id, hurried)}\n\n{so_far}".rstrip()


def _work_so_far(board: Board, store: Store, task: Task, patch_characters: int) -> str:
    """The diff and the checks' results of the work that the task is given. Any task may turn out to be a review."""
    earlier, wanted = finished_chain(store.links.prerequisites, task), reviews.changes_wanted(store, task)
    results = [(one, result) for one in [*reversed(earlier), task] for result in checks.results_of(store, one)]
    skipped = [one for one in earlier if checks.was_skipped(store, one)]
    excerpts = []
    if any(one.workspace_kind == "worktree" for one in earlier):
        # Imported here, so that the brief of any other task stays quick.
        from orchestrator.workspaces.diff import excerpts_for

        excerpts = excerpts_for(board, store, task, patch_characters)
    # A task's own failures are under "Earlier attempts" already.
    shown = results[-_MOST_RESULTS:] if earlier else []
    if excerpts or shown:
        from orchestrator.workspaces.outgoing import gate_for

        # No person wrote these, and the agent's provider will read them.
        mask = gate_for(board, store).mask
        excerpts = [replace(excerpt, patch=mask(excerpt.patch)) for excerpt in excerpts]
        shown = [(one, replace(result, output=mask(result.output))) for one, result in shown]
    return render("work_so_far.md", task=task, excerpts=excerpts, results=shown, skipped=skipped, wanted=wanted)


def _context(board: Board, store: Store, task_id: str, hurried: bool) -> str:
    detail = details.detail(store, task_id)
    task = detail.task

    def handoffs(tasks: list[Task]) -> list[_Handoff]:
        return [
            _Handoff(
                other,
                details.handoff(store, other),
                _folder_with_files(board, store, other, task),
                _git_notes(store, other),
                store.tasks.attachments(other.id),
            )
            for other in tasks
        ]

    return render(
        "worker_context.md",
        task=task,
        house_rules=board.house_rules(),
        check="\n".join(checks.checks_of(store, task)),
        facts=_facts(task),
        start=None if detail.steps else _where_to_start(board, store, task, hurried),
        git_notes=_git_notes(store, task),
        attachments=detail.attachments,
        originals=detail.originals,
        wholes=_ancestors(store, task),
        plan=details.steps(store, detail.root.id) if detail.root else detail.steps,
        rationale=detail.rationale if detail.steps else "",
        prerequisites=handoffs(detail.external_prerequisites),
        subtasks=handoffs([step.task for step in detail.steps]),
        is_judging=bool(detail.steps) and all(step.task.closed for step in detail.steps),
        gaps=gaps_of(store, task),
        recent=[(title, summary.partition("\n")[0]) for title, summary in store.runs.recent_successes(task, 5)],
        attempts=[run for run in detail.runs if run.ended_at is not None],
        comments=[comment for comment in detail.comments if not comment.is_note],
    )


def _where_to_start(board: Board, store: Store, task: Task, hurried: bool) -> _Start | None:
    if task.workspace_kind == "scratch":
        return None
    # Imported here, so that the brief of a task with no repository stays quick.
    from orchestrator.triage.code_search import starting_points
    from orchestrator.workspaces.planned_paths import planned_paths

    planned, (files, guides) = planned_paths(store, task), starting_points(board, store, task, hurried=hurried)
    return _Start(planned, files, guides) if planned or files or guides else None


def _folder_with_files(board: Board, store: Store, other: Task, reader: Task) -> str | None:
    """Where the worker of `reader` can find the files of `other`. None if there is no folder worth naming."""
    folder = other.workspace_path
    if not folder or not other.started_at or folder == reader.workspace_path:
        return None
    workspace = store.workspaces.of(other.id)
    # Do not name a worktree in the reader's own repository. Its work is already merged into the reader's folder, and a
    # worker that is sent there may edit there. Nor name the folder of a worktree task that was done by hand, which is a
    # person's own checkout.
    if workspace.state and (
        workspace.repository == store.workspaces.of(reader.id).repository or folder != workspace.path
    ):
        return None
    if (host := workspace.host) not in (None, board.home.host):
        return f"{folder} on the host {host}, which is not this one"
    return folder if any(Path(folder).glob("*")) else None


def _git_notes(store: Store, task: Task) -> list[str]:
    if task.workspace_kind != "worktree":
        return []
    conflicts = [event.text("comment") for event in store.events.of(task.id) if event.kind == "merge_conflict"]
    left_out = details.left_out_of(store.workspaces.of(task.id)).items()
    return [*conflicts, *(f"Not committed to {task.branch_name}: {names} ({reason})" for reason, names in left_out)]


def _facts(task: Task) -> list[str]:
    facts = {
        "Assignee": task.assignee,
        "Status": task.status,
        "Tenant": task.tenant,
        "Workspace": task.workspace_label,
        "Branch": task.branch_name,
        "Skills": ", ".join(task.skills),
        "Time limit": task.max_runtime_seconds and f"{task.max_runtime_seconds} s",
    }
    return [f"{name}: {value}" for name, value in facts.items() if value]


def _ancestors(store: Store, task: Task) -> list[_Ancestor]:
    return [
        _Ancestor(
            root,
            details.originals(store, root),
            store.comments.without_notes(root.id),
            store.tasks.attachments(root.id),
        )
        for root in store.parts.ancestors(task.id)
    ]
