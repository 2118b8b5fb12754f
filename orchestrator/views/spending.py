"""What the models have cost: in total, and by card, model and day."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

from orchestrator.board.board import Board
from orchestrator.config import KanbanSettings
from orchestrator.domain import Call
from orchestrator.home import Home
from orchestrator.llm.ledger import spending
from orchestrator.store.store import Store
from orchestrator.triage import daily_limits


def today_json(home: Home, settings: KanbanSettings) -> dict[str, Any]:
    limits = {"daily_auto_calls": settings.daily_auto_calls, "daily_spend_usd": settings.daily_spend_usd}
    return asdict(daily_limits.today(home, settings, time.time())) | limits


def call_json(store: Store, call: Call) -> dict[str, Any]:
    request, reply = store.calls.transcript(call.id)
    return asdict(call) | {"request": request, "reply": reply}


def cost_report(boards: Sequence[Board], since: int) -> dict[str, Any]:
    calls: list[Call] = []
    titles: dict[str | None, str] = {}
    for board in boards:
        with board.read() as store:
            calls += (own := store.calls.since(since))
            tasks = (store.tasks.find(task_id) for task_id in {call.task_id for call in own} if task_id)
            titles |= {task.id: task.title for task in tasks if task}

    def by(name: str, key: Callable[[Call], str | None]) -> list[dict[str, Any]]:
        groups: defaultdict[str | None, list[Call]] = defaultdict(list)
        for call in calls:
            groups[key(call)].append(call)
        return [{name: value} | asdict(spending(group)) for value, group in groups.items()]

    days = by("day", lambda call: time.strftime("%Y-%m-%d", time.localtime(call.created_at)))
    return asdict(spending(calls)) | {
        "by_card": [row | {"title": titles.get(row["task_id"])} for row in by("task_id", lambda call: call.task_id)],
        "by_model": by("model", lambda call: call.model),
        "by_day": sorted(days, key=lambda row: row["day"]),
    }
