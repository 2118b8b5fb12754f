"""Read-only rules that find tasks in trouble, each with a stable code and its remedies.

A wait that means trouble is listed in `_TROUBLE`, and keeps its own words.
To add any other rule, write a function that looks at one task, and list it in `_RULES` with its suspects.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Literal, TypeVar

from orchestrator.board.dependencies import finished_chain
from orchestrator.board.details import awaits_review
from orchestrator.board.holds import STOPS, HoldCause
from orchestrator.board.situation import Situation
from orchestrator.board.waits import HOLDS, first_wait, waits_of
from orchestrator.domain.landing import LandingState
from orchestrator.domain.problem import Piece, Problem, Remedy, WorkspaceError, titled
from orchestrator.domain.records import frozen
from orchestrator.domain.run import RunOutcome
from orchestrator.domain.task import Status, Task
from orchestrator.domain.wait import WaitKind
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
# For each wait: its code, its severity, and the verbs that may help besides its own remedies.
_TROUBLE: dict[WaitKind, tuple[str, Severity, list[str]]] = {
    WaitKind.LIMIT: ("limit_reached", "error", ["log", "archive"]),
    WaitKind.BUDGET: ("limit_reached", "error", ["archive"]),
    WaitKind.APPROVAL: ("needs_approval", "warning", ["log", "archive"]),
    WaitKind.STOPPED: ("stopped", "warning", []),
    WaitKind.PARKED: ("stuck_in_triage", "error", []),
    WaitKind.QUESTIONS: ("stuck_in_triage", "error", []),
    WaitKind.STRANDED: ("stranded_dependant", "error", ["archive"]),
}
# A card in triage with one of these is not stuck: it waits for a person's decision, or its plan is being made.
_UNDECIDED = {WaitKind.BEING_PLANNED, WaitKind.PROPOSAL, WaitKind.SUGGESTION, *HOLDS}


@frozen(kw_only=True)
class Diagnostic(Problem):
    task_id: str
    severity: Severity
    title: str = ""


@frozen
class ShownDiagnostic(ShownProblem):
    """`kind` and `message` repeat `code` and `detail`, under the names that Hermes's clients read."""

    task_id: str
    severity: Severity
    kind: str
    message: str

    @classmethod
    def of(cls, one: Diagnostic) -> "ShownDiagnostic":
        return cls(**vars(shown(one)), task_id=one.task_id, severity=one.severity, kind=one.code, message=one.sentence)


@frozen
class Rule:
    """A check of one task. On a whole board it is given only its suspects, which must include every task in trouble."""

    check: Callable[[Store, Task], Iterable[Diagnostic]]
    # The ids of the suspects, from a query in store/queries.py.
    suspects: Callable[[Store], Iterable[str]] = lambda _: ()
    # Any task that has an event of this kind is a suspect too.
    event: str | None = None


def diagnose(situation: Situation) -> list[Diagnostic]:
    """The diagnostics of the whole board, worst first."""
    store = situation.store
    suspects, malformed = _suspects(store), by_task(store.malformed.all())
    waiting = [
        *store.holds.with_cause(HoldCause.LIMIT, HoldCause.APPROVAL, *STOPS),
        *store.suspects.unplanned_since(store.now() - _DAY),
        *store.suspects.stranded(),
    ]
    found: list[Diagnostic] = []
    for task in store.tasks.among(set(malformed).union(waiting, *suspects)):
        rules = (rule for rule, ids in zip(_RULES, suspects, strict=True) if task.id in ids)
        found += _diagnostics(situation, task, rules, malformed.pop(task.id, []))
    # What is left belongs to tasks that are archived or gone, which need nothing, or whose own id is malformed.
    for shown_id, values in malformed.items():
        if any((value.table, value.column) == ("tasks", "id") for value in values):
            found.append(_malformed_values(shown_id, values))
    return sorted(found, key=_rank)


def diagnose_each(situation: Situation, tasks: Sequence[Task]) -> list[Diagnostic]:
    """The diagnostics of a few tasks, worst first."""
    malformed = by_task(situation.store.malformed.of([task.id for task in tasks]))
    return sorted(
        (one for task in tasks for one in _diagnostics(situation, task, _RULES, malformed[task.id])), key=_rank
    )


_OfTask = TypeVar("_OfTask", Diagnostic, MalformedValue)


