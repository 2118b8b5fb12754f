"""Whether a commit has a task's work, and which of a branch's commits are that work.

Work is there only if a landing record still holds, or ancestry shows it, or merging its own changes again would change
nothing. Nothing here changes a ref or the board.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import islice

from orchestrator.board.board import Board
from orchestrator.board.dependencies import reachable
from orchestrator.domain.landing import Landing, LandingState, Tip, Workspace, WorktreeState
from orchestrator.domain.problem import WorkspaceError
from orchestrator.store.store import Store
from orchestrator.workspaces import history, locating
from orchestrator.workspaces.base_branch import Base
from orchestrator.workspaces.divergence import Divergence
from orchestrator.workspaces.git import Git
from orchestrator.workspaces.own_repository import BranchPair
from orchestrator.workspaces.worktree import FETCHED, Repository, Worktree

FOUND = "found"
# How many of the commits that a branch has been at are looked for in the base, if there is no record of one.
_MOST_VERSIONS = 5
# With more results than this built on some work, ruling them out together is quicker than trying each.
_MOST_TRIED_SINGLY = 2
# Where a merge keeps the commits of the branch that it deletes: the first if the base has them, and else the second.
KEPT = ("refs/triago/merged/", "refs/triago/squashed/")


class Results:
    """The tasks' branches in one repository, as they are at one moment. Answers are remembered."""

    def __init__(self, board: Board, store: Store, repository: Repository) -> None:
        self.board, self.store, self.repository, self.git = board, store, repository, repository.git
        self._targets: dict[tuple[str, str | None], Target] = {}
        self._bases: dict[str, Base | None] = {}
        self._tips: dict[str, str | None] = {}
        self._made: dict[tuple[str, str | None], tuple[set[str], set[str]]] = {}
        # In a stack of tasks, a question about one leads to these about every other, many times over.
        self.top, self._dependants = cache(store.parts.top), cache(store.links.dependants)
        self.own_tip, self.recorded_tips = cache(self._own_tip), cache(self._recorded_tips)
        self.later_versions = cache(self._later_versions)

    @classmethod
    def of(cls, board: Board, store: Store, workspace: Workspace) -> "Results":
        return cls(board, store, locating.repository_of(board, workspace))

    @cached_property
    def _refs(self) -> dict[str, str]:
        # This fails with the cause if the repository is gone, which must not look like a task that changed nothing.
        return Git.at(self.repository.git_dir).refs("refs/heads", FETCHED, *KEPT)

    def pair(self, tree: Worktree) -> BranchPair:
        return BranchPair(tree, self._refs.get(f"refs/heads/{tree.branch}"), self._refs.get(FETCHED + tree.key))

    def branch_tip(self, workspace: Workspace) -> str | None:
        """None if the branch is deleted. Commits in its folder count, even if they have not been fetched yet."""
        if workspace.task_id not in self._tips:
            tip = self._refs.get(f"refs/heads/{workspace.branch}")
            if tip and (tree := locating.own_repository_of(self.repository, workspace, self.board)):
                # One damaged folder must not hide the other tasks' work.
                with suppress(WorkspaceError, OSError):
                    tip = self.pair(tree).joined()
            self._tips[workspace.task_id] = tip
        return self._tips[workspace.task_id]

    def tip(self, workspace: Workspace) -> str | None:
        """If the branch has been deleted, this is its last known commit, while git has that."""
        recorded = workspace.head_commit
        return self.branch_tip(workspace) or (self.git.commit_of(recorded) if recorded else None)

    def conflicting_in_folder(self, workspace: Workspace, tip: str) -> str | None:
        """The folder's last commit, if it is not fetched and `tip` had to leave it out."""
        if (tree := locating.own_repository_of(self.repository, workspace, self.board)) is None:
            return None
        ours = tree.tip()
        is_left_out = ours not in (None, tip, self._refs.get(FETCHED + tree.key))
        return ours if is_left_out and not self.git.is_ancestor(str(ours), tip) else None

    def is_plainly_fetched(self, workspace: Workspace) -> bool:
        """Whether it is clear, without starting git for this folder, that it has no commit to fetch."""
        if workspace.state == WorktreeState.REMOVED:
            return True
        tree = locating.own_repository_of(self.repository, workspace, self.board) if self.is_here(workspace) else None
        names = (f"refs/heads/{workspace.branch}", FETCHED + tree.key) if tree else ()
        return bool(tree and tree.tip() in map(self._refs.get, names))

    def kept_tip(self, workspace: Workspace) -> str | None:
        """The tip of a branch that a merge has deleted. An earlier release left a record or a ref, not always both."""
        commit = str(workspace.head_commit)
        is_kept = any(self._refs.get(prefix + commit[:12]) == commit for prefix in KEPT)
        return commit if is_kept or self.store.landings.get(workspace.task_id, commit).landed_at else None

    def is_here(self, workspace: Workspace) -> bool:
        return bool(workspace.repository) and self.repository.is_same_as(locating.repository_of(self.board, workspace))

    def base(self, workspace: Workspace) -> Base | None:
        """None if the task has no base branch, or that is gone."""
        if (name := workspace.separate_base_branch) and name not in self._bases:
            self._bases[name] = Base.of(self.repository, name)
        return self._bases[name] if name else None

    def at(self, commit: str, upstream: str | None = None) -> "Target":
        if (commit, upstream) not in self._targets:
            self._targets[commit, upstream] = Target(self, commit, upstream)
        return self._targets[commit, upstream]

    def target(self, workspace: Workspace) -> "Target | None":
        """What a merge would go onto. Without a base branch, that is HEAD, unless HEAD is the task's own branch."""
        if base := self.base(workspace):
            return self.at(base.tip, base.upstream if base.has_diverged else None)
        return self.at(head) if (head := self._head) and self._current_branch != workspace.branch else None

    def target_name(self, workspace: Workspace) -> str:
        return base.name if (base := self.base(workspace)) else self._current_branch or "HEAD"

    def landing_of(self, workspace: Workspace, tip: str) -> Landing | None:
        """What shows that the task's base branch, or its upstream, has this work."""
        if (target := self.target(workspace)) is None:
            return None
        targets = [target, *([self.at(target.upstream)] if target.upstream else [])]
        return next(filter(None, (one.landing_of(workspace.task_id, tip) for one in targets)), None)

    def holds(self, holder: Workspace, holders_tip: str, task_id: str, commit: str) -> bool:
        """Whether a task's commit is part of another's work: not only in its base, and not taken out again."""
        if (key := (holders_tip, holder.base_commit)) not in self._made:
            made = self.git.commits([holders_tip], [holder.base_commit])
            withdrawn = {tip.task_id for tip in last_words(self.store.tips.among(made)).values() if tip.withdraws}
            self._made[key] = set(made), withdrawn
        commits, withdrawn = self._made[key]
        return commit in commits and task_id not in withdrawn

    def _own_tip(self, task_id: str) -> str | None:
        """None if the task's branch is in another repository."""
        return self.tip(known) if self.is_here(known := self.store.workspaces.of(task_id)) else None

    def _recorded_tips(self, task_id: str) -> list[str]:
        return [one.tip for one in self.store.landings.of(task_id)]

    def _later_versions(self, task_id: str) -> list[tuple[str, str]]:
        """The ids and commits of the task's plan, and then of the plans and lone tasks that wait for it at all."""
        task, found = self.store.tasks.find(task_id), []
        above, later = self.store.parts.ancestors(task_id)[-1:], reachable(self._dependants, task) if task else []
        for holder in [*above, *(one for one in later if one not in above and self.top(one.id) == one.id)]:
            commits = [self.own_tip(holder.id) if holder.finished else None]
            # The commits of a record mean nothing in another repository.
            if (recorded := self.recorded_tips(holder.id)) and self.is_here(self.store.workspaces.of(holder.id)):
                commits += recorded
            found += [(holder.id, commit) for commit in dict.fromkeys(commits) if commit]
        return found

    @cached_property
    def _head(self) -> str | None:
        return self.git.commit_of("HEAD")

    @cached_property
    def _current_branch(self) -> str | None:
        return self.git.current_branch()


