"""The one ordered list of rules that say what a task waits for.

The scheduler starts a ready task, and auto-decompose plans a card, exactly when no rule gives a wait. `claim`, hiding
from Hermes and every view ask the same rules. A rule only reads.
"""

import re
import shutil
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any

from orchestrator.board.amending import needs_no_agent
from orchestrator.board.bounds import limit_passed, over_budget, tightest_budget
from orchestrator.board.card import basis, current_retry_state, how_to_go_on, proposal_over, read_card, valid_lease
from orchestrator.board.dependencies import finished_chain, lacks_assignee, open_prerequisites
from orchestrator.board.details import asks_for_review
from orchestrator.board.holds import HoldCause, holder
from orchestrator.board.investigations import is_under_way
from orchestrator.board.outsiders import reads_outsiders
from orchestrator.board.reviews import can_send_back, last_verdict, may_run_again
from orchestrator.board.runs import respawn_guard, rounds_since_block
from orchestrator.board.situation import Dispatcher, Situation, no_runner
from orchestrator.domain.landing import Land, LandingState, WorktreeState
from orchestrator.domain.merge_queue import AWAITS_REVIEW, Entry
from orchestrator.domain.plan import AUTO_DECOMPOSER
from orchestrator.domain.problem import Piece, Problem, Remedy, titled
from orchestrator.domain.pull import MOST_ROUNDS, PullRequestState
from orchestrator.domain.records import frozen
from orchestrator.domain.run import RunOutcome
from orchestrator.domain.task import Move, Status, Task, next_steps
from orchestrator.domain.wait import Ender, Wait
from orchestrator.domain.wait import WaitKind as Kind
from orchestrator.home import real_path
from orchestrator.store.store import Store

_LEAST_FREE_BYTES = 1_000_000
_QUESTION = re.compile(r"[?\uff1f\u061f](?:\s|$)")

_EVERY_KIND = frozenset(Kind)
_READ = "To read it"

Check = Callable[[Situation, Task], Wait | None]


@frozen
class Rule:
    check: Check
    # The kinds of wait that it can give.
    kinds: tuple[Kind, ...]
    # The statuses to which it applies. If there are none, it applies to every task that is not closed.
    statuses: tuple[Status, ...] = ()
    # Whether Hermes, and an agent that claims a task, must obey it as the dispatcher does.
    binds_all: bool = False
    # Whether only a dispatcher can apply it.
    is_dispatchers: bool = False


def waits_of(situation: Situation, task: Task, kinds: Collection[Kind] | None = None) -> Iterator[Wait]:
    """The task's waits, in the order of RULES. A rule is asked only when its answer is needed."""
    wanted = _EVERY_KIND if kinds is None else frozenset(kinds)
    for rule in _rules_for(task.status, wanted):
        if (wait := rule.check(situation, task)) and wait.kind in rule.kinds and wait.kind in wanted:
            yield wait


@lru_cache
def _rules_for(status: str, kinds: frozenset[Kind]) -> list[Rule]:
    usual = [] if status in _CLOSED else [status]
    return [rule for rule in RULES if status in (rule.statuses or usual) and not kinds.isdisjoint(rule.kinds)]


def first_wait(situation: Situation, task: Task, kinds: Collection[Kind] | None = None) -> Wait | None:
    return next(waits_of(situation, task, kinds), None)


def why_not_running(situation: Situation, task: Task) -> Problem | None:
    """The task's first wait, and any hold or pause that would outlast it."""
    if task.status == Status.RUNNING:
        return wait.problem if (wait := first_wait(situation, task, {Kind.WORKER_ENDED})) else None
    if (wait := first_wait(situation, task)) is None:
        if task.closed:
            return None
        if task.status != Status.TRIAGE:
            return Problem("next", "it waits for nothing, and starts at the dispatcher's next tick")
        return Problem("next", "it waits its turn for auto-decompose", _plan_now(situation, task))
    lasting = {*HOLDS, *_HALTS} if wait.ended_by is Ender.PERSON else {*HOLDS, *_HALTS, Kind.NO_DISPATCHER}
    later = waits_of(situation, task, lasting - {wait.kind})
    also: list[Piece] = [piece for other in later for piece in (". Also, ", other.problem)]
    problem = Problem.of(wait.kind, wait.problem, *also)
    # Whoever reads this is looking at the task already.
    return replace(problem, remedies=tuple(one for one in problem.remedies if one != _do("show", task, "", _READ)))


def standing(situation: Situation, task: Task) -> str:
    """A task's status, or in its place a wait of its own that only a person can end, such as "stopped"."""
    wait = first_wait(situation, task, _PERSONAL) if task.status in _QUEUED else None
    return wait.kind.replace("_", " ") if wait else task.status


