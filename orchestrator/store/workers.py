"""Statements on the workers that may still be alive."""

from dataclasses import asdict, fields

from orchestrator.domain import Worker
from orchestrator.store.database import Database

_SELECT = f"SELECT {', '.join(field.name for field in fields(Worker))} FROM triago_workers"


class Workers:
    def __init__(self, db: Database) -> None:
        self._db = db

    def all(self) -> list[Worker]:
        return [Worker(*row) for row in self._db.rows(f"{_SELECT} ORDER BY run_id")]

    def at(self, station: str) -> list[Worker]:
        return [Worker(*row) for row in self._db.rows(f"{_SELECT} WHERE station = ? ORDER BY run_id", [station])]

    def find(self, run_id: int) -> Worker | None:
        return next((Worker(*row) for row in self._db.rows(f"{_SELECT} WHERE run_id = ?", [run_id])), None)

    def ask_to_stop(self, run_id: int, reason: str) -> None:
        """Its station does it."""
        self._db.write("UPDATE triago_workers SET stop_reason = ? WHERE run_id = ?", [reason, run_id])

    def put(self, worker: Worker) -> None:
        self._db.upsert("triago_workers", "run_id", **asdict(worker) | {"killed": int(worker.killed)})

    def remove(self, run_id: int) -> None:
        self._db.write("DELETE FROM triago_workers WHERE run_id = ?", [run_id])
