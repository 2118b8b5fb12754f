"""Creating tasks and subtasks: what a subtask inherits, and how a root gains more of them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from unicodedata import combining, normalize

from orchestrator import limits
from orchestrator.board.board import folder_name
from orchestrator.board.dependencies import link, settle
from orchestrator.board.editing import assignee_name
from orchestrator.board.holds import HoldCause, hold
from orchestrator.board.outsiders import Reader
from orchestrator.domain.landing import Workspace
from orchestrator.domain.problem import Conflict, InvalidInput
from orchestrator.domain.records import frozen
from orchestrator.domain.task import PERSON, Author, Move, Role, Status, Task, next_steps
from orchestrator.store.editions import Edition
from orchestrator.store.hermes_versions import PROVIDER
from orchestrator.store.store import Store
from orchestrator.store.tasks import CardFacts
from prompts.outsiders import with_notice

_REQUEST_CHARACTERS = 8000
_NAME_CHARACTERS = 40
# Short words with nothing between them that could give a value. No rule spots a secret in such a title.
_PLAIN_TITLE = re.compile(r"(?:[^\W\d_]{1,15}+[,.?!]?(?: |$))*+")


@frozen
class NewTask:
    title: str
    body: str | None = None
    assignee: str | None = None
    parents: Sequence[str] = ()
    tenant: str | None = None
    priority: int = 0
    triage: bool = False
    # Empty for the board's default: a worktree in a project, and otherwise a scratch folder.
    workspace: str = ""
    branch: str | None = None
    idempotency_key: str | None = None
    max_runtime_seconds: int | None = None
    max_retries: int | None = None
    skills: Sequence[str] = ()
    tags: Sequence[str] = ()
    created_by: str = "user"
    role: Role = Role.PERSON
    # The task whose worker is creating this task, if a worker is.
    by_task: str | None = None
    # Stored for other programs, and not used for routing.
    workflow_template_id: str | None = None
    current_step_key: str | None = None
    hold: bool = False
    # Why the task must be held until a person has seen it, if it must.
    needs_approval: str = ""
    # Goal mode and its limit on turns apply only to a Hermes worker.
    goal_mode: bool = False
    goal_max_turns: int | None = None
    # The worker's model, as its agent names it. Only a person may choose one.
    model_override: str | None = None
    # The most that agents may be billed for the card, its subtasks and the cards that their workers add.
    budget_usd: float | None = None
    # A shell command. Only a person may give one.
    check: str = ""
    # For a worktree task: its repository and base, from workspaces.locating.located.
    worktree: Workspace | None = None
    # Whether someone chose the priority, so that triage leaves even a 0 alone.
    has_priority: bool = False
    # Whether the worktree is only the project's default. A subtask then follows its root instead.
    is_default_workspace: bool = False
    # The id of the task that this one is to be a subtask of.
    part_of: str | None = None
    # The name of the file that the body was read from, if that is a requirements document.
    document: str | None = None
    # That document, if it is not simply the body.
    edition: Edition | None = None

    @property
    def author(self) -> Author:
        return Author(self.created_by, self.role)


def create_task_or_subtask(store: Store, new: NewTask) -> Task:
    """Create a task. If a root's judge creates it, it becomes a subtask of that root, unless it waits for the root."""
    with store.transaction():
        if new.part_of is not None:
            return _create_part(store, store.tasks.get(new.part_of), new)
        own = store.tasks.find(new.by_task) if new.by_task else None
        # A task that an idempotency key finds is someone else's, or a subtask already, so it is not adopted.
        if own is None or (new.idempotency_key and store.tasks.by_idempotency_key(new.idempotency_key)):
            return create(store, new)
        earlier = store.parts.subtasks(own.id)
        if not earlier or own.id in new.parents:
            return create(store, replace(new, tenant=new.tenant or own.tenant))
        has_own_workspace = new.workspace not in ("", "scratch") and not new.is_default_workspace
        if new.triage or new.idempotency_key or new.branch or has_own_workspace:
            return _adopt(store, own, create(store, replace(new, tenant=new.tenant or own.tenant)))
        # A link to a finished subtask causes no delay, and gives the new subtask its handoff and branch.
        return _add_subtask(store, own, new, [task.id for task in earlier if task.finished])


