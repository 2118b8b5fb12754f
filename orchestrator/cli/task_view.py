"""A task as `show` prints it."""

import json
from textwrap import indent

from orchestrator.board.views import Detail
from orchestrator.cli import plan_view
from orchestrator.cli.output import moment, one_line, table
from orchestrator.cli.plan_view import named, named_with_status
from orchestrator.domain import Revision

_RECENT_EVENTS = 20


def words(text: Revision) -> str:
    return f"{text.title}\n\n{text.body}" if text.body else text.title


def shown(detail: Detail) -> str:
    task = detail.task
    done = sum(step.task.finished for step in detail.steps)
    recent = detail.events[-_RECENT_EVENTS:]
    of_all = f" (the last {len(recent)} of {len(detail.events)})" if len(recent) < len(detail.events) else ""
    sections = {
        "Body": task.body,
        "Original words": detail.original and words(detail.original),
        f"Subtasks ({done} of {len(detail.steps)} done)": detail.steps and plan_view.graph(detail, with_bodies=False),
        "Result": "\n".join(dict.fromkeys(filter(None, [task.result, detail.latest_summary]))),
        "Comments": "\n".join(f"{moment(c.created_at)}  {c.author}\n{indent(c.body, '  ')}" for c in detail.comments),
        "Runs": table(
            [
                [moment(run.started_at), run.profile or "-", run.outcome or run.status, run.summary or run.error or ""]
                for run in detail.runs
            ]
        ),
        f"Events{of_all}": table([[moment(e.created_at), e.kind, payload_text(e.payload)] for e in recent]),
    }
    head = f"{task.id}  {one_line(task.title)}\n{indent(table(_facts(detail)), '  ')}"
    return "\n\n".join([head, *(f"{name}\n{indent(text.rstrip(), '  ')}" for name, text in sections.items() if text)])


def payload_text(payload: object) -> str:
    if not isinstance(payload, dict):
        return "" if payload is None else str(payload)
    given = {name: value for name, value in payload.items() if value not in (None, [], "")}
    return " ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in given.items())


def _facts(detail: Detail) -> list[list[str]]:
    task = detail.task
    reason = f" ({detail.routing_reason})" if detail.routing_reason else ""
    facts = [
        ("status", task.status + (" (needs an assignee)" if detail.needs_assignee else "")),
        ("assignee", (task.assignee or "unassigned") + reason),
        ("part of", detail.root and named(detail.root)),
        *(("waits for", named_with_status(other)) for other in detail.outside_prerequisites),
        *(("needed by", named_with_status(other)) for other in detail.dependants if other != detail.root),
        ("priority", task.priority),
        ("tenant", task.tenant),
        ("tags", ", ".join(detail.tags)),
        ("skills", ", ".join(task.skills)),
        ("workspace", ":".join(filter(None, [task.workspace_kind, task.workspace_path]))),
        ("branch", task.branch_name),
        ("max runtime", task.max_runtime_seconds and f"{task.max_runtime_seconds} s"),
        ("max retries", task.max_retries),
        ("created", f"{moment(task.created_at)} by {task.created_by or 'unknown'}"),
        ("completed", task.completed_at and moment(task.completed_at)),
        ("spent", detail.calls and plan_view.spent(detail.calls)),
    ]
    return [[name, str(value)] for name, value in facts if value]
