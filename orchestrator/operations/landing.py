"""What a person does with finished work: merge it, or send it back."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from functools import partial

from orchestrator import limits
from orchestrator.agents import MODEL
from orchestrator.board import amending, checks, reviews
from orchestrator.board.board import Board
from orchestrator.board.dependencies import finished_chain
from orchestrator.domain.landing import LandingState
from orchestrator.domain.problem import Conflict, Remedy, WorkspaceError
from orchestrator.domain.proof import Proof
from orchestrator.domain.run import CheckResult
from orchestrator.domain.task import Actor, Author, Role, Task
from orchestrator.forges.protocols import ForgeError
from orchestrator.landing import cleanup, finished, result
from orchestrator.landing.finished import FinishedWork
from orchestrator.landing.status import uncommitted_in, worktree_status
from orchestrator.operations.permissions import opened, require_no_agent, require_person
from orchestrator.operations.runs import await_exit
from orchestrator.operations.takeover import end_takeovers
from orchestrator.operations.taking_in import take_in_commits
from orchestrator.planning.documents import gaps_of
from orchestrator.runs.checking import fails_on
from orchestrator.runs.fixing import check_is_intact
from orchestrator.runs.sandboxed_work import confine_git, policy_in
from orchestrator.runs.shell import Shell
from orchestrator.runs.trying import refusal_for
from orchestrator.store.store import Store
from orchestrator.workspaces import submodules
from orchestrator.workspaces.base_branch import Move
from orchestrator.workspaces.branches import TaskBranch
from orchestrator.workspaces.git import listed
from orchestrator.workspaces.merged import FOUND, Results
from orchestrator.workspaces.preparing import check_out, discard_left_trials, fetch_as_person, trial_of

Progress = Callable[[str], None]


@dataclass
class Merged:
    task_id: str
    base: str
    # The base's new tip. None if the work was merged already, or was handed to an agent.
    commit: str | None = None
    checks: list[CheckResult] = field(default_factory=list)
    # Why the task was reopened for an agent, if it was.
    handed_over: str | None = None
    freed_folders: list[str] = field(default_factory=list)
    freed_branches: list[str] = field(default_factory=list)
    # The plan's folders that stay, each with the reason.
    kept: dict[str, str] = field(default_factory=dict)
    # The requirements of its document that no task has.
    gaps: list[str] = field(default_factory=list)
    # None if the work touches no test.
    proof: Proof | None = None
    # How many commits of the base's upstream came with the work.
    upstream_commits: int = 0
    # Sentences about what the merge did beyond the diff.
    notes: list[str] = field(default_factory=list)
    # Whether Ctrl-C came after the base had moved.
    is_interrupted: bool = False


class NotMerged(Conflict):
    """The merge conflicts or fails a check, so `resolve` would hand it to an agent."""

    def __init__(self, task: Task, fault: str, *, is_on_base_too: bool, command: str | None) -> None:
        anyway = Remedy("merge", (task.id,), "--skip-check", "Mend the base first. To merge anyway")
        remedy = anyway if is_on_base_too else finished.how_to_resolve(task.id)
        super().__init__(task, f" is not merged: {fault}\nNothing has changed.", remedy)
        self.fault, self.is_on_base_too, self.command = fault, is_on_base_too, command


@dataclass
class _Unmergeable(Exception):
    """A fault of the merge's result, which an agent may be able to mend."""

    fault: str
    is_on_base_too: bool = False
    # The command that failed. None for a conflict.
    command: str | None = None