def _wait(kind: Kind, *pieces: Piece, **facts: Any) -> Wait:
    return Wait(kind, Problem.of(kind, *pieces), **facts)


def _do(verb: str, card: Task | str, rest: str = "", purpose: str = "To go on") -> Remedy:
    return Remedy(verb, (card if isinstance(card, str) else card.id,), rest, purpose)


def _plan_now(s: Situation, task: Task) -> tuple[Remedy, ...]:
    """Not offered where the new plan would replace one that waits for a person."""
    is_unplanned = task.status == Status.TRIAGE and not s.store.plans.proposal(task.id)
    return (_do("decompose", task, "", "To plan it now"),) if is_unplanned else ()


def _worker_ended(s: Situation, task: Task) -> Wait | None:
    """A daemon settles such a run at once."""
    if not (s.no_dispatcher and s.store.workers.find(task.current_run_id or 0)) or task.id in s.with_worker:
        return None
    steps = Remedy("dispatch", purpose="To settle it"), _do("log", task, "", "To see why")
    return _wait(Kind.WORKER_ENDED, "its worker has exited with no report, and no daemon is there to notice", *steps)


def _taken_over(s: Situation, task: Task) -> Wait | None:
    if not (takeover := s.store.takeovers.all().get(task.id)):
        return None
    sentence = f"you have it open{f' in {takeover.folder}' if takeover.folder else ''}"
    return _wait(Kind.TAKEN_OVER, sentence, _do("resume", task, "", "To hand it back"), since=takeover.since)


def _needs_what_is_open(s: Situation, task: Task) -> Wait | None:
    """Its start would commit, read or overwrite a person's unfinished edits."""
    if not (others := [one for one in s.store.takeovers.all().values() if one.task_id != task.id]):
        return None
    store, own = s.store, s.store.workspaces.of(task.id)
    folder = _real(own.path if task.workspace_kind == "worktree" else task.workspace_path)
    ties = {one.task_id: "shares its branch with" for one in store.workspaces.on_same_branch(own)}
    ties |= {one.task_id: "shares its folder with" for one in others if folder and _real(one.folder) == folder}
    ties |= {one.id: "builds on" for one in finished_chain(store.links.prerequisites, task)}
    if not (other := next((store.tasks.find(one.task_id) for one in others if one.task_id in ties), None)):
        return None
    pieces = f"it {ties[other.id]} ", titled(other), ", which you have open"
    return _wait(Kind.TAKEN_OVER, *pieces, _do("resume", other, "", "To hand that back"), card_id=other.id)


PULL_WAITS = (Kind.PULL_STALLED, Kind.PULL_CLOSED, Kind.FIX_TO_PUSH)


def _pull_request(s: Situation, task: Task) -> Wait | None:
    if not (pull := s.store.pulls.find(task.id)):
        return None
    known, name = s.store.workspaces.of(task.id), f"its pull request {pull.url}"
    # A person may have merged it here instead.
    if (landing := s.store.landings.get(task.id, str(known.head_commit))).state == LandingState.MERGED:
        return None
    if pull.state == PullRequestState.CLOSED:
        ends = _do("pr", task, "--reopen", "To open it again"), _do("archive", task, "", "To give the work up")
        return _wait(Kind.PULL_CLOSED, f"{name} was closed without being merged", *ends, since=pull.since)
    is_stalled, project = pull.state == PullRequestState.STALLED, s.store.project.of(known)
    # Under `--land pr`, the merge queue says whether the push of a round's fix is left to a person.
    is_by_hand = is_stalled or (pull.state == PullRequestState.FIXING and not (project and project.land == Land.PR))
    is_behind = not landing.pushed and any(one.pushed for one in s.store.landings.of(task.id))
    if is_by_hand and is_behind and known.head_commit != pull.round_from:
        push = _do("pr", task, "", "To push it, and answer the reviewers"), _do("diff", task, "", _READ)
        sentence = f"{name} had {'stalled' if is_stalled else pull.reason}, and the fix is not pushed yet"
        return _wait(Kind.FIX_TO_PUSH, sentence, *push, since=task.completed_at)
    if not is_stalled:
        return None
    steps = [_do("retry", task, "", f"To allow {MOST_ROUNDS} more rounds")] * may_run_again(s.store, task)
    steps += [_do("request-changes", task, "WORDS", "To tell its agent what to do")]
    steps += [_do("pr", task, "", "To answer the reviewers as it is")] * bool(pull.round_from)
    return _wait(Kind.PULL_STALLED, f"{name} has stalled: {pull.reason}", *steps, since=pull.since)


