"""Keeps the rule that a task's branch holds its own work and all its prerequisites', in the person's repository.

Files that are left off the branch are named in a comment on the card.
"""

import json
import os
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from orchestrator.board.board import Board
from orchestrator.board.dependencies import finished_chain, note_behind
from orchestrator.board.details import left_out_of
from orchestrator.board.editing import note
from orchestrator.board.outsiders import title_for_git
from orchestrator.domain.landing import Tip, Workspace
from orchestrator.domain.problem import Remedy, WorkspaceError
from orchestrator.domain.task import Task
from orchestrator.store.store import Store
from orchestrator.workspaces import exclusions, history, locating, merging, submodules
from orchestrator.workspaces.changes import Changes, SetAside, survey
from orchestrator.workspaces.committing import (
    Committer,
    ConflictRecord,
    Unresolved,
    check_has_its_git,
    identity,
    return_to_branch,
)
from orchestrator.workspaces.exclusions import Reason, unwanted_among
from orchestrator.workspaces.git import listed, printable
from orchestrator.workspaces.merged import Results
from orchestrator.workspaces.merging import MergeConflict, PrerequisiteWork
from orchestrator.workspaces.own_repository import BranchPair
from orchestrator.workspaces.worktree import Repository, Worktree


class MergeNeedsWorker(WorkspaceError):
    """Merging a prerequisite has changed files in a way that the worker has to look at."""

    def __init__(self, message: str, *, is_new: bool) -> None:
        super().__init__(message)
        # True if the worker has not been told of this before, so that the refusal is not its fault.
        self.is_new = is_new

    @classmethod
    def for_conflict(cls, conflict: MergeConflict, *, is_new: bool) -> "MergeNeedsWorker":
        source, unresolved = conflict.source, Unresolved(conflict.files, conflict.source.commit)
        return cls(f"merging {source.title} ({source.task_id}), {unresolved}", is_new=is_new)


