"""Adding tasks, and changing their text, assignee, links and holds. None of this ends a run."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

from orchestrator.agents import MODEL
from orchestrator.board import bounds, dependencies, editing, holds, pulls, reviews, sandbox_trials
from orchestrator.board.automation import halt, resume_profiles
from orchestrator.board.board import Board
from orchestrator.board.card import set_preview
from orchestrator.board.create import NewTask as NewTask
from orchestrator.board.create import added_already, create_task_or_subtask
from orchestrator.board.dependencies import settle
from orchestrator.board.editing import Edit as Edit
from orchestrator.board.holds import HoldCause
from orchestrator.board.investigations import check_is_no_investigator
from orchestrator.board.outsiders import author_of, role_of
from orchestrator.board.runs import record_retry
from orchestrator.domain.problem import ConfigError, Conflict, InvalidInput, Problem, Remedy, UnknownTask
from orchestrator.domain.pull import PullRequestState
from orchestrator.domain.records import frozen
from orchestrator.domain.task import Actor, Move, Status, Task, next_steps
from orchestrator.domain.titles import titled_idea
from orchestrator.operations.permissions import (
    changing,
    masks_workers_text,
    opened,
    require_current_run,
    require_no_agent,
    require_own_name,
    require_own_or_added,
    require_own_subtask,
    require_own_task,
    require_person,
)
from orchestrator.store.store import Store
from orchestrator.store.tasks import TaskFilter

if TYPE_CHECKING:
    from orchestrator.backlog.starting import Start
    from orchestrator.operations.containing import Containment

WorkspaceKind = Literal["scratch", "worktree", "dir"]


@frozen
class Changed:
    """A task after a change, with anything that its author may not have meant."""

    task: Task
    warnings: Sequence[str] = ()
    # What a release did for a card that was accepted as ready and small.
    start: "Start | None" = None
    # Why a task that was made or moved to be run will not start. It is among the warnings too.
    idle: Problem | None = None

    @property
    def warning_json(self) -> dict[str, str]:
        """Under the key that Hermes uses."""
        return {"warning": " ".join(self.warnings)} if self.warnings else {}

    @property
    def start_json(self) -> dict[str, object]:
        return self.start.json() if self.start else {}


def workspace_of(kind: WorkspaceKind | None, path: str | None) -> str:
    """Joins the two fields of REST and MCP into the form that `NewTask.workspace` takes."""
    if path and kind in (None, "scratch"):
        raise InvalidInput("workspace_path needs a workspace_kind of worktree or dir.")
    return f"{kind}:{path}" if path else kind or ""


@masks_workers_text
def create(
    board: Board, actor: Actor, new: NewTask, *, grace: bool = False, preview: bool = False, reserve: bool = False
) -> Changed:
    """Adds a task. The three flags concern a triage card, and take effect before automation can see it.

    `grace` leaves it to its author for 30 seconds. `preview` makes its plan wait for approval. `reserve` keeps it for
    the caller, who is about to plan it.
    """
    require_own_name(actor, new.created_by)
    if new.check:
        require_person(actor, "set a check")
    if new.model_override:
        require_person(actor, "choose a model")
    new, warnings = replace(new, by_task=actor.task_id), list[str]()
    if new.triage and not (new.document or actor.is_worker):
        title, body = titled_idea(new.title, new.body)
        new = replace(new, title=title, body=body)
    if containment := _containment(board, actor):
        containment.check(new)
    # Before the board is opened, so that a refusal creates no board.
    if new.part_of is not None and not board.exists():
        raise UnknownTask(new.part_of)
    if new.workspace.partition(":")[0] == "worktree":
        new = _located(board, new, warnings)
    with board.kept_open() as board, board.write() as store:
        if not (new.workspace or new.part_of) and store.project.get():
            new = _located(board, new, warnings)
        # After the board is opened, because that gives a new home its starter profiles.
        warnings += check_assignee(board, actor, new.assignee)
        if new.model_override and new.assignee:
            warnings += _check_takes_model(board, new.assignee)
        if not actor.is_worker and (halted := halt(board.home)):
            warnings.append(str(halted))
        with store.transaction():
            require_current_run(store, actor)
            check_is_no_investigator(store, actor)
            if new.part_of is not None:
                require_own_or_added(store, actor, store.tasks.get(new.part_of), "add a subtask to")
            if earlier := added_already(store, new):
                return _repeated(store, actor, earlier, new)
            is_known = new.idempotency_key and store.tasks.by_idempotency_key(new.idempotency_key)
            task = create_task_or_subtask(store, replace(new, role=role_of(store, actor)))
            if actor.task_id and not is_known and (why := _count_descendant(board, store, task, actor.task_id)):
                warnings.append(f"{task.id} is held for a person, because {why}.")
            if containment and not is_known:
                warnings += containment.hold_if_unconfined(store, task)
            if new.triage and task.status != Status.TRIAGE:
                # Its idempotency key has found a card that is planned already.
                return Changed(task, warnings)
            if reserve:
                from orchestrator.planning import attempts

                attempts.reserve(store, task.id, automatic=actor.is_agent)
            if preview:
                if not new.triage:
                    warnings.append("preview applies only to a card in triage, and this task starts without a plan.")
                set_preview(store, task.id, new.created_by)
            if grace:
                holds.open_edit_window(store, task.id)
        idle = None if actor.is_worker or new.hold else _why_idle(board, store, task)
    return Changed(task, [*warnings, str(idle)] if idle else warnings, idle=idle)


def _why_idle(board: Board, store: Store, task: Task) -> Problem | None:
    """In a project, a task is made to be run. On another board, a person or a program may be going to claim it."""
    if task.assignee or task.status not in (Status.TODO, Status.READY) or not store.project.get():
        return None
    from orchestrator.board.situation import Situation
    from orchestrator.board.waits import first_wait
    from orchestrator.domain.wait import WaitKind

    situation = Situation(board, store)
    # The settings take longer to load than the rest of `create`, so first see whether they could matter.
    files = (file for folder in board.home.setting_folders if (file := folder / "config.yaml").is_file())
    may_have_default = any(b"default_assignee" in file.read_bytes().replace(b"\0", b"") for file in files)
    if may_have_default and situation.team.find(situation.settings.default_assignee):
        return None
    # One that waits for others will lack an assignee just the same when they are done.
    wait = first_wait(situation, replace(task, status=Status.READY), [WaitKind.NO_ASSIGNEE])
    return Problem.of(wait.kind, task, " will not start: ", wait.problem) if wait else None


def _containment(board: Board, actor: Actor) -> "Containment | None":
    if not actor.is_worker:
        return None
    # Imported here, so that a person's commands stay quick.
    from orchestrator.operations.containing import Containment

    return Containment.of(board, actor)


def _repeated(store: Store, actor: Actor, card: Task, new: NewTask) -> Changed:
    """The card stays as it is. A body that it lacks becomes a comment, so that no words are lost."""
    known = [card.body, *(wording.body for wording in store.plans.revisions(card.id))]
    words = f"A later run added this card again, with this body:\n\n{new.body}"
    if new.body and new.body not in known and words not in (one.body for one in store.comments.of(card.id)):
        editing.comment(store, card.id, actor.name, words, role_of(store, actor))
    return Changed(card, [f"An earlier run added this card as {card.id}. For a second card, give another title."])


def _located(board: Board, new: NewTask, warnings: list[str]) -> NewTask:
    # Imported here, so that adding any other card stays quick.
    from orchestrator.workspaces.locating import NO_REPOSITORY, located

    if (new := located(board, new)).workspace == "scratch":
        warnings.append(f"{NO_REPOSITORY}.")
    return new


def _check_takes_model(board: Board, assignee: str) -> list[str]:
    name = board.home.roster.find(editing.assignee_name(assignee) or "")
    if name and ((profile := board.home.roster.get(name)).command or profile.agent == MODEL):
        return [f"The profile '{name}' runs no agent program, so the task's model is not passed to its worker."]
    return []


def _count_descendant(board: Board, store: Store, task: Task, creator_id: str) -> str | None:
    from orchestrator import config

    if store.tasks.find(creator_id) is None:
        return None
    try:
        # The dispatcher's config, so that a profile's own config cannot raise the limits.
        settings = config.load(replace(board.home, profile=None)).kanban
    except ConfigError:
        # The worker's card must not be lost because a person is editing the file.
        settings = config.KanbanSettings()
    return bounds.record_descent(store, task, creator_id, settings)


def check_assignee(board: Board, actor: Actor, written: str | None) -> list[str]:
    """A person may name a profile that they will make later, and gets a warning. An agent has invented the name."""
    if (name := editing.assignee_name(written)) is None:
        return []
    from orchestrator.board.team import team

    if (profiles := team(board.home)).find(name):
        return []
    if actor.is_agent:
        raise InvalidInput(f"There is no profile '{name}'. The assignee must be one of {', '.join(profiles.names())}.")
    from difflib import get_close_matches

    guess = "".join(f" Did you mean '{close}'?" for close in get_close_matches(name, profiles.names(), 1))
    make = Remedy("profile create", rest=name, purpose="To make it")
    return [f"There is no profile '{name}' yet, so nothing will run this task.{guess} {make.advice}"]


@masks_workers_text
def assign(board: Board, actor: Actor, task_id: str, profile: str | None, reason: str = "") -> Changed:
    """A reason becomes a comment, which the next worker reads."""
    with opened(board, actor, task_id) as (store, task):
        require_own_or_added(store, actor, task, "assign")
        warnings, containment = check_assignee(board, actor, profile), _containment(board, actor)
        with store.transaction():
            require_current_run(store, actor)
            if reason.strip():
                editing.comment(store, task.id, actor.name, reason, role_of(store, actor))
            task = editing.assign(store, task.id, profile)
            return Changed(task, warnings + (containment.hold_if_unconfined(store, task) if containment else []))


def link(board: Board, actor: Actor, prerequisite_id: str, waiter_id: str) -> Task:
    """Makes one task wait for another. Returns the one that waits."""
    with changing(board, actor, waiter_id) as (store, waiter):
        require_own_or_added(store, actor, waiter, "add a prerequisite to")
        return dependencies.link(store, prerequisite_id, waiter.id)


def unlink(board: Board, actor: Actor, prerequisite_id: str, waiter_id: str) -> Task:
    require_person(actor, "unlink tasks")
    with changing(board, actor, waiter_id) as (store, waiter):
        return dependencies.unlink(store, prerequisite_id, waiter.id)


@masks_workers_text
def edit(board: Board, actor: Actor, task_id: str, change: Edit, workspace: str | None = None) -> list[str]:
    """Returns the names of the fields that changed. A new workspace also applies to the task's open subtasks."""
    if change.check is not None or change.status or workspace:
        require_person(actor, "set a check, a status or a workspace")
    if change.budget_usd is not None:
        require_no_agent(actor, "change a budget")
    if change.model_override is not None:
        require_person(actor, "choose a model")
    move = workspace_change(board, workspace)
    with changing(board, actor, task_id) as (store, task):
        require_own_task(actor, task, "edit")
        return editing.edit(store, task.id, change, author_of(store, actor)) + move(store, task.id)


