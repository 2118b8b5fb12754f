"""Read-only rules that find tasks in trouble, each with a stable code and its remedies.

To add a rule, write a function that looks at one task, and list it in `_RULES` with a way to find its suspects.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Literal

from orchestrator.backlog.assessment import awaits_decision
from orchestrator.board.card import current_retry_state
from orchestrator.board.dependencies import finished_chain
from orchestrator.board.details import awaits_review
from orchestrator.board.holds import STOPS, HoldCause, holder
from orchestrator.domain.problem import Piece, Problem, Remedy, titled
from orchestrator.domain.run import RunOutcome
from orchestrator.domain.task import Status, Task
from orchestrator.store.events import PHANTOM_CARDS, PHANTOM_REFERENCES
from orchestrator.store.store import Store
from orchestrator.store.values import MalformedValue
from orchestrator.views.wording import ShownProblem, shown

Severity = Literal["warning", "error", "critical"]
SEVERITIES: tuple[Severity, ...] = ("warning", "error", "critical")
_DAY = 24 * 3600
_FAILURES, _CRASHES = 3, 2
# How a person gives `edit` a new value for a column.
_FLAGS = {"title": "--title TEXT", "body": "--body TEXT", "priority": "--priority N"}
# With one of these malformed, the dispatcher does not see the task.
_NEEDED_TO_START = {"id", "status", "assignee"}


@dataclass(frozen=True, kw_only=True)
class Diagnostic(Problem):
    task_id: str
    severity: Severity


@dataclass(frozen=True)
class ShownDiagnostic(ShownProblem):
    """`kind` and `message` repeat `code` and `detail`, under the names that Hermes's clients read."""

    task_id: str
    severity: Severity
    kind: str
    message: str

    @classmethod
    def of(cls, one: Diagnostic) -> "ShownDiagnostic":
        return cls(**vars(shown(one)), task_id=one.task_id, severity=one.severity, kind=one.code, message=one.sentence)


@dataclass(frozen=True)
class Rule:
    """A check of one task. On a whole board it is given only its suspects, which must include every task in trouble."""

    check: Callable[[Store, Task], Iterable[Diagnostic]]
    # The ids of the suspects, from a query in store/queries.py.
    suspects: Callable[[Store], Iterable[str]] = lambda _: ()
    # Any task that has an event of this kind is a suspect too.
    event: str | None = None


def diagnose(store: Store, task_id: str | None = None) -> list[Diagnostic]:
    """The diagnostics of one task or of the whole board, worst first."""
    return [diagnostic for diagnostic, _ in diagnose_with_titles(store, task_id)]


def diagnose_with_titles(store: Store, task_id: str | None = None) -> list[tuple[Diagnostic, str]]:
    if task_id:
        task = store.tasks.get(task_id)
        return [(diagnostic, task.title) for diagnostic in diagnose_each(store, [task])]
    suspects = _suspects(store)
    malformed = _by_task(store.malformed.all())
    found = []
    for task in store.tasks.among(set(malformed).union(*suspects)):
        rules = (rule for rule, ids in zip(_RULES, suspects, strict=True) if task.id in ids)
        found += [(one, task.title) for one in _diagnostics(store, task, rules, malformed.pop(task.id, []))]
    # What is left belongs to tasks that are archived or gone, which need nothing, or whose own id is malformed.
    for shown_id, values in malformed.items():
        if any((value.table, value.column) == ("tasks", "id") for value in values):
            found.append((_malformed_values(shown_id, values), ""))
    return sorted(found, key=lambda pair: _rank(pair[0]))


def diagnose_each(store: Store, tasks: Sequence[Task]) -> list[Diagnostic]:
    """The diagnostics of a few tasks, worst first."""
    malformed = _by_task(store.malformed.of([task.id for task in tasks]))
    found = [one for task in tasks for one in _diagnostics(store, task, _RULES, malformed.get(task.id, []))]
    return sorted(found, key=_rank)


def _suspects(store: Store) -> list[set[str]]:
    """For each rule, the ids of the tasks that it must look at."""
    by_event = defaultdict(set)
    for task_id, kind in store.suspects.with_events([rule.event for rule in _RULES if rule.event]):
        by_event[kind].add(task_id)
    return [by_event[rule.event or ""].union(rule.suspects(store)) for rule in _RULES]


def _diagnostics(
    store: Store, task: Task, rules: Iterable[Rule], malformed: list[MalformedValue]
) -> Iterator[Diagnostic]:
    for rule in rules:
        yield from rule.check(store, task)
    if malformed:
        yield _malformed_values(task.id, malformed)


def _rank(diagnostic: Diagnostic) -> int:
    return -SEVERITIES.index(diagnostic.severity)


def _by_task(values: Iterable[MalformedValue]) -> dict[str, list[MalformedValue]]:
    grouped = defaultdict(list)
    for value in values:
        grouped[value.task_id].append(value)
    return grouped


