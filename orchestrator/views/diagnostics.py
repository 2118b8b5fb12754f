"""Read-only rules that find tasks in trouble, each with a stable code and its remedies."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import Literal

from orchestrator.board.card import current_retry_state
from orchestrator.board.dependencies import BRANCH_BEHIND, finished_chain
from orchestrator.board.details import awaits_review
from orchestrator.board.holds import holder
from orchestrator.board.runs import UNCOLLECTED, WORK_COLLECTED
from orchestrator.domain import Event, Status, Task
from orchestrator.store.store import Store
from orchestrator.store.tasks import TaskFilter

Severity = Literal["warning", "error", "critical"]
SEVERITIES: tuple[Severity, ...] = ("warning", "error", "critical")
_DAY = 24 * 3600
_FAILURES, _CRASHES = 3, 2
_GATED, _PHANTOM = "completion_blocked_hallucination", "suspected_hallucinated_references"


@dataclass(frozen=True)
class Remedy:
    """A command that helps, such as `triago unblock ID`. The dashboard offers it as a button.

    If `verb` is empty, `rest` is plain advice.
    """

    verb: str
    subjects: tuple[str, ...]
    rest: str = ""

    def __str__(self) -> str:
        return " ".join(filter(None, [self.verb and "triago", self.verb, *self.subjects, self.rest]))


@dataclass(frozen=True)
class Diagnostic:
    task_id: str
    kind: str
    severity: Severity
    message: str
    remedies: tuple[Remedy, ...]


def diagnose(store: Store, task_id: str | None = None) -> list[Diagnostic]:
    """The diagnostics of one task or of the whole board, worst first."""
    if task_id:
        tasks = [store.tasks.get(task_id)]
    else:
        flagged = set(store.events.tasks_with(_PHANTOM, BRANCH_BEHIND))
        tasks = [task for task in store.tasks.matching(TaskFilter()) if not task.closed or task.id in flagged]
    return diagnose_each(store, tasks)


def diagnose_each(store: Store, tasks: Iterable[Task]) -> list[Diagnostic]:
    found = [diagnostic for task in tasks for rule in _RULES for diagnostic in rule(store, task)]
    return sorted(found, key=lambda diagnostic: -SEVERITIES.index(diagnostic.severity))


def _do(verb: str, task: Task, rest: str = "") -> Remedy:
    return Remedy(verb, (task.id,), rest)


def _listed(event: Event, field: str) -> str:
    return ", ".join(map(str, event.payload.get(field) or ())) if isinstance(event.payload, dict) else "a task"


def _hallucinated_cards(store: Store, task: Task) -> Iterator[Diagnostic]:
    event = store.events.latest(task.id, _GATED, "completed")
    if event and event.kind == _GATED and not task.closed:
        message = f"its worker claimed to have created {_listed(event, 'phantom_cards')}, so completion was refused"
        remedies = (_do("log", task), _do("reassign", task, "PROFILE --reclaim"))
        yield Diagnostic(task.id, "hallucinated_cards", "error", message, remedies)


def _prose_phantom_refs(store: Store, task: Task) -> Iterator[Diagnostic]:
    event = store.events.latest(task.id, _PHANTOM, "completed", "edited")
    if event and event.kind == _PHANTOM:
        message = f"its summary names {_listed(event, 'phantom_refs')}, which is not on this board"
        yield Diagnostic(task.id, "prose_phantom_refs", "warning", message, (_do("edit", task, "--summary TEXT"),))


def _repeated_failures(store: Store, task: Task) -> Iterator[Diagnostic]:
    if task.consecutive_failures < _FAILURES or task.closed:
        return
    outcome = next((run.outcome for run in reversed(store.runs.of(task.id)) if run.outcome), None)
    first = {
        "spawn_failed": Remedy("profile show", (str(task.assignee),)),
        "timed_out": Remedy("", (), "split the work, or create it again with a longer --max-runtime"),
    }.get(outcome or "", _do("log", task))
    then = _do("unblock", task) if task.status == Status.BLOCKED else _do("reassign", task, "PROFILE --reclaim")
    message = f"it failed {task.consecutive_failures} times in a row, last as {outcome}: {task.last_failure_error}"
    yield Diagnostic(
        task.id, "repeated_failures", _graded(task.consecutive_failures, _FAILURES), message, (first, then)
    )


def _repeated_crashes(store: Store, task: Task) -> Iterator[Diagnostic]:
    outcomes = [run.outcome for run in reversed(store.runs.of(task.id)) if run.outcome]
    crashes = len(list(takewhile(lambda outcome: outcome == "crashed", outcomes)))
    if crashes >= _CRASHES and not task.closed:
        message = f"its worker starts, but crashed {crashes} times in a row"
        yield Diagnostic(task.id, "repeated_crashes", _graded(crashes, _CRASHES), message, (_do("log", task),))


def _graded(count: int, threshold: int) -> Severity:
    return "critical" if count >= 2 * threshold else "error"


def _stuck_in_git(store: Store, task: Task) -> Iterator[Diagnostic]:
    if task.status != Status.BLOCKED or task.workspace_kind != "worktree":
        return
    outcome = next((run.outcome for run in reversed(store.runs.of(task.id)) if run.outcome), None)
    again = _do("unblock", task)
    if outcome == "spawn_failed" and task.last_failure_error:
        message = f"it could not be started: {task.last_failure_error}"
        yield Diagnostic(task.id, "workspace_failed", "error", message, (again,))
    elif outcome == UNCOLLECTED and task.last_failure_error:
        remedies = (Remedy("", (), "mend that in its folder, and then"), again, _do("complete", task))
        yield Diagnostic(task.id, "work_not_collected", "error", task.last_failure_error, remedies)
    elif not awaits_review(store, task):
        event = store.events.latest(task.id, "merge_conflict", WORK_COLLECTED, "completed")
        if event and event.kind == "merge_conflict":
            resolve = Remedy("", (), f"resolve them in {task.workspace_path}, and then")
            yield Diagnostic(task.id, "merge_conflict", "error", event.text("comment"), (resolve, again))


def _branch_behind(store: Store, task: Task) -> Iterator[Diagnostic]:
    is_done_in_git = task.status == Status.DONE and task.workspace_kind == "worktree"
    event = store.events.latest(task.id, BRANCH_BEHIND, "completed") if is_done_in_git else None
    for other in finished_chain(store.links.prerequisites, task) if event and event.kind == BRANCH_BEHIND else ():
        if event and other.id == event.text("parent"):
            message = f"it is done, but its branch lacks later work of {other.title} ({other.id})"
            yield Diagnostic(task.id, BRANCH_BEHIND, "error", message, (_do("edit", task, "--status ready"),))


def _stuck_in_blocked(store: Store, task: Task) -> Iterator[Diagnostic]:
    if task.status != Status.BLOCKED:
        return
    event = store.events.latest(task.id, "blocked", "gave_up", "commented")
    if (event is None or event.kind != "commented") and (age := store.now() - (event or task).created_at) > _DAY:
        message = f"it has been blocked for {age // 3600} hours, and nobody has commented"
        remedies = (_do("unblock", task, "--reason TEXT"), _do("archive", task))
        yield Diagnostic(task.id, "stuck_in_blocked", "warning", message, remedies)


def _stuck_in_triage(store: Store, task: Task) -> Iterator[Diagnostic]:
    if task.status != Status.TRIAGE or holder(store, task.id) or store.plans.in_state(task.id, "waiting"):
        return
    retry_state = current_retry_state(store, task)
    if retry_state and retry_state.next_at is None:
        remedies = (_do("edit", task, "--body TEXT"), _do("retry", task))
        yield Diagnostic(
            task.id, "stuck_in_triage", "error", f"auto-decompose parked it: {retry_state.reason}", remedies
        )
    elif (age := store.now() - task.created_at) > _DAY:
        remedies = (_do("decompose", task), _do("hold", task))
        yield Diagnostic(
            task.id, "stuck_in_triage", "warning", f"it has waited {age // 3600} hours for a plan", remedies
        )


def _stuck_subtask(store: Store, task: Task) -> Iterator[Diagnostic]:
    for subtask in store.parts.subtasks(task.id) if task.status == Status.TODO else ():
        event = store.events.latest(subtask.id, "gave_up", "unblocked")
        if subtask.status == Status.BLOCKED and event and event.kind == "gave_up":
            message = f"its subtask {subtask.title} ({subtask.id}) gave up: {subtask.last_failure_error}"
            yield Diagnostic(
                task.id,
                "subtask_gave_up",
                "error",
                message,
                (_do("replan", task), _do("unblock", subtask)),
            )


def _stranded_dependant(store: Store, task: Task) -> Iterator[Diagnostic]:
    for other in store.links.prerequisites(task.id) if not task.closed else ():
        if other.closed and not other.finished:
            message = f"it waits for {other.title} ({other.id}), which was archived unfinished"
            remedies = (Remedy("unlink", (other.id, task.id)), _do("archive", task))
            yield Diagnostic(task.id, "stranded_dependant", "error", message, remedies)


_RULES = (
    _hallucinated_cards,
    _prose_phantom_refs,
    _repeated_failures,
    _repeated_crashes,
    _stuck_in_git,
    _branch_behind,
    _stuck_in_blocked,
    _stuck_in_triage,
    _stuck_subtask,
    _stranded_dependant,
)