def workspace_change(board: Board, written: str | None) -> Callable[[Store, str], list[str]]:
    """Resolves a workspace, which runs git, and returns the step that gives it to a task inside a transaction."""
    if not written:
        return lambda _store, _task_id: []
    from orchestrator.workspaces.locating import located_for_several, move

    pattern = located_for_several(board, written)
    return lambda store, task_id: ["workspace"] if move(board, store, store.tasks.get(task_id), pattern) else []


def hold(board: Board, actor: Actor, task_id: str) -> Task:
    with changing(board, actor, task_id) as (store, task):
        require_own_or_added(store, actor, task, "hold")
        holds.hold(store, task.id, actor.name)
        return task


def release(board: Board, actor: Actor, task_id: str, *, by_name: bool = True) -> Changed:
    """A release by name also lets an outsider's card start with an agent that cannot be kept off the network."""
    from orchestrator.operations.network import allow_network

    require_person(actor, "release a hold")
    with changing(board, actor, task_id) as (store, task):
        holds.release(store, task.id, actor.name)
        start = after_release(board, store, actor, task.id)
        # Whoever lets a card out of triage has not been told about the network.
        online = allow_network(board, store, actor, task) if by_name and not (start and start.has_started) else []
        notes = [f"{one} has an outsider's text, and may have the network." for one in online]
        if store.takeovers.find(task.id):
            notes.append(f"You still have it open. {Remedy('resume', (task.id,), purpose='To hand it back').advice}")
        return Changed(settle(store, store.tasks.get(task.id)), notes, start)