def _no_change(s: Situation, task: Task) -> Wait | None:
    """With nothing to merge or push, nothing would ever answer or close its issue."""
    if not (s.store.sources.finished_unchanged(task.id) and (source := s.store.sources.find(task.id))):
        return None
    sentence = f"it finished with no change, so nothing will reach issue #{source.number}, which is still open"
    steps = _do("request-changes", task, "WORDS", "To send it back"), _do("archive", task, "", "To leave it so")
    return _wait(Kind.NO_CHANGE, sentence, _do("show", task, "", "To read why"), *steps, since=task.completed_at)


def _real(named: str | None) -> str | None:
    return str(real_path(named)) if named else None


def _own_proposal(s: Situation, task: Task) -> Wait | None:
    if not (plan := s.store.plans.proposal(task.id)):
        return None
    steps = _do("show", task, "", _READ), _do("approve", task), _do("reject", task, "", "To drop it")
    sentence = f"a proposal waits for you, because {plan.waits_because}"
    return _wait(Kind.PROPOSAL, sentence, *steps, since=plan.created_at, words=plan.waits_because or "")


def _roots_proposal(s: Situation, task: Task) -> Wait | None:
    """Starting the task would outdate that plan."""
    if (root_id := proposal_over(s.store, task.id)) in (None, task.id):
        return None
    return _wait(Kind.PROPOSAL, "a change to its plan waits for you", _do("approve", str(root_id)), card_id=root_id)


def _unplanned_edit(s: Situation, task: Task) -> Wait | None:
    """The task would work from words that its document no longer has."""
    for card_id in s.store.parts.upwards(task.id):
        if s.store.editions.differences(card_id, only_unplanned=True) and s.store.parts.subtasks(card_id):
            pieces = "its document was edited, and the change has no plan yet", _do("replan", card_id, "", "To plan it")
            return _wait(Kind.UNPLANNED_EDIT, *pieces, card_id=None if card_id == task.id else card_id)
    return None


def _blocked(s: Situation, task: Task) -> Wait:
    store, block = s.store, s.store.events.last_block(task.id)
    reason = (block and block.reason) or task.last_failure_error or "no reason was given"
    facts = {"since": block.since if block else task.created_at, "words": reason}
    if block and block.gave_up:
        # A failed check stores its output below the error, and the last line of that says the most.
        run = store.runs.find(block.run_id)
        output = (run.error or "").removeprefix(reason).strip().splitlines() if run else []
        facts["words"] = "\n".join([f"It gave up: {reason}", *output[-1:]])
        steps = _do("show", task, "", _READ), _do("unblock", task)
        return _wait(Kind.GAVE_UP, f"it gave up: {reason}", *steps, _do("log", task, "", "To see why"), **facts)
    if asks_for_review(reason):
        answers = _do("complete", task, "", "To accept it"), _do("request-changes", task, "WORDS", "To send it back")
        return _wait(Kind.REVIEW, f"awaiting review: {reason}", _read_work(s, task), *answers, **facts)
    is_question = task.block_kind == "needs_input" or (_QUESTION.search(reason) and last_verdict(store, task) != "fail")
    answer = (
        _do("request-changes", task, "ANSWER")
        if can_send_back(store, task)
        else _do("unblock", task, "--reason ANSWER")
    )
    return _wait(Kind.ASKED if is_question else Kind.BLOCKED, f"blocked: {reason}", answer, **facts)


def _in_review(s: Situation, task: Task) -> Wait:
    request = s.store.events.review_request(task.id)
    since = request.since if request and request.stands else task.created_at
    words = s.store.runs.latest_summary(task.id) or "It is in review."
    steps = _read_work(s, task), *next_steps(task, Move.CLAIM)
    return _wait(Kind.REVIEW, "awaiting review", *steps, since=since, words=words)


def _read_work(s: Situation, task: Task) -> Remedy:
    workspace = s.store.workspaces.of(task.id)
    return _do("diff" if workspace.head_commit or workspace.state == WorktreeState.MADE else "show", task, "", _READ)


def _suggestion(s: Situation, task: Task) -> Wait | None:
    if not (found := s.store.assessments.would_close(task.id)):
        return None
    original, reason = found.payload.get("duplicate_of"), str(found.payload.get("reason", ""))
    verdict = str(found.payload.get("verdict"))
    sentence = f"triage would close it ({f'duplicate of {original}' if original else verdict}): {reason}"
    seems = {"duplicate": "It seems to be a duplicate.", "fixed": "It seems to be fixed already."}
    words = f"{seems.get(verdict, 'Triage would decline it.')} {reason}"
    steps = _do("triage --accept", task), _do("triage --dismiss", task, "", "To keep it")
    return _wait(Kind.SUGGESTION, sentence, *steps, since=found.created_at, words=words)


def _being_planned(s: Situation, task: Task) -> Wait | None:
    lease = valid_lease(s.store, task.id)
    return _wait(Kind.BEING_PLANNED, "it is being planned", until=lease.expires_at) if lease else None


