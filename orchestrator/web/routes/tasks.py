"""Making, reading and changing tasks."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from fastapi import APIRouter, HTTPException, Query
from pydantic import Field

from orchestrator.board.board import Board
from orchestrator.domain.problem import Conflict, InvalidInput, TriagoError
from orchestrator.domain.task import PERSON, Status
from orchestrator.operations import comments, documents, patching, tasks
from orchestrator.operations.patching import Destination, IfRunning, Oversight, Patch
from orchestrator.operations.tasks import Changed, Edit, NewTask, WorkspaceKind
from orchestrator.views.card import Option, card_json, options_together, row
from orchestrator.web.context import OK, Body, Json, TheBoard, in_own_thread, problem_json
from orchestrator.web.jobs import TheJobs

router = APIRouter(tags=["Tasks"])


class Creation(Body):
    title: str
    body: str | None = None
    assignee: str | None = None
    tenant: str | None = None
    priority: int = 0
    workspace_kind: WorkspaceKind | None = None
    """By default a worktree in a project, and otherwise scratch."""
    workspace_path: str | None = None
    branch: str | None = None
    parents: list[str] = Field(default_factory=list, max_length=1000)
    part_of: str | None = None
    """Make it a subtask of this task, which then waits for it."""
    document: str | None = Field(default=None, max_length=255)
    """The name of the requirements document that `body` holds. No file is read."""
    fresh: bool | None = None
    """Whether to skip the search for a card that has this document already. By default, true without `document`."""
    against: str | None = None
    """The card that has the document's earlier edition. By default Triago looks for one."""
    triage: bool = False
    idempotency_key: str | None = None
    max_runtime_seconds: int | None = None
    max_retries: int | None = None
    skills: list[str] | None = None
    tags: list[str] = Field(default_factory=list)
    goal_mode: bool = False
    goal_max_turns: int | None = None
    workflow_template_id: str | None = None
    current_step_key: str | None = None
    budget_usd: float | None = None
    """The most that agents may be billed for the card and all that comes of it."""
    model_override: str | None = None
    """The worker's model, as its agent names it. Subtasks inherit it."""
    hold: bool = False
    check: str = ""
    """A shell command that must pass before the task is done."""
    grace: bool = False
    """Keep automation off a triage card for its first 30 seconds."""
    preview: bool = False
    """Whoever plans this card, the plan waits for approval."""

    def new_task(self) -> NewTask:
        same = self.model_dump(
            exclude={"workspace_kind", "workspace_path", "grace", "preview", "fresh", "against"}, exclude_none=True
        )
        same["tenant"] = self.tenant or None
        return NewTask(**same, workspace=tasks.workspace_of(self.workspace_kind, self.workspace_path))


class Change(Body):
    status: str | None = None
    assignee: str | None = None
    """Empty for nobody."""
    priority: int | None = None
    title: str | None = None
    body: str | None = None
    result: str | None = None
    summary: str | None = None
    metadata: dict[str, Any] | None = None
    block_reason: str | None = None
    add_tags: list[str] = Field(default_factory=list)
    remove_tags: list[str] = Field(default_factory=list)
    check: str | None = None
    budget_usd: float | Literal[""] | None = None
    """Empty for none."""
    model_override: str | None = None
    """Empty for the profile's own model."""
    workflow_template_id: str | None = None
    current_step_key: str | None = None
    workspace_kind: WorkspaceKind | None = None
    """Also for its open subtasks. Refused once work has begun in a worktree."""
    workspace_path: str | None = None
    skip_check: bool = False
    held: bool | None = None
    reclaim_first: bool = False
    """Stop a running task's worker, to reassign it."""
    based_on: Mapping[Literal["title", "body", "check", "summary"], str] = Field(default_factory=dict)
    """The text that the edit started from. If it has changed since, the answer is 409."""
    unless_running: bool = False
    """Refuse to move a task that is running."""
    grace: bool = False
    """Keep automation off it for 30 seconds, if it is then in triage."""
    preview: bool | None = None
    """Whether a plan that automation makes for it waits for approval."""
    stay: bool = False
    """With a move to todo: hold it there until its next move, if it would otherwise become ready again."""

    def patch(self) -> Patch:
        edited = {name: getattr(self, name) for name in Edit.__dataclass_fields__ if name != "status"}
        based_on = {str(name): text for name, text in self.based_on.items()}
        stop = IfRunning.STOP if self.reclaim_first else IfRunning.STOP_TO_MOVE
        return Patch(
            Edit(**edited),
            based_on,
            self.assignee,
            tasks.workspace_of(self.workspace_kind, self.workspace_path),
            Oversight(self.held, self.preview, self.grace),
            Destination(self.status, self.block_reason, self.skip_check, self.stay),
            IfRunning.REFUSE if self.unless_running else stop,
        )