def _malformed_values(task_id: str, values: list[MalformedValue]) -> Diagnostic:
    faults = Counter(f"{value.table}.{value.column} {value.fault}" for value in values)
    listed = ", ".join(fault if rows == 1 else f"{fault} in {rows} rows" for fault, rows in faults.items())
    own = [value.column for value in values if value.table == "tasks"]
    flags = [_FLAGS[name] for name in own if name in _FLAGS and "id" not in own]
    remedies = [Remedy("edit", (task_id,), rest) for rest in [*flags, "--mend"]]
    severity: Severity = "warning" if _NEEDED_TO_START.isdisjoint(own) else "error"
    message = f"another program wrote values that do not fit: {listed}"
    return _found(task_id, "malformed_value", severity, message, *remedies)


def _found(task_id: str, code: str, severity: Severity, *pieces: Piece) -> Diagnostic:
    return Diagnostic(**vars(Problem.of(code, *pieces)), task_id=task_id, severity=severity)


def _do(verb: str, task: Task, rest: str = "") -> Remedy:
    return Remedy(verb, (task.id,), rest)


def _hallucinated_cards(store: Store, task: Task) -> Iterator[Diagnostic]:
    if not task.closed and (cards := store.events.phantom_cards(task.id)) is not None:
        message = f"its worker claimed to have created {', '.join(cards) or 'a task'}, so completion was refused"
        remedies = (_do("log", task), _do("reassign", task, "PROFILE --reclaim"))
        yield _found(task.id, "hallucinated_cards", "error", message, *remedies)


def _prose_phantom_refs(store: Store, task: Task) -> Iterator[Diagnostic]:
    if (cards := store.events.phantom_references(task.id)) is not None:
        message = f"its summary names {', '.join(cards) or 'a task'}, which is not on this board"
        yield _found(task.id, "prose_phantom_refs", "warning", message, _do("edit", task, "--summary TEXT"))


def _repeated_failures(store: Store, task: Task) -> Iterator[Diagnostic]:
    if task.consecutive_failures < _FAILURES or task.closed:
        return
    outcome = next((run.outcome for run in reversed(store.runs.of(task.id)) if run.outcome), None)
    first = {
        "spawn_failed": Remedy("profile show", (str(task.assignee),)),
        "timed_out": Remedy("", (), "split the work, or create it again with a longer --max-runtime"),
    }.get(outcome or "", _do("log", task))
    then = _do("unblock", task) if task.status == Status.BLOCKED else _do("reassign", task, "PROFILE --reclaim")
    message = f"it failed {task.consecutive_failures} times in a row: {task.last_failure_error}"
    yield _found(task.id, "repeated_failures", _graded(task.consecutive_failures, _FAILURES), message, first, then)


def _gave_up(store: Store, task: Task) -> Iterator[Diagnostic]:
    """A task with a low failure limit is blocked before its failures count as repeated."""
    if task.status != Status.BLOCKED or not 0 < task.consecutive_failures < _FAILURES:
        return
    if (block := store.events.last_block(task.id)) and block.gave_up and not any(_stuck_in_git(store, task)):
        message = f"it gave up: {task.last_failure_error}"
        yield _found(task.id, "gave_up", "error", message, _do("log", task), _do("unblock", task))


def _stopped(store: Store, task: Task) -> Iterator[Diagnostic]:
    if not task.closed and store.holds.cause_of(task.id) in STOPS:
        message = "it was stopped" + (
            f": {reason}" if (hold := store.holds.find(task.id)) and (reason := hold.reason) else ""
        )
        yield _found(task.id, "stopped", "warning", message, _do("resume", task))


def _repeated_crashes(store: Store, task: Task) -> Iterator[Diagnostic]:
    if task.closed:
        return
    outcomes = [run.outcome for run in reversed(store.runs.of(task.id)) if run.outcome]
    crashes = len(list(takewhile(lambda outcome: outcome == RunOutcome.CRASHED, outcomes)))
    if crashes >= _CRASHES:
        message = f"its worker starts, but crashed {crashes} times in a row"
        yield _found(task.id, "repeated_crashes", _graded(crashes, _CRASHES), message, _do("log", task))


def _graded(count: int, threshold: int) -> Severity:
    return "critical" if count >= 2 * threshold else "error"


def _stuck_in_git(store: Store, task: Task) -> Iterator[Diagnostic]:
    if task.status != Status.BLOCKED or task.workspace_kind != "worktree":
        return
    outcome = next((run.outcome for run in reversed(store.runs.of(task.id)) if run.outcome), None)
    again = _do("unblock", task)
    if outcome == RunOutcome.SPAWN_FAILED and task.last_failure_error:
        message = f"it could not be started: {task.last_failure_error}"
        yield _found(task.id, "workspace_failed", "error", message, again)
    elif outcome == RunOutcome.UNCOLLECTED and task.last_failure_error:
        remedies = (Remedy("", (), "mend that in its folder first"), again, _do("complete", task))
        yield _found(task.id, "work_not_collected", "error", task.last_failure_error, *remedies)
    elif not awaits_review(store, task) and (conflict := store.progress.of(task.id).conflict):
        resolve = Remedy("", (), f"resolve them in {task.workspace_path} first")
        yield _found(task.id, "merge_conflict", "error", conflict, resolve, again)


