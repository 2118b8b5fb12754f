"""The one ordered list of rules that says whether automation may merge or push a result, and why not.

The daemon lands a result exactly when no rule gives an obstacle, and every view reports the first that does. Rules only
read. Those that need git come last, so a result that waits for a person costs the daemon no git command.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import sha256

from orchestrator.backlog import late_changes
from orchestrator.backlog.assessment import Assessment
from orchestrator.backlog.sources import SourceState
from orchestrator.board import checks, holds, reviews
from orchestrator.board.automation import halt
from orchestrator.board.dependencies import reachable
from orchestrator.board.outsiders import reads_outsiders
from orchestrator.board.situation import no_dispatcher
from orchestrator.domain.landing import Land, Project, Workspace
from orchestrator.domain.merge_queue import AWAITS_REVIEW, UNMERGEABLE, Entry, Obstacle, Standing
from orchestrator.domain.plan import WRITTEN_BY_PERSON, PlanState
from orchestrator.domain.problem import Conflict, Piece, Problem, Remedy, WorkspaceError, titled
from orchestrator.domain.proof import Answer
from orchestrator.domain.pull import Pull, PullRequestState
from orchestrator.domain.task import Role, Status, Task
from orchestrator.landing import finished
from orchestrator.landing.finished import FinishedWork
from orchestrator.planning.documents import gap_count, gaps_of
from orchestrator.store.store import Store
from orchestrator.workspaces import base_branch, ci_files, locating
from orchestrator.workspaces.changes import survey
from orchestrator.workspaces.git import listed
from orchestrator.workspaces.merged import Results


@dataclass
class Candidate:
    """A finished plan or lone task of a project that lands its work."""

    results: Results
    project: Project
    task: Task

    @classmethod
    def of(cls, results: Results, task: Task) -> "Candidate | None":
        """None if automation has nothing to do with this task."""
        store = results.store
        known = store.workspaces.of(task.id)
        project = store.project.of(known) if task.status == Status.DONE and known.separate_base_branch else None
        is_landed = project and project.land != Land.MANUAL and not store.parts.root(task.id)
        return cls(results, project, task) if project and is_landed else None

    @property
    def store(self) -> Store:
        return self.results.store

    @cached_property
    def workspace(self) -> Workspace:
        return self.store.workspaces.of(self.task.id)

    @cached_property
    def entry(self) -> Entry | None:
        return self.store.merge_queue.find(self.task.id)

    @cached_property
    def pull(self) -> Pull | None:
        return self.store.pulls.find(self.task.id)

    @cached_property
    def family(self) -> list[Task]:
        return [self.task, *self.store.parts.descendants(self.task.id)]

    @cached_property
    def has_outsiders_text(self) -> bool:
        marked = self.store.authors.marked_among([one.id for one in self.family])
        return bool(marked) or reads_outsiders(self.store, self.task)

    @cached_property
    def work(self) -> FinishedWork:
        return finished.finished_work(self.results.board, self.store, self.task, self.results)

    @property
    def by_hand(self) -> Remedy:
        purpose = "To merge it yourself" if self.project.land == Land.MERGE else "To push it yourself"
        return Remedy(self.project.land, (self.task.id,), purpose=purpose)

    def basis(self, code: str) -> str:
        """A digest of all that could end a refusal with this code."""
        results, known = self.results, self.workspace
        base = results.base(known)
        facts: list[object] = [results.tip(known), base, self.project.setup, checks.checks_of(self.store, self.task)]
        if code != UNMERGEABLE:
            trees = (
                locating.worktree_of(results.board, self.store.workspaces.of(one.id), results.repository)
                for one in self.family
            )
            facts += [sorted(survey(tree).uncommitted) for tree in trees if tree]
        if code != UNMERGEABLE and self.project.land == Land.MERGE:
            facts.append(base_branch.state_of_checkouts(results.repository, str(known.base_branch)))
        elif code != UNMERGEABLE:
            names, theirs = (f"/{known.base_branch}", f"/{known.branch}"), results.git.refs("refs/remotes")
            facts += [
                results.git("config", "--local", "--list"),
                [theirs[ref] for ref in theirs if ref.endswith(names)],
            ]
        return sha256(repr(facts).encode()).hexdigest()


def first_obstacle(candidate: Candidate, *, to_send_back: bool = False) -> Obstacle | None:
    """Work need not wait for its review to be sent back to its agent."""
    rules = (rule for rule, policies in RULES if candidate.project.land in policies)
    try:
        found = (rule(candidate) for rule in rules if not (to_send_back and rule is _awaits_review))
        return next(filter(None, found), None)
    except (finished.MustRunAgain, WorkspaceError) as error:
        return Obstacle(error.problem, needs_person=True)
    except Conflict as error:
        # Such as work that holds a reopened task's. That task is the one to look at.
        return Obstacle(error.problem, needs_person=False)


def standing_of(results: Results, task: Task) -> Standing | None:
    """What a person is told of unmerged work. None if automation has nothing to do with it."""
    if (candidate := Candidate.of(results, task)) is None:
        return None
    policy = candidate.project.land
    if obstacle := first_obstacle(candidate):
        problem, needs_person = obstacle.problem, obstacle.needs_person
    else:
        queued = f"it is queued to be {'merged' if policy == Land.MERGE else 'pushed'}"
        problem, needs_person = Problem("queued", queued), False
        if idle := no_dispatcher(results.board.home):
            problem = Problem.of(problem.code, problem, ", but ", idle)
    steps = [one for one in problem.remedies if one.verb] or [candidate.by_hand]
    return Standing(policy, problem.code, problem.sentence, needs_person, steps[0], problem.plain)


def _for_person(c: Candidate, code: str, *pieces: Piece) -> Obstacle:
    return Obstacle(Problem.of(code, *pieces, c.by_hand), needs_person=True)


def _for_now(c: Candidate, code: str, *pieces: Piece) -> Obstacle:
    return Obstacle(Problem.of(code, *pieces, c.by_hand), needs_person=False)


def _name(c: Candidate, task: Task) -> Piece:
    return "it" if task.id == c.task.id else titled(task)


def _has_pull_request(c: Candidate) -> Obstacle | None:
    if (pull := c.pull) is None:
        return None
    if pull.state == PullRequestState.CLOSED:
        again = Remedy("pr", (c.task.id,), "--reopen", "To open one again")
        return _for_person(c, "pull_request_closed", "its pull request was closed", again)
    if pull.state == PullRequestState.MERGED:
        return _for_person(c, "pull_request_merged", "it has changed since its pull request was merged")
    if c.project.land == Land.MERGE or not c.entry:
        return _for_now(c, "pull_request", f"it lands through its pull request, {pull.url}")
    pushed = c.store.landings.get(c.task.id, str(c.workspace.head_commit)).pushed
    if pushed and pushed == pull.head and pull.state == PullRequestState.OPEN:
        return _for_now(c, "pushed", "it has been pushed")
    if pull.state == PullRequestState.STALLED:
        return _for_person(c, "pull_request_stalled", f"its pull request has stalled: {pull.reason}")
    if pull.heard_outsider:
        return _for_person(c, "heard_outsider", "its fix was made after reading an outsider's reply")
    if pull.state == PullRequestState.FIXING and c.results.tip(c.workspace) == pull.round_from:
        return _for_now(c, "nothing_fixed", "its agent changed nothing in answer to its pull request")
    return None


def _not_queued(c: Candidate) -> Obstacle | None:
    if c.entry:
        return None
    if c.project.land == Land.PR and c.store.landings.get(c.task.id, str(c.workspace.head_commit)).pushed:
        return _for_now(c, "pushed", "it has been pushed")
    return _for_person(c, "not_queued", "it is not queued: it finished before --land was set, or its merge was undone")


def _taken_over(c: Candidate) -> Obstacle | None:
    if not (task := next((one for one in c.family if c.store.takeovers.find(one.id)), None)):
        return None
    return _for_now(c, "taken_over", "you have ", _name(c, task), " open", Remedy("resume", (task.id,), "", "To go on"))


def _held(c: Candidate) -> Obstacle | None:
    if not holds.holder(c.store, c.task.id):
        return None
    return _for_now(c, "held", "it is on hold", Remedy("release", (c.task.id,), purpose="To let it land"))


def _source_changed(c: Candidate) -> Obstacle | None:
    problem = late_changes.problem_of(c.store, c.task)
    return _for_person(c, problem.code, problem) if problem else None


def _source_closed(c: Candidate) -> Obstacle | None:
    """Closing an issue stops a card that is under way. One that had just finished is no more wanted."""
    source = c.store.sources.find(c.task.id)
    is_closed = source and source.state != SourceState.OPEN
    return _for_person(c, "source_closed", "its issue has been closed") if is_closed else None


def _from_outsider(c: Candidate) -> Obstacle | None:
    return _for_person(c, "outsiders_text", "it comes from an outsider's text") if c.has_outsiders_text else None


def _not_chosen(c: Candidate) -> Obstacle | None:
    """An outsider's text may also have come through the report of a card that it waited for."""
    # A card with a pull request has been let out once. Its CI logs mark it, and must not stop its fixes.
    if c.pull or not c.has_outsiders_text:
        return None
    store = c.store
    earlier = store.authors.marked_among([one.id for one in reachable(store.links.prerequisites, c.task)])
    for card in map(store.tasks.get, dict.fromkeys([c.task.id, *map(store.parts.top, sorted(earlier))])):
        is_own = store.authors.of(card).least_trusted.role == Role.PERSON and not store.imports.has(card.id)
        if not (is_own or holds.is_vouched_for(store, card.id) or store.pulls.find(card.id)):
            why = "it comes from an outsider's text, and no person has accepted or released "
            return _for_person(c, "not_accepted", why, _name(c, card))
    return None