def merge(
    board: Board,
    actor: Actor,
    task_id: str,
    *,
    squash: bool = False,
    resolve: bool = False,
    skip_check: bool = False,
    commit: str | None = None,
    accept: Callable[[FinishedWork], None] = lambda _: None,
    confirm: Callable[[], None] = lambda: None,
    progress: Progress = lambda _: None,
) -> Merged:
    """Merges finished work into its base branch, if the result passes the checks.

    With `resolve`, a conflict or a failed check reopens the task with the base merged in, and is no error.
    `commit` is the tip that the person reviewed, or the start of its id. A branch that has moved since is refused.
    `accept` is called with the work before anything is tried, and `confirm` just before the base moves. Either may
    raise to leave the base as it is.
    """
    with holding_finished(board, actor, task_id, "merge", progress, commit) as (store, work):
        accept(work)
        merged = Merged(work.task.id, work.base.name, gaps=gaps_of(store, work.task), proof=work.proof)
        try:
            if work.landing:
                result.record(work, **asdict(work.landing))
                if work.base.upstream and not work.results.at(work.base.local).has(work.landing.landed_at):
                    merged.notes.append(
                        f"It is on {work.base.upstream_name}. Pull to have it on your {work.base.name}."
                    )
            else:
                check_all_is_committed(store, work)
                if not skip_check:
                    check_is_intact(board, store, work.task, work.commit)
                _merge(board, store, work, merged, progress, confirm, squash=squash, skip_check=skip_check)
            if entry := store.merge_queue.find(work.task.id):
                with store.transaction():
                    store.merge_queue.remove(entry)
            _end_takeovers_of_plan(board, store, actor, work)
            progress("freeing its worktrees")
            free_merged(board, store, work, merged)
        except _Unmergeable as error:
            # A base that fails by itself is no fault of this work.
            if not error.is_on_base_too:
                facts = {"onto": work.base.tip, "fault": error.fault, "failed_command": error.command}
                result.record(work, state=LandingState.REFUSED, **facts)
            if not resolve:
                raise NotMerged(
                    work.task, error.fault, is_on_base_too=error.is_on_base_too, command=error.command
                ) from None
            # A person who cancelled during the check is heard here, before an agent is paid.
            progress("handing it to an agent")
            merged.handed_over = error.fault
            hand_over(store, work, error.fault, actor)
        except (KeyboardInterrupt, WorkspaceError) as error:
            if not merged.commit:
                raise
            merged.is_interrupted = isinstance(error, KeyboardInterrupt)
            # The base has moved, and the person must hear of that.
            merged.kept["its worktrees"] = (
                f"freeing them was interrupted. {Remedy('merge', (task_id,), '', 'To finish').advice}"
            )
        return merged


def request_changes(board: Board, actor: Actor, task_id: str, words: str) -> list[Task]:
    """Sends work back to be changed, on the same branch. Returns the tasks that got the words."""
    require_person(actor, "request changes")
    limits.check_filled("request", words)
    with opened(board, actor, task_id) as (store, task):
        status = worktree_status(board, store, task)
        if status and status.merged_into:
            raise Conflict(task, f" is merged into {status.merged_into} already. Make a new card for the change.")
        tip = status.commit if status else None
        with suppress(WorkspaceError, OSError):
            _fetch_later_commits(board, store, [task])
            # With no network the words still go to the agent, and the next push takes the commits in.
            with suppress(WorkspaceError, ForgeError):
                take_in_commits(board, store, task)
            if tip:
                tip = Results.of(board, store, known := store.workspaces.of(task.id)).tip(known) or tip
        can_edit = partial(profile_can_edit, board, task)
        with store.transaction():
            return amending.request_changes(store, store.tasks.get(task.id), words, actor, tip, can_edit)


def profile_can_edit(board: Board, task: Task, profile: str) -> bool:
    """The model lane only writes text, which is enough where the work is in no repository or folder of a person's."""
    if (name := board.home.roster.find(profile)) is None:
        # Another host may have it.
        return board.backend.spans_hosts
    return task.workspace_kind == "scratch" or board.home.roster.get(name).agent != MODEL


@contextmanager
def holding_finished(
    board: Board, actor: Actor, task_id: str, action: str, progress: Progress, commit: str | None
) -> Iterator[tuple[Store, FinishedWork]]:
    require_no_agent(actor, f"{action} a task")
    check_commit(commit)
    with opened(board, actor, task_id) as (store, task):
        try:
            related = [one for one in _related(store, task) if one.finished]
            if task.finished and {worker.task_id for worker in store.workers.all()} & {one.id for one in related}:
                await_exit(board, store, related, progress)
            known = finished.finished_workspace(board, store, store.tasks.get(task_id))
            seen = (before := Results.of(board, store, known)).tip(known)
            # One at a time, so that each merge is made on the result of the last.
            with (repository := before.repository).lock("landing"):
                result.take_back_unfinished(now := Results(board, store, repository))
                work = finished.finished_work(board, store, store.tasks.get(task_id), now)
                folders = ((one, store.workspaces.of(one.id)) for one in related)
                if ahead := [one for one, its in folders if its.head_commit and not now.is_plainly_fetched(its)]:
                    _fetch_later_commits(board, store, ahead)
                    work = finished.finished_work(board, store, store.tasks.get(task_id))
                # Commits made in both places have just been joined, as the diff showed them.
                is_as_seen = seen == work.commit or (seen and len({*repository.git.trees_of(seen, work.commit)}) == 1)
                if not is_as_seen or not str(seen).startswith((commit or "").lower()):
                    raise WorkspaceError("its branch has changed since you reviewed it. Review it again")
                yield store, work
        except WorkspaceError as error:
            raise Conflict(f"Cannot {action} ", store.tasks.get(task_id), ": ", error.problem.ended()) from None


