"""A checked and routed plan, its editable form, and the difference between two plans."""

import difflib
import json
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, ConfigDict


class PlanTask(BaseModel):
    model_config = ConfigDict(frozen=True)

    key: str
    title: str
    body: str
    assignee: str | None
    needs: tuple[str, ...] = ()
    # The files or folders that the task will change, and those that it will create.
    paths: tuple[str, ...] = ()
    new_paths: tuple[str, ...] = ()
    reason: str = ""
    # Why the task cannot be undone, such as "deploys". Empty if it can be.
    risk: str = ""


class Plan(BaseModel):
    """Several tasks are a graph, one task rewrites the card itself, and none means questions."""

    model_config = ConfigDict(frozen=True)

    rationale: str = ""
    tasks: tuple[PlanTask, ...] = ()
    questions: tuple[str, ...] = ()
    # For the reader: where routing departed from the card or the model, and likely duplicates.
    notes: tuple[str, ...] = ()
    feedback: tuple[str, ...] = ()
    # The card's own assignee at the time of planning.
    owner: str | None = None
    # Whether the model gave every task a risk, if only "none".
    is_risk_assessed: bool = False

    @property
    def fans_out(self) -> bool:
        return len(self.tasks) > 1


def as_document(plan: Plan) -> dict[str, Any]:
    """The plan for a person to edit. It has the shape of a model's reply, so that it can pass the same checks."""

    def fields(task: PlanTask) -> dict[str, Any]:
        always = {"key": task.key, "title": task.title, "assignee": task.assignee, "needs": list(task.needs)}
        always |= {name: list(value) for name in ("paths", "new_paths") if (value := getattr(task, name))}
        return always | {name: value for name in ("risk", "reason", "body") if (value := getattr(task, name))}

    return {"rationale": plan.rationale, "tasks": [fields(task) for task in plan.tasks]}


def as_text(plan: Plan) -> str:
    return json.dumps(as_document(plan), ensure_ascii=False)


def difference(old: Sequence[PlanTask], new: Sequence[PlanTask], *, by_key_only: bool = False) -> list[str]:
    """Describe the changes: + starts the line of a new task, - of a dropped one, and ~ of a changed one."""
    earlier = _paired(old, new, ("key",) if by_key_only else ("title", "key"))
    titles = {id(tasks): {task.key: task.title for task in tasks} for tasks in (old, new)}
    lines = []
    for task in new:
        before = earlier.get(task.key)
        if before is None:
            lines.append(f"+ {task.title} [{task.assignee or 'unassigned'}]")
            continue
        waits = [
            sorted(titles[id(tasks)].get(key, key) for key in one.needs) for tasks, one in ((old, before), (new, task))
        ]
        pairs = {"title": (before.title, task.title), "assignee": (before.assignee, task.assignee)}
        pairs |= {"risk": (before.risk, task.risk), "waits for": ("; ".join(waits[0]), "; ".join(waits[1]))}
        pairs["paths"] = (", ".join(before.paths + before.new_paths), ", ".join(task.paths + task.new_paths))
        changes = [
            f"    {name}: {was or 'none'} -> {now or 'none'}" for name, (was, now) in pairs.items() if was != now
        ]
        edits = difflib.unified_diff(before.body.splitlines(), task.body.splitlines(), n=0, lineterm="")
        changes += [f"    {line}" for line in list(edits)[2:] if not line.startswith("@@")]
        if changes:
            lines += [f"~ {task.title}", *changes]
    return lines + [f"- {task.title}" for task in old if task not in earlier.values()]


def _paired(old: Sequence[PlanTask], new: Sequence[PlanTask], fields: Sequence[str]) -> dict[str, PlanTask]:
    """Map each new task's key to its earlier version. Tasks are matched by each of `fields` in turn."""
    left, paired = list(old), dict[str, PlanTask]()
    for field in fields:
        for task in new:
            match = next((one for one in left if getattr(one, field) == getattr(task, field)), None)
            if match and task.key not in paired:
                left.remove(match)
                paired[task.key] = match
    return paired
