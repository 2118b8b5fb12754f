"""Makes a whole result's proof: runs the check with the base's tests put back, and with only the result's tests."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from orchestrator.board import checks, runs
from orchestrator.board.board import Board
from orchestrator.board.completion import Report
from orchestrator.domain.landing import Project
from orchestrator.domain.problem import WorkspaceError
from orchestrator.domain.proof import ADDS_NONE, Answer, Finding, Proof, ProofRecord, TreeCheck
from orchestrator.domain.run import RunOutcome, TimedOut
from orchestrator.domain.task import Actor, Task
from orchestrator.home import Home
from orchestrator.landing.proof import answered, unanswered, version_of
from orchestrator.landing.suite import SuiteChanges, suite_changes, with_tests_of
from orchestrator.limits import COMMAND_SECONDS
from orchestrator.runs import turns
from orchestrator.runs.copies import check_on
from orchestrator.runs.environment import home_of_run
from orchestrator.store.store import Store
from orchestrator.workspaces import locating
from orchestrator.workspaces.merged import Results
from orchestrator.workspaces.preparing import check_out

_MOST_REPEATS = 2
_INTERRUPTED = "its runs were interrupted"


def prove(
    board: Board,
    store: Store,
    home: Home,
    task: Task,
    *,
    unless: str = "",
    on_run: Callable[[], None] = lambda: None,
) -> Proof | None:
    """Records the proof of the task's work as it is now. None if that touches no test, or is a part of a plan.

    It costs no run for files that were checked before. `unless` is a reason to run nothing, and `on_run` is called
    before each run.
    """
    workspace = store.workspaces.of(task.id)
    if not workspace.base_commit or store.parts.root(task.id) or locating.is_elsewhere(board, workspace):
        return None
    results = Results.of(board, store, workspace)
    if (version := version_of(results, workspace)) is None:
        return None
    start, tip = version
    project = store.project.of(workspace)
    check = project.check if project else ""

    def record(proof: Proof | None) -> Proof | None:
        with store.transaction():
            store.proofs.put(ProofRecord(task.id, tip, start, proof.stored() if proof else None, check))
        return proof

    if unless and (known := store.proofs.find(task.id, start, tip, project)):
        return known.proof
    changes = suite_changes(results.git, start, tip)
    if not (changes.files and project and project.check) or unless:
        reason = unless or ("they are in source files" if project and project.check else "no project check")
        return record(unanswered(changes, reason))
    if (own := checks.result_for(store, task, project.check, results.git.tree_of(tip))) and own.problem:
        return record(unanswered(changes, "the work fails the check"))

    def before_run() -> None:
        # This stands if the process is killed.
        record(unanswered(changes, _INTERRUPTED))
        on_run()

    trials = _Trials(results, home, project, task, changes, start, tip, bool(own), before_run)
    return record(answered(changes, trials.base_tests(), trials.new_tests()))


def prove_report(board: Board, store: Store, actor: Actor, task: Task, report: Report, *, skip_check: bool) -> None:
    """For work that has been through its checks. Proof is only evidence, so no failure here stops the report.

    If a worker is killed meanwhile, the task's next run repeats its report, and starts no agent.
    """

    def keep_report() -> None:
        with store.transaction():
            if actor.is_worker and (now := store.tasks.get(task.id)).current_run_id == task.current_run_id:
                store.runs.update(task.current_run_id, **report.on_run)
                store.runs.record(task.id, task.current_run_id, returned_as=RunOutcome.UNCHECKED, returned_because="")
                store.tasks.update(now, result=report.result or report.summary or now.result)

    unless = "the check was skipped" if skip_check else ""
    # The check itself may be what kills the run, as one that takes all the memory does.
    if runs.rounds_since_block(store, task.id, RunOutcome.UNCHECKED) > _MOST_REPEATS:
        unless = unless or _INTERRUPTED
    with suppress(WorkspaceError, OSError):
        prove(board, store, home_of_run(board, actor), task, unless=unless, on_run=keep_report)


@dataclass
class _Trials:
    results: Results
    home: Home
    project: Project
    task: Task
    changes: SuiteChanges
    start: str
    tip: str
    # Whether exactly these files are known to pass the check.
    has_passed: bool
    before_run: Callable[[], None]

    def base_tests(self) -> Finding:
        if self.has_passed and self.changes.only_adds_files:
            found = Finding(Answer.YES)
        else:
            found = self._passes(with_tests_of(self.results.git, self.tip, self.changes, base=True))
        if found.answer == Answer.YES and self.changes.has_inline:
            return Finding(Answer.UNKNOWN, "those in source files cannot be put back")
        return found

    def new_tests(self) -> Finding:
        if not self.changes.has_new:
            return ADDS_NONE
        if self.has_passed and not self.changes.has_other_files:
            return Finding(Answer.NO, "it changes only tests")
        found = self._passes(with_tests_of(self.results.git, self.start, self.changes, base=False))
        if found.answer != Answer.NO:
            return Finding(Answer.NO) if found.answer == Answer.YES else found
        # A failure says nothing of the new tests if the base fails without them.
        was_red = self.results.store.workspaces.of(self.task.id).red_base == self.start
        if was_red or (base := self._passes(self.start)).answer == Answer.NO:
            return Finding(Answer.UNKNOWN, "the base fails the check by itself")
        if base.answer == Answer.UNKNOWN:
            return replace(base, reason=f"on the base alone, {base.reason}")
        return replace(found, answer=Answer.YES)

    def _passes(self, commit: str) -> Finding:
        board, store, task, project = self.results.board, self.results.store, self.task, self.project
        if known := store.proofs.tree_check(tree := self.results.git.tree_of(commit), project):
            return Finding(Answer(known.passed), known.reason, known.output)
        self.before_run()
        base = str(store.workspaces.of(task.id).base_commit)
        with turns.excused(store, task, COMMAND_SECONDS + (task.max_runtime_seconds or COMMAND_SECONDS)):
            checked = check_on(board, store, self.home, project, task, base, change=lambda to: check_out(to, commit))
        output = checked.last.output if checked.last and not checked.passed else ""
        if checked.passed is not None:
            found = Finding(Answer.YES if checked.passed else Answer.NO, "", output)
        elif isinstance(checked.last, TimedOut):
            found = Finding(Answer.UNKNOWN, f"it {checked.last.problem}", output)
        else:
            # The network or the disk may be to blame, so this is not kept as a fact about the files.
            return Finding(Answer.UNKNOWN, "the set-up failed" if checked.last else checked.reason, output)
        with store.transaction():
            store.proofs.add_tree_check(
                TreeCheck(task.id, tree, project.setup, project.check, str(found.answer), found.reason, output)
            )
        return found
