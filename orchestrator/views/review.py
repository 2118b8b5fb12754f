"""Finished work as the page shows it: what waits to be merged, and the review that is read before a merge."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from orchestrator.board import checks, reviews
from orchestrator.board.board import Board
from orchestrator.board.bounds import AgentSpending, usage_of_plan
from orchestrator.domain.job import LANDING
from orchestrator.domain.merge_queue import Standing
from orchestrator.domain.problem import Conflict, Problem, WorkspaceError
from orchestrator.domain.proof import Proof
from orchestrator.domain.records import frozen
from orchestrator.domain.task import Status, Task
from orchestrator.landing import finished
from orchestrator.landing.checked import checks_on, checks_on_parts
from orchestrator.landing.diff import BranchDiff, diff_of, file_patch
from orchestrator.landing.status import standing
from orchestrator.llm.ledger import Spending, spending
from orchestrator.planning.documents import gap_notes
from orchestrator.store.store import Store
from orchestrator.views.columns import Mention, order_of
from orchestrator.views.jobs import failure_of
from orchestrator.views.merge_queue import MergeQueue, merge_queue_of
from orchestrator.views.report import PATCH_CHARACTERS, summary_of
from orchestrator.views.wording import LOOKS, Look, ShownRemedy, shown
from orchestrator.workspaces.merged import Results


@frozen
class Check:
    task: Mention
    command: str
    # The rest is as in a CheckStanding.
    problem: str
    output: str
    has_run: bool
    earlier: str
    is_replaced: bool
    outcome: str


@frozen
class Verdict:
    task: Mention
    verdict: str
    summary: str


@dataclass
class Review:
    task: Mention
    # The plan that the task is merged with.
    root: Mention | None
    summary: str
    base: str | None
    # Their patches are empty. `patch_of` gives one file's at a time, so that a huge change still opens quickly.
    branches: list[BranchDiff]
    # Files that are not committed, or were left out.
    omissions: list[str]
    checks: list[Check]
    skipped_checks: list[Mention]
    # The commands that a merge runs on its result.
    merge_checks: tuple[str, ...]
    verdicts: list[Verdict]
    model_spending: Spending
    agent_spending: AgentSpending
    merged_into: str | None
    # Its address, and all that is known of it.
    pull_request: str | None
    pull: dict[str, Any] | None
    can_request_changes: bool
    # The commit that a merge would take. If there is none, `obstacle` says why.
    commit: str | None = None
    obstacle: str | None = None
    # Why a merge would fail, if that is known.
    fault: str | None = None
    has_remote: bool = False
    # None if the work touches no test.
    proof: Proof | None = None
    # What else a merge would do.
    warnings: list[str] = field(default_factory=list)
    # What automation does about it, in a project that lands its work, and what else than landing it a person can do.
    landing: Standing | None = None
    remedies: tuple[ShownRemedy, ...] = ()


@frozen
class Finished:
    id: str
    title: str
    summary: str
    since: int
    has_pull_request: bool
    # Why a merge would fail or has left it out, or why the task must run again.
    fault: str | None
    # How Needs you shows it.
    text: str
    group: str
    look: Look
    order: tuple[int, ...]
    # The commit that a merge would take. None if there can be no merge.
    commit: str | None
    base: str | None
    # Set if this version has not passed all its checks.
    doubt: str | None = None


@frozen
class Queue:
    ready: list[Finished]
    # These must run again first, to take in a prerequisite's later work or to take a cancelled task's out.
    behind: list[Finished]
    # What could not be looked at.
    gaps: list[str]
    merge_queue: MergeQueue


def queue(board: Board) -> Queue:
    with board.read() as store:
        found = finished.unmerged_work(board, store)
        faults = found.faults | found.stranded
        ready = [
            _finished(store, task, "set_aside", why, found.commits.get(task.id))
            if (why := found.set_aside.get(task.id))
            else _finished(store, task, "unmergeable", faults.get(task.id), found.commits.get(task.id))
            for task in found.tasks
        ]
        behind = [_finished(store, task, "behind", f"its branch {why.plain}.") for task, why in found.behind.items()]
    ready = [_with_doubt(one, found.doubts.get(one.id)) for one in ready]
    return Queue(ready, behind, sorted(found.gaps), merge_queue_of(board))


def _finished(store: Store, task: Task, group: str, fault: str | None, commit: str | None = None) -> Finished:
    """`group` is where Needs you lists it if it has a fault."""
    summary, pull = summary_of(store, task).partition("\n")[0], store.pulls.find(task.id)
    fault = fault and fault.splitlines()[0]
    if fault:
        text = fault
    elif (job := failure_of(store, task.id)) and job.kind in LANDING and job.problem:
        text, group = job.problem.plain.splitlines()[0], "not_landed"
    else:
        text, group = f"Its pull request: {pull.standing}." if pull else summary, "merge"
    since, look = task.completed_at or 0, LOOKS[group]
    order, base = order_of(store, task, look, since), store.workspaces.of(task.id).separate_base_branch
    return Finished(task.id, task.title, summary, since, bool(pull), fault, text, group, look, order, commit, base)


def _with_doubt(one: Finished, doubt: str | None) -> Finished:
    text = f"{doubt}. {one.text}".strip() if doubt and one.group == "merge" else one.text
    return replace(one, doubt=doubt, text=text)


def review_of(board: Board, task_id: str) -> Review:
    with board.read() as store:
        task, root = store.tasks.get(task_id), store.parts.root(task_id)
        diff, known = diff_of(board, store, task, with_patch=False), store.workspaces.of(task.id)
        results = Results.of(board, store, known)
        merged_into = finished.merged_into(results, task)
        pull = store.pulls.find(task.id)
        family = [*store.parts.descendants(task.id), task]
        counted = [one for one in family if one.finished or not one.closed]
        checked = [(task, one) for one in checks_on(results, task)]
        checked += checks_on_parts(results, [one for one in counted if one is not task])
        review = Review(
            task=Mention.of(task),
            root=Mention.of(root) if root else None,
            summary=summary_of(store, task),
            base=known.separate_base_branch,
            branches=diff.branches,
            omissions=diff.omissions,
            checks=[Check(Mention.of(one), **asdict(found)) for one, found in checked],
            skipped_checks=[Mention.of(one) for one in counted if checks.was_skipped(store, one)],
            merge_checks=checks.checks_of(store, task),
            verdicts=[
                Verdict(Mention.of(one), verdict, summary_of(store, one))
                for one in [*counted, *(other for other in store.links.dependants(task.id) if other != root)]
                if (verdict := reviews.last_verdict(store, one))
            ],
            model_spending=spending([call for one in family for call in store.calls.of(one.id)]),
            agent_spending=AgentSpending.of(usage_of_plan(store, task.id)),
            merged_into=merged_into,
            pull_request=pull.url if pull else None,
            pull=pull.json() if pull else None,
            can_request_changes=not merged_into and task.status in (Status.DONE, Status.REVIEW, Status.BLOCKED),
        )
        try:
            work = finished.finished_work(board, store, task, results)
        except (Conflict, WorkspaceError) as error:
            review.obstacle = error.problem.plain
        else:
            git = work.repository.git
            review.commit, review.has_remote = work.commit, bool(git("remote"))
            notes = [*gap_notes(store, task), *([] if merged_into else [*work.carried_warnings(), *work.notes()])]
            review.warnings = [Problem.of("", note).plain for note in notes]
            review.fault = None if merged_into else work.fault
            review.proof = work.proof
            review.landing = None if merged_into else standing(results, task)
        if review.landing and review.landing.remedy.verb not in ("merge", "pr"):
            review.remedies = shown(Problem(review.landing.code, "", (review.landing.remedy,))).remedies
        return review


def patch_of(board: Board, task_id: str, base: str, commit: str, position: int) -> str | None:
    """None if the patch is too long for a page."""
    with board.read() as store:
        known = store.workspaces.of(store.tasks.get(task_id).id)
    patch = file_patch(board, known, base, commit, position)
    return patch if len(patch) <= PATCH_CHARACTERS else None