def _risky(c: Candidate) -> Obstacle | None:
    """A person's approval lets such a step run. It does not say that its result may be merged unread."""
    for task in c.family:
        stored = c.store.assessments.latest(task.id)
        if reviews.is_risky(c.store, task) or (stored and Assessment.of(stored).risk not in (None, "none")):
            return _for_person(c, "risky", _name(c, task), " has a step that cannot be taken back")
    return None


def _risk_unknown(c: Candidate) -> Obstacle | None:
    """A person answers for the steps that they wrote. A model that wrote them must have said that none is risky."""
    store = c.store
    plans = [
        plan
        for task in c.family
        for plan in store.plans.of(task.id)
        if plan.state in (PlanState.LIVE, PlanState.APPLIED)
    ]
    if plans:
        is_known = all(
            one.model == WRITTEN_BY_PERSON or json.loads(one.content).get("is_risk_assessed") for one in plans
        )
    else:
        stored = store.assessments.latest(c.task.id)
        is_own = store.authors.of(c.task).least_trusted.role == Role.PERSON
        is_known = is_own or bool(stored and Assessment.of(stored).risk)
    why = "a model wrote its steps, and did not say whether they can be taken back"
    return None if is_known else _for_person(c, "risk_unknown", why)


def _has_gap(c: Candidate) -> Obstacle | None:
    return _for_person(c, "gaps", gap_count(gaps)) if (gaps := gaps_of(c.store, c.task)) else None


