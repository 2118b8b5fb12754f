"""A task's branch as the remote has it: what others have added there, and the commit to push next.

The remote's commits may be signed, reworded or squashed copies of the task's own. So each landing record with
`pushed` says that this commit of the remote's branch has all the work of that tip. A push only ever adds to the branch.
"""

import re
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

from orchestrator.board.board import folder_name
from orchestrator.board.create import default_branch, is_named_for
from orchestrator.domain.landing import Landing
from orchestrator.domain.problem import WorkspaceError
from orchestrator.domain.records import frozen
from orchestrator.landing import result
from orchestrator.landing.finished import FinishedWork
from orchestrator.landing.pull_request import closing_nothing
from orchestrator.landing.remote import Remote
from orchestrator.secrecy.gate import Gate
from orchestrator.workspaces import history
from orchestrator.workspaces.copying import copied
from orchestrator.workspaces.git import NO_PROMPTS, Git
from orchestrator.workspaces.merged import OwnChanges

# Enough of a word to know it by, even where a branch's name has cut it short.
_WORD = re.compile(r"(?<![a-z0-9])[a-z0-9]{6}")


def name_on_remote(work: FinishedWork, gate: Gate) -> str:
    """The branch's own name comes from the title, and so may have a secret's words."""
    task, own = work.task, str(work.workspace.branch)
    masked = set(_WORD.findall(task.title.lower())) - set(_WORD.findall(gate.mask_title(task.title).lower()))
    return default_branch(task.id) if is_named_for(own, task.id) and any(word in own for word in masked) else own


def turn_to_push(work: FinishedWork) -> AbstractContextManager[None]:
    """Hold it from a fetch to its use, and from a push to its record. Else a push could look like someone else's."""
    return work.repository.lock(f"push-{folder_name(work.task.id)}")


@frozen
class Addition:
    """What others have done to the remote's branch."""

    # The commit to merge into the task's branch.
    commit: str
    count: int
    # They only brought in the base, by a merge or a rebase.
    is_only_base: bool


