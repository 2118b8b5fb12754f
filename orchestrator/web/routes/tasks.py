"""Making, reading and changing tasks."""

from collections.abc import Mapping
from typing import Any, Literal

from fastapi import APIRouter, HTTPException
from pydantic import Field

from orchestrator.board import dependencies
from orchestrator.board.actor import PERSON
from orchestrator.board.comments import comment
from orchestrator.board.create import NewTask, create
from orchestrator.board.editing import Edit
from orchestrator.board.holds import grant_grace
from orchestrator.dispatch.patching import Patch, patch, patch_each
from orchestrator.domain import Status
from orchestrator.errors import Conflict
from orchestrator.overview.drawer import drawer, row
from orchestrator.triage.preview import ask_for_preview
from orchestrator.web.context import OK, Body, Json, TheBoard, TheDesk, slowly
from orchestrator.workspaces.locating import NO_REPOSITORY, located

router = APIRouter(tags=["Tasks"])


class Creation(Body):
    title: str
    body: str | None = None
    assignee: str | None = None
    tenant: str | None = None
    priority: int = 0
    workspace_kind: Literal["scratch", "worktree", "dir"] = "scratch"
    workspace_path: str | None = None
    branch: str | None = None
    parents: list[str] = Field(default_factory=list, max_length=1000)
    triage: bool = False
    idempotency_key: str | None = None
    max_runtime_seconds: int | None = None
    max_retries: int | None = None
    skills: list[str] | None = None
    tags: list[str] = Field(default_factory=list)
    goal_mode: bool = False
    goal_max_turns: int | None = None
    hold: bool = False
    check: str = ""
    """A shell command that must pass before the task is done."""
    grace: bool = False
    """Keep automation off a triage card for its first 30 seconds."""
    preview: bool = False
    """Whoever plans this card, the plan waits for approval."""

    def new_task(self) -> NewTask:
        path = self.workspace_path if self.workspace_kind != "scratch" else None
        same = self.model_dump(exclude={"workspace_kind", "workspace_path", "grace", "preview"}, exclude_none=True)
        same["tenant"] = self.tenant or None
        return NewTask(**same, workspace=":".join(filter(None, [self.workspace_kind, path])))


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
    skip_check: bool = False
    held: bool | None = None
    reclaim_first: bool = False
    """Stop a running task's worker, to reassign it."""
    based_on: Mapping[Literal["title", "body"], str] = Field(default_factory=dict)
    """The text that the edit started from. If it has changed since, the answer is 409."""
    unless_running: bool = False
    """Refuse to move a task that is running."""
    grace: bool = False
    """Keep automation off it for 30 seconds, if it is then in triage."""

    def patch(self) -> Patch:
        edited = {name: getattr(self, name) for name in Edit.__dataclass_fields__ if name != "status"}
        based_on = {str(name): text for name, text in self.based_on.items()}
        return Patch(
            Edit(**edited),
            self.status,
            self.assignee,
            self.held,
            self.block_reason,
            self.skip_check,
            self.reclaim_first,
            based_on,
            self.unless_running,
            self.grace,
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
    wanted = located(board, new.new_task())
    with board.write() as store, store.transaction():
        task = create(store, wanted)
        if new.grace:
            grant_grace(store, task.id)
        if new.preview:
            ask_for_preview(store, task.id, PERSON.name)
        is_scratch_instead = wanted.workspace != new.new_task().workspace and wanted.workspace == "scratch"
        return {"task": row(store, task)} | ({"warning": f"{NO_REPOSITORY}."} if is_scratch_instead else {})


@router.post("/tasks/bulk")
async def change_tasks(board: TheBoard, change: BulkChange) -> Json:
    """One task's failure stops no other."""
    wanted = change.model_copy(update={"status": Status.ARCHIVED} if change.archive else {}).patch()
    errors = await slowly(lambda: patch_each(board, change.ids, wanted))
    return {"results": [{"id": i, "ok": not why} | ({"error": why} if why else {}) for i, why in errors.items()]}


@router.get("/tasks/{task_id}")
def read_task(board: TheBoard, desk: TheDesk, task_id: str) -> Json:
    with board.read() as store:
        return drawer(board, store, task_id) | {"job": desk.jobs.get((board.slug, task_id))}


@router.patch("/tasks/{task_id}")
async def change_task(board: TheBoard, task_id: str, change: Change) -> Json:
    def work() -> Json:
        with board.having(task_id).write() as store:
            return {"task": row(store, patch(board, store, task_id, change.patch()))}

    return await slowly(work)


@router.post("/tasks/{task_id}/comments")
def add_comment(board: TheBoard, task_id: str, remark: Remark) -> Json:
    """A comment also answers the planner's questions."""
    with board.having(task_id).write() as store:
        comment(store, task_id, remark.author or PERSON.name, remark.body)
    return OK


@router.post("/tasks/{task_id}/grace")
def keep_editing(board: TheBoard, task_id: str) -> Json:
    """Keep automation off a triage card for the next 30 seconds."""
    with board.having(task_id).write() as store:
        return {"grace_ends_at": grant_grace(store, task_id)}


@router.post("/links")
def link(board: TheBoard, new: Link) -> Json:
    with board.having(new.child_id).write() as store:
        try:
            dependencies.link(store, new.parent_id, new.child_id)
        except Conflict as cycle:
            # Hermes's status for it.
            raise HTTPException(400, str(cycle)) from None
    return OK


@router.delete("/links")
def unlink(board: TheBoard, parent_id: str, child_id: str) -> Json:
    with board.having(child_id).write() as store:
        dependencies.unlink(store, parent_id, child_id)
    return OK