def _check_skipped(c: Candidate) -> Obstacle | None:
    task = next((one for one in c.family if checks.was_skipped(c.store, one)), None)
    return _for_person(c, "check_skipped", _name(c, task), " was completed without its check") if task else None


def _review_overruled(c: Candidate) -> Obstacle | None:
    for task in [*c.family, *c.store.links.dependants(c.task.id)]:
        if task.closed and reviews.last_verdict(c.store, task) == "fail":
            return _for_person(c, "review_failed", "its review, ", titled(task), ", did not pass")
    return None


def _awaits_review(c: Candidate) -> Obstacle | None:
    """Any task that waits for the work may give a verdict on it. Whether it is a review is known only afterwards."""
    store = c.store
    for task in reachable(store.links.dependants, c.task):
        # A plan gives no verdict, and a review inside it is about that plan's work.
        is_planned = store.parts.root(task.id) or store.parts.subtasks(task.id)
        is_backlog = task.status == Status.TRIAGE and store.holds.has(task.id)
        if not (task.closed or is_planned or is_backlog):
            return _for_now(c, AWAITS_REVIEW, "it waits for ", titled(task), ", which may send it back")
    return None


def _halted(c: Candidate) -> Obstacle | None:
    return _for_now(c, problem.code, problem) if (problem := halt(c.results.board.home)) else None


def _elsewhere(c: Candidate) -> Obstacle | None:
    if not locating.is_elsewhere(c.results.board, c.workspace):
        return None
    return _for_now(c, "elsewhere", f"its branch is on {c.workspace.host}, and only a dispatcher there can land it")


def _given_up(c: Candidate) -> Obstacle | None:
    return None if c.results.branch_tip(c.workspace) else _for_now(c, "given_up", "its branch has been deleted")


