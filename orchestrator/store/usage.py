"""What workers have used, and the budgets that limit it."""

from dataclasses import asdict, fields
from typing import Any

from orchestrator.domain.run import RunUsage
from orchestrator.store.database import Database

_COLUMNS = ", ".join(field.name for field in fields(RunUsage))
# Money whose billing is unknown counts as billed, since it may have been.
_IS_BILLED = "billing IS DISTINCT FROM 'subscription'"


class Usage:
    def __init__(self, db: Database) -> None:
        self._db = db

    def put(self, usage: RunUsage) -> None:
        self._db.upsert("triago_usage", "run_id", **asdict(usage))

    def find(self, run_id: int) -> RunUsage | None:
        return next(iter(self._select("WHERE run_id = ?", [run_id])), None)

    def of(self, task_id: str) -> list[RunUsage]:
        return self._select("WHERE task_id = ? ORDER BY run_id", [task_id])

    def of_or_under(self, task_id: str) -> list[RunUsage]:
        return self._select("WHERE task_id = ? OR root_id = ?", [task_id, task_id])

    def pass_on(self, root_id: str, heir_id: str) -> None:
        """Count the runs that were under one root as under another."""
        self._db.write("UPDATE triago_usage SET root_id = ? WHERE root_id = ?", [heir_id, root_id])

    def since(self, moment: int) -> list[RunUsage]:
        return self._select("WHERE created_at >= ? ORDER BY run_id", [moment])

    def newest(self, count: int) -> list[RunUsage]:
        return self._select("ORDER BY run_id DESC LIMIT ?", [count])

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

    def _select(self, clauses: str, values: list[Any]) -> list[RunUsage]:
        return [RunUsage(*row) for row in self._db.rows(f"SELECT {_COLUMNS} FROM triago_usage {clauses}", values)]