def check_commit(commit: str | None) -> None:
    """A name such as HEAD moves with the branch, and a few digits could match its next commit too."""
    if commit is not None and not re.fullmatch("[0-9a-fA-F]{7,64}", commit):
        raise Conflict(f"'{commit}' is not a commit's id. Give at least its first 7 hexadecimal digits.")


def _fetch_later_commits(board: Board, store: Store, tasks: list[Task]) -> None:
    """A person may have committed in the folder of a finished task."""
    busy = {worker.task_id for worker in store.workers.all()}
    for task in tasks:
        branch = TaskBranch.of(board, store, task) if task.finished and task.id not in busy else None
        if branch and branch.has_unfetched_commits():
            branch.fetch_persons_commits()


def check_all_is_committed(store: Store, work: FinishedWork) -> None:
    """A person may have mended something in a worktree, and would expect that to go with the rest."""
    for one in [work.task, *(part for part in store.parts.descendants(work.task.id) if part.finished)]:
        known = store.workspaces.of(one.id)
        if work.results.is_here(known) and (names := uncommitted_in(work.results, known)):
            uncommitted = f"{known.path} has changes that are not committed: {names}"
            if store.takeovers.find(one.id):
                raise WorkspaceError(uncommitted, Remedy("resume", (one.id,), purpose="To commit them"))
            raise WorkspaceError(f"{uncommitted}. Commit them there, or undo them")


def _merge(
    board: Board,
    store: Store,
    work: FinishedWork,
    merged: Merged,
    progress: Progress,
    confirm: Callable[[], None],
    *,
    squash: bool,
    skip_check: bool,
) -> None:
    base, project = work.base, store.project.of(work.workspace)
    has_commands = bool(checks.checks_of(store, work.task) or (project and project.setup)) and not skip_check
    progress(f"merging into a copy of {base.name}")
    with trial_of(board, work.repository, base.tip, with_files=False) as trial:
        made = result.Result(trial, work, work.changes)
        try:
            files = made.files()
        except result.BaseConflict as conflict:
            raise _Unmergeable(conflict.problem.sentence) from None
        if files == trial.git.tree_of(base.tip):
            # It only undoes the work that it was built on, so the base is as both together would leave it.
            result.record(work, state=LandingState.MERGED, start=work.changes.start, landed_at=base.tip, how=FOUND)
            merged.notes.append("It changes nothing, so no commit was made.")
            return
        new, how = made.commit(files, squash=squash)
        trial.hand_over(new)
        merged.notes = [*amending.change_notes(store, work.task), *work.carried_warnings(), *map(str, work.notes())]
        merged.upstream_commits = work.upstream_commits
        if has_commands:
            # Asked now too, so that nobody waits for a long check to hear it.
            Move(work.repository, base.name, base.local, new).check()
            confine_git(board, store, work.task, trial.folder)
            fetch_as_person(trial, base.tip)
            check_out(trial, new)
            submodules.fill(trial)
            _check(board, store, made, files, merged, progress)
            if (edited := made.as_checks_left_it()) != files:
                # Only files that the checks have passed may land, so they run again on their own edits.
                names = listed(trial.git.changed_between(files, edited))
                merged.notes.append(f"The checks changed {names}, and that is merged too.")
                new, how = made.commit(files := edited, squash=squash)
                trial.git("reset", "--quiet", new)
                _check(board, store, made, files, merged, progress)
                trial.hand_over(new)
        # A person may have sent the work back while the check ran.
        if finished.finished_work(board, store, store.tasks.get(work.task.id)).commit != work.commit:
            raise WorkspaceError("its branch has changed meanwhile. Merge again")
        confirm()
        result.move_base(work, new := result.signed(work, new), how)
        merged.commit = new
        version = work.results.git.tree_of(work.commit) if merged.checks else None
        with store.transaction():
            for one in merged.checks:
                checks.record(store, work.task, one, files, version)
            facts = {"into": base.name, "commit": new, "tip": work.commit, "checked": bool(merged.checks)}
            store.events.add(work.task.id, "merged", facts)