def awaits_new_assessment(store: Store, task_id: str) -> bool:
    source = store.sources.find(task_id)
    if not (source and source.awaits_assessment and store.assessments.latest(task_id)):
        return False
    # Only the daemon of a project that follows a tracker ends this wait.
    return bool((project := store.project.get()) and project.tracker)


def _reassessment(s: Situation, task: Task) -> Wait | None:
    if not awaits_new_assessment(s.store, task.id):
        return None
    sentence = "its reporter has answered, and the daemon assesses it again first"
    return _wait(Kind.REASSESSMENT, sentence, *_plan_now(s, task))


def _being_investigated(s: Situation, task: Task) -> Wait | None:
    """Its plan and its fixer are to start from what that finds."""
    is_busy = is_under_way(s.board, s.store, task.id)
    return _wait(Kind.BEING_INVESTIGATED, "it is being investigated") if is_busy else None


def _investigation_over(s: Situation, task: Task) -> Wait | None:
    """Nothing would judge a second run on an investigation's card."""
    if not (found := s.store.investigations.run_by(task.id)):
        return None
    again = Remedy("triage --investigate", (found.task_id,), "--fresh", "For another")
    return _wait(Kind.INVESTIGATION_OVER, "it only held one investigation's run", _do("archive", task), again)


def _unfinished_plan(s: Situation, task: Task) -> Wait | None:
    """Auto-decompose goes on with a tree of its own that still fits. Any other it would pay to begin again."""
    if not (partial := s.store.plans.partial(task.id)):
        return None
    if partial.author == AUTO_DECOMPOSER and partial.basis == basis(read_card(s.store, task)):
        return None
    return _wait(Kind.UNFINISHED_PLAN, how_to_go_on(s.store, partial), since=partial.created_at)


def _setback(s: Situation, task: Task) -> Wait | None:
    if not (state := current_retry_state(s.store, task)):
        return None
    again = _do("retry", task, "", "To try again now")
    if state.next_at is not None:
        sentence = f"auto-decompose tries again at {time.strftime('%H:%M:%S', time.localtime(state.next_at))}"
        wait = _wait(Kind.BACKING_OFF, f"{sentence}, after: {state.reason}", again, until=state.next_at)
        return wait if state.next_at > s.store.now() else None
    sentence = f"it is parked: {state.reason}"
    if state.failures:
        steps = _do("show", task, "", _READ), _do("edit", task, "--body TEXT", "To reword it"), again
        return _wait(Kind.PARKED, sentence, *steps, since=state.last_at, words=state.reason)
    answer, words = _do("comment", task, "ANSWER", "To answer"), "\n".join(s.store.planning.of(task.id).questions)
    return _wait(Kind.QUESTIONS, sentence, answer, again, since=state.last_at, words=words)


# For each cause of a hold: its kind of wait, and the verb that ends it.
_HOLDS: dict[str, tuple[Kind, str]] = {
    HoldCause.PLAIN: (Kind.HELD, "release"),
    HoldCause.MOVED: (Kind.SET_ASIDE, "release"),
    HoldCause.UNPLANNED: (Kind.SET_ASIDE, "release"),
    HoldCause.STOP: (Kind.STOPPED, "resume"),
    HoldCause.LASTING_STOP: (Kind.STOPPED, "resume"),
    HoldCause.APPROVAL: (Kind.APPROVAL, "release"),
    HoldCause.EDITED: (Kind.APPROVAL, "release"),
    HoldCause.RED_BASE: (Kind.RED_BASE, "retry"),
    HoldCause.LIMIT: (Kind.LIMIT, "release"),
}
HOLDS = (*dict.fromkeys(kind for kind, _ in _HOLDS.values()), Kind.BUDGET)
# The causes of the holds that are listed in Needs you.
NEEDY_HOLDS = tuple(cause for cause, (kind, _) in _HOLDS.items() if kind.need)


def _held(s: Situation, task: Task) -> Wait | None:
    if not (hold := (held_id := holder(s.store, task.id)) and s.store.holds.find(held_id)):
        return None
    kind, verb = _HOLDS.get(hold.cause, _HOLDS[HoldCause.PLAIN])
    reason, remedy = hold.reason.rstrip("."), _do(verb, hold.task_id)
    if kind == Kind.RED_BASE:
        remedy = replace(remedy, purpose="Only if this card is meant to mend it")
    if hold.budget_of:
        kind, remedy = Kind.BUDGET, _do("edit", hold.budget_of, "--budget USD")
    is_own = hold.task_id == task.id
    subject: list[Piece] = ["it"] if is_own else ["its root ", s.store.tasks.get(hold.task_id)]
    state, why = (" was stopped", f" ({reason})") if kind == Kind.STOPPED else (" is held", f", because {reason}")
    facts = {"card_id": None if is_own else hold.task_id, "since": hold.since}
    return _wait(kind, *subject, state + (why if reason else ""), remedy, **facts)