def by_task(items: Iterable[_OfTask]) -> defaultdict[str, list[_OfTask]]:
    grouped = defaultdict(list)
    for item in items:
        grouped[item.task_id].append(item)
    return grouped


def _suspects(store: Store) -> list[set[str]]:
    """For each rule, the ids of the tasks that it must look at."""
    by_event = defaultdict(set)
    for task_id, kind in store.suspects.with_events([rule.event for rule in _RULES if rule.event]):
        by_event[kind].add(task_id)
    return [by_event[rule.event or ""].union(rule.suspects(store)) for rule in _RULES]


def _diagnostics(
    situation: Situation, task: Task, rules: Iterable[Rule], malformed: list[MalformedValue]
) -> list[Diagnostic]:
    found = [*_of_waits(situation, task), *(one for rule in rules for one in rule.check(situation.store, task))]
    found = [one for one in found if not (one.code == "branch_behind" and _is_merged(situation, task))]
    found += [_malformed_values(task.id, malformed)] if malformed else []
    return [replace(one, title=task.title) for one in found]


def _is_merged(situation: Situation, task: Task) -> bool:
    """Merged work has nothing to gain from running again. Git is asked only if no merge is on record."""
    store, known = situation.store, situation.store.workspaces.of(task.id)
    if store.landings.get(task.id, str(known.head_commit)).state == LandingState.MERGED:
        return True
    from orchestrator.landing.finished import merged_into
    from orchestrator.workspaces.merged import Results

    try:
        return bool(merged_into(Results.of(situation.board, store, known), task))
    except (WorkspaceError, OSError):
        return False


def _of_waits(situation: Situation, task: Task) -> Iterator[Diagnostic]:
    if task.closed:
        return
    awaits_plan = task.status == Status.TRIAGE and not first_wait(situation, task, _UNDECIDED)
    # Asked as of a queued task, since a card in triage or a blocked one is just as stranded.
    waits = list(waits_of(situation, replace(task, status=Status.TODO), _TROUBLE))
    if awaits_plan and (parked := first_wait(situation, task, {WaitKind.PARKED, WaitKind.QUESTIONS})):
        waits.append(parked)
    elif awaits_plan and (age := situation.store.now() - task.created_at) > _DAY:
        remedies = (_do("decompose", task), _do("hold", task))
        yield _found(task.id, "stuck_in_triage", "warning", f"it has waited {age // 3600} hours for a plan", *remedies)
    for wait in waits:
        # A root's hold is reported once, on the root.
        if not wait.card_id:
            code, severity, verbs = _TROUBLE[wait.kind]
            more = [_do(verb, task) for verb in verbs if verb != "log" or task.started_at]
            yield _found(task.id, code, severity, wait.problem, *more)


def _rank(diagnostic: Diagnostic) -> int:
    return -SEVERITIES.index(diagnostic.severity)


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


def _stuck_subtask(store: Store, task: Task) -> Iterator[Diagnostic]:
    for subtask in store.parts.subtasks(task.id) if task.status == Status.TODO else ():
        if subtask.status == Status.BLOCKED and (block := store.events.last_block(subtask.id)) and block.gave_up:
            words = ("its subtask ", titled(subtask), f" gave up: {block.reason}")
            yield _found(task.id, "subtask_gave_up", "error", *words, _do("replan", task), _do("unblock", subtask))


_RULES = (
    Rule(_hallucinated_cards, event=PHANTOM_CARDS),
    Rule(_prose_phantom_refs, event=PHANTOM_REFERENCES),
    Rule(_repeated_failures, lambda store: store.suspects.failing(_FAILURES)),
    Rule(_gave_up, event="gave_up"),
    Rule(_repeated_crashes, lambda store: store.suspects.with_runs(["crashed"], _CRASHES)),
    Rule(
        _stuck_in_git,
        lambda store: (
            store.suspects.with_runs([RunOutcome.SPAWN_FAILED, RunOutcome.UNCOLLECTED]) + store.progress.not_whole()
        ),
    ),
    Rule(_branch_behind, lambda store: store.progress.not_whole()),
    Rule(_stuck_in_blocked, lambda store: store.suspects.blocked_before(store.now() - _DAY)),
    Rule(_stuck_subtask, lambda store: store.suspects.above_blocked()),
)