def after_release(board: Board, store: Store, actor: Actor, task_id: str) -> "Start | None":
    """Starts a card that was accepted as small. Call it in the transaction in which someone has released the card."""
    if actor.is_agent:
        return None
    store.cards.update(task_id, is_vouched_for=True)
    if (task := store.tasks.get(task_id)).status != Status.TRIAGE:
        return None
    from orchestrator.backlog.starting import start_if_small
    from orchestrator.board.situation import Situation

    store.cards.update(task.id, is_released=True)
    return start_if_small(Situation(board, store), task, actor.name)


def releasable(board: Board, wanted: TaskFilter) -> tuple[list[str], list[str]]:
    """The held tasks that `release --all` takes, and those that it leaves for a person to name."""
    with board.read() as store:
        held = store.holds.all()
        ids = [line.id for line in store.tasks.lines(wanted) if line.id in held and line.status != Status.DONE]
        # Automation would pay for another plan, where a person has turned one down.
        plain = {one for one in ids if not (store.holds.cause_of(one) or store.cards.of(one).is_plan_refused)}
    return [one for one in ids if one in plain], [one for one in ids if one not in plain]


def open_edit_window(board: Board, actor: Actor, task_id: str) -> int | None:
    """Keeps automation off a triage card for 30 seconds, while a person writes it. Returns when that ends."""
    require_person(actor, "keep automation off a card")
    with changing(board, actor, task_id) as (store, task):
        return holds.open_edit_window(store, task.id)