def _editing(s: Situation, task: Task) -> Wait | None:
    sentence = "automation leaves it for a moment to whoever is writing it"
    ends_at = s.store.edit_windows.end_of(task.id)
    return _wait(Kind.EDITING, sentence, *_plan_now(s, task), until=ends_at) if ends_at else None


def _open_plan(s: Situation, task: Task) -> Wait | None:
    sentence = "it is back in triage, but its plan still has unfinished subtasks"
    return _wait(Kind.OPEN_PLAN, sentence) if s.store.parts.open_subtasks(task.id) else None


def _other_status(_: Situation, task: Task) -> Wait | None:
    if task.status != Status.SCHEDULED and task.status in set(Status):
        return None
    steps = next_steps(task, Move.CLAIM) if task.status == Status.SCHEDULED else ()
    return _wait(Kind.OTHER_STATUS, f"its status is {task.status}, which the dispatcher leaves alone", *steps)


def _no_assignee(s: Situation, task: Task) -> Wait | None:
    if task.assignee or not (task.status == Status.READY or lacks_assignee(s.store, task)):
        return None
    return _wait(Kind.NO_ASSIGNEE, "it needs an assignee", _do("assign", task, "PROFILE"))


def _prerequisites(s: Situation, task: Task) -> Wait | None:
    if not (others := open_prerequisites(s.store, task.id)):
        return None
    pieces: list[Piece] = ["it waits for "]
    pieces += [piece for other in others for piece in (", ", titled(other))][1:]
    for other in others:
        is_subtask = (other.closed or other.status == Status.BLOCKED) and s.store.parts.root(other.id) == task
        pieces += [_do("replan", task, "", "To plan around it")] if is_subtask else []
        if other.closed:
            pieces += [". ", other, " is archived", Remedy("unlink", (other.id, task.id), "", "To go on without it")]
        elif other.status == Status.BLOCKED:
            block = s.store.events.last_block(other.id)
            pieces += [". ", other, " gave up" if block and block.gave_up else " is blocked"]
            pieces += [f": {block.reason}"] if block and block.reason else []
    return _wait(Kind.STRANDED if any(other.closed for other in others) else Kind.PREREQUISITES, *pieces)


def _merge_queue(s: Situation, task: Task) -> Wait | None:
    """If that work conflicts with the base, this task's agent would be given the same conflict as its own agent.

    It waits for one try and not for the merge, which may be left to a person, or wait for this task as its review.
    That try counts only once no other untried result can land first, and so bring a conflict after all.
    """
    store = s.store
    if store.merge_queue.is_empty() or not (project := store.project.of(store.workspaces.of(task.id))):
        return None
    for other in finished_chain(store.links.prerequisites, task) if project.land == Land.MERGE else ():
        entry = store.merge_queue.find(other.id) if other.status == Status.DONE else None
        rivals = store.merge_queue.entries() if entry and entry.told == AWAITS_REVIEW else []
        if entry and any(_awaits_try(store, one) for one in [entry, *rivals]):
            return _wait(Kind.MERGE_QUEUE, "it builds on ", titled(other), ", which the merge queue tries first")
    return None


def _awaits_try(store: Store, entry: Entry) -> bool:
    if entry.told or entry.refusal:
        return False
    known = store.workspaces.of(entry.task_id)
    # The host that has the branch may have no dispatcher, and then the try would never come.
    return bool(not known.host and store.project.of(known) and not store.parts.root(entry.task_id))


def _no_profile(s: Situation, task: Task) -> Wait | None:
    if not task.assignee or task.assignee.strip().lower() in s.profile_names:
        return None
    if s.board.backend.spans_hosts:
        return _wait(Kind.NO_PROFILE, no_runner(task.assignee), _do("assign", task, "PROFILE", "Or choose another"))
    create = Remedy("profile create", (), f"{task.assignee} --agent AGENT", "To make it")
    return _wait(Kind.NO_PROFILE, f"there is no profile '{task.assignee}'", _do("assign", task, "PROFILE"), create)


def _sandbox_refuses(s: Situation, task: Task) -> Wait | None:
    for trial in s.sandbox_refusals if task.workspace_kind == "worktree" else ():
        is_confined = task.id in trial.task_ids or str(task.assignee).lower() in trial.profiles
        is_alike = is_confined and trial.is_for_outsiders == reads_outsiders(s.store, task)
        if trial.refusal and is_alike and s.store.project.of(s.store.workspaces.of(task.id)):
            steps = _do("show", task, "", _READ), _do("retry", task, "", "To try again as it is")
            return _wait(Kind.SANDBOX_REFUSES, trial.refusal, *steps)
    return None


