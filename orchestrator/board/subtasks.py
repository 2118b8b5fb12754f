"""Subtasks: what they inherit, and how a root gains more of them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from orchestrator.board.create import NewTask, check, create, default_branch, insert
from orchestrator.board.dependencies import link, settle
from orchestrator.board.editing import assignee_name
from orchestrator.board.holds import hold
from orchestrator.domain import Status, Task
from orchestrator.errors import Conflict
from orchestrator.store.store import Store

_REQUEST_CHARACTERS = 8000


def subtask_of(store: Store, root: Task, title: str, body: str | None, assignee: str | None, author: str) -> Task:
    """A subtask, not yet written, with all that it inherits."""
    task_id = store.tasks.unused_id()
    return Task(
        id=task_id,
        title=title,
        body=body,
        assignee=assignee,
        status=Status.TODO,
        created_by=author,
        created_at=store.now(),
        tenant=root.tenant,
        priority=root.priority,
        project_id=root.project_id,
        workspace_kind=root.workspace_kind,
        workspace_path=_inherited_path(store, root),
        branch_name=_inherited_branch(root, task_id),
        skills=root.skills,
        max_runtime_seconds=root.max_runtime_seconds,
        max_retries=root.max_retries,
    )


def _inherited_path(store: Store, root: Task) -> str | None:
    """A folder that is the root's own is never a subtask's too."""
    known = store.workspaces.of(root.id)
    if root.workspace_kind == "worktree" and known.branch:
        return known.repository
    return None if root.workspace_kind == "scratch" or known.path else root.workspace_path


def _inherited_branch(root: Task, task_id: str) -> str | None:
    """git checks a branch out in one place only."""
    if root.branch_name == default_branch(root.id):
        return default_branch(task_id)
    return root.branch_name and f"{root.branch_name}-{task_id}"


def _request(store: Store, root: Task) -> str:
    """For a worker that Hermes starts. It gets no brief from us, but it is shown its task's events."""
    remarks = [f"{comment.author}: {comment.body}" for comment in store.comments.without_notes(root.id)]
    text = "\n\n".join(filter(None, [root.title, root.body, *remarks]))
    rest = f" ... (read the rest with kanban_show on {root.id})"
    return text if len(text) <= _REQUEST_CHARACTERS else text[:_REQUEST_CHARACTERS] + rest


def insert_subtask(
    store: Store,
    root: Task,
    subtask: Task,
    waits_for: Sequence[str],
    plan_id: int | None = None,
    plan_key: str | None = None,
    by_task: str | None = None,
) -> None:
    """Write a subtask and make its root wait for it, inside the caller's transaction."""
    origin = {"by": subtask.created_by, "from_decompose_of": root.id, "part_of_request": _request(store, root)}
    insert(store, subtask, waits_for, store.tasks.tags(root.id), **origin, by_task=by_task)
    store.tasks.copy_subscriptions(root.id, subtask.id)
    store.parts.add(subtask.id, root.id, plan_id, plan_key)
    store.links.add(subtask.id, root.id)
    if root.workspace_kind == "worktree":
        branch = subtask.branch_name or default_branch(subtask.id)
        store.workspaces.put(store.workspaces.of(root.id).inherited(subtask.id, branch))


def create_task_or_subtask(store: Store, new: NewTask) -> Task:
    """A task that a root's judge creates is a subtask of that root, unless it waits for the root."""
    with store.transaction():
        own = store.tasks.find(new.by_task) if new.by_task else None
        if own is None:
            return create(store, new)
        earlier = store.parts.subtasks(own.id)
        if not earlier or own.id in new.parents:
            return create(store, replace(new, tenant=new.tenant or own.tenant))
        if new.triage or new.idempotency_key or new.branch or new.workspace != "scratch":
            return _adopt(store, own, create(store, replace(new, tenant=new.tenant or own.tenant)))
        check(new)
        assignee = assignee_name(new.assignee) or own.assignee
        inherited = subtask_of(store, own, new.title.strip(), new.body, assignee, new.created_by)
        subtask = replace(
            inherited,
            tenant=new.tenant or own.tenant,
            priority=new.priority or own.priority,
            workflow_template_id=new.workflow_template_id or None,
            current_step_key=new.current_step_key or None,
            skills=tuple(dict.fromkeys([*own.skills, *new.skills])),
            max_runtime_seconds=new.max_runtime_seconds or own.max_runtime_seconds,
            max_retries=new.max_retries or own.max_retries,
        )
        # Waiting for the finished subtasks costs nothing, and brings their handoffs and branches.
        waits_for = [*(task.id for task in earlier if task.finished), *(store.tasks.get(i).id for i in new.parents)]
        insert_subtask(store, own, subtask, list(dict.fromkeys(waits_for)), by_task=own.id)
        store.tasks.add_tags(subtask.id, new.tags)
        if new.hold:
            hold(store, subtask.id, new.created_by)
        return settle(store, subtask)


def _adopt(store: Store, root: Task, task: Task) -> Task:
    if store.parts.root(task.id) is None and store.links.add(task.id, root.id):
        store.parts.add(task.id, root.id)
        store.events.add(root.id, "linked", {"parent": task.id, "child": root.id})
    return task


def dissolve(store: Store, root: Task, subtask: Task) -> None:
    """Take an archived subtask out of its plan. What waited for it outside the plan waits for the root instead."""
    for waiter in store.links.dependants(subtask.id):
        store.links.remove(subtask.id, waiter.id)
        store.events.add(waiter.id, "unlinked", {"parent": subtask.id, "child": waiter.id})
        its_root = store.parts.root(waiter.id)
        if not waiter.closed and root.id not in (waiter.id, its_root and its_root.id):
            with suppress(Conflict):
                link(store, root.id, waiter.id)
    for prerequisite in store.links.prerequisites(subtask.id):
        store.links.remove(prerequisite.id, subtask.id)
    store.parts.detach(subtask.id)
