"""What a task's branch must take in, and merging it. A conflict is left in the files, for the worker to resolve."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from orchestrator.board.board import Board
from orchestrator.board.dependencies import finished_chain, reachable
from orchestrator.board.outsiders import has_marked_title
from orchestrator.domain.landing import Tip, Workspace, WorktreeState
from orchestrator.domain.problem import Remedy, WorkspaceError
from orchestrator.domain.task import Task
from orchestrator.store.store import Store
from orchestrator.workspaces import committing, exclusions, history, locating
from orchestrator.workspaces.changes import GITLINK, read_index, survey
from orchestrator.workspaces.committing import Committer, ConflictRecord
from orchestrator.workspaces.git import Git, listed, nul_joined
from orchestrator.workspaces.merged import Results, last_words
from orchestrator.workspaces.worktree import Worktree

# One of the worktree's records. It names the commit being merged, so that a killed merge can be undone.
_MERGE_MARKER = "triago-merging"
_OPTIONS = ("--no-commit", "--no-squash", "--no-autostash", "--no-verify-signatures", "--no-overwrite-ignore", "--ff")


@dataclass(frozen=True)
class PrerequisiteWork:
    """A commit that a task's branch must take in. Most are the work that a prerequisite hands on."""

    task_id: str
    title: str
    branch: str
    commit: str


@dataclass(frozen=True)
class MergeConflict:
    source: PrerequisiteWork
    files: list[str]

    @property
    def names(self) -> str:
        return listed(self.files)


def missing(git: Git, head: str, sources: Sequence[PrerequisiteWork]) -> list[PrerequisiteWork]:
    """The sources that `head` lacks.

    A source that is part of another source is skipped, since the later one has already resolved their conflicts.
    """
    new = set(git.commits((source.commit for source in sources), [head])) if sources else set()
    lacking = {source.commit: source for source in reversed(sources) if source.commit in new}
    return [lacking[commit] for commit in git.newest(source.commit for source in sources if source.commit in new)]


def merge_all(committer: Committer, sources: Sequence[PrerequisiteWork]) -> MergeConflict | None:
    """Merges what is `missing`, and returns the first conflict that remains. The worktree's own work must be committed.

    Clean merges are made first, so that the worker sees as much of the prerequisites' work as possible.
    """
    tree = committer.tree
    queue, put_off = list(sources), set[PrerequisiteWork]()
    while queue:
        source = queue.pop(0)
        tree.record(_MERGE_MARKER).write_text(source.commit)
        files = _merge(committer, source)
        if files and queue and source not in put_off:
            tree.git("merge", "--abort")
            put_off.add(source)
            queue.append(source)
        elif files:
            ConflictRecord(tree.head(), source.commit, _label(tree.git, source), files).put(tree)
            tree.record(_MERGE_MARKER).unlink()
            return MergeConflict(source, files)
        tree.record(_MERGE_MARKER).unlink()
    return None


def abort_untouched_merge(tree: Worktree) -> None:
    """Aborts a conflicted merge that nobody has worked on, since its prerequisite may have been fixed or unlinked."""
    if not ((left := ConflictRecord.of(tree)) and tree.merging() == left.commit):
        return
    changes = survey(tree)
    merged = {entry.name for entry in changes.index if entry.mode != GITLINK}.intersection(changes.uncommitted)
    if changes.unmerged and not any(committing.was_touched(tree, name) for name in merged):
        tree.record(_MERGE_MARKER).write_text(left.commit)
        tree.git("merge", "--abort")
        tree.record(_MERGE_MARKER).unlink()


def undo_interrupted(committer: Committer) -> str | None:
    """Undoes a merge that was killed half-way, so that its files are not committed as the worker's own edits.

    A worker may have edited those files since, so they are saved first. Returns the ref under which they are saved.
    """
    tree, git = committer.tree, committer.git
    if not (note := tree.record(_MERGE_MARKER)).exists():
        return None
    head, ref = tree.head(), None
    if (theirs := git.commit_of(note.read_text())) and not git.is_ancestor(theirs, head):
        committer.stage(survey(tree))
        content = git("write-tree")
        if names := set(git.changed_between(head, content)).intersection(git.changed_between(head, theirs)):
            saved = committer.commit_object(content, "Files as an interrupted merge left them", [head])
            tree.hand_over(saved)
            tree.repository.git("update-ref", ref := f"refs/triago/interrupted/{saved[:12]}", saved)
            restore = ("--source=HEAD", "--staged", "--worktree", "--pathspec-from-file=-", "--pathspec-file-nul")
            git.with_variables(GIT_LITERAL_PATHSPECS="1")("restore", *restore, stdin=nul_joined(names))
    git("merge", "--quit")
    note.unlink()
    return ref


def _label(git: Git, source: PrerequisiteWork) -> str:
    """The name by which to merge. git puts it in the conflict markers, where a branch says more than a commit id."""
    return f"refs/heads/{source.branch}" if git.tip_of(source.branch) == source.commit else source.commit


