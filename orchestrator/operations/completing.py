"""Completing a task: validate the report, commit the work, run the check, and only then mark the task done."""

from dataclasses import field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.board import amending, checks, completion, delivery, reviews
from orchestrator.board.board import Board
from orchestrator.board.completion import Completion, awaits_check, would_be_done
from orchestrator.board.completion import Report as Report
from orchestrator.board.dependencies import open_prerequisites
from orchestrator.board.details import left_out_of
from orchestrator.board.investigations import reproduction_of
from orchestrator.board.runs import COMMENTED, RunEnd, end_run, enter, reporting, return_report
from orchestrator.board.takeovers import check_may_end
from orchestrator.domain.landing import WorktreeState
from orchestrator.domain.problem import Conflict, InvalidInput
from orchestrator.domain.records import frozen
from orchestrator.domain.run import RunOutcome, RunPhase
from orchestrator.domain.task import Actor, Status, Task
from orchestrator.operations import comments
from orchestrator.operations.permissions import (
    masked,
    masks_workers_text,
    opened,
    require_current_run,
    require_own_task,
    require_person,
)
from orchestrator.operations.runs import block, stopping_ended_runs
from orchestrator.operations.takeover import end_takeovers
from orchestrator.store.store import Store

if TYPE_CHECKING:
    from orchestrator.runs.checking import Failure

# How often a failed check goes back to an agent inside one run. The next failure ends the run.
_MOST_FAILED_CHECKS = 2


@frozen
class Completed:
    """The task after a report. `outcome` says if the report left it waiting or blocked, and not done."""

    task: Task
    outcome: Completion
    # The branch that holds its work, and the files that were left out of that, by reason.
    branch: str | None = None
    left_out: dict[str, str] = field(default_factory=dict)


@masks_workers_text
def complete(board: Board, actor: Actor, task_id: str, report: Report, *, skip_check: bool = False) -> Completed:
    return _give_report(board, actor, task_id, report, skip_check)


def _give_report(board: Board, actor: Actor, task_id: str, report: Report, skip_check: bool) -> Completed:
    with opened(board, actor, task_id) as (store, task):
        _validate(store, actor, task, report)
        comments.require_seen(board, store, actor, task, report.on_run)
        with stopping_ended_runs(board, store, actor, [task], "completed"), reporting(store, task):
            outcome = _complete(board, store, actor, task, report, skip_check)
        if not actor.is_worker:
            end_takeovers(board, store, actor, [task])
            # Afterwards, since no later run would repeat a person's report if they interrupted this.
            if (now := store.tasks.get(task.id)).finished:
                _prove(board, store, actor, now, report, skip_check)
        workspace = store.workspaces.of(task.id)
        branch = workspace.branch if workspace.head_commit else None
        return Completed(store.tasks.get(task.id), outcome, branch, left_out_of(workspace))


def complete_before_hermes(board: Board, actor: Actor, task_id: str, report: Report) -> bool:
    """For a Hermes worker's report. Returns True if Triago has dealt with it, and False if Hermes is to go on.

    Triago takes over a report that a check, a verdict, a new comment or an unfinished prerequisite could stop, since
    Hermes would let it through. It also takes over one that holds a secret, and always commits a worktree's work.
    """
    with board.read() as store:
        if (task := store.tasks.find(task_id)) is None:
            return False
        could_be_stopped = checks.checks_of(store, task) or store.links.is_waiting(task_id)
        could_be_stopped = could_be_stopped or bool(store.investigations.run_by(task_id))
        has_verdict = report.verdict not in (None, "pass") or _owes_verdict(store, actor, task)
        takes_over = could_be_stopped or has_verdict or delivery.unseen(store, task, task.current_run_id)
    if takes_over or masked(board, actor, {"report": report})["report"] != report:
        complete(board, actor, task_id, report)
        return True
    if task.workspace_kind == "worktree":
        from orchestrator.runs.collecting import collect_work

        with opened(board, actor, task_id) as (store, task), reporting(store, task):
            require_own_task(actor, task, "complete")
            if would_be_done(store, task, report):
                collect_work(board, store, task, report, actor)
    return False