def _paused(s: Situation, _: Task) -> Wait | None:
    return _wait(Kind.PAUSED, s.pause.problem, since=s.pause.since) if s.pause else None


def _emergency_stop(s: Situation, _: Task) -> Wait | None:
    return (
        _wait(Kind.EMERGENCY_STOP, s.emergency_stop.problem, since=s.emergency_stop.since) if s.emergency_stop else None
    )


def _broken_config(s: Situation, _: Task) -> Wait | None:
    return _wait(Kind.BROKEN_CONFIG, s.config_problem) if s.config_problem else None


def _no_planner(s: Situation, task: Task) -> Wait | None:
    """Auto-decompose finds this out once for all the cards that are due, and records it."""
    notice = s.planners_notice
    return _wait(Kind.NO_PLANNER, notice, *_plan_now(s, task)) if notice else None


def _profile_paused(s: Situation, task: Task) -> Wait | None:
    pause = s.paused_profiles.get(str(task.assignee).lower())
    if not pause or needs_no_agent(s.store, task):
        return None
    return _wait(Kind.PROFILE_PAUSED, pause.problem, until=pause.until)


def _disk_full(s: Situation, _: Task) -> Wait | None:
    """Every start would fail, and a few seconds of that would use up each task's attempts."""
    folder = s.board.path.parent
    if s.board.backend.spans_hosts or shutil.disk_usage(folder).free >= _LEAST_FREE_BYTES:
        return None
    return _wait(Kind.DISK_FULL, f"the disk of {folder} is full")


def _no_workers(s: Situation, _: Task) -> Wait | None:
    if not s.is_at_work or s.settings.max_spawn:
        return None
    return _wait(Kind.NO_WORKERS, "kanban.max_spawn is 0", Remedy("config set", (), "kanban.max_spawn N", "To go on"))


def _no_room(s: Situation, task: Task) -> Wait | None:
    if not s.is_at_work:
        return None
    most, runners = s.settings.max_spawn, s.runners_for(task)
    if len(s.workers) >= most and not s.board.backend.spans_hosts:
        more = Remedy("config set", (), "kanban.max_spawn N", "For more")
        return _wait(Kind.NO_ROOM, f"kanban.max_spawn allows {most} workers", more)
    if runners and all(sum(worker.runner == one.name for worker in s.workers) >= one.slots for one in runners):
        more = Remedy("worker", (), "--concurrency N", "For more places")
        return _wait(Kind.NO_ROOM, "every runner that has its profile is full", more)
    return None


def _board_full(s: Situation, _: Task) -> Wait | None:
    if not s.is_at_work or (most := s.settings.max_in_progress) is None or s.running < most:
        return None
    return _wait(Kind.BOARD_FULL, f"kanban.max_in_progress allows {most} running tasks")


def _profile_full(s: Situation, task: Task) -> Wait | None:
    most = s.settings.max_in_progress_per_profile if s.is_at_work else None
    if most is None or sum(worker.profile == task.assignee for worker in s.workers) < most:
        return None
    return _wait(Kind.PROFILE_FULL, f"kanban.max_in_progress_per_profile is {most}, and {task.assignee} has that many")


def _worker_alive(s: Situation, task: Task) -> Wait | None:
    """A worker may still write files after its report."""
    if task.id in s.with_worker:
        return _wait(Kind.WORKER_ALIVE, "the worker of its last run has not ended yet")
    is_on_a_branch = s.with_worker and task.workspace_kind == "worktree"
    for other in [*s.store.links.prerequisites(task.id), s.store.parts.root(task.id)] if is_on_a_branch else ():
        if other and other.id in s.with_worker:
            return _wait(Kind.WORKER_ALIVE, "it builds on the work of ", other, ", whose worker has not ended yet")
    return None


def _branch_busy(s: Situation, task: Task) -> Wait | None:
    own = s.store.workspaces.of(task.id) if task.workspace_kind == "worktree" else None
    for sharer in s.store.workspaces.on_same_branch(own) if own else ():
        holds_branch = own and sharer.state == WorktreeState.MADE and own.state != WorktreeState.MADE
        other = s.store.tasks.find(sharer.task_id)
        if sharer.task_id in s.with_worker or (holds_branch and other and not other.closed):
            return _wait(Kind.FOLDER_BUSY, other or sharer.task_id, f" is working on the same branch, {sharer.branch}")
    return None