def _branch_behind(store: Store, task: Task) -> Iterator[Diagnostic]:
    is_done_in_git = task.status == Status.DONE and task.workspace_kind == "worktree"
    # A root merges the later work itself, and is reported if it has not.
    if is_done_in_git and store.parts.root(task.id):
        return
    lacking = store.progress.of(task.id).lacks_work_of if is_done_in_git else None
    for other in finished_chain(store.links.prerequisites, task) if lacking else ():
        if other.id == lacking:
            lacks, again = "it is done, but its branch lacks later work of ", _do("edit", task, "--status ready")
            yield _found(task.id, "branch_behind", "error", lacks, titled(other), again)


def _stuck_in_blocked(store: Store, task: Task) -> Iterator[Diagnostic]:
    if task.status != Status.BLOCKED:
        return
    block = store.events.last_block(task.id)
    age = store.now() - (block.since if block else task.created_at)
    if age > _DAY and not (block.has_comment_since if block else store.comments.count(task.id)):
        message = f"it has been blocked for {age // 3600} hours, and nobody has commented"
        remedies = (_do("unblock", task, "--reason TEXT"), _do("archive", task))
        yield _found(task.id, "stuck_in_blocked", "warning", message, *remedies)


def _stuck_in_triage(store: Store, task: Task) -> Iterator[Diagnostic]:
    if task.status != Status.TRIAGE or holder(store, task.id) or store.plans.proposal(task.id):
        return
    if awaits_decision(store, task):
        return
    retry_state = current_retry_state(store, task)
    if retry_state and retry_state.next_at is None:
        remedies = (_do("edit", task, "--body TEXT"), _do("retry", task))
        yield _found(task.id, "stuck_in_triage", "error", f"auto-decompose parked it: {retry_state.reason}", *remedies)
    elif (age := store.now() - task.created_at) > _DAY:
        remedies = (_do("decompose", task), _do("hold", task))
        yield _found(task.id, "stuck_in_triage", "warning", f"it has waited {age // 3600} hours for a plan", *remedies)


def _stuck_subtask(store: Store, task: Task) -> Iterator[Diagnostic]:
    for subtask in store.parts.subtasks(task.id) if task.status == Status.TODO else ():
        if subtask.status == Status.BLOCKED and (block := store.events.last_block(subtask.id)) and block.gave_up:
            words = ("its subtask ", titled(subtask), f" gave up: {block.reason}")
            yield _found(task.id, "subtask_gave_up", "error", *words, _do("replan", task), _do("unblock", subtask))


def _stranded_dependant(store: Store, task: Task) -> Iterator[Diagnostic]:
    for other in store.links.prerequisites(task.id) if not task.closed else ():
        if other.closed and not other.finished:
            words = ("it waits for ", titled(other), ", which was archived unfinished")
            remedies = (Remedy("unlink", (other.id, task.id)), _do("archive", task))
            yield _found(task.id, "stranded_dependant", "error", *words, *remedies)


def _held_by_triago(store: Store, task: Task) -> Iterator[Diagnostic]:
    if task.closed or (cause := store.holds.cause_of(task.id)) not in (HoldCause.LIMIT, HoldCause.APPROVAL):
        return
    message = f"it is held, because {hold.reason if (hold := store.holds.find(task.id)) else ''}"
    remedies = (*([_do("log", task)] if task.started_at else []), _do("release", task), _do("archive", task))
    if hold and hold.budget_of:
        yield _found(task.id, "limit_reached", "error", message, _do("archive", task))
    elif cause == HoldCause.LIMIT:
        yield _found(task.id, "limit_reached", "error", message, *remedies)
    else:
        yield _found(task.id, "needs_approval", "warning", message, *remedies)


_RULES = (
    Rule(_held_by_triago, lambda store: store.holds.with_cause(HoldCause.LIMIT, HoldCause.APPROVAL)),
    Rule(_hallucinated_cards, event=PHANTOM_CARDS),
    Rule(_prose_phantom_refs, event=PHANTOM_REFERENCES),
    Rule(_repeated_failures, lambda store: store.suspects.failing(_FAILURES)),
    Rule(_gave_up, event="gave_up"),
    Rule(_stopped, lambda store: store.holds.with_cause(*STOPS)),
    Rule(_repeated_crashes, lambda store: store.suspects.with_runs(["crashed"], _CRASHES)),
    Rule(
        _stuck_in_git,
        lambda store: (
            store.suspects.with_runs([RunOutcome.SPAWN_FAILED, RunOutcome.UNCOLLECTED]) + store.progress.not_whole()
        ),
    ),
    Rule(_branch_behind, lambda store: store.progress.not_whole()),
    Rule(_stuck_in_blocked, lambda store: store.suspects.blocked_before(store.now() - _DAY)),
    Rule(_stuck_in_triage, lambda store: store.suspects.unplanned_since(store.now() - _DAY)),
    Rule(_stuck_subtask, lambda store: store.suspects.above_blocked()),
    Rule(_stranded_dependant, lambda store: store.suspects.stranded()),
)