def repeat_report(board: Board, actor: Actor) -> None:
    """Gives a report again, for the commit and the check.

    It did not go through Triago, as a Hermes worker's or a person's on another host. Or it is a root's, whose work has
    been changed as a person asked.
    """
    with opened(board, actor, str(actor.task_id)) as (store, task):
        skip_check = _person_skipped_check(store, task)
        with store.transaction():
            earlier = awaits_check(store, task)
            report = Report.of(earlier) if earlier else amending.standing_report(store, task)
            # The report's author has gone. If that was a worker, it must have seen every comment.
            is_outdated = earlier and store.runs.facts(earlier.id).phase and delivery.unseen(store, task, earlier.id)
            if is_outdated or report is None:
                end_run(store, task, COMMENTED)
                return
            if earlier and store.runs.facts(earlier.id).returned_as == RunOutcome.UNCHECKED:
                # Its run was killed while the proof was made, and had left the result on the card.
                report = replace(report, result=task.result)
            delivery.record(store, task, delivery.comments_for(store, task))
    if report.verdict == "unclear":
        # Its worker has gone, and so cannot be asked to correct the verdict.
        block(board, actor, task.id, f"its verdict is neither pass nor fail: {report.unclear_verdicts[0]}")
    else:
        # Not masked, since the words may be a person's.
        _give_report(board, actor, task.id, report, skip_check)


def _validate(store: Store, actor: Actor, task: Task, report: Report) -> None:
    """Comes first, so that a report which would be refused anyway costs no commit and no check."""
    require_own_task(actor, task, "complete")
    if not actor.is_worker:
        check_may_end(store, actor, task)
    if task.status == Status.TRIAGE and actor.is_agent:
        raise Conflict("Cannot complete ", task, ": its status is triage, so only a person can call it done.")
    if report.verdict == "unclear" and actor.is_worker:
        with store.transaction():
            store.runs.record(task.id, task.current_run_id, owes_verdict=True)
            store.events.add(task.id, "verdict_refused", {"verdict": report.unclear_verdicts[0]}, task.current_run_id)
    completion.check_report(report)
    if report.verdict is None and _owes_verdict(store, actor, task):
        raise InvalidInput("This run gave an unclear verdict, so it cannot now give none. Give pass or fail.")
    if phantoms := [card for card in report.created_cards if not _was_created_by(store, card, task, actor)]:
        with store.transaction():
            payload = {"phantom_cards": phantoms}
            store.events.add(task.id, "completion_blocked_hallucination", payload, task.current_run_id)
        raise Conflict(
            "Cannot complete ",
            task,
            f": {', '.join(phantoms)} is not a task that this worker created. "
            "Correct the list of created cards, and complete again.",
        )


def _owes_verdict(store: Store, actor: Actor, task: Task) -> bool:
    """A reviewer must not get past a refused verdict by leaving it out, which would count as a pass."""
    return actor.is_worker and store.runs.facts(task.current_run_id).owes_verdict


def _defer_if_waiting(store: Store, actor: Actor, task: Task, report: Report) -> None:
    """A prerequisite may be linked or reopened while a task runs. The task then has to run again, after that one."""
    if not (waits_for := open_prerequisites(store, task.id)):
        return
    if not actor.is_worker:
        completion.check_waits_for_nothing(store, task)
    error = f"it waits for {', '.join(f'{other.title} ({other.id})' for other in waits_for)}, which is not finished"
    with store.transaction():
        require_current_run(store, actor)
        if (task := store.tasks.get(task.id)).status == Status.RUNNING:
            end_run(store, task, RunEnd(RunOutcome.DEFERRED, error, report=report.on_run))
    raise Conflict(task, f" is not done: {error}. This run is over, and the task goes on after that one.")


def _was_created_by(store: Store, card_id: str, task: Task, actor: Actor) -> bool:
    card = store.tasks.find(card_id)
    return card is not None and card.id != task.id and card.created_by in (task.assignee, actor.name)