def added_earlier(store: Store, task: Task) -> list[Task]:
    """The cards that the task's workers added before its current run."""
    added = store.descents.added_by(task.id) if task.started_at else []
    return [one for one in added if not (task.current_run_id and store.events.was_created_in_run_of(one.id, task.id))]


def added_already(store: Store, new: NewTask) -> Task | None:
    """The card of an earlier run that a worker is adding again: it has the same title, assignee and place.

    The body may differ, since an agent seldom words it the same way twice.
    """
    if new.idempotency_key or not (own := store.tasks.find(new.by_task or "")):
        return None
    twins = [card for card in added_earlier(store, own) if _is_repeated(store, own, card, new)]
    return next((card for card in twins if card.body == new.body), twins[0] if twins else None)


def _is_repeated(store: Store, own: Task, card: Task, new: NewTask) -> bool:
    # A planner may have rewritten the card since, and a person may have reassigned it.
    titles = [card.title, *(wording.title for wording in store.plans.revisions(card.id))]
    if card.status == Status.ARCHIVED or new.title.casefold().split() not in [one.casefold().split() for one in titles]:
        return False
    root, created = store.parts.root(card.id), store.events.creation(card.id)
    root_id = root.id if root else None
    # A judge that has read a subtask's result, or a task that was sent back, means the work to be done once more.
    if card.finished and (root_id == own.id or store.events.was_completed_after(own.id, card.id)):
        return False
    return (
        assignee_name(new.assignee) in (None, card.assignee, created and created.assignee)
        and new.part_of in (None, root_id)
        and {one.id for one in store.links.prerequisites(card.id)}.issuperset(new.parents)
    )


def create(store: Store, new: NewTask) -> Task:
    """Create a task. If an unarchived task already has the idempotency key, return that task instead."""
    check(new)
    kind, path = parse_workspace(new.workspace, new.branch)
    with store.transaction():
        if new.idempotency_key and (existing := store.tasks.by_idempotency_key(new.idempotency_key)):
            return existing
        prerequisites = [store.tasks.get(parent) for parent in dict.fromkeys(new.parents)]
        waits_for = [] if new.triage else [one.id for one in prerequisites if not one.finished]
        status = Status.TRIAGE if new.triage else Status.TODO if waits_for else Status.READY
        blank = Task(
            store.tasks.unused_id(),
            new.title.strip(),
            status,
            store.now(),
            new.body,
            created_by=new.created_by,
            workspace_kind=kind,
            workspace_path=path,
            branch_name=new.branch,
        )
        task = _as_asked(blank, new)
        if new.worktree:
            task = with_worktree(store, task, new.worktree)
        # A card with a profile as its author would otherwise be taken for one that Hermes's worker added.
        origin = {"by_task": new.by_task, "outside_run": not new.by_task and new.created_by != PERSON.name}
        origin["has_priority"] = new.has_priority and not new.priority
        waited_for = [prerequisite.id for prerequisite in prerequisites]
        insert(store, task, new.author, waited_for, new.tags, **origin, document=new.document)
        if new.document:
            store.editions.add(task.id, new.edition or Edition(new.document, new.body or ""))
        _restrain(store, task, new)
        if waits_for:
            store.events.add(task.id, "dependency_wait", {"parents": waits_for})
        return task


def check(new: NewTask) -> None:
    limits.check_title(new.title.strip())
    limits.check_text("body", new.body)
    limits.check_text("check", new.check)
    limits.check_model(new.model_override)
    limits.check_budget(new.budget_usd)
    limits.check_text("workspace", new.workspace)
    limits.check_text("idempotency key", new.idempotency_key)
    named = [("tenant", new.tenant), ("branch", new.branch), ("author", new.created_by)]
    named += [("workflow template id", new.workflow_template_id or None), ("step key", new.current_step_key or None)]
    for what, name in [*named, *(("skill", s) for s in new.skills), *(("tag", tag) for tag in new.tags)]:
        limits.check_name(what, name)
    limits.check_number("priority", new.priority, -limits.MAX_NUMBER)
    limits.check_number("run-time limit in seconds", new.max_runtime_seconds, 1)
    limits.check_number("number of tries", new.max_retries, 1)
    limits.check_number("number of turns", new.goal_max_turns, 1)