@dataclass(frozen=True)
class TaskBranch:
    """A task's branch, with the folder that it is checked out in."""

    board: Board
    store: Store
    task: Task
    tree: Worktree

    @classmethod
    def of(cls, board: Board, store: Store, task: Task, repository: Repository | None = None) -> "TaskBranch | None":
        """None unless the task has a worktree on this host."""
        if task.workspace_kind != "worktree":
            return None
        tree = locating.worktree_of(board, locating.resolve(board, store, task), repository)
        return cls(board, store, task, tree) if tree else None

    @property
    def workspace(self) -> Workspace:
        return self.store.workspaces.of(self.task.id)

    def prepare_for_run(self) -> tuple[MergeConflict | None, str | None]:
        """Merges the prerequisites' work before a run. Returns (conflict, obstacle) for the worker to deal with.

        At most one of the two is set. An earlier attempt's edits stay uncommitted, unless a merge needs them committed.
        """
        tree, store = self.tree, self.store
        # The worker's own environment may not lead to the user's git settings, so the identity is read now.
        author = identity(tree.repository.git)
        with store.transaction():
            store.workspaces.update(self.task.id, author=author)
        with tree.lock():
            try:
                check_has_its_git(tree)
                tree.clear_stale_locks()
                self._recover()
                return_to_branch(tree)
            except WorkspaceError as error:
                return None, str(error)
            wanted = self._wanted()
            tree.lend(*(source.commit for source in wanted))
            is_in_step = (pair := BranchPair.of(tree)).only_gains(head := tree.head())
            if is_in_step and not (ConflictRecord.of(tree) or merging.missing(tree.git, head, wanted)):
                self._fetch(pair)
                return None, None
            try:
                self._committer.commit_work()
            except WorkspaceError as error:
                conflict = self._waiting_conflict(error, wanted)
                return conflict, None if conflict else str(error)
            conflict, _ = self._merge(wanted, is_lent=True)
            if conflict:
                self._announce(conflict)
            return conflict, None

    def collect(
        self,
        *,
        with_prerequisites: bool = True,
        with_pushed: bool = False,
        clear_locks: bool = False,
        by_person: bool = False,
    ) -> str:
        """Commits the task's work, merges its prerequisites', and fetches the branch. Returns its tip.

        With `by_person`, history that was rewritten in the folder is taken as it is, since no worker has been there.
        What others pushed to the branch is merged with the prerequisites' work, or by itself given `with_pushed`.
        """
        with self.tree.lock():
            check_has_its_git(self.tree)
            if clear_locks:
                self.tree.clear_stale_locks()
            self._recover()
            return_to_branch(self.tree)
            wanted = self._wanted() if with_prerequisites else self._pushed() if with_pushed else []
            try:
                changes, aside = self._committer.commit_work()
            except WorkspaceError as error:
                if waiting := self._waiting_conflict(error, wanted):
                    raise MergeNeedsWorker.for_conflict(waiting, is_new=False) from None
                raise
            conflict, restored = self._merge(wanted, by_person=by_person)
            if (head := self.tree.head()) != aside.head or conflict:
                submodules.fill(self.tree)
            if conflict:
                raise MergeNeedsWorker.for_conflict(conflict, is_new=self._announce(conflict))
            if restored:
                raise restored
            left_out = not_on_branch(self.tree, changes, aside if aside.head == head else None)
            self._record(head, left_out, is_whole=with_prerequisites or bool(self.workspace.head_commit))
            return head

    def collect_later_edits(self) -> None:
        """For a finished task, whose folder or branch a person may have changed since."""
        self.collect(with_prerequisites=False, clear_locks=True, by_person=bool(self.workspace.head_commit))

    def fetch_commits(self) -> None:
        """Fetches what is committed on the branch, if that needs no merge. Any other commits wait in the folder."""
        with self.tree.lock():
            self._fetch_if_forward()

    def fetch_persons_commits(self) -> None:
        """Fetches what a person has committed in the folder of a finished task, even if they rewrote its history."""
        with self.tree.lock():
            if not (pair := BranchPair.of(self.tree)).added_by_person(str(self.tree.tip())):
                self._fetch(pair)
                return
        # They have also committed in their own repository, so the two have to be merged.
        if survey(self.tree).uncommitted:
            raise WorkspaceError(
                f"{self.tree.folder} has changes that are not committed. Commit them there, or undo them"
            )
        self.collect_later_edits()

    def has_unfetched_commits(self) -> bool:
        pair = BranchPair.of(self.tree)
        return self.tree.tip() not in (None, pair.agreed, pair.theirs)

    def has_nothing_new(self) -> bool:
        """Whether the task's work was collected before, and nobody has changed the folder since."""
        if not (self.workspace.head_commit and self.tree.has_its_git()) or self.has_unfetched_commits():
            return False
        tip = self.tree.tip() or self.workspace.head_commit
        return self.tree.git.is_ancestor(self.tree.head(), tip) and not survey(self.tree).uncommitted

    def release_branch(self) -> None:
        """Frees the branch for another card. The files stay as they are."""
        if self.task.finished and not self.has_nothing_new():
            self.collect_later_edits()
        if self.tree.shares_refs:
            with self.tree.lock():
                self.tree.git("switch", "--detach")

    @property
    def _committer(self) -> Committer:
        task, workspace = self.task, self.workspace
        author = workspace.author or identity(self.tree.repository.git)
        return Committer(self.tree, task.id, title_for_git(self.store, task), author, str(workspace.base_commit))

    def _results(self) -> Results:
        return Results(self.board, self.store, self.tree.repository)

    def _recover(self) -> None:
        self._committer.check_can_commit()
        if ref := merging.undo_interrupted(self._committer):
            files = listed(self.tree.repository.git.changed_between(f"{ref}^", ref))
            text = f"A merge was interrupted, and is begun again. {ref} keeps these files as they were: {files}"
            note(self.store, self.task.id, "merge_interrupted", text)
        merging.abort_untouched_merge(self.tree)

    def _wanted(self) -> list[PrerequisiteWork]:
        """All that the branch must hold, in the order in which to merge it."""
        results, store, task = self._results(), self.store, self.task
        # These questions are put to the person's repository, which need not have the worker's newest commits.
        pair = results.pair(self.tree)
        heads = list(filter(None, [pair.agreed, pair.theirs])) or [self.tree.head()]
        work = merging.prerequisite_work(results, task)
        if not ConflictRecord.of(self.tree) and (base := merging.later_base(results, task, heads[0], work)):
            with store.transaction():
                store.workspaces.update(task.id, base_to_merge=base)
            work = merging.prerequisite_work(results, task)
        with store.transaction():
            for source in work:
                if source.commit != store.workspaces.of(source.task_id).base_commit:
                    store.tips.add(Tip(source.commit, source.task_id))
        withdrawals = merging.withdrawals(results, task, [*heads, *(source.commit for source in work)])
        return [*self._pushed(), *merging.base_work(self.workspace), *work, *withdrawals]

    def _pushed(self) -> list[PrerequisiteWork]:
        commits = self.tree.repository.git.existing([self.workspace.pushed_to_merge])
        return [PrerequisiteWork(self.task.id, "what others pushed", self.tree.branch, one) for one in commits]

    def _merge(
        self, wanted: list[PrerequisiteWork], *, by_person: bool = False, is_lent: bool = False
    ) -> tuple[MergeConflict | None, MergeNeedsWorker | None]:
        """Returns any conflict that stopped the merge, and an error to raise if the merge restored dropped work."""
        tree, pair, own = self.tree, BranchPair.of(self.tree), self.tree.head()
        if own == pair.agreed and pair.added_by_person(own):
            pair.follow()
            pair, own = BranchPair.of(tree), tree.head()
        dropped = pair.dropped_by_folder(own)
        may_replace = pair.theirs in (None, pair.agreed) or tree.shares_refs
        if dropped and ((by_person and may_replace) or self._accept_rewrite(dropped, may_replace=may_replace)):
            dropped = None
        wanted = [*self._own_commits(dropped, pair.added_by_person(tree.head())), *wanted]
        if (lacking := merging.missing(tree.git, tree.head(), wanted)) and not is_lent:
            tree.lend(*(source.commit for source in wanted))
        conflict = merging.merge_all(self._committer, lacking)
        restored = tree.git.names("diff-index", "--cached", "-z", "--name-only", own) if dropped else []
        if conflict:
            # The conflict is what the worker has to hear of.
            with suppress(WorkspaceError):
                self._fetch_if_forward()
        else:
            self._fetch(pair)
        if not restored:
            return conflict, None
        text = (
            "git's history in the folder had lost commits that the branch had, so they were merged again. "
            f"That brought back their version of {listed(restored)}. If this task had deleted, moved or edited any of "
            "those files, do that again"
        )
        return conflict, MergeNeedsWorker(text, is_new=note(self.store, self.task.id, "work_restored", f"{text}."))

    def _own_commits(self, dropped: str | None, added: str | None) -> list[PrerequisiteWork]:
        found = {"the branch's earlier commits": dropped, "what was committed in the main repository": added}
        return [PrerequisiteWork(self.task.id, what, self.tree.branch, one) for what, one in found.items() if one]

    def _accept_rewrite(self, dropped: str, *, may_replace: bool) -> bool:
        """Accepts a worker's amend, squash or rebase, and changes no file. False if it dropped the commits' work."""
        git, head, workspace = self.tree.git, self.tree.head(), self.workspace
        fork = history.fork_point(git, dropped, head)[0]
        arrival = history.compare(git, fork, dropped, head).arrival
        # A card that names an existing branch as its own may be asking for that branch to be rewritten.
        if arrival == head and may_replace and workspace.base_branch == workspace.branch:
            return True
        if not (arrival or history.versions_made(git, fork, dropped) & history.versions_made(git, fork, head)):
            return False
        self._committer.commit(git.tree_of(head), f"Record that {dropped[:12]} is in the rewritten history", dropped)
        if not arrival:
            files = set(git.changed_between(fork, dropped)).intersection(git.changed_between(dropped, head))
            text = (
                f"Its worker rewrote commits that it was given, and its version of these files stands: {listed(files)}"
            )
            note(self.store, self.task.id, "history_rewritten", text)
        return True

    def _fetch_if_forward(self) -> None:
        if (ours := self.tree.tip()) and (pair := BranchPair.of(self.tree)).only_gains(ours):
            self._fetch(pair)

    def _fetch(self, pair: BranchPair) -> None:
        """Moves the branch in the person's repository to the folder's, and records whose commit that is.

        `pair` is what the caller has judged safe to replace. If the person has moved the branch since, git refuses.
        """
        store, workspace, ours = self.store, self.workspace, str(self.tree.tip())
        if pair.agreed == pair.theirs == ours and not workspace.base_to_merge:
            return
        pair.fetch(ours)
        base = merging.base_under(self._results(), self.task, ours)
        with store.transaction():
            if ours != base:
                store.tips.add(Tip(ours, self.task.id))
            if base == workspace.base_to_merge:
                store.workspaces.update(self.task.id, base_to_merge=None)
            if base != workspace.base_commit:
                store.workspaces.update(self.task.id, base_commit=base)
                store.events.add(self.task.id, "base_changed", {"from": workspace.base_commit, "to": base})

    def _waiting_conflict(self, error: WorkspaceError, wanted: list[PrerequisiteWork]) -> MergeConflict | None:
        if not (isinstance(error, Unresolved) and (left := ConflictRecord.of(self.tree))):
            return None
        pair, head = BranchPair.of(self.tree), left.ours
        wanted = [*self._own_commits(pair.dropped_by_folder(head), pair.added_by_person(head)), *wanted]
        source = next((source for source in wanted if source.commit == left.commit), None)
        return MergeConflict(source, error.files) if source else None

    def _announce(self, conflict: MergeConflict) -> bool:
        """Notes the conflict on the card. Returns False if the card already has that note."""
        source = conflict.source
        text = (
            f"The work of {source.title} ({source.task_id}, at {source.commit[:12]}) did not merge cleanly into "
            f"{self.tree.branch}. Conflicts were left in: {conflict.names}"
        )
        with self.store.transaction():
            self.store.progress.record(self.task.id, conflict=text)
            return note(self.store, self.task.id, "merge_conflict", text)

    def _record(self, head: str, left_out: dict[str, str], *, is_whole: bool) -> None:
        is_new, base = head != self.workspace.head_commit, str(self.workspace.base_commit)
        added = self.tree.git.changed_between(base, head, "-M", "--diff-filter=A") if is_new else []
        unwanted = unwanted_among(self.tree, added)
        # A later commit on a finished task's branch is not in the branches that were built on it.
        behind = self._dependants_behind(head) if is_whole and is_new else []
        store, task_id = self.store, self.task.id
        with store.transaction():
            store.workspaces.update(
                task_id, head_commit=head if is_whole else None, left_out=json.dumps(left_out) if left_out else None
            )
            already_noted = "\n".join(
                comment.body for comment in store.comments.of(task_id) if comment.is_note
            ).splitlines()
            if lines := [line for line in self._left_out_lines() if line not in already_noted]:
                note(store, task_id, "files_left_out", "\n".join([f"Not committed to {self.tree.branch}:", *lines]))
            if unwanted:
                text = "Commits that Triago did not make add secrets, dependencies or very large files"
                note(store, task_id, "unwanted_files", f"{text}. Look before you push: {listed(unwanted)}")
            for other in behind:
                note_behind(store, other, self.task)

    def _dependants_behind(self, head: str) -> list[Task]:
        done = finished_chain(self.store.links.dependants, self.task)
        results, work = self._results(), {self.task.id: head}
        return [other for other in done if merging.lacking(results, self.store.workspaces.of(other.id), work)]

    def _left_out_lines(self) -> list[str]:
        """A line for each kind of left-out file.

        A person reads only the root of a plan, so a root also lists what its subtasks left out, other than caches.
        """
        lines = []
        for task in [self.task, *self.store.parts.descendants(self.task.id)]:
            workspace = self.store.workspaces.of(task.id)
            for reason, names in left_out_of(workspace).items():
                if task is self.task or reason != Reason.REGENERABLE:
                    lines.append(f"- {names} ({reason}), in {workspace.path}")
        return lines