@masks_workers_text
def unblock(board: Board, actor: Actor, task_id: str, reason: str | None = None) -> Task:
    with changing(board, actor, task_id) as (store, task):
        require_own_subtask(store, actor, task, "unblock")
        return reviews.unblock(store, task, reason, author_of(store, actor))


def _check_automation_plans(board: Board, task: Task) -> None:
    """Otherwise a retry would only hide the card's failure."""
    from orchestrator import config

    if not config.load(board.home).kanban.auto_decompose:
        by_hand = Remedy("decompose", (task.id,), purpose="To plan it now")
        raise Conflict("Auto-decompose is off, so nothing would try again.", by_hand)


def retry(board: Board, actor: Actor, task_id: str) -> Task:
    """Has automation try again now: past a back-off, a respawn guard, a paused profile, a limit or a block."""
    with opened(board, actor, task_id) as (store, task):
        with store.transaction():
            if task.finished and (pull := store.pulls.find(task.id)) and pull.state == PullRequestState.STALLED:
                require_no_agent(actor, "allow a pull request more rounds")
                pulls.renew_rounds(store, pull, actor.name)
                return task
        profile = task.assignee.lower() if task.assignee and task.status == Status.READY else None
        was_paused = not actor.is_worker and resume_profiles(board.home, profile, task.id)
        if not actor.is_worker and task.status not in (Status.TRIAGE, Status.READY, Status.BLOCKED, Status.SCHEDULED):
            if was_paused:
                return task
            raise Conflict("Cannot retry ", task, f": its status is {task.status}.", *next_steps(task, Move.UNBLOCK))
        if actor.is_worker or task.status not in (Status.TRIAGE, Status.READY):
            return unblock(board, actor, task.id)
        if task.status == Status.TRIAGE and store.holds.cause_of(task.id) != HoldCause.LIMIT:
            _check_automation_plans(board, task)
        sandbox_trials.forget_refusals(board)
        with store.transaction():
            if store.holds.cause_of(task.id) in (HoldCause.LIMIT, HoldCause.UNPLANNED, HoldCause.RED_BASE):
                holds.release(store, task.id, actor.name)
            store.retry_states.clear(task.id)
            store.planning.forget_failure(task.id)
            record_retry(store, task.id, actor.name)
    if task.status == Status.TRIAGE:
        from orchestrator.board import automation

        # The card may be waiting because its provider failed, which pauses all planning for a while.
        with automation.changing(board.home) as state:
            state.resume()
    return task


def mend(board: Board, actor: Actor, task_id: str) -> list[str]:
    """Returns the names of the columns that were mended."""
    require_person(actor, "mend a task")
    # The task is not looked up here, because its id may be what needs mending.
    if not board.exists():
        raise UnknownTask(task_id)
    with board.write() as store:
        return editing.mend(store, task_id)
