"""What running a task stores: its runs, worker processes, checks, output, and what they used of its budget."""

from dataclasses import asdict, astuple, fields, replace
from typing import Any

from orchestrator.domain.run import (
    OUTCOMES,
    CheckResult,
    Delivery,
    Progress,
    Run,
    RunFacts,
    RunOutcome,
    RunPhase,
    RunUsage,
    Stop,
    StopCause,
    Worker,
)
from orchestrator.domain.task import Task
from orchestrator.store.database import Statements, from_column, to_column


class Runs(Statements):
    """One row for each attempt at a task."""

    def of(self, task_id: str) -> list[Run]:
        return self._select("WHERE task_id = ? ORDER BY id", task_id)

    def tasks_with_any(self) -> list[str]:
        return self._db.column("SELECT id FROM tasks WHERE id IN (SELECT task_id FROM task_runs)")

    def latest_summary(self, task_id: str) -> str | None:
        sql = "SELECT summary FROM task_runs WHERE task_id = ? AND summary <> '' ORDER BY id DESC LIMIT 1"
        summary: str | None = self._db.value(sql, [task_id])
        return summary

    def find(self, run_id: int | None) -> Run | None:
        return next(iter(self._select("WHERE id = ?", run_id)), None)

    def task_run_by(self, profile: str, moment: int) -> str | None:
        """The task that the profile's worker was running at that moment, among the newest runs."""
        task_id: str | None = self._db.value(
            """SELECT task_id FROM (SELECT * FROM task_runs ORDER BY id DESC LIMIT 500) r
               WHERE profile = ? AND worker_pid IS NOT NULL AND started_at <= ? AND (ended_at IS NULL OR ended_at >= ?)
               ORDER BY id DESC LIMIT 1""",
            [profile, moment, moment],
        )
        return task_id

    def recent_successes(self, task: Task, count: int) -> list[tuple[str, str, str]]:
        """(id, title, summary) of what the task's assignee completed last for its tenant, among the newest runs."""
        return self._db.rows(
            """SELECT t.id, title, summary FROM (SELECT * FROM task_runs ORDER BY id DESC LIMIT 500) r
               JOIN tasks t ON t.id = r.task_id
               WHERE profile = ? AND t.tenant IS NOT DISTINCT FROM ? AND t.id <> ?
               AND NOT EXISTS (SELECT 1 FROM triago_investigations i WHERE i.by_task = t.id)
               AND outcome = 'completed' AND summary IS NOT NULL ORDER BY r.id DESC LIMIT ?""",
            [task.assignee, task.tenant, task.id, count],
        )

    def open(self, task: Task, lock: str | None = None, expires: int | None = None) -> int:
        return self._db.insert_numbered(
            "task_runs",
            task_id=task.id,
            profile=task.assignee,
            status="running",
            claim_lock=lock,
            claim_expires=expires,
            max_runtime_seconds=task.max_runtime_seconds,
            started_at=self._db.now(),
        )

    def update(self, run_id: int | None, **changes: Any) -> None:
        if "metadata" in changes:
            changes["metadata"] = to_column(changes["metadata"])
        self._db.update("task_runs", run_id, **changes)

    def close(self, run_id: int | None, outcome: RunOutcome, **report: Any) -> None:
        """`report` is any of summary, metadata and error."""
        self.update(
            run_id,
            status=OUTCOMES[outcome].status or outcome,
            outcome=outcome,
            ended_at=self._db.now(),
            claim_lock=None,
            claim_expires=None,
            **report,
        )
        self._db.write("UPDATE triago_runs SET phase = ? WHERE run_id = ? AND phase <> ''", [RunPhase.SETTLE, run_id])

    def facts(self, run_id: int | None) -> RunFacts:
        return self._db.record(RunFacts, "triago_runs WHERE run_id = ?", run_id) or RunFacts()

    def record(self, task_id: str, run_id: int | None, **facts: object) -> None:
        """Sets these fields of the run's RunFacts. A person may complete a task that has no run."""
        if run_id:
            with self._db.transaction():
                self._db.upsert("triago_runs", "run_id", run_id=run_id, task_id=task_id, **facts)

    def _select(self, clauses: str, value: object) -> list[Run]:
        runs = self._db.records(Run, f"task_runs {clauses}", value)
        return [replace(run, metadata=from_column(run.metadata)) if run.metadata is not None else run for run in runs]


class Deliveries(Statements):
    """The comments that each run has been given."""

    def add(self, task: Task, comment_id: int, *, is_shown: bool) -> None:
        """For the task's current run. A delivery keeps its first times."""
        self._db.write(
            """INSERT INTO triago_deliveries VALUES (?, ?, ?, ?, ?) ON CONFLICT (run_id, comment_id)
               DO UPDATE SET shown_at = COALESCE(triago_deliveries.shown_at, excluded.shown_at)""",
            [task.current_run_id, comment_id, task.id, now := self._db.now(), now if is_shown else None],
        )

    def to_run(self, run_id: int | None) -> list[Delivery]:
        return self._select("run_id = ?", run_id)

    def of_comments_on(self, task_id: str) -> list[Delivery]:
        return self._select("comment_id IN (SELECT id FROM task_comments WHERE task_id = ?)", task_id)

    def _select(self, where: str, value: object) -> list[Delivery]:
        sql = f"SELECT run_id, comment_id, sent_at, shown_at FROM triago_deliveries WHERE {where} ORDER BY 1, 2"
        return [Delivery(*row) for row in self._db.rows(sql, [value])]