def not_on_branch(tree: Worktree, changes: Changes, aside: SetAside | None = None) -> dict[str, str]:
    """The worker's files that committing the worktree would not put on the branch, as {reason: names}."""
    by_reason: dict[str, list[str]] = defaultdict(list)
    for name, reason in changes.left_out.items():
        # A name that ends in a slash is a repository that set-up cloned. A worker's edits inside it cannot be seen.
        is_generated = reason is Reason.GENERATED and not name.endswith("/")
        is_given = is_generated or (reason is Reason.COPIED and exclusions.is_same_as_source(tree, name))
        if not is_given:
            by_reason[reason].append(name)
    aside = aside or SetAside.of(tree)
    for side in aside.side_work:
        where = f"on the branch {side.branch}" if side.branch else f"in the commit {side.commit[:12]}"
        by_reason[printable(where)] += side.files
    for stash in aside.stashes:
        by_reason[f"in the stash {stash.commit[:12]}"] = stash.files
    if (tip := tree.tip()) and not tree.git.is_ancestor(head := aside.head, tip):
        fork = tree.git.ask("merge-base", tip, head) or tip
        by_reason[f"in the commit {head[:12]}, where the folder is"] = tree.git.changed_between(fork, head)
    return {reason: listed(set(names)) for reason, names in sorted(by_reason.items()) if names}


