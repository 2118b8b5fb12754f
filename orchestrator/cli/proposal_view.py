"""A stored plan as a person reads it, before it has tasks on the board."""

import json

from decomposer.graph import stages
from orchestrator.cli.output import one_line
from orchestrator.cli.plan_view import stage_heading, wrapped
from orchestrator.domain import StoredPlan


def proposal(stored: StoredPlan) -> str:
    plan = json.loads(stored.content)
    tasks = {task["key"]: task for task in plan["tasks"]}
    waits = f", waits because {stored.waits_because}" if stored.state == "waiting" else f", {stored.state}"
    blocks = [
        "\n".join(
            filter(None, [f"Revision {stored.revision}, by {stored.model}{waits}.", wrapped(plan["rationale"], "")])
        )
    ]
    is_graph = len(tasks) > 1 or stored.verb == "replan"
    for number, group in enumerate(stages({key: task["needs"] for key, task in tasks.items()}), 1):
        lines = [stage_heading(number, len(group)) if is_graph else "The card becomes"]
        for task in map(tasks.__getitem__, group):
            lines += [
                f"  {one_line(task['title'])}  [{task['assignee'] or 'unassigned'}]",
                wrapped(task["body"], "      "),
            ]
            lines += [f"      why {task['assignee']}: {one_line(task['reason'])}"] if task.get("reason") else []
            lines += [f"      waits for: {tasks[need]['title'] if need in tasks else need}" for need in task["needs"]]
            lines += [f"      CANNOT BE TAKEN BACK: {task['risk'].replace('_', ' ')}"] if task.get("risk") else []
        blocks.append("\n".join(lines))
    remarks = [*(f"Question: {text}" for text in plan["questions"]), *(f"Note: {text}" for text in plan["notes"])]
    return "\n\n".join(filter(None, [*blocks, "\n".join(remarks)]))


def next_steps(stored: StoredPlan) -> str:
    task_id = stored.task_id
    return (
        f"Nothing starts until: triago approve {task_id} --revision {stored.revision}\n"
        f'Or: triago revise {task_id} "what to change", triago revise {task_id} --edit, triago reject {task_id}'
    )
