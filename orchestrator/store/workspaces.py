"""Where tasks work in git: their projects and workspaces, which commits are whose, and what has landed."""

from collections.abc import Sequence
from dataclasses import asdict, astuple, replace

from orchestrator.domain.landing import LANDING_MOVES, Land, Landing, LandingState, Project, Tip, Workspace
from orchestrator.domain.problem import Conflict
from orchestrator.domain.proof import ProofRecord, TreeCheck
from orchestrator.store.database import Statements, batches, marks


class Tips(Statements):
    def add(self, tip: Tip) -> None:
        """A commit stays with the first task that had it. Later tasks only build on it."""
        self._db.write("INSERT INTO triago_tips VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING", astuple(tip))

    def among(self, commits: Sequence[str]) -> list[Tip]:
        """In the order given. Of work that was done before board format 8, only the last commit is known."""
        found = []
        for batch in batches(commits):
            sql = f"""SELECT commit_id, task_id, withdraws, restores FROM triago_tips
                      WHERE commit_id IN ({marks(batch)}) UNION ALL
                      SELECT head_commit, task_id, NULL, NULL FROM triago_workspaces
                      WHERE head_commit IS NOT NULL AND head_commit IN ({marks(batch)})
                      AND NOT EXISTS (SELECT 1 FROM triago_tips WHERE commit_id = head_commit)"""
            found += [Tip(*row) for row in self._db.rows(sql, [*batch, *batch])]
        position = {commit: at for at, commit in enumerate(commits)}
        return sorted(found, key=lambda tip: position[tip.commit_id])


class Landings(Statements):
    def of(self, task_id: str) -> list[Landing]:
        return self._db.records(Landing, "triago_landings WHERE task_id = ?", task_id)

    def get(self, task_id: str, tip: str) -> Landing:
        """Work that has no record yet gets a blank one."""
        return next((one for one in self.of(task_id) if one.tip == tip), Landing(task_id, tip))

    def in_state(self, state: str) -> list[Landing]:
        return self._db.records(Landing, "triago_landings WHERE state = ?", str(state))

    def put(self, landing: Landing) -> None:
        before = self.get(landing.task_id, landing.tip).state
        if landing.state not in (before, *LANDING_MOVES.get(before, LandingState)):
            raise Conflict(f"The landing of {landing.task_id} cannot go from {before} to {landing.state}.")
        self._db.upsert("triago_landings", "task_id, tip", **asdict(landing) | {"state": str(landing.state)})


class Proofs(Statements):
    """What each version of a result did to its tests, and the runs of the check that showed it."""

    def of(self, task_id: str) -> list[ProofRecord]:
        return self._db.records(ProofRecord, "triago_proofs WHERE task_id = ?", task_id)

    def find(self, task_id: str, start: str, tip: str, project: Project | None) -> ProofRecord | None:
        """A pass holds only for the check that gave it. A lost test still counts, so a new check lets none land."""
        where = "task_id = ? AND tip = ? AND start = ?"
        found = self._db.record(ProofRecord, f"triago_proofs WHERE {where}", task_id, tip, start)
        if found and project and found.check_command not in (None, project.check):
            return found if found.proof and found.proof.loses_a_base_test else None
        return found

    def put(self, record: ProofRecord) -> None:
        """A commit keeps only its last proof, which is the one that it lands with."""
        self._db.upsert("triago_proofs", "task_id, tip", **asdict(record))

    def tree_check(self, tree: str, project: Project) -> TreeCheck | None:
        where = "tree = ? AND setup_command = ? AND check_command = ?"
        return self._db.record(TreeCheck, f"triago_tree_checks WHERE {where}", tree, project.setup, project.check)

    def add_tree_check(self, check: TreeCheck) -> None:
        self._db.upsert("triago_tree_checks", "task_id, tree", **asdict(check))


class Workspaces(Statements):
    """The folders that Triago made for tasks, and the repositories that they belong to."""

    def of(self, task_id: str) -> Workspace:
        return next(iter(self._select("task_id = ?", task_id)), None) or Workspace(task_id)

    def made(self) -> list[Workspace]:
        return self._select("path IS NOT NULL")

    def repositories(self) -> list[str]:
        sql = "SELECT DISTINCT repository FROM triago_workspaces WHERE repository IS NOT NULL"
        return self._db.column(sql)

    def at(self, path: str) -> list[str]:
        """The ids of the tasks whose own folder this is."""
        return self._db.column("SELECT task_id FROM triago_workspaces WHERE path = ?", [path])

    def on_same_branch(self, workspace: Workspace) -> list[Workspace]:
        where = "branch = ? AND repository = ? AND task_id <> ?"
        return self._select(where, workspace.branch, workspace.repository, workspace.task_id)

    def on_other_base(self, project: Project) -> list[Workspace]:
        """Those in its repository that would be merged into another branch than its base."""
        where = "repository = ? AND base_branch <> ? AND base_branch <> branch"
        return self._select(where, project.repository, project.base)

    def _select(self, where: str, *values: object) -> list[Workspace]:
        found = self._db.records(Workspace, f"triago_workspaces WHERE {where}", *values)
        # A board on one host ignores the host names that came in with an export from several.
        return [replace(one, host=None) if one.host and not self._db.spans_hosts else one for one in found]

    def update(self, task_id: str, **changes: str | None) -> None:
        self._db.upsert("triago_workspaces", "task_id", task_id=task_id, **changes)

    def put(self, workspace: Workspace) -> None:
        self._db.upsert("triago_workspaces", "task_id", **asdict(workspace))


class Projects(Statements):
    """The board's project, if it has one."""

    def get(self) -> Project | None:
        sql = """SELECT repository, base_branch, setup_command, check_command, checks_overlap,
                        land, tracker, tracked, trusted FROM triago_project"""
        for repository, base, setup, check, overlap, land, tracker, tracked, trusted in self._db.rows(sql):
            following = tracker or "", tracked or "", tuple((trusted or "").split())
            return Project(repository, base, setup, check, bool(overlap), Land(land or Land.MANUAL), *following)
        return None

    def of(self, workspace: Workspace) -> Project | None:
        """The project, if this is a worktree of its repository."""
        project = self.get() if workspace.repository else None
        return project if project and project.repository == workspace.repository else None

    def put(self, project: Project | None) -> None:
        self._db.write("DELETE FROM triago_project")
        if project:
            self._db.insert(
                "triago_project",
                repository=project.repository,
                base_branch=project.base,
                setup_command=project.setup,
                check_command=project.check,
                checks_overlap=int(project.checks_overlap),
                land=str(project.land),
                tracker=project.tracker,
                tracked=project.tracked,
                trusted=" ".join(project.trusted),
            )