def parse_workspace(written: str, branch: str | None) -> tuple[str, str | None]:
    kind, colon, path = (written or "scratch").partition(":")
    if (kind, bool(colon)) not in {("scratch", False), ("worktree", False), ("worktree", True), ("dir", True)} or (
        colon and not path
    ):
        raise InvalidInput(f"'{written}' is not a workspace. Use scratch, worktree, worktree:PATH or dir:PATH.")
    if branch and kind != "worktree":
        raise InvalidInput("A branch needs a worktree workspace.")
    if branch and branch.startswith("-"):
        raise InvalidInput(f"'{branch}' is not a valid branch name.")
    try:
        # A worker starts in another folder, so the path must be absolute.
        return kind, str(Path(path).expanduser().resolve()) if path else None
    except RuntimeError:
        raise InvalidInput(f"Cannot resolve the workspace path {path}.") from None


def default_branch(task_id: str) -> str:
    return f"triago/{folder_name(task_id)}"


def branch_for(store: Store, task_id: str, title: str, workspace: Workspace) -> str:
    """In a project, a name such as triago/support-key-rotation-1a2b3c4d."""
    if not store.project.of(workspace):
        return default_branch(task_id)
    letters = "".join(letter for letter in normalize("NFKD", _without_secrets(title)) if not combining(letter))
    words = re.findall(r"[^\W_]+", normalize("NFC", letters).lower())
    name = "-".join(words)[: _NAME_CHARACTERS + 1]
    if len(name) > _NAME_CHARACTERS:
        name = name.rpartition("-")[0] or name[:-1]
    return f"triago/{name}-{_id_in_branch(task_id)}" if name else default_branch(task_id)


def _without_secrets(title: str) -> str:
    """A branch's name is pushed, and the gate would not recognise a secret that is in lower case or cut."""
    if _PLAIN_TITLE.fullmatch(title):
        return title
    # Imported here, so that an ordinary `create` does not wait for the rules.
    from orchestrator.secrecy.gate import merged, replaced
    from orchestrator.secrecy.spotting import suspects_in

    return replaced(title, merged(suspects_in(title)), lambda *_: " ")


def is_named_for(branch: str | None, task_id: str) -> bool:
    """Whether Triago chose the branch's name, for this task."""
    return bool(branch and branch.endswith(_id_in_branch(task_id)))


def with_worktree(store: Store, task: Task, worktree: Workspace) -> Task:
    """Store a task's worktree, and return the task with its branch. The caller writes the task."""
    branch = (task.branch_name or branch_for(store, task.id, task.title, worktree)) if worktree.state else None
    store.workspaces.put(replace(worktree, task_id=task.id, branch=branch))
    return replace(task, branch_name=branch or task.branch_name)


def insert(
    store: Store, task: Task, author: Author, prerequisite_ids: Sequence[str], tags: Sequence[str], **origin: Any
) -> None:
    """Write a task with its links, tags and `created` event, inside the caller's transaction.

    `origin` is added to the event. Those of its names that are CardFacts are also stored as such.
    """
    store.tasks.insert(task)
    store.authors.put(task.id, title=author, body=author)
    store.tasks.add_tags(task.id, tags)
    for prerequisite_id in prerequisite_ids:
        store.links.add(prerequisite_id, task.id)
    payload = {
        "assignee": task.assignee,
        "status": task.status,
        "parents": list(prerequisite_ids),
        "tenant": task.tenant,
        "branch_name": task.branch_name,
        "skills": list(task.skills) or None,
    }
    origin = {name: value for name, value in origin.items() if value}
    if facts := {name: value for name, value in origin.items() if hasattr(CardFacts, name)}:
        store.cards.update(task.id, **facts)
    store.events.add(task.id, "created", payload | origin)