class BulkChange(Change):
    ids: list[str] = Field(min_length=1, max_length=1000)
    archive: bool = False


class Remark(Body):
    body: str
    author: str | None = None


class Link(Body):
    parent_id: str
    """The prerequisite."""
    child_id: str
    """The task that waits."""


@router.post("/tasks")
def create_task(board: TheBoard, new: Creation) -> Json:
    """Add a task. For a document that the board has had before, `task` may be the earlier card.

    `document` then says what has changed, and `next` is what to ask for: decompose, replan, or null for nothing.
    """
    if not (new.triage and (new.document or new.against or new.fresh is False)):
        return _answer(board, tasks.create(board, PERSON, new.new_task(), grace=new.grace, preview=new.preview))
    given = documents.Given(fresh=bool(new.fresh), against=new.against)
    made = documents.submit(board, PERSON, new.new_task(), given, grace=new.grace, preview=new.preview)
    return _answer(board, made) | made.news_json | {"next": made.verb}


@router.post("/tasks/bulk")
async def change_tasks(board: TheBoard, change: BulkChange) -> Json:
    """Change several tasks, prerequisites first. One task's failure stops no other."""
    if change.archive and change.status not in (None, Status.ARCHIVED):
        raise HTTPException(400, "Give archive or status, not both.")
    wanted = change.model_copy(update={"status": Status.ARCHIVED} if change.archive else {}).patch()
    results = await in_own_thread(lambda: patching.patch_each(board, PERSON, change.ids, wanted))
    return {"results": [{"id": task_id} | _result_json(result) for task_id, result in results.items()]}


@router.get("/moves")
def read_moves(
    board: TheBoard, to: Status, ids: Annotated[list[str], Query(alias="id", max_length=1000)]
) -> dict[str, Option]:
    """For each task in another status: why it cannot go there with the others, or what that would do."""
    with board.read() as store:
        return options_together(store, ids, to)


@router.get("/tasks/{task_id}")
def read_task(board: TheBoard, jobs: TheJobs, task_id: str) -> Json:
    """A task with its comments, runs, plan, worktree and possible moves."""
    with board.read() as store:
        return card_json(board, store, task_id) | {"job": jobs.of(board, task_id)}


@router.patch("/tasks/{task_id}")
async def change_task(board: TheBoard, task_id: str, change: Change) -> Json:
    """Change a task. A refusal changes nothing, except that edits stay if the task then fails its check."""
    return await in_own_thread(lambda: _answer(board, patching.patch(board, PERSON, task_id, change.patch())))


@router.post("/tasks/{task_id}/comments")
def add_comment(board: TheBoard, task_id: str, remark: Remark) -> Json:
    """Add a comment, which also answers the planner's questions. `delivered` says whether a running agent has it."""
    return OK | comments.comment(board, PERSON, task_id, remark.body, remark.author).json()


@router.post("/tasks/{task_id}/grace")
def keep_editing(board: TheBoard, task_id: str) -> Json:
    """Keep automation off a triage card for the next 30 seconds."""
    return {"grace_ends_at": tasks.open_edit_window(board, PERSON, task_id)}


@router.post("/links")
def link(board: TheBoard, new: Link) -> Json:
    """Make `child_id` wait for `parent_id`."""
    try:
        tasks.link(board, PERSON, new.parent_id, new.child_id)
    except Conflict as cycle:
        # Hermes answers a cycle with 400, not 409.
        raise InvalidInput(cycle, code=cycle.problem.code) from None
    return OK


@router.delete("/links")
def unlink(board: TheBoard, parent_id: str, child_id: str) -> Json:
    """Remove a dependency."""
    tasks.unlink(board, PERSON, parent_id, child_id)
    return OK


def _answer(board: Board, changed: Changed) -> Json:
    with board.read() as store:
        return {"task": row(store, changed.task)} | _news_json(changed)


def _news_json(changed: Changed) -> Json:
    return changed.warning_json | changed.start_json | ({"idle": problem_json(changed.idle)} if changed.idle else {})


def _result_json(result: Changed | TriagoError) -> Json:
    if isinstance(result, Changed):
        return OK | _news_json(result)
    return {"ok": False, "error": str(result)} | problem_json(result.problem)
