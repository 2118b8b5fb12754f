"""Which finished branches are merged, which wait to be, and what a person should know before merging one."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from orchestrator.board.amending import change_notes
from orchestrator.board.board import Board
from orchestrator.board.checks import commands_of, doubt_in
from orchestrator.board.dependencies import finished_chain, reachable
from orchestrator.board.reviews import last_verdict
from orchestrator.domain.landing import FROM_PROJECT, Landing, LandingState, Workspace
from orchestrator.domain.problem import Conflict, Piece, Problem, Remedy, WorkspaceError, titled
from orchestrator.domain.proof import Proof
from orchestrator.domain.records import frozen
from orchestrator.domain.run import CheckStanding
from orchestrator.domain.task import Status, Task
from orchestrator.landing.checked import checks_on
from orchestrator.landing.proof import proof_of
from orchestrator.planning.documents import gap_count, gaps_of
from orchestrator.store.store import Store
from orchestrator.workspaces import history, locating, merging
from orchestrator.workspaces.base_branch import Base
from orchestrator.workspaces.git import listed
from orchestrator.workspaces.merged import OwnChanges, Results, Target
from orchestrator.workspaces.worktree import Repository

# Telling a squashed branch from an unmerged one takes several git commands.
MOST_BRANCHES = 50
_MOST_NAMED = 10


@frozen
class FinishedWork:
    """A finished task's branch, to merge or to publish."""

    task: Task
    workspace: Workspace
    results: Results
    base: Base
    changes: OwnChanges

    @property
    def repository(self) -> Repository:
        return self.results.repository

    @property
    def commit(self) -> str:
        return self.changes.tip

    @cached_property
    def landing(self) -> Landing | None:
        """None until it is merged."""
        return self.results.landing_of(self.workspace, self.commit)

    @cached_property
    def proof(self) -> Proof | None:
        """None if it touches no test."""
        return proof_of(self.results, self.task, is_merged=bool(self.landing))

    @cached_property
    def checks(self) -> list[CheckStanding]:
        return checks_on(self.results, self.task, self.commit)

    @cached_property
    def carried(self) -> list[str]:
        """The ids of the other results whose unmerged work would land with this one. The earliest comes first."""
        results, store = self.results, self.results.store
        held = (
            tip.task_id
            for tip in reversed(store.tips.among(self.changes.commits))
            if not (tip.withdraws or tip.restores)
            and results.holds(self.workspace, self.commit, tip.task_id, tip.commit_id)
        )
        own = store.parts.top(self.task.id)
        return [top for top in dict.fromkeys(map(store.parts.top, dict.fromkeys(held))) if top != own]

    @property
    def lands_after(self) -> list[Task]:
        """Those of `carried` that can land first.

        A plan that was given up never lands. Nor could two plans that each hold a part of the other.
        """
        store = self.results.store

        def is_built_on_this(other: Task) -> bool:
            return any(store.parts.top(one.id) == self.task.id for one in reachable(store.links.prerequisites, other))

        others = filter(None, map(store.tasks.find, self.carried))
        return [one for one in others if (one.finished or not one.closed) and not is_built_on_this(one)]

    @property
    def upstream_commits(self) -> int:
        """How many commits of the upstream come into the local base with the work."""
        base, git = self.base, self.results.git
        if not base.has_diverged:
            return base.behind
        return len(set(self.changes.commits).intersection(git.commits([str(base.upstream)], [base.local])))

    @property
    def fault(self) -> str | None:
        """Why a merge would fail, as far as that is known without running a check."""
        target, store = self.changes.target, self.results.store
        record = store.landings.get(self.task.id, self.commit)
        is_refused = record.state == LandingState.REFUSED and record.onto == target.commit
        if is_refused and record.failed_command in (None, *commands_of(store, self.task)):
            return record.fault
        if files := target.conflicts(self.task.id, self.commit):
            return " ".join([conflict_with(self.base.name, files), *map(str, self._built_on_undone_work())])
        return None

    @property
    def set_aside(self) -> str | None:
        """Why a merge of several left it out. Unlike `fault`, this outlasts the merges of the others."""
        store = self.results.store
        if not (last := store.events.last_set_aside(self.task.id)) or last.commit != self.commit:
            return None
        if last.command and last.command not in commands_of(store, self.task):
            return None
        return None if last.built_on and last.built_on not in self.carried else f"it was set aside: {last.reason}"

    def notes(self) -> Iterator[str | Problem]:
        """Sentences about what a merge does beyond the diff."""
        base = self.base
        if base.has_diverged:
            yield f"{base.divergence} The work goes onto your {base.name}."
        if base.has_diverged and self._is_partly_upstream():
            yield f"{base.upstream_name} has some of this work already, so a later pull may conflict. Pull first."
        if count := self.upstream_commits:
            commits = f"{count:,} commit{'s' * (count != 1)} of {base.upstream_name}"
            yield f"{commits} come{'s' * (count == 1)} into {base.name} with the work."
        yield from self._built_on_undone_work()
        yield from self._seen_before()
        if why := self.changes.why_one_commit:
            yield f"It lands as one commit, because {why}."

    def carried_warnings(self) -> Iterator[str]:
        """What a merge of each of `carried` would have said, since nobody will now merge those."""
        store = self.results.store
        for other in filter(None, map(store.tasks.find, self.carried)):
            gaps = gaps_of(store, other)
            warnings = [f"{gap_count(gaps)}: {'; '.join(gaps)}"] if gaps else []
            for warning in [*warnings, *change_notes(store, other)]:
                yield f"The work of {other.id} comes with it. {warning}"

    def _is_partly_upstream(self) -> bool:
        given = self.results.at(str(self.base.upstream)).changes(self.task.id, self.commit).given
        return bool(self.results.store.tips.among([commit for commit in given if commit in self.changes.commits]))

    def _built_on_undone_work(self) -> Iterator[Problem]:
        """A prerequisite that was merged before the task began is part of its base, and does not come with it."""
        results, store = self.results, self.results.store
        earlier = {one: store.workspaces.of(one.id) for one in finished_chain(store.links.prerequisites, self.task)}
        # Most are in the base, which two commands show for any number of them.
        (target := self.changes.target).learn(one.head_commit for one in earlier.values())
        for other, known in earlier.items():
            if store.parts.root(other.id) or not results.is_here(known):
                continue
            if target.has(results.branch_tip(known) or known.head_commit) or not (tip := results.tip(known)):
                continue
            if tip not in self.changes.commits and _has_unmerged_work(results, other):
                words = ("It was built on ", titled(other), f", which {self.base.name} no longer has.")
                yield Problem.of("base_undone", *words, Remedy("merge", (other.id,), purpose="To merge that first"))

    def _seen_before(self) -> Iterator[str]:
        """Why work may be unmerged although a person remembers merging it."""
        changes, name = self.changes, self.base.name
        start, onto = changes.start, changes.target.commit
        if start == onto or not (files := set(self.results.git.changed_between(start, self.commit))):
            return
        with self.repository.scratch() as git:
            if commit := history.arrival(git, start, self.commit, onto):
                yield f"{name} had these changes at {commit[:12]}, and they have been taken back since."
                return
            # A file that the base has renamed gets its changes under the new name.
            files.intersection_update(git.changed_between(start, onto, "--diff-filter=AM"))
            is_clean = files and (merged := history.three_way(git, start, onto, self.commit)).is_clean
            if is_clean and (files := files.difference(git.changed_between(onto, merged.tree))):
                yield f"{name} has the changes to {listed(files, _MOST_NAMED)} already, but not the rest."