def subtask_of(store: Store, root: Task, title: str, body: str | None, assignee: str | None, author: str) -> Task:
    """Build a subtask with all that it inherits from the root. `insert_subtask` writes it."""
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
        branch_name=_inherited_branch(store, root, task_id, title),
        skills=root.skills,
        max_runtime_seconds=root.max_runtime_seconds,
        max_retries=root.max_retries,
        model_override=root.model_override,
    )


def insert_subtask(
    store: Store,
    root: Task,
    subtask: Task,
    author: Author,
    waits_for: Sequence[str],
    plan_id: int | None = None,
    plan_key: str | None = None,
    by_task: str | None = None,
) -> None:
    """Write a subtask and make its root wait for it, inside the caller's transaction."""
    origin = {"by": subtask.created_by, "from_decompose_of": root.id, "part_of_request": _request_text(store, root)}
    insert(store, subtask, author, waits_for, store.tasks.tags(root.id), **origin, by_task=by_task)
    store.tasks.inherit_extras(root.id, subtask.id)
    store.tasks.copy_subscriptions(root.id, subtask.id)
    store.parts.add(subtask.id, root.id, plan_id, plan_key)
    store.links.add(subtask.id, root.id)
    if root.workspace_kind == "worktree":
        branch = subtask.branch_name or default_branch(subtask.id)
        store.workspaces.put(store.workspaces.of(root.id).inherited(subtask.id, branch))


def remove_from_plan(store: Store, root: Task, subtask: Task) -> None:
    """Take an archived subtask out of its plan. Its dependants outside the plan wait for the root instead."""
    for waiter in store.links.dependants(subtask.id):
        store.links.remove(subtask.id, waiter.id)
        store.events.add(waiter.id, "unlinked", {"parent": subtask.id, "child": waiter.id})
        if not waiter.closed and root.id not in store.parts.upwards(waiter.id):
            with suppress(Conflict):
                link(store, root.id, waiter.id)
    for prerequisite in store.links.prerequisites(subtask.id):
        store.links.remove(prerequisite.id, subtask.id)
    detach(store, subtask)


def detach(store: Store, subtask: Task) -> None:
    """End a task's place in its plan. What was spent under it still counts towards that plan's budget."""
    if root := store.parts.root(subtask.id):
        for epic in [subtask, *store.parts.descendants(subtask.id)]:
            store.usage.pass_on(epic.id, root.id)
    store.parts.detach(subtask.id)


def hand_up(store: Store, finished: Task, heir: Task) -> None:
    """Move a finished task from an epic that is given up to a root above, so that its work stays in the result."""
    store.parts.add(finished.id, heir.id, *(store.parts.plan_key(finished.id) or ()))
    store.links.add(finished.id, heir.id)


def _create_part(store: Store, root: Task, new: NewTask) -> Task:
    """Add a subtask by hand. It waits for what the root waits for, and the root waits for it."""
    if new.workspace or new.branch:
        raise InvalidInput("A subtask works where its root does, so it takes no workspace or branch.")
    if new.idempotency_key and (existing := store.tasks.by_idempotency_key(new.idempotency_key)):
        return existing
    if root.closed:
        raise Conflict(
            "Cannot add a subtask to ", root, f": its status is {root.status}.", *next_steps(root, Move.PLAN)
        )
    if store.plans.proposal(root.id):
        raise Conflict(root, " has a proposal. Add the task to that, or approve or reject it first.")
    inside = {task.id for task in store.parts.descendants(root.id)}
    waits_for = [task.id for task in store.links.prerequisites(root.id) if task.finished or task.id not in inside]
    subtask = _add_subtask(store, root, new, waits_for)
    store.events.add(root.id, "linked", {"parent": subtask.id, "child": root.id})
    settle(store, store.tasks.move(root, Move.PLAN) if root.status == Status.TRIAGE else root)
    return subtask