class Progresses(Statements):
    def of(self, task_id: str) -> Progress:
        return self._db.record(Progress, "triago_progress WHERE task_id = ?", task_id) or Progress()

    def record(self, task_id: str, **facts: object) -> None:
        with self._db.transaction():
            self._db.upsert("triago_progress", "task_id", task_id=task_id, **facts)

    def waits_for_sandboxed_work(self, task_id: str) -> bool:
        """Whether any of the task's prerequisites, at any distance, holds a sandboxed agent's work."""
        sql = """WITH RECURSIVE earlier(id) AS (
                     SELECT parent_id FROM task_links WHERE child_id = ? UNION
                     SELECT l.parent_id FROM earlier JOIN task_links l ON l.child_id = earlier.id)
                 SELECT 1 FROM earlier JOIN triago_progress p ON p.task_id = earlier.id
                 WHERE p.has_sandboxed_work <> 0 LIMIT 1"""
        return bool(self._db.value(sql, [task_id]))

    def mark_whole(self, task_id: str) -> None:
        """The task's branch has no conflict, and lacks nothing."""
        self._db.write("UPDATE triago_progress SET conflict = NULL, lacks_work_of = NULL WHERE task_id = ?", [task_id])

    def not_whole(self) -> list[str]:
        sql = "SELECT task_id FROM triago_progress WHERE conflict IS NOT NULL OR lacks_work_of IS NOT NULL"
        return self._db.column(sql)


# The column for a worker's runner was released under the name `station`.
_WORKER_COLUMNS = ["station" if field.name == "runner" else field.name for field in fields(Worker)[:-1]]
_WORKER_COLUMNS += ["stop_reason", "stop_words"]


def _stop(cause: str | None, words: str | None) -> Stop | None:
    """Before board format 9, a person's words followed the cause, as in "by hand: WORDS"."""
    name, _, old_words = str(cause).partition(": ")
    known = next((one for one in StopCause if one == name), StopCause.RECLAIMED)
    return Stop(known, old_words or words or "") if cause else None


class Workers(Statements):
    """The worker processes that may still be alive."""

    def all(self) -> list[Worker]:
        return self._select("")

    def at(self, runner: str) -> list[Worker]:
        return self._select("WHERE station = ?", runner)

    def find(self, run_id: int) -> Worker | None:
        return next(iter(self._select("WHERE run_id = ?", run_id)), None)

    def ask_to_stop(self, run_id: int, stop: Stop) -> None:
        """Leaves a request for whichever dispatcher or runner next looks at this worker."""
        sql = "UPDATE triago_workers SET stop_reason = ?, stop_words = ? WHERE run_id = ?"
        self._db.write(sql, [stop.cause, stop.words, run_id])

    def put(self, worker: Worker) -> None:
        *values, stop = astuple(worker)
        row = dict(zip(_WORKER_COLUMNS, [*values, *(stop or (None, None))], strict=True))
        self._db.upsert("triago_workers", "run_id", **row)

    def _select(self, where: str, *values: object) -> list[Worker]:
        rows = self._db.rows(f"SELECT {', '.join(_WORKER_COLUMNS)} FROM triago_workers {where} ORDER BY run_id", values)
        return [replace(Worker(*row), stop=_stop(cause, words)) for *row, cause, words in rows]

    def remove(self, run_id: int) -> None:
        self._db.write("DELETE FROM triago_workers WHERE run_id = ?", [run_id])


class Checks(Statements):
    """The command that must pass before a task is done, and what checks have given."""

    def of(self, task_id: str) -> str | None:
        command: str | None = self._db.value("SELECT command FROM triago_checks WHERE task_id = ?", [task_id])
        return command

    def commands(self) -> list[str]:
        return self._db.column("SELECT DISTINCT command FROM triago_checks")

    def put(self, task_id: str, command: str) -> None:
        """An empty command removes the check."""
        self._db.write("DELETE FROM triago_checks WHERE task_id = ?", [task_id])
        if command.strip():
            self._db.insert("triago_checks", task_id=task_id, command=command)

    def add_result(self, task: Task, result: CheckResult, tree: str | None, version: str | None) -> None:
        about = {"task_id": task.id, "run_id": task.current_run_id, "tree": tree, "version": version}
        self._db.insert("triago_check_results", **about, **asdict(result))

    def set_version(self, task_id: str, tree: str, version: str) -> None:
        sql = "UPDATE triago_check_results SET version = ? WHERE task_id = ? AND tree = ? AND version IS NULL"
        self._db.write(sql, [version, task_id, tree])

    def on_version(self, task_id: str, tree: str) -> list[CheckResult]:
        """Oldest first: those for these files, and those that were recorded as being about them."""
        return self._results("task_id = ? AND ? IN (tree, version)", task_id, tree)

    def results(self, task_id: str, **equal: object) -> list[CheckResult]:
        """Oldest first. `equal` narrows them by run_id, command or tree."""
        return self._results(" AND ".join(f"{name} = ?" for name in ("task_id", *equal)), task_id, *equal.values())

    def _results(self, where: str, *values: object) -> list[CheckResult]:
        sql = f"SELECT command, problem, output FROM triago_check_results WHERE {where} ORDER BY id"
        return [CheckResult(*(text or "" for text in row)) for row in self._db.rows(sql, values)]


