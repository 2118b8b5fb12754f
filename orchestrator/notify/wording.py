"""What a subscriber is told about an event."""

import json

from orchestrator.board.board import Board
from orchestrator.board.card import standing
from orchestrator.domain import Event, Status, Task
from orchestrator.home import DEFAULT_BOARD
from orchestrator.notify.safe_text import defused, redacted
from orchestrator.store.store import Store

# Hermes's gateway tells of these too.
RUN_ENDINGS = ("completed", "blocked", "gave_up", "crashed", "timed_out")
# These wait for a person, and only we know them.
PLANNERS_CALLS = ("proposed", "questions_asked", "triage_parked")

_LINE_CHARACTERS = 300
# Discord's limit is 2,000.
_MIDDLE_CHARACTERS = 1200


def message(board: Board, store: Store, task: Task, event: Event) -> str | None:
    """None if the event has been overtaken."""
    command = "/triago" if board.slug == DEFAULT_BOARD else f"/triago --board {board.slug}"
    told = _run_ending(store, task, event, command) or _planners_call(store, task, event, command)
    if told is None:
        return None
    headline, details, next_step = told
    root = store.parts.root(task.id)
    place = f"Part of {root.id}: {root.title}" if root else ""

    def line(text: str) -> str:
        # Before it is cut, or half a key would be left.
        return _cut(" ".join(redacted(board.home, text).split()), _LINE_CHARACTERS)

    middle = _cut("\n".join(filter(None, map(line, [*details, place]))), _MIDDLE_CHARACTERS)
    return defused("\n".join(filter(None, [line(f"{headline}: {task.title}"), middle, next_step])))


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def _run_ending(store: Store, task: Task, event: Event, command: str) -> tuple[str, list[str], str] | None:
    unblock = f'To go on: {command} unblock {task.id} --reason "your answer"' * (task.status == Status.BLOCKED)
    run = store.runs.find(event.run_id)
    # A check or a judge may have taken the completion back.
    if event.kind == "completed" and (run is None or run.outcome == "completed"):
        summary = (run and run.summary) or event.text("summary") or task.result or ""
        by = f" by {task.assignee}" if task.assignee else ""
        return f"✓ {task.id} completed{by}", [summary.strip().partition("\n")[0]], ""
    # Giving up also blocks, and once is enough.
    gave_up = store.events.latest(task.id, "gave_up")
    if event.kind == "blocked" and gave_up and gave_up.id == event.id + 1:
        return None
    return {
        "blocked": (f"⏸ {task.id} is blocked", [event.text("reason")], unblock),
        "gave_up": (f"✖ {task.id} gave up", [event.text("error")], unblock),
        "crashed": (f"✖ {task.id} crashed", [(run and run.error) or ""], ""),
        "timed_out": (f"⏱ {task.id} timed out", [(run and run.error) or ""], ""),
    }.get(event.kind)


def _planners_call(store: Store, task: Task, event: Event, command: str) -> tuple[str, list[str], str] | None:
    if event.kind not in PLANNERS_CALLS or store.events.latest(task.id, *PLANNERS_CALLS) != event:
        return None
    if event.kind == "proposed":
        stored = store.plans.in_state(task.id, "waiting")
        if stored is None:
            return None
        tasks = [f"- {one['title']} ({one['assignee'] or 'unassigned'})" for one in json.loads(stored.content)["tasks"]]
        which = f"{task.id} --revision {stored.revision}"
        steps = f"Read it: {command} history {which}\nRun it: {command} approve {which}"
        return (
            f"? {task.id} has a plan for you to approve",
            [f"It waits because {stored.waits_because}.", *tasks],
            steps,
        )
    setback = standing(store, task) if task.status == Status.TRIAGE else None
    if setback is None or setback.next_at is not None:
        return None
    if event.kind == "triage_parked":
        return f"✖ {task.id} could not be planned", [setback.reason], f"To try again: {command} retry {task.id}"
    questions = [f"- {question}" for question in event.payload["questions"]]
    return f"? {task.id} needs an answer", questions, f'Answer: {command} comment {task.id} "your answer"'