@frozen
class PushedBranch:
    work: FinishedWork
    remote: Remote
    name: str
    # The remote's base, and its branch if it has one, as they were just fetched.
    base: str
    head: str | None

    @classmethod
    def fetch(cls, work: FinishedWork, remote: Remote, name: str) -> "PushedBranch":
        # The base comes last, so that it has whatever of it was merged into the branch.
        head = remote.fetch_branch(name)
        found = cls(work, remote, name, remote.fetch_base(), head)
        if head and (unrecorded := found._git.commit_of(found._pushing)):
            *tip, pushed = found._git("rev-parse", f"{unrecorded}^@").split()
            if found._git.is_ancestor(pushed, head):
                found._record_push(tip[0] if tip else pushed, pushed)
        return found

    @property
    def _git(self) -> Git:
        git = self.work.repository.git
        return git if self.remote.transport.may_prompt else git.with_variables(**NO_PROMPTS)

    @property
    def _pushing(self) -> str:
        """While a push is not recorded, this ref is at a commit whose parents are the task's tip and what is sent."""
        return f"refs/triago/pushing/{folder_name(self.work.task.id)}"

    def _versions(self) -> list[Landing]:
        records = [one for one in self.work.results.store.landings.of(self.work.task.id) if one.pushed]
        here = set(self._git.existing(commit for one in records for commit in (one.tip, one.pushed)))
        return [one for one in records if one.tip in here and one.pushed in here]

    def _latest(self) -> list[Landing]:
        """The records of where the two branches last agreed. Either branch may have been rewritten since."""
        records = self._versions()
        tips = self._git.newest(one.tip for one in records)
        records = [one for one in records if one.tip in tips]
        pushed = self._git.newest(str(one.pushed) for one in records)
        return [one for one in records if one.pushed in pushed]

    def addition(self) -> Addition | None:
        """None unless the remote's branch has moved by someone else's doing."""
        git, work, head, latest = self._git, self.work, self.head, self._latest()
        if not head or any(one.pushed == head for one in latest):
            return None
        if not latest and git.is_ancestor(head, work.commit):
            return None
        if not (latest or is_named_for(self.name, work.task.id)):
            raise WorkspaceError(f"{self.remote.push_name} has a branch {self.name} already, with other commits")
        # git must merge from the tip that was pushed, even if the remote has only its copy, or that was rebased since.
        agreed = [one.tip for one in latest if not git.is_ancestor(one.tip, head)]
        commit = history.stand_in(git, head, [head, *agreed], f"Take in the pushed {self.name}") if agreed else head
        count = len(git.commits([head], [self.base, *(one.pushed for one in latest)]))
        return Addition(commit, max(count, 1), bool(latest) and self._is_with_base(str(latest[0].pushed), head))

    def _is_with_base(self, pushed: str, head: str) -> bool:
        with self.work.repository.scratch() as git:
            merged = history.merge(git, pushed, history.fork_point(git, head, self.base)[0])
        return merged.is_clean and merged.tree == self._git.tree_of(head)

    def to_merge(self, addition: Addition) -> str:
        """A person may have amended the task's branch since the push. A plain merge would undo that."""
        git, tip = self._git, self.work.commit
        waiting = self.work.workspace.pushed_to_merge
        dropped = [one.tip for one in self._latest() if one.tip != waiting and not git.is_ancestor(one.tip, tip)]
        if dropped and (merged := history.three_way(git, dropped[0], tip, addition.commit)).is_clean:
            return history.stand_in(git, merged.tree, [tip, addition.commit], f"Take in the pushed {self.name}")
        return addition.commit

    def next_commit(self, changes: OwnChanges, title: str, *, squash: bool) -> str:
        """The commit to push: signed as the person's settings ask, and with no message that closes an issue."""
        git, tip, versions = self._git, self.work.commit, self._versions()
        if self.head and any((one.tip, one.pushed) == (tip, self.head) for one in versions):
            return self.head
        before, published = [self.head] if self.head else [], self.published()
        copies = None if squash or changes.why_one_commit else self._copies_under(tip, versions, published)
        if copies is not None:
            commit = copied(git, tip, published, replaced=copies, reword=closing_nothing)
            if all(git.is_ancestor(one, commit) for one in before):
                return commit
        commit = result.in_one_commit(self.work.results.board, self.work, changes, title, before)
        return copied(git, commit, published, reword=closing_nothing)

    def _copies_under(self, tip: str, versions: list[Landing], published: list[str]) -> dict[str, str] | None:
        """The remote's commit for each of those that the new ones are built on. None if one has no exact copy there."""
        git, pushed = self._git, {one.tip: str(one.pushed) for one in versions}
        if not self.head and all(own == theirs for own, theirs in pushed.items()):
            return {}
        if not self.head:
            return None
        old = set(git.commits(pushed, [self.head, self.base]))
        edge = [one[1:] for one in git.commits([tip], [*pushed, *published], "--boundary") if one.startswith("-")]
        copies = {one: pushed.get(one) for one in [tip, *edge] if one in old}
        for own, theirs in copies.items():
            if not (theirs and git.is_ancestor(theirs, self.head) and git.tree_of(theirs) == git.tree_of(own)):
                return None
        return {own: str(theirs) for own, theirs in copies.items()}

    def published(self) -> list[str]:
        return [*self.remote.published(), *filter(None, [self.head])]

    def push(self, commit: str, options: Sequence[str] = ()) -> str:
        """Returns what the remote said."""
        git, tip, said = self._git, self.work.commit, ""
        with turn_to_push(self.work):
            if commit != self.head:
                git("update-ref", self._pushing, history.stand_in(git, commit, [tip, commit]))
                said = self.remote.transport.push(self.remote.push_to, commit, self.name, options)
            self._record_push(tip, commit)
        return said

    def _record_push(self, tip: str, pushed: str) -> None:
        with self.work.results.store.transaction():
            self.record(tip, pushed)
        self._git("update-ref", "-d", self._pushing)

    def record(self, tip: str, pushed: str) -> None:
        """Call it inside a transaction."""
        landings = self.work.results.store.landings
        landings.put(replace(landings.get(self.work.task.id, tip), pushed=pushed, base_branch=self.work.base.name))
