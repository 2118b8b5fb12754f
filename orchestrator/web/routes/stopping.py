"""Stopping work, pausing automation, and letting both go on."""

from fastapi import APIRouter

from orchestrator.domain.task import PERSON
from orchestrator.operations import stopping
from orchestrator.web.context import OK, Json, TheBoard, TheHome, in_own_thread
from orchestrator.web.routes.running import Reason

router = APIRouter(tags=["Stopping"])
_NO_REASON = Reason()


@router.post("/tasks/{task_id}/stop")
async def stop_task(board: TheBoard, task_id: str, why: Reason = _NO_REASON) -> Json:
    """End its run and its subtasks' runs, and hold it."""
    stopped = await in_own_thread(lambda: stopping.stop(board, PERSON, task_id, why.reason or ""))
    return OK | {"task_id": task_id, "stopped": [task.id for task in stopped]}


@router.post("/tasks/{task_id}/resume")
def resume_task(board: TheBoard, task_id: str) -> Json:
    return OK | {"status": stopping.resume_task(board, PERSON, task_id).status}


@router.post("/stop")
async def stop_all(home: TheHome, why: Reason = _NO_REASON) -> Json:
    """End every run on every board, and pause automation."""
    return await in_own_thread(lambda: stopping.pause(home, PERSON, why.reason or "", stop_runs=True).json())


@router.post("/pause")
async def pause(home: TheHome, why: Reason = _NO_REASON) -> Json:
    """Let runs finish, and start nothing new on any board."""
    return await in_own_thread(lambda: stopping.pause(home, PERSON, why.reason or "").json())


@router.post("/resume")
async def resume(home: TheHome) -> Json:
    """End the pause. The tasks that were stopped one by one stay stopped."""
    return await in_own_thread(lambda: stopping.resume(home, PERSON, only_pause=True).json())