def _merge(committer: Committer, source: PrerequisiteWork) -> list[str]:
    """Returns the files that are in conflict."""
    tree = committer.tree
    git = committer.git.with_settings({f"branch.{tree.branch}.mergeOptions": ""})
    exclusions.make_way_for(tree, source.commit)
    try:
        git("merge", *_OPTIONS, "--strategy=ort", "--allow-unrelated-histories", _label(git, source))
    except WorkspaceError:
        files = sorted({entry.name for entry in read_index(git) if entry.is_unmerged})
        if not (files and tree.merging()):
            undo_interrupted(committer)
            raise
        return files
    committer.commit(git("write-tree"), f"Merge {source.branch}: {source.title}")
    return []


def prerequisites_in_repository(results: Results, task: Task) -> Iterator[tuple[Task, Workspace]]:
    """The prerequisites whose branches this task's must hold.

    A prerequisite with no branch here, such as a review in a scratch folder, hands on its own prerequisites' work.
    """
    store = results.store
    queue, seen = store.links.prerequisites(task.id), {task.id}
    for other in queue:
        if other.id in seen:
            continue
        seen.add(other.id)
        if (workspace := _workspace_if_any(results.board, store, other)) and results.is_here(workspace):
            yield other, workspace
            if workspace.head_commit:
                continue
        if other.finished:
            queue += store.links.prerequisites(other.id)


def prerequisite_work(results: Results, task: Task) -> list[PrerequisiteWork]:
    """The commits that the task's finished prerequisites hand on, unless its base has their work already."""
    own, sources = results.store.workspaces.of(task.id), []
    base = own.base_to_merge or own.base_commit
    for other, workspace in prerequisites_in_repository(results, task):
        if not other.finished:
            continue
        # This is the branch's tip and not the recorded commit, since a person may have amended the work.
        if commit := results.tip(workspace):
            if workspace.base_commit == base or not (base and _is_in_base(results, workspace, commit, base)):
                sources.append(PrerequisiteWork(other.id, _title(results.store, other), str(workspace.branch), commit))
        elif workspace.state == WorktreeState.MADE and (
            (is_elsewhere := locating.is_elsewhere(results.board, workspace)) or workspace.head_commit
        ):
            where = f" from {workspace.host}" if is_elsewhere else " or make it again"
            raise WorkspaceError(
                f"the branch {workspace.branch} of its prerequisite {other.id} is not in {workspace.repository}. "
                f"Fetch it{where}",
                Remedy("unlink", (other.id, task.id), purpose="To go without it"),
            )
    return sources


def _is_in_base(results: Results, source: Workspace, commit: str, base: str) -> bool:
    """The proof is recorded, since the task that is built on this work may be there to take it back."""
    store, target = results.store, results.target(source)
    if (landing := results.at(base).landing_of(source.task_id, commit)) is None:
        return False
    if target and target.has(landing.landed_at) and not target.on_record(source.task_id, commit):
        with store.transaction():
            store.landings.put(replace(landing, base_branch=source.base_branch))
    return True


def later_base(results: Results, task: Task, head: str, sources: Sequence[PrerequisiteWork]) -> str | None:
    """The base that the task must move to, if one was asked for or if a prerequisite was built on another.

    It has the base branch's files. Its history also has whatever the branches were given and the base branch has since
    squashed or dropped, so that git merges only each branch's own changes.
    """
    store, git, own = results.store, results.git, results.store.workspaces.of(task.id)
    bases = {source: store.workspaces.of(source.task_id) for source in sources}
    foreign = [
        source
        for source, theirs in bases.items()
        if theirs.base_branch == own.base_branch
        and theirs.base_commit != own.base_commit
        and not git.is_ancestor(source.commit, head)
    ]
    is_asked_for = own.base_to_merge or own.red_base == own.base_commit
    if not (foreign or is_asked_for) or not (results.base(own) and (target := results.target(own))):
        return None
    wanted = [*target.changes(task.id, head).given, *([target.commit] if is_asked_for else [])]
    for source in foreign:
        landing = target.landing_of(source.task_id, source.commit)
        wanted += [str(landing.landed_at)] if landing else target.changes(source.task_id, source.commit).given
    first, *others = git.newest(wanted)
    is_stand_in = git.tree_of(first) == git.tree_of(target.commit) and git.is_ancestor(target.commit, first)
    if not others and (is_stand_in or target.has(first)):
        return first
    parents = git.newest([target.commit, *wanted])
    return history.stand_in(git, target.commit, parents, f"Take {own.base_branch} as it is now")


def base_under(results: Results, task: Task, tip: str) -> str:
    """The base of a branch that is at `tip`. It moves when Triago or the worker has merged a later one."""
    store, git, own = results.store, results.git, results.store.workspaces.of(task.id)
    base = own.base_to_merge if own.base_to_merge and git.is_ancestor(own.base_to_merge, tip) else str(own.base_commit)
    common = git.ask("merge-base", now.tip, tip) if (now := results.base(own)) and now.tip != base else None
    if not common or common == base or not git.is_ancestor(base, common):
        return base
    # The base branch may share those commits because it has merged work of this branch, which stays the branch's.
    ours = {one.id for one in [task, *reachable(store.links.prerequisites, task)]}
    owners = {one.task_id for one in store.tips.among(git.commits([common], [base]))}
    return common if owners.isdisjoint(ours) else base