def _refused(c: Candidate) -> Obstacle | None:
    if not (c.entry and (problem := c.entry.problem)):
        return None
    if c.entry.retry_at:
        is_due = c.store.now() >= c.entry.retry_at
        return None if is_due else _for_now(c, "delayed", "it will be tried again: ", problem)
    return _for_person(c, problem.code, problem) if c.entry.basis == c.basis(problem.code) else None


def _stacked(c: Candidate) -> Obstacle | None:
    """Each result lands by itself, under these same rules. So none can bring another's work past them."""
    carried = c.work.carried
    if c.project.land == Land.PR:
        # In a fork, the base that has a merged pull request may be ahead of the person's own branch and its upstream.
        carried = [one for one in carried if not _is_merged(c.store.pulls.find(one))]
    if not carried:
        return None
    if (first := next((one for one in c.work.lands_after if one.id in carried), None)) is None:
        return _for_person(c, "stacked", f"it holds the work of {carried[0]}, which cannot land before it")
    words: list[Piece] = ["it is built on ", titled(first), ", which has not landed"]
    if (below := Candidate.of(c.results, first)) is None:
        return _for_person(c, "stacked", *words)
    cause = next(filter(None, (rule(below) for rule in _own_rules(c.project.land))), None)
    if cause and cause.needs_person:
        problem = Problem.of("stacked", *words, ", and needs you: ", cause.problem)
        # The other cannot be merged alone. This one may hold the resolution, and its merge lands both.
        is_way_out = c.project.land == Land.MERGE and _cannot_be_merged(below) and not c.work.fault
        return Obstacle(replace(problem, remedies=(c.by_hand,)) if is_way_out else problem, needs_person=True)
    return _for_now(c, "stacked_for_now", *words)


def _cannot_be_merged(c: Candidate) -> bool:
    try:
        return bool(c.work.fault)
    except Conflict:
        return False


def _is_merged(pull: Pull | None) -> bool:
    return bool(pull and pull.state == PullRequestState.MERGED)


def _loses_a_test(c: Candidate) -> Obstacle | None:
    if (proof := c.work.proof) and proof.loses_a_base_test:
        return _for_person(c, "loses_a_test", "it has removed, skipped or broken one of the base's tests")
    if proof and proof.changed and proof.base_tests_pass.answer != Answer.YES:
        return _for_person(c, "tests_unproved", "it changes the base's tests, and nothing shows that they still pass")
    return None


def _changes_ci(c: Candidate) -> Obstacle | None:
    if not c.has_outsiders_text:
        return None
    changes, git = c.work.changes, c.results.git
    pushed = git.existing([c.pull.head if c.pull else None, *(one.pushed for one in c.store.landings.of(c.task.id))])
    if not (files := ci_files.changed_by_push(git, changes.start, changes.tip, changes.commits, pushed)):
        return None
    return _for_person(c, "changes_ci", f"it has read an outsider's text, and changes CI's files: {listed(files)}")


Rule = Callable[[Candidate], Obstacle | None]
_BOTH = (Land.MERGE, Land.PR)
# Each rule, with the policies under which it holds. Fewer bind a push, since people read a pull request.
RULES: tuple[tuple[Rule, tuple[Land, ...]], ...] = (
    (_has_pull_request, _BOTH),
    (_not_queued, _BOTH),
    (_taken_over, _BOTH),
    (_source_changed, _BOTH),
    (_held, _BOTH),
    (_source_closed, _BOTH),
    (_from_outsider, (Land.MERGE,)),
    (_not_chosen, (Land.PR,)),
    (_risky, (Land.MERGE,)),
    (_risk_unknown, (Land.MERGE,)),
    (_has_gap, (Land.MERGE,)),
    (_check_skipped, (Land.MERGE,)),
    (_review_overruled, (Land.MERGE,)),
    (_awaits_review, _BOTH),
    (_elsewhere, _BOTH),
    (_given_up, _BOTH),
    (_refused, _BOTH),
    (_stacked, _BOTH),
    (_loses_a_test, (Land.MERGE,)),
    (_changes_ci, (Land.PR,)),
    (_halted, _BOTH),
)


def _own_rules(policy: Land) -> list[Rule]:
    return [rule for rule, policies in RULES if policy in policies and rule is not _stacked]