# Each piece of a task's output, with the number of bytes that follow it.
_FROM_THE_END = """SELECT run_id, position, SUM(LENGTH(piece)) OVER (ORDER BY run_id DESC, position DESC)
                   - LENGTH(piece) AS later FROM triago_logs WHERE task_id = ?"""


class Logs(Statements):
    """Workers' output, stored so that every host can read it. Only PostgreSQL boards have this table."""

    def add(self, task_id: str, run_id: int, position: int, piece: bytes, kept_bytes: int) -> None:
        """Store a run's output from `position` on. Of earlier runs, drop what precedes the last `kept_bytes`.

        Sending the same piece again does no harm. This uses no transaction, because each commit would wake the
        dispatchers.
        """
        self._db.rows(
            """INSERT INTO triago_logs VALUES (?, ?, ?, ?, ?)
               ON CONFLICT (task_id, run_id, position) DO UPDATE SET piece = excluded.piece""",
            [task_id, run_id, position, piece, self._db.now()],
        )
        replaced = "run_id = ? AND position > ?"
        self._db.rows(f"DELETE FROM triago_logs WHERE task_id = ? AND {replaced}", [task_id, run_id, position])
        old = f"SELECT run_id, position FROM ({_FROM_THE_END}) pieces WHERE later >= ? AND run_id < ?"
        sql = f"DELETE FROM triago_logs WHERE task_id = ? AND (run_id, position) IN ({old})"
        self._db.rows(sql, [task_id, task_id, kept_bytes, run_id])

    def of(self, task_id: str) -> bytes | None:
        rows = self._db.rows("SELECT piece FROM triago_logs WHERE task_id = ? ORDER BY run_id, position", [task_id])
        return b"".join(piece for (piece,) in rows) if rows else None

    def forget_before(self, moment: int) -> int:
        """Returns the number of closed tasks whose output was deleted."""
        sql = """DELETE FROM triago_logs WHERE task_id IN (
                     SELECT task_id FROM triago_logs l JOIN tasks t ON t.id = l.task_id
                     WHERE t.status IN ('done', 'archived') GROUP BY task_id HAVING MAX(l.created_at) < ?)
                 RETURNING task_id"""
        return len(set(self._db.write(sql, [moment])))


# Money whose billing is unknown counts as billed, since it may have been.
_IS_BILLED = "billing IS DISTINCT FROM 'subscription'"


class Usage(Statements):
    def put(self, usage: RunUsage) -> None:
        self._db.upsert("triago_usage", "run_id", **asdict(usage))

    def find(self, run_id: int) -> RunUsage | None:
        return self._db.record(RunUsage, "triago_usage WHERE run_id = ?", run_id)

    def of(self, task_id: str) -> list[RunUsage]:
        return self._db.records(RunUsage, "triago_usage WHERE task_id = ? ORDER BY run_id", task_id)

    def of_or_under(self, task_id: str) -> list[RunUsage]:
        return self._db.records(RunUsage, "triago_usage WHERE task_id = ? OR root_id = ?", task_id, task_id)

    def pass_on(self, root_id: str, heir_id: str) -> None:
        """Count the runs that were under one root as under another."""
        self._db.write("UPDATE triago_usage SET root_id = ? WHERE root_id = ?", [heir_id, root_id])

    def since(self, moment: int) -> list[RunUsage]:
        return self._db.records(RunUsage, "triago_usage WHERE created_at >= ? ORDER BY run_id", moment)

    def newest(self, count: int) -> list[RunUsage]:
        return self._db.records(RunUsage, "triago_usage ORDER BY run_id DESC LIMIT ?", count)

    def billed_since(self, moment: int) -> float:
        sql = f"SELECT SUM(usd) FROM triago_usage WHERE created_at >= ? AND restored = 0 AND {_IS_BILLED}"
        return float(self._db.value(sql, [moment]) or 0)

    def budget_of(self, task_id: str) -> float | None:
        usd: float | None = self._db.value("SELECT usd FROM triago_budgets WHERE task_id = ?", [task_id])
        return usd

    def has_budgets(self) -> bool:
        return bool(self._db.value("SELECT 1 FROM triago_budgets LIMIT 1"))

    def set_budget(self, task_id: str, usd: float | None) -> None:
        self._db.write("DELETE FROM triago_budgets WHERE task_id = ?", [task_id])
        if usd is not None:
            self._db.insert("triago_budgets", task_id=task_id, usd=usd)