def base_work(workspace: Workspace) -> list[PrerequisiteWork]:
    name = workspace.base_branch or "the base"
    return [PrerequisiteWork(name, "the base branch", name, commit)] if (commit := workspace.base_to_merge) else []


def cancelled_in(store: Store, tips: Sequence[Tip]) -> list[Tip]:
    """The newest commit of each cancelled task among these tips, unless it has been taken out."""
    newest: dict[str, Tip] = {}
    standing = set()
    for tip in tips:
        if tip.withdraws or tip.restores:
            continue
        if (owner := store.tasks.find(tip.task_id)) and owner.closed and not owner.finished:
            newest.setdefault(tip.task_id, tip)
        else:
            standing.add(tip.commit_id)
    out = {work for work, tip in last_words(tips).items() if tip.withdraws}
    return [tip for tip in newest.values() if tip.commit_id not in standing | out]


def withdrawals(results: Results, task: Task, heads: Sequence[str]) -> list[PrerequisiteWork]:
    """Commits that take the work of cancelled tasks out of these heads, or put it back if they are wanted again.

    Each is a child of that work, and the same wherever it is made. So branches that both have it merge cleanly.
    """
    store, git, own = results.store, results.git, results.store.workspaces.of(task.id)
    given = list(filter(None, [own.base_commit, own.base_to_merge]))
    tips = store.tips.among(git.commits(heads, given))
    words, found = last_words(tips), []
    for work in cancelled_in(store, tips):
        target = results.target(own)
        # Work that was merged before its task was reopened and cancelled belongs to the base.
        if not (target and target.landing_of(work.task_id, work.commit_id)):
            landed = [*given, *(target.changes(work.task_id, work.commit_id).given if target else ())]
            below = git.commits([work.commit_id], landed)
            others = [tip.commit_id for tip in store.tips.among(below[1:]) if tip.task_id != work.task_id]
            before = history.fork_point(git, work.commit_id, *git.existing([*landed, *others]))
            found.append((history.combined(git, before), Tip("", work.task_id, withdraws=work.commit_id)))
    if withdrawn := [tip for tip in words.values() if tip.withdraws]:
        wanted = {other.id for other in finished_chain(store.links.prerequisites, task)}
        found += [
            (str(t.withdraws), Tip("", t.task_id, restores=t.withdraws)) for t in withdrawn if t.task_id in wanted
        ]
    return [_reversal(results, files, tip, words) for files, tip in found]


def _reversal(results: Results, files: str, tip: Tip, words: dict[str, Tip]) -> PrerequisiteWork:
    store, work, owner = results.store, str(tip.withdraws or tip.restores), results.store.tasks.get(tip.task_id)
    title = f"the {'withdrawal of the cancelled' if tip.withdraws else 'return of the'} task “{_title(store, owner)}”"
    parent = words[work].commit_id if work in words else work
    commit = history.stand_in(results.git, files, [parent], f"{'Withdraw' if tip.withdraws else 'Restore'} {owner.id}")
    with store.transaction():
        store.tips.add(Tip(commit, owner.id, tip.withdraws, tip.restores))
    return PrerequisiteWork(owner.id, title, commit[:12], commit)


def behind(results: Results, task: Task) -> list[str]:
    """The ids of the prerequisites that have work which the finished task's branch lacks."""
    store = results.store
    sources = [store.workspaces.of(other.id) for other in finished_chain(store.links.prerequisites, task)]
    tips = {one.task_id: tip for one in sources if results.is_here(one) and (tip := results.branch_tip(one))}
    return lacking(results, store.workspaces.of(task.id), tips)


def lacking(results: Results, waiter: Workspace, tips: dict[str, str]) -> list[str]:
    """Those of these tasks whose commits' work is not on the branch of a finished task."""
    if not (tips and waiter.head_commit and results.is_here(waiter) and (own := results.tip(waiter))):
        return []
    (target := results.at(own)).learn(tips.values())
    return [task_id for task_id, tip in tips.items() if not (target.has(tip) or target.landing_of(task_id, tip))]


def _title(store: Store, task: Task) -> str:
    """It is quoted in commits' subjects and in other tasks' briefs, where an outsider's title has no place."""
    return "an outsider's request" if has_marked_title(store, task) else " ".join(task.title.split())


def _workspace_if_any(board: Board, store: Store, task: Task) -> Workspace | None:
    if task.workspace_kind != "worktree":
        return None
    try:
        return locating.resolve(board, store, task)
    except WorkspaceError:
        # Another program made this card, with a worktree that cannot be resolved. So the card has no branch.
        return None
