"""Statements on the long work of the dashboard's server."""

from dataclasses import asdict

from orchestrator.domain.job import Job
from orchestrator.store.database import Statements


class Jobs(Statements):
    def all(self) -> list[Job]:
        return self._db.records(Job, "triago_jobs ORDER BY started_at, subject")

    def find(self, subject: str) -> Job | None:
        return self._db.record(Job, "triago_jobs WHERE subject = ?", subject)

    def put(self, job: Job) -> None:
        self._db.upsert("triago_jobs", "subject", **asdict(job) | {"kind": str(job.kind), "state": str(job.state)})

    def remove(self, job: Job) -> None:
        self._db.write("DELETE FROM triago_jobs WHERE subject = ? AND job_id = ?", [job.subject, job.job_id])
