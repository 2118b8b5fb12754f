"""The commits by which branches are ahead of a base."""

from collections.abc import Collection, Iterable

from orchestrator.workspaces.git import Git
from orchestrator.workspaces.history import Comparison, fork_point


class Divergence:
    """What some commits have that the commit `base` lacks. It is read from git once, however many questions follow."""

    def __init__(self, git: Git, base: str) -> None:
        self._git, self._base, self._has = git, base, {base: True}
        # Only of the commits that the base lacks. Each comes after its own parents.
        self._parents: dict[str, list[str]] = {}
        self._trees: dict[str, str] = {}

    def learn(self, commits: Iterable[str | None]) -> None:
        """Reads the history of any number of commits, with two commands at most."""
        if not (asked := [one for one in dict.fromkeys(commits) if one and one not in self._has]):
            return
        lines = self._git.commits(asked, [self._base], "--boundary", "--no-commit-header", "--format=%m %H %T %P")
        for side, commit, tree, *parents in map(str.split, reversed(lines)):
            self._trees[commit] = tree
            if not self._has.setdefault(commit, side == "-") and side != "-":
                self._parents.setdefault(commit, parents)
        rest = [one for one in asked if one not in self._has]
        self._has |= dict.fromkeys(rest, False) | dict.fromkeys(self._git.existing(rest), True)

    def is_in_base(self, commit: str) -> bool:
        self.learn([commit])
        return self._has[commit]

    def commits(self, tip: str, without: Collection[str]) -> list[str]:
        """Those that `tip` leads to, and that neither the base nor `without` do. Each comes before its parents."""
        self.learn([tip, *without])
        own = self._reached([tip]) - self._reached(without)
        return [commit for commit in reversed(self._parents) if commit in own]

    def fork_point(self, tip: str, others: Collection[str]) -> list[str]:
        """The newest commits that `tip` shares with the base or any of the others."""
        own = set(self.commits(tip, others))
        # In any other case git is asked, since a wrong clock can make a walk go on past the commit that is shared.
        if {one for commit in own for one in self._parents[commit]} - own == {self._base}:
            return [self._base]
        return fork_point(self._git, tip, self._base, *(one for one in others if one in self._parents))

    def compare(self, start: str, tip: str) -> Comparison | None:
        """The answer, if the base is where the changes start. It then has them only if they are none."""
        if start != self._base or not self._trees.keys() >= {start, tip}:
            return None
        return Comparison(start if self._trees[start] == self._trees[tip] else None)

    def _reached(self, tips: Iterable[str]) -> set[str]:
        found, pending = set[str](), list(tips)
        while pending:
            if (commit := pending.pop()) in self._parents and commit not in found:
                found.add(commit)
                pending += self._parents[commit]
        return found
