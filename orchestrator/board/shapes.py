"""Hermes's JSON shapes, for every front door."""

import json
from dataclasses import asdict
from typing import Any

from orchestrator.board.details import Detail
from orchestrator.domain import StoredPlan, Task
from orchestrator.home import Home
from profiles.profile import DEFAULT, Profile, ProfileError

_TASK_KEYS = (
    *("id", "title", "body", "assignee", "status", "priority", "tenant", "workspace_kind", "workspace_path"),
    *("branch_name", "project_id", "created_by", "created_at", "started_at", "completed_at", "result", "skills"),
    *("max_retries", "session_id", "workflow_template_id", "current_step_key"),
)


def task_json(task: Task) -> dict[str, Any]:
    return {key: getattr(task, key) for key in _TASK_KEYS}


def detail_json(detail: Detail) -> dict[str, Any]:
    return {
        "task": task_json(detail.task),
        "latest_summary": detail.latest_summary,
        "parents": [task.id for task in detail.prerequisites],
        "children": [task.id for task in detail.dependants],
        "comments": [{"author": c.author, "body": c.body, "created_at": c.created_at} for c in detail.comments],
        "events": [
            {"kind": e.kind, "payload": e.payload, "created_at": e.created_at, "run_id": e.run_id}
            for e in detail.events
        ],
        "runs": [asdict(run) for run in detail.runs],
        # The rest is ours.
        "root": detail.root and detail.root.id,
        "subtasks": [step.task.id for step in detail.steps],
        "tags": detail.tags,
        "held": detail.held_by is not None,
        "check": detail.check,
        "proposal": detail.proposal and plan_json(detail.proposal),
        "originals": [asdict(wording) for wording in detail.originals],
        "calls": [asdict(call) for call in detail.calls],
    }


def plan_json(stored: StoredPlan) -> dict[str, Any]:
    names = ("revision", "verb", "state", "model", "author", "created_at", "waits_because")
    replaced = {"replaced": json.loads(stored.replaced) if stored.replaced else None}
    return {name: getattr(stored, name) for name in names} | replaced | dict(json.loads(stored.content))


def row_json(task: Task, latest_summary: str | None, now: int) -> dict[str, Any]:
    """A task as Hermes's REST routes give it: every column."""
    began = task.started_at or task.created_at
    spans = {
        "created_age_seconds": (task.created_at, now),
        "started_age_seconds": (task.started_at, now),
        "time_to_complete_seconds": (began, task.completed_at),
    }
    # Another program may have written a time as text.
    age = {name: b - a if isinstance(a, int) and isinstance(b, int) else None for name, (a, b) in spans.items()}
    columns = {name: getattr(task, name) for name in task.__dataclass_fields__}
    return columns | {"goal_mode": bool(task.goal_mode), "latest_summary": latest_summary, "age": age}


def profile_json(home: Home, profile: Profile) -> dict[str, Any]:
    from profiles.roster import model_of, skills_of

    folder = home.roster.folder(profile.name)
    problem = profile.problem
    try:
        provider, model = model_of(folder)
    except ProfileError as error:
        provider, model, problem = "", "", problem or str(error)
    return {
        "name": profile.name,
        "is_default": profile.name == DEFAULT,
        "model": model or None,
        "provider": provider or None,
        "description": profile.description,
        "description_auto": profile.description_auto,
        "skill_count": len(skills_of(folder)),
        "routable": profile.routable,
        "agent": profile.agent or None,
        "command": profile.command or None,
        "path": str(folder),
        "problem": problem or None,
    }
