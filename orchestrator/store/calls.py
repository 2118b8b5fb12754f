"""Statements on the record of model calls, and on what servers were found to accept."""

from dataclasses import fields
from typing import Any

from orchestrator.domain import Call
from orchestrator.store.codec import from_column, to_column
from orchestrator.store.database import Database

_SELECT = f"SELECT {', '.join(field.name for field in fields(Call))} FROM triago_calls"


class Calls:
    def __init__(self, db: Database) -> None:
        self._db = db

    def begin(
        self, *, task_id: str | None, profile: str | None, purpose: str, model: str, request: Any, automatic: bool
    ) -> int:
        # The reply will have been paid for.
        self._db.wait_out_outages()
        return self._db.insert_numbered(
            "triago_calls",
            task_id=task_id,
            profile=profile,
            purpose=purpose,
            model=model,
            outcome="sent",
            automatic=int(automatic),
            request=to_column(request),
            created_at=self._db.now(),
        )

    def update(self, call_id: int, **values: str | int | None) -> None:
        self._db.update("triago_calls", call_id, **values)

    def get(self, call_id: int) -> Call:
        return Call(*self._db.rows(f"{_SELECT} WHERE id = ?", [call_id])[0])

    def of(self, task_id: str) -> list[Call]:
        return [Call(*row) for row in self._db.rows(f"{_SELECT} WHERE task_id = ? ORDER BY id", [task_id])]

    def since(self, moment: int) -> list[Call]:
        return [
            Call(*row) for row in self._db.rows(f"{_SELECT} WHERE created_at >= ? ORDER BY created_at, id", [moment])
        ]

    def transcript(self, call_id: int) -> tuple[list[dict[str, str]], str | None]:
        """The messages that were sent, and the reply."""
        request, reply = self._db.rows("SELECT request, reply FROM triago_calls WHERE id = ?", [call_id])[0]
        return from_column(request), reply

    def accepted_format(self, endpoint: str, model: str) -> str | None:
        sql = "SELECT format FROM triago_formats WHERE endpoint = ? AND model = ?"
        found: str | None = self._db.value(sql, [endpoint, model])
        return found

    def remember_format(self, endpoint: str, model: str, name: str) -> None:
        self._db.write(
            "INSERT INTO triago_formats VALUES (?, ?, ?) ON CONFLICT (endpoint, model) DO UPDATE SET format = ?",
            [endpoint, model, name, name],
        )
