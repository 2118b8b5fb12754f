"""The list of runners (`triago worker` processes): what each offers, and whether its heartbeat is still heard."""

import json
from dataclasses import asdict
from datetime import timedelta

from orchestrator.domain.run import Offer, Runner
from orchestrator.store.postgres.connections import BEATS, credentials
from orchestrator.store.postgres.database import PostgresDatabase

_IS_ALIVE = f"""EXISTS (SELECT 1 FROM procrastinate_workers w
                       WHERE w.id = engine_worker AND last_heartbeat > now() - patience * 3 / {BEATS})"""
_HAS_BEEN_HEARD = """EXISTS (SELECT 1 FROM procrastinate_workers w
                             WHERE w.id = engine_worker AND last_heartbeat > silent_since)"""
# Counted from when a dispatcher first saw the silence, so that after an outage every runner has time to come back.
_IS_LOST = f"COALESCE(silent_since < now() - patience AND NOT {_HAS_BEEN_HEARD}, FALSE)"
_MARK_IS_WRONG = f"CASE WHEN silent_since IS NULL THEN NOT {_IS_ALIVE} ELSE {_HAS_BEEN_HEARD} END"
_SELECT = f"SELECT name, host, places, offers, folders, {_IS_ALIVE}, {_IS_LOST} FROM stations"


class RunnerRegistry:
    def __init__(self, common_schema: PostgresDatabase) -> None:
        self._db = common_schema
        self.server = common_schema.server

    def credentials(self) -> tuple[str, str]:
        """A connection string for a runner's workers, and the password in it."""
        return credentials(self.server)

    def all(self) -> list[Runner]:
        return self._select("ORDER BY name", [])

    def find(self, name: str) -> Runner | None:
        return next(iter(self._select("WHERE name = ?", [name])), None)

    def _select(self, clauses: str, values: list[str]) -> list[Runner]:
        return [
            Runner(
                name, host, places, {k: Offer(**v) for k, v in json.loads(offers).items()}, json.loads(folders), *rest
            )
            for name, host, places, offers, folders, *rest in self._db.rows(f"{_SELECT} {clauses}", values)
        ]

    def publish(self, runner: Runner, engine_worker: int | None, patience: float) -> None:
        offers = json.dumps({name: asdict(offer) for name, offer in runner.offers.items()})
        with self._db.transaction():
            self._db.upsert(
                "stations",
                "name",
                name=runner.name,
                host=runner.host,
                engine_worker=engine_worker,
                places=runner.slots,
                patience=timedelta(seconds=patience),
                offers=offers,
                folders=json.dumps(runner.folders),
            )

    def note_silences(self) -> None:
        if self._db.value(f"SELECT 1 FROM stations WHERE {_MARK_IS_WRONG}"):
            with self._db.transaction():
                mark = "CASE WHEN silent_since IS NULL THEN now() END"
                self._db.write(f"UPDATE stations SET silent_since = {mark} WHERE {_MARK_IS_WRONG}")

    def forget_lost(self) -> None:
        """Delete a lost runner once its host has a new one, or after a week. Until then its profiles can be planned."""
        is_replaced = f"host IN (SELECT host FROM stations WHERE {_IS_ALIVE})"
        is_over = f"{_IS_LOST} AND ({is_replaced} OR silent_since < now() - INTERVAL '7 days')"
        if self._db.value(f"SELECT 1 FROM stations WHERE {is_over}"):
            with self._db.transaction():
                for (name,) in self._db.write(f"DELETE FROM stations WHERE {is_over} RETURNING name"):
                    self._db.write("DELETE FROM procrastinate_jobs WHERE queue_name = ?", [name])

    def ask_about(self, folder: str) -> bool:
        """Have every runner report, for a day, whether it has the folder. False if this was asked in the last hour."""
        sql = "SELECT 1 FROM folder_questions WHERE folder = ? AND asked_at > now() - INTERVAL '1 hour'"
        if self._db.value(sql, [folder]):
            return False
        with self._db.transaction():
            sql = "DELETE FROM folder_questions WHERE folder = ? OR asked_at < now() - INTERVAL '1 day'"
            self._db.write(sql, [folder])
            self._db.write("INSERT INTO folder_questions VALUES (?, now())", [folder])
        return True

    def questions(self) -> list[str]:
        return [folder for (folder,) in self._db.rows("SELECT folder FROM folder_questions")]
