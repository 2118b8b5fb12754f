"""A task as `show` prints it."""

import json
from collections import Counter
from collections.abc import Sequence
from textwrap import indent
from typing import TYPE_CHECKING

from orchestrator.board.board import Board
from orchestrator.board.details import Detail
from orchestrator.cli import plan_view
from orchestrator.cli.output import moment, money, named, one_line, spent, table
from orchestrator.cli.plan_view import named_with_status
from orchestrator.domain.investigation import Finding, described, how_to_drop
from orchestrator.domain.run import Run
from orchestrator.domain.task import Author, Comment, Task
from orchestrator.store.store import Store

if TYPE_CHECKING:
    from decomposer.plan import Coverage
    from orchestrator.landing.status import WorktreeStatus

_RECENT_EVENTS = 20
_REASON_LINES = 12
_LONG_LINES, _OPENING_LINES = 150, 15
# Fields of events that `show` prints elsewhere: the root's text, a comment's, and a failed check's output.
_RETOLD = ("part_of_request", "comment", "output", "output_read")


def worktree_if_any(board: Board, store: Store, task: Task) -> "WorktreeStatus | None":
    """The status of the task's worktree. The git modules are imported only if it has one, to keep `show` quick."""
    if task.workspace_kind != "worktree":
        return None
    from orchestrator.landing.status import worktree_status

    return worktree_status(board, store, task)


def task_text(
    detail: Detail,
    why_not_running: str | None,
    worktree: "WorktreeStatus | None",
    coverage: "Sequence[Coverage]",
    *,
    is_whole: bool = True,
) -> str:
    """Unless `is_whole`, a long text gives only its opening, and a long proposal only its outline."""
    task = detail.task
    done = sum(step.task.finished for step in detail.tree)
    recent = detail.events[-_RECENT_EVENTS:]
    of_all = f" (the last {len(recent)} of {len(detail.events)})" if len(recent) < len(detail.events) else ""
    sections = {
        "Body": task.body,
        "Attachments": "\n".join(map(str, detail.attachments)),
        "Original words": "\n\n".join(map(str, detail.originals)),
        f"Subtasks ({done} of {len(detail.tree)} done)": detail.steps and plan_view.graph(detail, with_bodies=False),
        "Requirements, as of now": _coverage_text(coverage),
        "Investigation": _investigation_text(detail),
        "Proposal": detail.proposal and plan_view.proposal(detail.proposal, notes_first=True),
        "Likely cost": str(detail.similar_plans or ""),
        "Result": "\n".join(dict.fromkeys(filter(None, [task.result, detail.latest_summary]))),
        "Comments": "\n".join(_comment_text(detail, comment) for comment in detail.comments),
        "Runs": detail.runs and runs_table(detail.runs),
        "What its agents used": _usage_table(detail),
        f"Events{of_all}": table([[moment(e.created_at), e.kind, payload_text(e.payload)] for e in recent]),
    }
    for name in () if is_whole else ("Body", "Original words", "Proposal"):
        if len(lines := (sections[name] or "").splitlines()) > _LONG_LINES:
            short = "\n".join(lines[:_OPENING_LINES])
            if name == "Proposal" and detail.proposal:
                short = plan_view.proposal(detail.proposal, with_bodies=False, notes_first=True)
            sections[name] = f"{short}\n\nFor all {len(lines):,} lines: triago show {task.id} --full"
    head = f"{task.id}  {one_line(task.title)}\n{indent(table(_facts(detail, why_not_running, worktree)), '  ')}"
    return "\n\n".join([head, *(f"{name}\n{indent(text.rstrip(), '  ')}" for name, text in sections.items() if text)])


def _investigation_text(detail: Detail) -> str:
    if not (found := detail.investigation):
        return ""
    lines = [described(found)]
    if detail.investigation_is_outdated:
        lines.append("The card's words have changed since.")
    if found.by_task:
        lines.append(f"To see what its agent, {found.profile}, did: triago log {found.by_task}")
    if not found.outcome:
        lines.append(f"If it was interrupted: triago triage --investigate {found.task_id}")
    if found.outcome == Finding.REPRODUCED and not detail.task.closed:
        lines.append(how_to_drop(found.task_id).advice)
    return "\n".join(lines)


def _comment_text(detail: Detail, comment: Comment) -> str:
    author = comment.author if comment.is_note and not comment.role.is_marked else Author(comment.author, comment.role)
    mark = "  (delivered)" if any(one.comment_id == comment.id for one in detail.deliveries) else ""
    return f"{moment(comment.created_at)}  {author}{mark}\n{indent(comment.body, '  ')}"


def _coverage_text(coverage: "Sequence[Coverage]") -> str:
    """A tally, and then each requirement that no task quotes."""
    labels = {
        "gap": "no task",
        "set_aside": "set aside",
        "alike": "matched by words only",
        "quoted": "quoted in a task",
    }
    counts = Counter[str](one.status for one in coverage)
    tally = ", ".join(f"{label}: {counts[status]}" for status, label in labels.items() if counts[status])
    lines = [
        f"- {label}: {one.text} ({', '.join([one.id, *one.tasks])})"
        for status, label in labels.items()
        for one in coverage
        if one.status == status != "quoted"
    ]
    return "\n".join([f"{len(coverage)} in all; {tally}", *lines]) if coverage else ""


