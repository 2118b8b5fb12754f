"""The proof that a person or a judge is shown for a result. Nothing here runs a check, or writes."""

from contextlib import suppress

from orchestrator.board.board import Board
from orchestrator.domain.landing import Workspace
from orchestrator.domain.problem import WorkspaceError
from orchestrator.domain.proof import Answer, Finding, Proof
from orchestrator.domain.task import Task
from orchestrator.landing.suite import SuiteChanges, suite_changes
from orchestrator.store.store import Store
from orchestrator.workspaces import locating
from orchestrator.workspaces.merged import Results


def version_of(results: Results, workspace: Workspace) -> tuple[str, str] | None:
    """The commits between which a merge would take the work's changes. None if it has none."""
    if not (workspace.base_commit and (tip := results.tip(workspace))) or tip == workspace.base_commit:
        return None
    target = results.target(workspace) if results.base(workspace) else None
    return target.changes(workspace.task_id, tip).start if target else workspace.base_commit, tip


def proof_of(results: Results, task: Task, *, is_merged: bool = False) -> Proof | None:
    """For the work as it is now. None if it touches no test.

    Work with no record, as after a person's commit or a new check, has only its tests named. That needs more of git.
    """
    workspace, proofs = results.store.workspaces.of(task.id), results.store.proofs
    if is_merged:
        return next((one.proof for one in proofs.of(task.id) if one.tip == results.tip(workspace)), None)
    if (version := version_of(results, workspace)) is None:
        return None
    if record := proofs.find(task.id, *version, results.store.project.of(workspace)):
        return record.proof
    return unanswered(suite_changes(results.git, *version), "not run on this version")


def proofs_for(board: Board, store: Store, task: Task) -> list[tuple[Task, Proof]]:
    """For a brief: a judge gets its plan's, and any other task those of the whole results that it waits for."""
    found = []
    for one in [task] if store.parts.subtasks(task.id) else store.links.prerequisites(task.id):
        known = store.workspaces.of(one.id)
        if not known.base_commit or store.parts.root(one.id) or locating.is_elsewhere(board, known):
            continue
        # A repository that cannot be read stops the task's start elsewhere, with the cause.
        with suppress(WorkspaceError):
            if proof := proof_of(Results.of(board, store, known), one):
                found.append((one, proof))
    return found


def unanswered(changes: SuiteChanges, reason: str) -> Proof | None:
    return answered(changes, *[Finding(Answer.UNKNOWN, reason)] * 2) if changes.touches_tests else None


def answered(changes: SuiteChanges, base_tests: Finding, new_tests: Finding) -> Proof:
    return Proof(base_tests, new_tests, changes.removed, changes.skipped, changes.changed)