def _folder_busy(s: Situation, task: Task) -> Wait | None:
    """Tasks of a plan inherit one folder, so they take turns. Unrelated tasks share one because a person chose so."""
    store = s.store
    named = store.workspaces.of(task.id).path if task.workspace_kind == "worktree" else task.workspace_path
    workers = (s.dispatcher.neighbours(task) if s.dispatcher else s.workers) if named else ()
    folder = _real(named) if workers else None
    occupants = [worker.task_id for worker in workers if worker.folder == folder]
    if occupants and any(store.parts.root(one) or store.parts.subtasks(one) for one in [task.id, *occupants]):
        return _wait(Kind.FOLDER_BUSY, f"another task is working in {named}")
    return None


def _at_limit(s: Situation, task: Task) -> Wait | None:
    reason = limit_passed(s.store, task, lambda: s.settings)
    return _wait(Kind.AT_LIMIT, reason) if reason else None


def _out_of_rounds(s: Situation, task: Task) -> Wait | None:
    rounds = rounds_since_block(s.store, task.id, RunOutcome.DELEGATED) if task.started_at else 0
    if not rounds or rounds <= (most := s.settings.max_judge_rounds):
        return None
    sentence = f"its judge asked for more work {most + 1} times, and kanban.max_judge_rounds is {most}"
    return _wait(Kind.OUT_OF_ROUNDS, sentence)


def _no_dispatcher(s: Situation, task: Task) -> Wait | None:
    return _wait(Kind.NO_DISPATCHER, s.no_dispatcher, *_plan_now(s, task)) if s.no_dispatcher else None


def _dispatchers(kind: Kind, check: Callable[[Situation, Dispatcher, Task], Wait | None]) -> Rule:
    """A rule that only a dispatcher can apply. A view gets what the last tick found."""

    def ask(s: Situation, task: Task) -> Wait | None:
        if not task.assignee:
            return None
        if s.dispatcher:
            return check(s, s.dispatcher, task)
        found = s.finding(task)
        # A release ends this wait at once, and not at the next tick.
        if found and found.kind == Kind.OUTSIDERS_TEXT and not is_kept_offline(s.store, task):
            return None
        return found if found and found.kind == kind and (found.until or float("inf")) > s.store.now() else None

    return Rule(ask, (kind,), _READY, is_dispatchers=True)


def _no_lane(_: Situation, dispatcher: Dispatcher, task: Task) -> Wait | None:
    return _wait(Kind.NO_LANE, problem) if (problem := dispatcher.why_no_lane(task)) else None


def _outsiders_text(s: Situation, dispatcher: Dispatcher, task: Task) -> Wait | None:
    gap = dispatcher.network_gap(task)
    return _wait(Kind.OUTSIDERS_TEXT, would_have_network(task, gap)) if gap and is_kept_offline(s.store, task) else None


def is_kept_offline(store: Store, task: Task) -> bool:
    """Whether the task may start only with an agent that can be held to the listed hosts."""
    return reads_outsiders(store, task) and not store.cards.of(task.id).may_have_network


def would_have_network(task: Task, gap: str) -> Problem:
    steps = _do("release", task, "", "Read it, and to let it have the network"), _do("assign", task, "PROFILE", "Or")
    return Problem.of(Kind.OUTSIDERS_TEXT, f"it has an outsider's text, and would have the network: {gap}", *steps)


def _host_busy(_: Situation, dispatcher: Dispatcher, task: Task) -> Wait | None:
    return _wait(Kind.HOST_BUSY, problem) if (problem := dispatcher.why_host_busy(task)) else None


def _daily_limit(s: Situation, dispatcher: Dispatcher, task: Task) -> Wait | None:
    if not (dispatcher.may_be_billed(task) and (reason := dispatcher.why_no_money_today())):
        return None
    midnight = (datetime.fromtimestamp(s.store.now()) + timedelta(days=1)).replace(hour=0, minute=0, second=0)
    sentence = f"{reason}, so work that may be billed waits until midnight"
    return _wait(Kind.DAILY_LIMIT, sentence, until=int(midnight.timestamp()))


def _out_of_budget(s: Situation, dispatcher: Dispatcher, task: Task) -> Wait | None:
    budget = tightest_budget(s.store, task)
    if not (budget and budget.left <= 0 and dispatcher.may_be_billed(task)):
        return None
    return _wait(Kind.OUT_OF_BUDGET, over_budget(budget), card_id=budget.task_id)


_TRIAGE, _READY, _QUEUED = (Status.TRIAGE,), (Status.READY,), (Status.TODO, Status.READY)
_CLOSED = (Status.DONE, Status.ARCHIVED)

