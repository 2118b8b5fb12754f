"""Merges prerequisites' work into a task's branch. A conflict is left in the files, for the worker to resolve."""

from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.domain.problem import WorkspaceError
from orchestrator.workspaces import conflicts, exclusions
from orchestrator.workspaces.changes import GITLINK, read_index, survey
from orchestrator.workspaces.committing import Committer
from orchestrator.workspaces.conflicts import ConflictRecord
from orchestrator.workspaces.git import Git, listed, nul_joined
from orchestrator.workspaces.worktree import Worktree

# A marker file in the worktree's git folder. It names the commit being merged, so that a killed merge can be undone.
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
    """Merges the sources, and returns the first conflict that remains. The worktree's own work must be committed.

    Clean merges are made first, so that the worker sees as much of the prerequisites' work as possible.
    """
    tree = committer.tree
    queue, put_off = missing(tree.git, tree.head(), sources), set[PrerequisiteWork]()
    while queue:
        source = queue.pop(0)
        (tree.git_dir / _MERGE_MARKER).write_text(source.commit)
        files = _merge(committer, source)
        if files and queue and source not in put_off:
            tree.git("merge", "--abort")
            put_off.add(source)
            queue.append(source)
        elif files:
            ConflictRecord(tree.head(), source.commit, _label(tree.git, source), files).put(tree)
            (tree.git_dir / _MERGE_MARKER).unlink()
            return MergeConflict(source, files)
        (tree.git_dir / _MERGE_MARKER).unlink()
    return None


def abort_untouched_merge(tree: Worktree) -> None:
    """Aborts a conflicted merge that nobody has worked on, since its prerequisite may have been fixed or unlinked."""
    if not ((left := ConflictRecord.of(tree)) and tree.git.commit_of("MERGE_HEAD") == left.commit):
        return
    changes = survey(tree)
    merged = {entry.name for entry in changes.index if entry.mode != GITLINK}.intersection(changes.uncommitted)
    if changes.unmerged and not any(conflicts.was_touched(tree, name) for name in merged):
        (tree.git_dir / _MERGE_MARKER).write_text(left.commit)
        tree.git("merge", "--abort")
        (tree.git_dir / _MERGE_MARKER).unlink()


def undo_interrupted(committer: Committer) -> str | None:
    """Undoes a merge that was killed half-way, so that its files are not committed as the worker's own edits.

    A worker may have edited those files since, so they are saved first. Returns the ref under which they are saved.
    """
    tree, git = committer.tree, committer.git
    if not (note := tree.git_dir / _MERGE_MARKER).exists():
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
        if not (files and git.commit_of("MERGE_HEAD")):
            undo_interrupted(committer)
            raise
        return files
    committer.commit(git("write-tree"), f"Merge {source.branch}: {source.title}")
    return []