def _check(board: Board, store: Store, made: result.Result, files: str, merged: Merged, progress: Progress) -> None:
    work, trial = made.work, made.trial
    policy = policy_in(board, store, work.task, trial.folder)
    shell = Shell.of(board, store, board.home, trial.folder, store.project.of(work.workspace), work.task, policy)
    ran = shell.set_up_and_check(trial, checks.checks_of(store, work.task), progress)
    merged.checks = list({one.command: one for one in [*merged.checks, *ran]}.values())
    if not (ran and (last := ran[-1]).problem):
        return
    # So that an earlier pass of the same files, in the task's own folder, no longer counts.
    checks.record(store, work.task, last, files, work.results.git.tree_of(work.commit))
    is_on_base_too = False
    if last.command == checks.projects_check(store, work.task):
        progress(f"running it on {work.base.name} alone")
        is_on_base_too = fails_on(board, store, board.home, work.task, work.base.tip)
    if is_on_base_too and policy and (refusal := refusal_for(board, store, work.task, afresh=True)):
        raise WorkspaceError(refusal)
    also = f" It fails on {work.base.name} alone too." if is_on_base_too else ""
    raise _Unmergeable(
        f"{last} with this work on top of {work.base.name}.{also}\n{last.output}".strip(), is_on_base_too, last.command
    )


def _end_takeovers_of_plan(board: Board, store: Store, actor: Actor, work: FinishedWork) -> None:
    """Whoever merges the work has finished trying it, unless they have an edit there that the merge did not take."""
    plan = [one for one in [work.task, *store.parts.descendants(work.task.id)] if store.takeovers.find(one.id)]
    clean = [one for one in plan if one.finished and not uncommitted_in(work.results, store.workspaces.of(one.id))]
    end_takeovers(board, store, actor, clean)


def hand_over(store: Store, work: FinishedWork, cause: str, actor: Actor) -> None:
    text = (
        f"This work could not be merged: {cause}\n\nIts next run gets the latest {work.base.name} merged into its "
        "folder. Make the two work together, and keep what both sides meant."
    )
    with store.transaction():
        store.workspaces.update(work.task.id, base_to_merge=work.base.tip)
        send_to_mend(store, work.task.id, text, actor)


def send_to_mend(store: Store, task_id: str, text: str, actor: Actor) -> None:
    """The text may quote a check's output, so it is never given as a person's words, whoever asked."""
    with store.transaction():
        if not (task := store.tasks.get(task_id)).assignee:
            raise Conflict(task, " has no assignee to mend it.", Remedy("assign", (task.id,), "PROFILE", "First"))
        reviews.request_changes(store, task, text, actor, Author("triago", Role.AGENT))


def _related(store: Store, task: Task) -> list[Task]:
    """The task and its plan, and the finished tasks before and after it, whose work a merge may cover too."""
    around = [*finished_chain(store.links.prerequisites, task), *finished_chain(store.links.dependants, task)]
    return list({one.id: one for one in [task, *store.parts.descendants(task.id), *around]}.values())


def free_merged(board: Board, store: Store, work: FinishedWork, merged: Merged) -> None:
    # Asking of each later task whether it is merged would make a stack cost the square of its height.
    later = {
        one.id: store.workspaces.of(one.id).head_commit for one in finished_chain(store.links.dependants, work.task)
    }
    heads, covered = list(filter(None, later.values())), [work.commit, work.base.tip]
    ahead = set(work.repository.git.commits(heads, covered)) if heads else set()
    related = (one for one in _related(store, work.task) if later.get(one.id) not in ahead)
    tasks = [one for one in related if one.workspace_kind == "worktree"]
    own = {store.workspaces.of(one.id).path for one in [work.task, *store.parts.descendants(work.task.id)]}
    merged.freed_folders, kept = cleanup.free_folders(board, store, [one.id for one in tasks])
    merged.kept = {folder: reason for folder, reason in kept.items() if folder in own}
    merged.freed_branches = cleanup.free_branches(store, work, tasks)
    discard_left_trials(board, work.repository)