class MustRunAgain(Conflict):
    """A finished task's branch is out of date, and running the task again mends that."""

    def __init__(self, task: Task, *fault: Piece) -> None:
        self.fault = Problem.of("must_run_again", *fault)
        super().__init__("The branch of ", task, " ", self.fault, ".")


@dataclass
class Unmerged:
    # The last to finish comes first.
    tasks: list[Task] = field(default_factory=list)
    # Why a merge would fail, for those of `tasks` of which that is known.
    faults: dict[str, str] = field(default_factory=dict)
    # Why a merge of several left it out, for those of `tasks` that have no fault.
    set_aside: dict[str, str] = field(default_factory=dict)
    # What to do, for those of `tasks` whose base branch is gone.
    stranded: dict[str, str] = field(default_factory=dict)
    # The commit that a merge would take, for those of `tasks` that have a base branch.
    commits: dict[str, str] = field(default_factory=dict)
    # For those of `tasks` whose present version has not passed all its checks.
    doubts: dict[str, str] = field(default_factory=dict)
    # For those of `tasks` that touch tests.
    proofs: dict[str, Proof] = field(default_factory=dict)
    # The finished tasks that must run again first, each with what is wrong with its branch.
    behind: dict[Task, Problem] = field(default_factory=dict)
    # What is known of each repository that could be read, for further questions.
    results: dict[str | None, Results] = field(default_factory=dict)
    # What could not be looked at.
    gaps: set[str] = field(default_factory=set)


