"""Statements on the workers that may still be alive."""

from dataclasses import asdict, fields

from orchestrator.domain import Worker
from orchestrator.store.database import Database


class Workers:
    def __init__(self, db: Database) -> None:
        self._db = db

    def all(self) -> list[Worker]:
        columns = ", ".join(field.name for field in fields(Worker))
        return [Worker(*row) for row in self._db.rows(f"SELECT {columns} FROM triago_workers ORDER BY run_id")]

    def put(self, worker: Worker) -> None:
        self._db.upsert("triago_workers", "run_id", **asdict(worker) | {"killed": int(worker.killed)})

    def remove(self, run_id: int) -> None:
        self._db.write("DELETE FROM triago_workers WHERE run_id = ?", [run_id])