def _complete(board: Board, store: Store, actor: Actor, task: Task, report: Report, skip_check: bool) -> Completion:
    commands: tuple[str, ...] = ()
    has_run = False
    _check_left_a_test(board, store, actor, task, report)
    if would_be_done(store, task, report):
        _defer_if_waiting(store, actor, task, report)
        if skip_check and checks.checks_of(store, task) and not _person_skipped_check(store, task):
            require_person(actor, "skip a check")
        if task.workspace_kind == "worktree":
            # Imported here, so that completing any other task stays quick.
            from orchestrator.runs.collecting import queue_for_its_host

            if queued := queue_for_its_host(board, store, task, report, actor, skip_check=skip_check):
                return queued
        if not skip_check:
            _check_test_is_kept(board, store, actor, task, report)
        commit = _collect(board, store, actor, task, report)
        commands, project = checks.checks_of(store, task), store.project.of(store.workspaces.of(task.id))
        if (commands or (project and project.setup)) and not skip_check:
            has_run = _check(board, store, actor, task, report, commit)
        if actor.is_worker:
            _prove(board, store, actor, task, report, skip_check)
    # A comment may have come during the check.
    with comments.accepting(board, store, actor, task, report.on_run):
        if report.verdict == "fail" and (authors := reviews.send_findings_back(store, task.id, report, actor.name)):
            return Completion(is_sent_back=True, waits_for=authors)
        if commands:
            checks.record_passage(store, task, actor.name, skipped=skip_check, has_run=has_run)
        return completion.complete(store, task.id, report, checked=commands)


def _check_left_a_test(board: Board, store: Store, actor: Actor, task: Task, report: Report) -> None:
    """An investigator whose test Triago could not take is told so once, while it can still mend that."""
    found, program = store.investigations.run_by(task.id), comments.program_of(store, task)
    if not (found and actor.is_worker and program and program.reads_answers):
        return
    from orchestrator.runs.reproducing import objection

    if not store.runs.facts(task.current_run_id).failed_checks and (why := objection(board, store, found, report)):
        store.runs.record(task.id, task.current_run_id, failed_checks=1)
        raise Conflict("The report on ", task, f" is not accepted yet. {why} Then complete it again.")


def _collect(
    board: Board, store: Store, actor: Actor, task: Task, report: Report, *, to_check: bool = False
) -> str | None:
    if task.workspace_kind != "worktree":
        return None
    from orchestrator.runs.collecting import collect_work

    return collect_work(board, store, task, report, actor, needs_folder=to_check)


def _check(board: Board, store: Store, actor: Actor, task: Task, report: Report, commit: str | None) -> bool:
    """Returns whether any check had to run. One that fails raises Conflict with its output, and may end the run."""
    from orchestrator.runs.checking import checks_due, crediting_edits
    from orchestrator.runs.fixing import give_test

    workspace = store.workspaces.of(task.id)
    has_test = bool(commit and reproduction_of(store, task))
    if (commands := checks_due(board, store, task, commit)) is None and not has_test:
        return False
    if workspace.host not in (None, board.home.host):
        raise Conflict(
            "The check of ", task, f" has to run in its workspace, on {workspace.host}. Complete it there, or skip it."
        )
    if not (workspace.path and Path(workspace.path).is_dir() and workspace.state == WorktreeState.MADE):
        _collect(board, store, actor, task, report, to_check=True)
    # Another program may have started the task, or its bug was reproduced after it began.
    if has_test and give_test(board, store, task):
        commands = checks_due(board, store, task, commit := _collect(board, store, actor, task, report))
    enter(store, task, RunPhase.CHECK)
    if failure := _first_failure(board, store, actor, task, commands or [], commit if has_test else None):
        raise _refusal(board, store, actor, task, report, failure)
    # A check may change tracked files, as a formatter does.
    with crediting_edits(board, store, task, commit):
        _collect(board, store, actor, task, report)
    return True