def runs_table(runs: list[Run]) -> str:
    rows = [
        [
            str(number),
            run.outcome or run.status,
            run.profile or "-",
            "" if run.ended_at is None else f"{run.ended_at - run.started_at} s",
            moment(run.started_at),
            " ".join(filter(None, [run.summary, run.error, payload_text(run.metadata)])),
        ]
        for number, run in enumerate(runs, 1)
    ]
    return table([["#", "OUTCOME", "PROFILE", "ELAPSED", "STARTED", "REPORT"], *rows])


def _usage_table(detail: Detail) -> str:
    numbers = {run.id: str(number) for number, run in enumerate(detail.runs, 1)}
    rows = [
        [
            numbers.get(used.run_id, "-"),
            ":".join(filter(None, [used.lane, used.model])),
            *(
                "?" if count is None else f"{count:,}"
                for count in (used.input_tokens, used.cached_tokens, used.output_tokens)
            ),
            money(used.usd) + (" (subscription)" if used.is_subscription else ""),
            used.conversation or "",
        ]
        for used in detail.usage
        if used.conversation or used.usd is not None or used.input_tokens is not None
    ]
    return table([["#", "AGENT", "IN", "CACHED", "OUT", "COST", "CONVERSATION"], *rows]) if rows else ""


def payload_text(payload: object) -> str:
    if not isinstance(payload, dict):
        return "" if payload is None else str(payload)
    given = {name: value for name, value in payload.items() if value not in (None, [], "") and name not in _RETOLD}
    return " ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in given.items())


def _worktree_facts(task: Task, worktree: "WorktreeStatus") -> list[tuple[str, str | None]]:
    base = " at ".join(filter(None, [worktree.base_branch, (worktree.base_commit or "")[:12]]))
    landing = worktree.landing
    has_work = task.finished and worktree.commit not in (None, worktree.base_commit)
    return [
        ("repository", worktree.repository),
        ("base", base),
        ("commit", (worktree.commit or "")[:12]),
        ("merged", f"into {worktree.merged_into}" if worktree.merged_into else "not yet" if has_work else None),
        ("landing", one_line(f"{landing.reason.rstrip('.')}. {landing.remedy.advice}") if landing else None),
        ("proof", worktree.proof.line if worktree.proof else None),
        ("pull request", f"{worktree.pull_request} ({worktree.pull['standing']})" if worktree.pull else None),
        *(
            ("behind", f"it lacks later work of {other}: triago edit {task.id} --status ready")
            for other in worktree.behind
        ),
        *_path_facts(worktree),
        ("uncommitted", worktree.uncommitted_line),
        *(("left out", f"{names} ({reason})") for reason, names in worktree.left_out.items()),
        ("folder", worktree.problem or (None if worktree.folder else "not made yet, or freed")),
    ]


def _path_facts(worktree: "WorktreeStatus") -> list[tuple[str, str | None]]:
    if (paths := worktree.paths) is None:
        return []
    rest = paths.unplanned_count - len(paths.unplanned or ())
    is_as_planned = paths.changed and not paths.unplanned and not paths.untouched
    return [
        ("planned paths", ", ".join(paths.planned) + (" (changed as planned)" if is_as_planned else "")),
        ("changed, not planned", ", ".join(paths.unplanned or ()) + (f" and {rest:,} more" if rest else "")),
        ("planned, not changed", ", ".join(paths.untouched or ())),
    ]


def _facts(detail: Detail, why_not_running: str | None, worktree: "WorktreeStatus | None") -> list[list[str]]:
    task = detail.task
    reason = f" ({detail.routing_reason})" if detail.routing_reason else ""
    why, *more = (why_not_running or "").split("\n", _REASON_LINES)
    facts = [
        ("status", task.status),
        ("taken over" if task.closed else "not running", why),
        # A command's output comes between a reason and its remedies.
        *(("", line) for line in more),
        ("phase", detail.phase),
        ("worker", task.worker_pid and f"pid {task.worker_pid}"),
        ("assignee", (task.assignee or "unassigned") + reason),
        ("part of", detail.root and named(detail.root)),
        *(("waits for", named_with_status(other)) for other in detail.external_prerequisites),
        *(("needed by", named_with_status(other)) for other in detail.dependants if other != detail.root),
        ("priority", task.priority),
        ("tenant", task.tenant),
        ("tags", ", ".join(detail.tags)),
        ("skills", ", ".join(task.skills)),
        ("model", task.model_override),
        *((name.removesuffix("_override").replace("_", " "), value) for name, value in detail.hermes_settings.items()),
        ("workspace", task.workspace_label),
        ("branch", task.branch_name),
        *(_worktree_facts(task, worktree) if worktree else ()),
        ("check", detail.check),
        ("project's check", detail.projects_check),
        ("max runtime", task.max_runtime_seconds and f"{task.max_runtime_seconds} s"),
        ("max retries", task.max_retries),
        ("created", f"{moment(task.created_at)} by {task.created_by or 'unknown'}"),
        ("written by", detail.authors.label(task.created_by)),
        ("completed", task.completed_at and moment(task.completed_at)),
        ("spent", detail.calls and spent(detail.calls)),
        ("agents, whole plan" if detail.steps else "agents", detail.agent_spending.runs and str(detail.agent_spending)),
        ("budget", detail.budget_usd is not None and f"${detail.budget_usd:,.2f}"),
    ]
    return [[name, str(value)] for name, value in facts if value]
