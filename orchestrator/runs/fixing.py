"""Holds the work on a reproduced bug to its test: the fixer starts from it, and it has to pass unchanged.

The test goes onto the branch of the card that was investigated. If that card is a plan's root, the test comes after
its subtasks' work, so their checks are not red because of it.
"""

from functools import partial

from orchestrator.board.board import Board
from orchestrator.board.investigations import reproduction_above, reproduction_of
from orchestrator.domain.investigation import BugTest, Investigation, how_to_drop
from orchestrator.domain.problem import WorkspaceError
from orchestrator.domain.task import Task
from orchestrator.domain.testing import is_test
from orchestrator.home import Home
from orchestrator.runs.copies import check_on
from orchestrator.runs.sandboxed_work import confine_git
from orchestrator.store.store import Store
from orchestrator.workspaces import bug_tests, locating
from orchestrator.workspaces.branches import TaskBranch
from orchestrator.workspaces.committing import Committer
from orchestrator.workspaces.git import Git, listed
from orchestrator.workspaces.preparing import check_out
from orchestrator.workspaces.worktree import Worktree


def give_test(board: Board, store: Store, task: Task) -> bool:
    """Commits the test to the task's branch, unless that has been given it. Returns whether it did."""
    if not ((found := reproduction_of(store, task)) and (branch := TaskBranch.of(board, store, task))):
        return False
    tree, workspace = branch.tree, branch.workspace
    if found.given_commit and tree.git.is_ancestor(found.given_commit, tree.head()):
        return False
    if store.progress.of(str(found.by_task)).has_sandboxed_work:
        # A sandboxed agent wrote it, so Triago runs it nowhere else.
        store.progress.record(task.id, has_sandboxed_work=True)
        confine_git(board, store, task)
    base = str(workspace.base_commit)
    tests = [
        bug_tests.on_top_of(one, bug_tests.text_in(tree, one.path)) if _is_shared(tree.git, base, one) else one
        for one in found.tests
    ]
    with tree.lock():
        bug_tests.write(tree, tests)
        # An index of its own, so that an earlier attempt's edits stay uncommitted.
        apart = tree.git.with_variables(GIT_INDEX_FILE=str(tree.git_dir / "triago-test-index"))
        apart("read-tree", "HEAD")
        bug_tests.stage(apart, tests)
        committer = Committer(tree, task.id, task.id, workspace.author, base)
        committer.commit(apart("write-tree"), "Add a test that reproduces the bug")
    with store.transaction():
        store.investigations.update(found, given_commit=tree.head())
        store.events.add(task.id, "test_given", {"paths": found.paths}, task.current_run_id)
    return True


def altered(board: Board, store: Store, task: Task, commit: str | None = None) -> tuple[str, str] | None:
    """The fault and its remedy, if the commit, or else the folder, lacks the test that its branch was given."""
    if not ((found := reproduction_of(store, task)) and found.given_commit):
        return None
    workspace = store.workspaces.of(task.id)
    git, base = locating.repository_of(board, workspace).git, str(workspace.base_commit)
    if commit:
        text_of = partial(bug_tests.text_at, git, commit)
    elif branch := TaskBranch.of(board, store, task):
        text_of = partial(bug_tests.text_in, branch.tree)
    else:
        return None
    paths = [
        one.path
        for one in found.tests
        if not bug_tests.is_intact(one, text_of(one.path), is_shared=_is_shared(git, base, one))
    ]
    if not paths:
        return None
    advice = (
        f"Put it back, as with `git checkout {found.given_commit[:12]} -- FILE`, and make it pass by fixing the code. "
        f"Further tests go in another file. {how_to_drop(task.id).advice}"
    )
    return f"the test that reproduces the bug was changed or deleted, in {listed(paths)}", advice


def check_is_intact(board: Board, store: Store, task: Task, commit: str) -> None:
    """For a merge, since a finished branch may have gained commits."""
    if fault := altered(board, store, task, commit):
        raise WorkspaceError(fault[0], how_to_drop(task.id))


def skipped_over(board: Board, store: Store, home: Home, task: Task, commit: str) -> tuple[str, str] | None:
    """For work that passes the check: the fault and its remedy, if it is not the fix that makes the test pass.

    No way to skip a test is looked for. The work is parted into its fix, and its test files and settings, and each
    part is checked without the other.
    """
    workspace = store.workspaces.of(task.id)
    if not (
        (found := reproduction_of(store, task)) and found.given_commit and (project := store.project.of(workspace))
    ):
        return None
    git, base = locating.repository_of(board, workspace).git, str(workspace.base_commit)
    given = [bug_tests.on_top_of(one, bug_tests.text_at(git, base, one.path)) for one in found.tests]
    as_given = {one.path for one in given if bug_tests.text_at(git, commit, one.path) == one.content}
    changed = [path for path in git.changed_between(base, commit) if path not in as_given]
    testing = [path for path in changed if is_test(path) or bug_tests.steers_check(project, path)]
    if changed and not testing:
        return None

    def passes(paths: list[str]) -> bool | None:
        """On the base with the test, and with only these of the work's files."""

        def change(trial: Worktree) -> None:
            bug_tests.write(trial, given)
            bug_tests.copy_from(trial, commit, paths)

        return check_on(board, store, home, project, task, base, change=change).passed

    if passes(fix := [path for path in changed if path not in testing]):
        return None
    drop = how_to_drop(task.id).advice
    if not fix:
        only = f"it changes only {listed(testing)}" if testing else "it changes nothing"
        advice = f"Take back whatever keeps the test from running, and fix the code. {drop}"
        return f"{only}, which cannot fix the bug that its test reproduces", advice
    # A fix may rightly need changes to other tests. Those fail on the base too, and would hide that this one does not.
    around = [path for path in testing if path in found.paths or not bug_tests.holds_cases(project, path)]
    hiding = next(filter(passes, [testing, *([around] if around and around != testing else [])]), None)
    # The base may have gained a fix of its own since the investigation.
    if not hiding or passes([]):
        return None
    advice = (
        f"With only those changes and no fix, the check passes. Take back whatever keeps the test from running. {drop}"
    )
    return f"the changes to {listed(hiding)} keep the test that reproduces the bug from failing", advice


def fails_only_for_roots_test(board: Board, store: Store, home: Home, task: Task, commit: str) -> bool:
    """A subtask that a judge added starts from its root's branch, and so has a test that is not its own to pass."""
    workspace = store.workspaces.of(task.id)
    if not ((found := reproduction_above(store, task)) and (project := store.project.of(workspace))):
        return False
    base, git = str(workspace.base_commit), locating.repository_of(board, workspace).git
    if not (paths := _held(git, base, commit, found)):
        return False

    def change(trial: Worktree) -> None:
        check_out(trial, commit)
        bug_tests.copy_from(trial, base, paths)

    return bool(check_on(board, store, home, project, task, base, change=change).passed)


def _held(git: Git, base: str, commit: str, found: Investigation) -> list[str]:
    changed = git.changed_between(base, commit)
    return [
        one.path
        for one in found.tests
        if one.path in changed and bug_tests.is_intact(one, bug_tests.text_at(git, commit, one.path), is_shared=True)
    ]


def _is_shared(git: Git, base: str, test: BugTest) -> bool:
    """Whether the file has other tests too. The base may have gained a file of that name since."""
    return test.before is not None or git.content(f"{base}:{test.path}") is not None
