"""What a task's branch must take in: its prerequisites' work, a later base, and the withdrawal of cancelled work."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from orchestrator.board.board import Board
from orchestrator.board.dependencies import finished_chain, reachable
from orchestrator.domain.landing import Tip, Workspace, WorktreeState
from orchestrator.domain.problem import WorkspaceError
from orchestrator.domain.task import Task
from orchestrator.store.store import Store
from orchestrator.workspaces import history, locating
from orchestrator.workspaces.merging import PrerequisiteWork
from orchestrator.workspaces.proof import Results, last_words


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
                sources.append(PrerequisiteWork(other.id, _title(other), str(workspace.branch), commit))
        elif workspace.state == WorktreeState.MADE and (
            (is_elsewhere := locating.is_elsewhere(results.board, workspace)) or workspace.head_commit
        ):
            where = f" from {workspace.host}" if is_elsewhere else " or make it again"
            raise WorkspaceError(
                f"the branch {workspace.branch} of its prerequisite {other.id} is not in {workspace.repository}. "
                f"Fetch it{where}, or go without it: triago unlink {other.id} {task.id}"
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
    wanted = [*target.given(task.id, head), *([target.commit] if is_asked_for else [])]
    for source in foreign:
        landing = target.landing_of(source.task_id, source.commit)
        wanted += [str(landing.landed_at)] if landing else target.given(source.task_id, source.commit)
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
    return [
        PrerequisiteWork(name, "the base branch", name, commit) for commit in filter(None, [workspace.base_to_merge])
    ]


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
    words, found, target = last_words(tips), [], results.target(own)
    for work in cancelled_in(store, tips):
        # Work that was merged before its task was reopened and cancelled belongs to the base.
        if not (target and target.landing_of(work.task_id, work.commit_id)):
            landed = [*given, *(target.given(work.task_id, work.commit_id) if target else ())]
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
    title = f"the {'withdrawal of the cancelled' if tip.withdraws else 'return of the'} task “{_title(owner)}”"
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


def _title(task: Task) -> str:
    return " ".join(task.title.split())


def _workspace_if_any(board: Board, store: Store, task: Task) -> Workspace | None:
    if task.workspace_kind != "worktree":
        return None
    try:
        return locating.resolve(board, store, task)
    except WorkspaceError:
        # Another program made this card, with a worktree that cannot be resolved. So the card has no branch.
        return None