# A person is told the first wait. So the task's own come first, then the home's, and last those that pass soon.
RULES = (
    Rule(_taken_over, (Kind.TAKEN_OVER,), tuple(Status), binds_all=True),
    Rule(_pull_request, PULL_WAITS, (Status.DONE,)),
    Rule(_no_change, (Kind.NO_CHANGE,), (Status.DONE,)),
    Rule(_worker_ended, (Kind.WORKER_ENDED,), (Status.RUNNING,)),
    Rule(_own_proposal, (Kind.PROPOSAL,), binds_all=True),
    Rule(_blocked, (Kind.GAVE_UP, Kind.ASKED, Kind.BLOCKED, Kind.REVIEW), (Status.BLOCKED,)),
    Rule(_in_review, (Kind.REVIEW,), (Status.REVIEW,)),
    Rule(_suggestion, (Kind.SUGGESTION,), _TRIAGE, binds_all=True),
    Rule(_being_planned, (Kind.BEING_PLANNED,), binds_all=True),
    Rule(_being_investigated, (Kind.BEING_INVESTIGATED,)),
    Rule(_investigation_over, (Kind.INVESTIGATION_OVER,), (*_TRIAGE, *_QUEUED), binds_all=True),
    Rule(_unfinished_plan, (Kind.UNFINISHED_PLAN,), _TRIAGE, binds_all=True),
    Rule(_setback, (Kind.QUESTIONS, Kind.PARKED), _TRIAGE, binds_all=True),
    Rule(_held, HOLDS, binds_all=True),
    Rule(_roots_proposal, (Kind.PROPOSAL,), binds_all=True),
    Rule(_unplanned_edit, (Kind.UNPLANNED_EDIT,), _QUEUED, binds_all=True),
    Rule(_needs_what_is_open, (Kind.TAKEN_OVER,), _QUEUED, binds_all=True),
    Rule(_editing, (Kind.EDITING,), _TRIAGE, binds_all=True),
    Rule(_reassessment, (Kind.REASSESSMENT,), _TRIAGE),
    Rule(_setback, (Kind.BACKING_OFF,), _TRIAGE),
    Rule(_open_plan, (Kind.OPEN_PLAN,), _TRIAGE),
    Rule(_other_status, (Kind.OTHER_STATUS,)),
    Rule(_no_assignee, (Kind.NO_ASSIGNEE,), _QUEUED),
    Rule(_prerequisites, (Kind.STRANDED, Kind.PREREQUISITES), _QUEUED),
    Rule(_no_profile, (Kind.NO_PROFILE,), _READY),
    _dispatchers(Kind.NO_LANE, _no_lane),
    _dispatchers(Kind.OUTSIDERS_TEXT, _outsiders_text),
    Rule(_sandbox_refuses, (Kind.SANDBOX_REFUSES,), _READY),
    Rule(_paused, (Kind.PAUSED,), binds_all=True),
    Rule(_emergency_stop, (Kind.EMERGENCY_STOP,), binds_all=True),
    Rule(_broken_config, (Kind.BROKEN_CONFIG,)),
    Rule(_no_planner, (Kind.NO_PLANNER,), _TRIAGE),
    Rule(_profile_paused, (Kind.PROFILE_PAUSED,), _READY),
    _dispatchers(Kind.DAILY_LIMIT, _daily_limit),
    Rule(_disk_full, (Kind.DISK_FULL,), _READY),
    Rule(_no_workers, (Kind.NO_WORKERS,), _READY),
    Rule(_no_room, (Kind.NO_ROOM,), _READY),
    Rule(_board_full, (Kind.BOARD_FULL,), _READY),
    Rule(_profile_full, (Kind.PROFILE_FULL,), _READY),
    _dispatchers(Kind.HOST_BUSY, _host_busy),
    Rule(_worker_alive, (Kind.WORKER_ALIVE,), _READY),
    Rule(_merge_queue, (Kind.MERGE_QUEUE,), _READY),
    Rule(_branch_busy, (Kind.FOLDER_BUSY,), _READY),
    Rule(_folder_busy, (Kind.FOLDER_BUSY,), _READY),
    Rule(lambda s, task: respawn_guard(s.store, task), (Kind.GUARDED,), _READY),
    Rule(_at_limit, (Kind.AT_LIMIT,), (Status.TRIAGE, Status.READY)),
    _dispatchers(Kind.OUT_OF_BUDGET, _out_of_budget),
    Rule(_out_of_rounds, (Kind.OUT_OF_ROUNDS,), _READY),
    Rule(_no_dispatcher, (Kind.NO_DISPATCHER,), (Status.TRIAGE, Status.READY)),
)
BINDING = frozenset(kind for rule in RULES if rule.binds_all for kind in rule.kinds)
FOUND_BY_DISPATCHER = frozenset(kind for rule in RULES if rule.is_dispatchers for kind in rule.kinds)
# The waits that Needs you lists.
NEEDY = frozenset(kind for kind in Kind if kind.need)
_PERSONAL = NEEDY.union(HOLDS)
_HALTS = frozenset({Kind.PAUSED, Kind.EMERGENCY_STOP, Kind.BROKEN_CONFIG})