def _add_subtask(store: Store, root: Task, new: NewTask, waits_for: Sequence[str]) -> Task:
    """Create a subtask that inherits from its root whatever `new` leaves open."""
    check(new)
    inherited = subtask_of(store, root, new.title.strip(), new.body, root.assignee, new.created_by)
    subtask = replace(_as_asked(inherited, new), status=Status.TRIAGE if new.triage else Status.TODO)
    waits_for = [*waits_for, *(store.tasks.get(parent).id for parent in new.parents)]
    insert_subtask(store, root, subtask, new.author, list(dict.fromkeys(waits_for)), by_task=new.by_task)
    if subtask.model_override != root.model_override:
        # The provider was chosen for the root's model.
        store.tasks.clear_extra(subtask.id, PROVIDER)
    store.tasks.add_tags(subtask.id, new.tags)
    _restrain(store, subtask, new)
    return settle(store, subtask)


def _as_asked(task: Task, new: NewTask) -> Task:
    """The task with the settings that were asked for. It keeps its own where `new` leaves one open."""
    return replace(
        task,
        assignee=assignee_name(new.assignee) or task.assignee,
        tenant=new.tenant or task.tenant,
        priority=new.priority or task.priority,
        idempotency_key=new.idempotency_key,
        workflow_template_id=new.workflow_template_id or None,
        current_step_key=new.current_step_key or None,
        skills=tuple(dict.fromkeys([*task.skills, *new.skills])),
        max_runtime_seconds=new.max_runtime_seconds or task.max_runtime_seconds,
        max_retries=new.max_retries or task.max_retries,
        model_override=(new.model_override or "").strip() or task.model_override,
        goal_mode=int(new.goal_mode),
        goal_max_turns=new.goal_max_turns,
    )


def _restrain(store: Store, task: Task, new: NewTask) -> None:
    """Gives a new task the check, the budget and the hold that were asked for."""
    if new.check:
        store.checks.put(task.id, new.check)
    if new.budget_usd is not None:
        store.usage.set_budget(task.id, new.budget_usd)
    if new.needs_approval:
        store.progress.record(task.id, needed_approval=True)
        hold(store, task.id, new.created_by, HoldCause.APPROVAL, new.needs_approval)
    elif new.hold:
        hold(store, task.id, new.created_by)


def _inherited_path(store: Store, root: Task) -> str | None:
    """The workspace path for a subtask. A folder that was made for the root alone is never shared."""
    known = store.workspaces.of(root.id)
    if root.workspace_kind == "worktree" and known.branch:
        return known.repository
    return None if root.workspace_kind == "scratch" or known.path else root.workspace_path


def _id_in_branch(task_id: str) -> str:
    return folder_name(task_id).removeprefix("t_")


def _inherited_branch(store: Store, root: Task, task_id: str, title: str) -> str | None:
    """Each subtask needs its own branch, because git checks a branch out in only one worktree."""
    if is_named_for(root.branch_name, root.id) and str(root.branch_name).startswith("triago/"):
        return branch_for(store, task_id, title, store.workspaces.of(root.id))
    return root.branch_name and f"{root.branch_name}-{task_id}"


def _request_text(store: Store, root: Task) -> str:
    """The root's request, for a subtask's `created` event.

    A worker that Hermes starts gets no brief from Triago, but it is shown its task's events.
    """
    reader = Reader(store)
    remarks = [f"{one.author}: {one.body}" for one in map(reader.comment, store.comments.without_notes(root.id))]
    shown = reader.task(root)
    text = with_notice("\n\n".join(filter(None, [shown.title, shown.body, *remarks])))
    rest = f" ... (read the rest with kanban_show on {root.id})"
    return text if len(text) <= _REQUEST_CHARACTERS else text[:_REQUEST_CHARACTERS] + rest


def _adopt(store: Store, root: Task, task: Task) -> Task:
    if store.parts.root(task.id) is None and store.links.add(task.id, root.id):
        store.parts.add(task.id, root.id)
        store.events.add(root.id, "linked", {"parent": task.id, "child": root.id})
    return task