def how_to_resolve(task_id: str) -> Remedy:
    return Remedy("merge", (task_id,), "--resolve", "To have an agent mend it")


def conflict_with(base: str, files: list[str]) -> str:
    return f"it conflicts with {base}{f' in {listed(files, _MOST_NAMED)}' if files else ''}."


def _without_base(known: Workspace) -> str:
    words = f"its base branch {known.base_branch} is gone. Make it again, or merge {known.branch} with git."
    renamed = Remedy("project", rest="--base BRANCH", purpose="If it was renamed")
    return f"{words} {renamed.advice}" if known.base_from == FROM_PROJECT else words


def unmerged_work(board: Board, store: Store) -> Unmerged:
    """The finished tasks whose branches have work that no other finished branch, and no base branch, holds."""
    found = Unmerged()
    for repository, workspaces in _done_by_repository(board, store, found.gaps).items():
        try:
            results = Results.of(board, store, workspaces[0])
            tips, found.results[repository] = _not_plainly_merged(results, workspaces), results
            for examined, (task, tip) in enumerate(tips.items()):
                if examined >= MOST_BRANCHES:
                    tidy = Remedy("gc", purpose="To set the merged aside")
                    found.gaps.add(f"only {MOST_BRANCHES} branches were looked at. {tidy.advice}")
                    break
                _examine(results, task, tip, found)
        except WorkspaceError:
            found.gaps.add(f"the repository {repository} cannot be read")
    found.tasks.sort(key=lambda task: -(task.completed_at or 0))
    return found


def mergeable(board: Board, store: Store) -> list[str]:
    """The ids of all this host's unmerged results that have a base branch, the first to finish first."""
    found = []
    for workspaces in _done_by_repository(board, store, set()).values():
        try:
            results = Results.of(board, store, workspaces[0])
            for task, tip in _not_plainly_merged(results, workspaces).items():
                known = store.workspaces.of(task.id)
                if results.base(known) and not (_root_that_lands_it(store, task) or results.landing_of(known, tip)):
                    found.append(task)
        except WorkspaceError:
            # The merge of each says what is wrong with the repository.
            tasks = (store.tasks.get(one.task_id) for one in workspaces if one.path)
            found += [task for task in tasks if not _root_that_lands_it(store, task)]
    found.reverse()
    return [task.id for task in sorted(found, key=lambda task: task.completed_at or 0)]


def record_merges(board: Board, store: Store) -> None:
    """Records the merges that only their changes prove, since that takes longer and later commits may obscure it."""
    for workspaces in _done_by_repository(board, store, set()).values():
        with suppress(WorkspaceError):
            results = Results.of(board, store, workspaces[0])
            for task, tip in _not_plainly_merged(results, workspaces).items():
                known = store.workspaces.of(task.id)
                if results.base(known) and (landing := results.landing_of(known, tip)):
                    with store.transaction():
                        store.landings.put(replace(landing, base_branch=known.base_branch))


def finished_workspace(board: Board, store: Store, task: Task) -> Workspace:
    """Raises Conflict unless the board has the task as a finished result, with a branch on this host."""
    known = locating.lookup(board, store, task) if task.workspace_kind == "worktree" else Workspace(task.id)
    if not known.repository:
        raise Conflict(task, " has no git worktree, so it has no branch.")
    if locating.is_elsewhere(board, known):
        raise Conflict("The branch of ", task, f" is on {known.host}. Run this there.")
    if root := _root_that_lands_it(store, task):
        raise Conflict(task, " is a part of ", titled(root), ", and is merged with that. Use that id.")
    if not task.finished:
        raise Conflict(
            task, f" is not done: its status is {task.status}.", Remedy("show", (task.id,), purpose="To see why")
        )
    return known