def _check_test_is_kept(board: Board, store: Store, actor: Actor, task: Task, report: Report) -> None:
    """Comes before the commit, so that a weakened test does not enter the history under the subject of the fix."""
    if actor.is_worker and reproduction_of(store, task):
        from orchestrator.runs.checking import Failure
        from orchestrator.runs.fixing import altered

        if fault := altered(board, store, task):
            enter(store, task, RunPhase.COLLECT)
            enter(store, task, RunPhase.CHECK)
            raise _refusal(board, store, actor, task, report, Failure(*fault))


def _refusal(board: Board, store: Store, actor: Actor, task: Task, report: Report, failure: "Failure") -> Conflict:
    """Records a failed check. The error to raise says whether the run goes on."""
    # An agent that claimed the task itself is still there too, so no worker must start in its folder.
    if comments.has_claimed(store, actor, task) or _returns_failure(store, actor, task, report, failure):
        then = " Mend that, and complete it again."
    else:
        _record_failure(board, store, task, report, failure)
        then = " This run is over." if task.status == Status.RUNNING else ""
        then += " Stop, and do not report again: what follows is for the next run." if then and actor.is_worker else ""
    return Conflict(task, f" is not done: {failure.error}.{then}\n{failure.output}".rstrip())


def _prove(board: Board, store: Store, actor: Actor, task: Task, report: Report, skip_check: bool) -> None:
    if task.workspace_kind == "worktree":
        from orchestrator.runs.proving import prove_report

        prove_report(board, store, actor, task, report, skip_check=skip_check)


def _first_failure(
    board: Board, store: Store, actor: Actor, task: Task, commands: list[str], with_test: str | None
) -> "Failure | None":
    """`with_test` is the commit of work that has to pass the test of a reproduced bug."""
    from orchestrator.runs import fixing
    from orchestrator.runs.checking import Failure, first_failure
    from orchestrator.runs.environment import home_of_run

    if with_test and (fault := fixing.altered(board, store, task, with_test)):
        return Failure(*fault)
    if failure := first_failure(board, store, actor, task, commands):
        return failure
    fault = fixing.skipped_over(board, store, home_of_run(board, actor), task, with_test) if with_test else None
    return Failure(*fault) if fault else None


def _returns_failure(store: Store, actor: Actor, task: Task, report: Report, failed: "Failure") -> bool:
    """Whether the run goes on, so that its agent can mend the work. A --command reports only once."""
    program = comments.program_of(store, task)
    if not (actor.is_worker and program and program.reads_answers) or failed.is_on_base_too:
        return False
    with store.transaction():
        require_current_run(store, actor)
        if (before := store.runs.facts(task.current_run_id).failed_checks) >= _MOST_FAILED_CHECKS:
            return False
        store.runs.record(task.id, task.current_run_id, failed_checks=before + 1)
        end = RunEnd(RunOutcome.CHECK_FAILED, failed.error, report=report.on_run, output=failed.output)
        return_report(store, task, end)
    return True


def _record_failure(board: Board, store: Store, before: Task, report: Report, failed: "Failure") -> None:
    from orchestrator import config
    from orchestrator.runs import checking

    error, output = failed.error, failed.output
    settings = config.load(replace(board.home, profile=None)).kanban
    with store.transaction():
        task = store.tasks.get(before.id)
        is_same_run = task.status == Status.RUNNING and task.current_run_id == before.current_run_id
        if is_same_run and failed.is_on_base_too:
            checking.wait_for_base(store, task, report, failed)
        elif is_same_run or Status.RUNNING not in (before.status, task.status):
            end = RunEnd(RunOutcome.CHECK_FAILED, error, report=report.on_run, output=output)
            end_run(store, task, end, settings.failures_allowed)


def _person_skipped_check(store: Store, task: Task) -> bool:
    """Whether this run only repeats the report of a person who skipped the check, from another host."""
    return bool((run := awaits_check(store, task)) and store.runs.facts(run.id).skips_check)