def collect_prerequisites(board: Board, store: Store, task: Task, *, only_uncollected: bool = False) -> None:
    """Commits any work that is still uncommitted in the worktrees of finished prerequisites.

    Another program may have completed one without committing, or a person may have edited its folder since.
    """
    results = Results.of(board, store, locating.resolve(board, store, task))
    for other, workspace in merging.prerequisites_in_repository(results, task):
        # Whoever has it open may be half-way through an edit. Handing it back commits that.
        if not other.finished or (only_uncollected and workspace.head_commit) or store.takeovers.find(other.id):
            continue
        try:
            if (branch := TaskBranch.of(board, store, other, results.repository)) and not branch.has_nothing_new():
                branch.collect_later_edits()
        except WorkspaceError as error:
            raise WorkspaceError(
                f"the work of its prerequisite {other.id} cannot be collected from {workspace.path}: ", error
            ) from None
        if (checkout := locating.borrowed_checkout(board, workspace, other)) and (files := _left_by(other, checkout)):
            raise WorkspaceError(
                f"another program ran its prerequisite {other.id} in your checkout {checkout.folder}, where Triago "
                f"commits nothing. Commit {listed(files)} there",
                Remedy("unlink", (other.id, task.id), purpose="To go without them"),
            )


def _left_by(task: Task, checkout: Worktree) -> list[str]:
    """The uncommitted files of a person's checkout, except those last written before or after the task ran."""

    def may_be_its_work(path: Path) -> bool:
        if not os.path.lexists(path):
            return True
        written_at = int(path.lstat().st_ctime)
        return (task.started_at or 0) <= written_at <= (task.completed_at or written_at)

    return [name for name in survey(checkout).uncommitted if may_be_its_work(checkout.folder / name)]