def finished_work(board: Board, store: Store, task: Task, results: Results | None = None) -> FinishedWork:
    """Raises Conflict unless the task's branch is the whole of some finished work, with a base branch to go to."""
    known = finished_workspace(board, store, task)
    results = results or Results.of(board, store, known)
    commit = results.tip(known)
    _check_is_whole(results, task, known, commit)
    if commit is None or commit == known.base_commit:
        raise Conflict(task, " has committed no change, or its branch is gone.")
    if not ((base := results.base(known)) and (target := results.target(known))):
        name = known.separate_base_branch
        gone = f"Its base branch {name} is gone" if name else f"{task.id} was not made from another branch"
        raise Conflict(f"{gone}, so choose where it goes, and use git. Its work is on {known.branch}.")
    return FinishedWork(task, known, results, base, target.changes(task.id, commit))


def merged_into(results: Results, task: Task) -> str | None:
    """The branch that has a finished task's work, however it got there."""
    known = results.store.workspaces.of(task.id)
    if not (task.finished and known.head_commit) or locating.is_elsewhere(results.board, known):
        return None
    if (commit := results.tip(known)) is None or commit == known.base_commit:
        return None
    return results.target_name(known) if results.landing_of(known, commit) else None


def _not_passed(checks: list[CheckStanding]) -> list[str]:
    return [f"{one}." for one in checks if one.problem or not one.has_run]


def merge_advice(results: Results, task: Task, workspace: Workspace, commit: str) -> Iterator[str]:
    """Sentences about merging a finished task's work, the last of which may be the command for it."""
    name, root = results.target_name(workspace), _root_that_lands_it(results.store, task)
    if results.landing_of(workspace, commit):
        yield f"It is merged into {name}."
        return
    try:
        if root:
            _check_is_accepted(results, task)
            yield f"It lands with its plan, {root.id}."
        elif results.base(workspace):
            work = finished_work(results.board, results.store, task, results)
            yield from map(str, work.notes())
            if fault := work.fault:
                yield f"It cannot be merged: {fault.splitlines()[0]}"
                yield how_to_resolve(task.id).advice
            else:
                if why := work.set_aside:
                    yield why[0].upper() + why[1:]
                else:
                    yield from _not_passed(work.checks)
                yield Remedy("merge", (task.id,), f"--commit {commit[:12]}", f"To merge it into {name}").advice
        else:
            _check_is_whole(results, task, workspace, commit)
            if earlier := len(results.git.commits([str(workspace.base_commit)], [results.git.commit_of("HEAD")])):
                yield f"A merge also brings the commits that it was built on, {earlier:,} of which {name} lacks."
            if workspace.separate_base_branch:
                yield from _not_passed(checks_on(results, task, commit))
                yield f"It cannot be merged: {_without_base(workspace)}"
            else:
                yield f"It has no base branch, so merge it with git. Its work is on {workspace.branch}."
    except Conflict as objection:
        yield str(objection)


def _done_by_repository(board: Board, store: Store, gaps: set[str]) -> dict[str, list[Workspace]]:
    found: dict[str, list[Workspace]] = {}
    for known in map(store.workspaces.of, store.columns.done_on_a_branch()):
        if locating.is_elsewhere(board, known):
            gaps.add(f"the branches that are on {known.host} were not looked at")
        else:
            found.setdefault(str(known.repository), []).append(known)
    return found


def _not_plainly_merged(results: Results, workspaces: list[Workspace]) -> dict[Task, str]:
    """The results that neither ancestry nor a record accounts for, with their tips. A few commands cover any number."""
    store, tips, asked = results.store, {}, dict[Target, list[str | None]]()
    for known in workspaces:
        records = store.landings.of(known.task_id)
        # A branch that a person deleted is given up. One that a merge deleted is back if that merge was undone.
        tip = results.branch_tip(known) or results.kept_tip(known)
        if tip and tip != known.base_commit:
            tips[known] = tip
            if target := results.target(known):
                asked.setdefault(target, []).extend([tip, *(c for one in records for c in (one.landed_at, one.pushed))])
    for target, commits in asked.items():
        target.learn(commits)
    found = {}
    for known, tip in tips.items():
        if (target := results.target(known)) and target.on_record(known.task_id, tip):
            continue
        task = store.tasks.get(known.task_id)
        # A subtask is merged through its root, unless it has gained commits since.
        root = _root_that_lands_it(store, task)
        if not root or (root.status == Status.DONE and tip != known.head_commit):
            found[task] = tip
    existing = set(results.git.existing(found.values()))
    return {task: tip for task, tip in found.items() if tip in existing}


