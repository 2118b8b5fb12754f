"""Following and cancelling long work."""

from fastapi import APIRouter

from orchestrator.domain.task import PERSON
from orchestrator.operations import jobs as records
from orchestrator.views.jobs import ShownJob
from orchestrator.web.context import OK, Json, TheBoard
from orchestrator.web.jobs import TheJobs

router = APIRouter(tags=["Jobs"])


@router.get("/jobs")
def list_jobs(board: TheBoard, jobs: TheJobs) -> list[ShownJob]:
    """The merges, plans and assessments that run, that failed, or that ended in the last hour. A card has one at most.

    A failure is listed until it is dismissed or asked for again, or its card moves on.
    """
    return jobs.listed(board)


@router.post("/jobs/{job_id}/cancel")
def cancel_job(board: TheBoard, jobs: TheJobs, job_id: str) -> Json:
    """A merge ends at its next step, unless its base has moved by then. A job that has ended stays as it is."""
    for running in jobs.running(board):
        if running.job.job_id == job_id:
            jobs.cancel(running)
    return OK


@router.delete("/jobs/{job_id}")
def dismiss_job(board: TheBoard, job_id: str) -> Json:
    """Forget a job that has ended."""
    records.dismiss(board, PERSON, job_id)
    return OK