@dataclass(eq=False)
class Target:
    """A commit that work is to be merged onto, or may have been."""

    results: Results
    commit: str
    # The base's upstream, if the two have diverged. Its commits come with work that was built on them.
    upstream: str | None = None
    _compared: dict[tuple[str, str], history.Comparison] = field(default_factory=dict)
    _changes: dict[tuple[str, str], "OwnChanges"] = field(default_factory=dict)
    _by_itself: dict[tuple[str, str], Landing | None] = field(default_factory=dict)
    _by_later_record: dict[tuple[str, str], Landing | None] = field(default_factory=dict)

    @cached_property
    def _divergence(self) -> Divergence:
        return Divergence(self.results.git, self.commit)

    def learn(self, commits: Iterable[str | None]) -> None:
        """Finds out with two commands which of any number of commits are in the history."""
        self._divergence.learn(commits)

    def has(self, commit: str | None) -> bool:
        return bool(commit and self._divergence.is_in_base(commit))

    def on_record(self, task_id: str, tip: str) -> Landing | None:
        """The landing that a record or ancestry shows, which needs no merge."""
        record = self.results.store.landings.get(task_id, tip)
        for commit in (record.landed_at, record.pushed, tip):
            if self.has(commit):
                how = record.how if commit == record.landed_at else FOUND
                return replace(record, state=LandingState.MERGED, landed_at=commit, how=how)
        return None

    def landing_of(self, task_id: str, tip: str) -> Landing | None:
        """What shows that the work is there, by itself or as a part of later work."""

        @cache
        def ruled_out() -> set[str]:
            later = [one[1] for one in self.results.later_versions(task_id) if one not in self._by_itself]
            if len(later) <= _MOST_TRIED_SINGLY:
                return set()
            return history.never_arrived(self.results.git, self.changes(task_id, tip).start, tip, self.commit, later)

        def has_landed(other: str, commit: str) -> Landing | None:
            found = self.on_record(other, commit)
            return found if found or commit in ruled_out() else self._landed_by_itself(other, commit)

        return (
            self.on_record(task_id, tip)
            or self._through_later_work(task_id, tip, has_landed)
            or self._by_content(task_id, tip, self.changes(task_id, tip).start)
        )

    def conflicts(self, task_id: str, tip: str) -> list[str]:
        return list(self._compare(self.changes(task_id, tip).start, tip).conflicts)

    def changes(self, task_id: str, tip: str) -> "OwnChanges":
        def has_landed(other: str, commit: str) -> Landing | None:
            found = self._landed_by_itself(other, commit)
            return found or self._through_later_work(other, commit, self._landed_by_itself, but=task_id)

        if (task_id, tip) not in self._changes:
            self._changes[task_id, tip] = OwnChanges(self, tip, self._given(task_id, tip, has_landed))
        return self._changes[task_id, tip]

    def _landed_by_itself(self, task_id: str, tip: str) -> Landing | None:
        """This looks only at earlier work and at records, so that it never leads back to the question."""

        def has_landed(other: str, commit: str) -> Landing | None:
            return self._landed_by_itself(other, commit) or self._through_later_record(other, commit)

        if (key := (task_id, tip)) not in self._by_itself:
            # Two plans may each hold a part of the other.
            self._by_itself[key] = None
            self._by_itself[key] = self.on_record(task_id, tip) or self._by_content(
                task_id, tip, history.combined(self.results.git, self._given(task_id, tip, has_landed))
            )
        return self._by_itself[key]

    def _through_later_record(self, task_id: str, tip: str) -> Landing | None:
        if (key := (task_id, tip)) not in self._by_later_record:
            self._by_later_record[key] = self._through_later_work(task_id, tip, self.on_record)
        return self._by_later_record[key]

    def _given(self, task_id: str, tip: str, has_landed: Callable[[str, str], Landing | None]) -> list[str]:
        results, store, git = self.results, self.results.store, self.results.git
        bases = filter(None, [store.workspaces.of(task_id).base_commit])
        outside = [one for one in bases if not (self.upstream and git.is_ancestor(one, self.upstream))]
        held: dict[str, list[str]] = {}
        for one in store.tips.among(self._divergence.commits(tip, outside)):
            if not (one.withdraws or one.restores):
                held.setdefault(one.task_id, []).append(one.commit_id)
        own_top = results.top(task_id)
        # The earliest comes first, so that each answer rests on those before it, and a high stack recurses no deeper.
        for owner, commits in reversed(held.items()):
            outside += [one for one in results.recorded_tips(owner) if one != tip and self.on_record(owner, one)]
            # A plan lands whole. What landed may be a later version of it than the one held here, or an earlier one.
            later = [results.own_tip(top)] if (top := results.top(owner)) != own_top else []
            earlier = commits[:_MOST_VERSIONS] if top == owner and (top != own_top or top == task_id) else []
            versions = (one for one in dict.fromkeys([*later, *earlier]) if one and one != tip)
            outside += islice((one for one in versions if has_landed(top, one)), 1)
        return self._divergence.fork_point(tip, outside)

    def _by_content(self, task_id: str, tip: str, start: str) -> Landing | None:
        if (arrival := self._compare(start, tip).arrival) is None or self._only_undoes_others(task_id, tip, start):
            return None
        record = self.results.store.landings.get(task_id, tip)
        return replace(record, state=LandingState.MERGED, start=start, landed_at=arrival, how=FOUND)

    def _only_undoes_others(self, task_id: str, tip: str, start: str) -> bool:
        """Whether the work changes nothing only because it reverses unmerged work. Neither of the two has landed."""
        store, git = self.results.store, self.results.git
        if git.changed_between(start, tip):
            return False
        own_top, undone = store.parts.top(task_id), dict[str, str]()
        for one in store.tips.among(git.commits([tip], [start])):
            if (top := store.parts.top(one.task_id)) != own_top and (task := store.tasks.find(top)) and task.finished:
                undone.setdefault(top, one.commit_id)
        # If that work did arrive, and is gone again, then this has landed too.
        with self.results.repository.scratch() as scratch:
            return not all(history.arrival(scratch, start, commit, self.commit) for commit in undone.values())

    def _compare(self, start: str, tip: str) -> history.Comparison:
        if known := self._divergence.compare(start, tip):
            return known
        if (start, tip) not in self._compared:
            with self.results.repository.scratch() as git:
                self._compared[start, tip] = history.compare(git, start, tip, self.commit)
        return self._compared[start, tip]

    def _through_later_work(
        self, task_id: str, tip: str, has_landed: Callable[[str, str], Landing | None], but: str | None = None
    ) -> Landing | None:
        results = self.results
        later = [(holder, commit) for holder, commit in results.later_versions(task_id) if holder != but]
        self.learn(commit for _, commit in later)
        for holder, commit in later:
            found = has_landed(holder, commit)
            if found and results.holds(results.store.workspaces.of(holder), commit, task_id, tip):
                record = results.store.landings.get(task_id, tip)
                return replace(record, state=LandingState.MERGED, landed_at=found.landed_at, how=FOUND)
        return None


@dataclass(frozen=True)
class OwnChanges:
    """What a task's branch would bring to a target, and what its diff shows: the changes from `start` to `tip`."""

    target: Target
    tip: str
    # The newest commits under `tip` that are not its work: those of its base, and of work that is there already. The
    # target need not have them. They may have been squashed, or dropped from the base since.
    given: list[str]

    @cached_property
    def start(self) -> str:
        return history.combined(self.target.results.git, self.given)

    @cached_property
    def commits(self) -> list[str]:
        return self.target.results.git.commits([self.tip], self.given)

    @property
    def why_one_commit(self) -> str | None:
        """Why the branch's history must stay out of the target's. A merge commit would bring all of it."""
        if not all(map(self.target.has, self.given)):
            return "its history has commits that were squashed or dropped since"
        if any(tip.withdraws for tip in self.target.results.store.tips.among(self.commits)):
            return "its history has the commits of a cancelled task"
        return None


def last_words(tips: Iterable[Tip]) -> dict[str, Tip]:
    """For each commit that was ever withdrawn, its newest withdrawal or restoration. `tips` come newest first."""
    found: dict[str, Tip] = {}
    for tip in tips:
        if work := tip.withdraws or tip.restores:
            found.setdefault(work, tip)
    return found