def _examine(results: Results, task: Task, tip: str, found: Unmerged) -> None:
    store, known = results.store, results.store.workspaces.of(task.id)
    if _is_in_later_branch(results, task, tip) or results.landing_of(known, tip):
        return
    if roots := _root_that_lands_it(store, task) and store.parts.ancestors(task.id):
        found.behind[roots[0]] = Problem("must_run_again", f"lacks later work of {task.title}")
        return
    try:
        if not results.base(known):
            _check_is_whole(results, task, known, tip)
            if known.separate_base_branch:
                found.stranded[task.id] = _without_base(known)
                if doubt := doubt_in(checks_on(results, task, tip)):
                    found.doubts[task.id] = doubt
        else:
            work = finished_work(results.board, store, task, results)
            found.commits[task.id] = work.commit
            if doubt := doubt_in(work.checks):
                found.doubts[task.id] = doubt
            if fault := work.fault:
                found.faults[task.id] = fault
            elif why := work.set_aside:
                found.set_aside[task.id] = why
        if proof := proof_of(results, task):
            found.proofs[task.id] = proof
        found.tasks.append(task)
    except MustRunAgain as error:
        found.behind[task] = error.fault
    except Conflict:
        # It waits for a review or for a task that was reopened, and that one is listed.
        return


def _root_that_lands_it(store: Store, task: Task) -> Task | None:
    """A finished subtask of a plan that was given up is merged by itself."""
    root = store.parts.root(task.id)
    return root if root and (root.status != Status.ARCHIVED or root.finished) else None


def _is_in_later_branch(results: Results, task: Task, tip: str) -> bool:
    store = results.store
    # A subtask's branch is offered only through its root.
    later = (one for one in finished_chain(store.links.dependants, task) if not store.parts.root(one.id))
    holders = (store.workspaces.of(one.id) for one in later if one.status == Status.DONE)
    tips = ((holder, results.branch_tip(holder)) for holder in holders if results.is_here(holder))
    return any(theirs and results.holds(holder, theirs, task.id, tip) for holder, theirs in tips)


def _check_is_whole(results: Results, task: Task, known: Workspace, tip: str | None) -> None:
    """Raises Conflict if the branch holds work that must not be merged, or lacks some that must."""
    store, again = results.store, Remedy("edit", (task.id,), "--status ready", "To take that in")
    target = results.target(known)
    own = target.changes(task.id, tip).commits if tip and target else []
    cancelled = list(merging.cancelled_in(store, store.tips.among(own)))
    for work in cancelled if cancelled and not results.landing_of(known, str(tip)) else ():
        other = store.tasks.get(work.task_id)
        is_linked = other in store.links.prerequisites(task.id)
        unlink = [Remedy("unlink", (other.id, task.id), purpose="First")] if is_linked else []
        fault = ("holds the work of ", titled(other), ", which was cancelled")
        raise MustRunAgain(task, *fault, *unlink, replace(again, purpose="To take that out"))
    _check_is_accepted(results, task)
    for other in map(store.tasks.get, merging.behind(results, task)):
        if _has_unmerged_work(results, other) and not merged_into(results, task):
            raise MustRunAgain(task, "lacks later work of ", titled(other), again)


def _check_is_accepted(results: Results, task: Task) -> None:
    """Raises Conflict if the task's branch holds work that has failed a review, or has been reopened."""
    store = results.store
    for one in [task, *reachable(store.links.prerequisites, task)]:
        waiters = store.links.dependants(one.id)
        review = next((other for other in waiters if not other.closed and last_verdict(store, other) == "fail"), None)
        if (one.closed and not review) or not results.is_here(store.workspaces.of(one.id)):
            continue
        if one is task or _has_unmerged_work(results, one):
            subject = task if one is task else Problem.of("", task, " holds the work of ", titled(one), ", which")
            if review:
                why = Remedy("show", (review.id,), purpose="To read why")
                raise Conflict(subject, " has not passed its review.", why)
            raise Conflict(subject, f" is not done: its status is {one.status}.")


def _has_unmerged_work(results: Results, task: Task) -> bool:
    known = results.store.workspaces.of(task.id)
    commit = results.tip(known) if known.head_commit else None
    return commit is not None and not results.landing_of(known, commit)
