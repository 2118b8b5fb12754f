"""What a run's worker has used: the files that carry that from its output to the board, and what it may still spend.

The launcher writes the start file. The log writer reads the output as it comes, and keeps the reading file up to date.
The supervisor copies that to the board.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path
from typing import Any

from orchestrator import agents
from orchestrator.agents.programs import start_of_run
from orchestrator.agents.reading import Billing, Reading
from orchestrator.board import bounds
from orchestrator.board.board import Board
from orchestrator.domain.run import RunUsage, Worker
from orchestrator.domain.task import Task
from orchestrator.store.log_file import READING_FILE, START_FILE
from orchestrator.store.store import Store

_RECENT_RUNS = 200


def write_start(
    folder: Path, lane: str, environ: Mapping[str, str], workspace: Path, resume: str | None, limit_usd: float | None
) -> None:
    (folder / START_FILE).touch(mode=0o600)
    start = start_of_run(lane, environ, workspace, resume) | {"limit_usd": limit_usd}
    (folder / START_FILE).write_text(json.dumps([lane, start]))


def reading_of(board: Board, worker: Worker) -> Reading | None:
    """None if the run's worker was never started, or is another program's."""
    folder = board.run_folder(worker.task_id, worker.run_id)
    with suppress(OSError, ValueError):
        return Reading.from_json(json.loads((folder / READING_FILE).read_bytes()))
    return Reading() if (folder / START_FILE).exists() else None


def seconds_retrying(board: Board, worker: Worker, now: float) -> float:
    """For how long the run's output has said nothing new, if its program would not give up by itself."""
    if (program := agents.in_lane(worker.lane)) and program.never_gives_up:
        with suppress(OSError):
            return now - (board.run_folder(worker.task_id, worker.run_id) / READING_FILE).stat().st_mtime
    return 0


def start_of(board: Board, worker: Worker) -> dict[str, Any]:
    """How the run was started, such as its `resume` and `limit_usd`."""
    with suppress(OSError, ValueError):
        _, start = json.loads((board.run_folder(worker.task_id, worker.run_id) / START_FILE).read_text())
        return dict(start)
    return {}


def usage_from(reading: Reading, worker: Worker, now: int) -> RunUsage:
    known = RunUsage(
        worker.run_id, worker.task_id, worker.profile, worker.lane, now, reading.model, reading.conversation
    )
    usage = replace(known, **asdict(reading.usage), billing=reading.billing and reading.billing.value)
    is_unpriced = usage.usd is None and reading.billing == Billing.BILLED
    return replace(usage, usd=_estimate(usage)) if is_unpriced else usage


def conversation_to_resume(store: Store, task: Task, lane: str) -> str | None:
    """The conversation of the task's last run, if the same agent had it."""
    if not (runs := store.usage.of(task.id)):
        return None
    earlier, last = runs[-2:-1], runs[-1]
    if last.restored or (last.profile, last.lane) != (task.assignee, lane):
        return None
    # A conversation can itself be what fails, as when it has outgrown the model's context.
    run, was_second_try = store.runs.find(last.run_id), earlier and earlier[0].conversation == last.conversation
    return None if was_second_try and run and run.consequences.is_breakdown else last.conversation


def is_on_subscription(store: Store, profile: str, lane: str) -> bool:
    """Going by the profile's last run on this board that said anything of money."""
    return next((run.is_subscription for run in _recent(store, profile, lane) if run.billing or run.usd), False)


def may_be_billed(store: Store, profile: str, lane: str) -> bool:
    """A limit on money need not stop a subscription, nor a worker that has run and never named a price."""
    if lane not in agents.PROGRAMS or is_on_subscription(store, profile, lane):
        return False
    runs = _recent(store, profile, lane)
    # If the program keeps to the limit that it is given, one request can show whether it has a subscription.
    return any(run.usd for run in runs) if runs or agents.named(lane).budget_flag else True


def share(store: Store, task: Task, left_today: float, max_spawn: int) -> float:
    """A run's part of its allowance. Each run that works beside it is given a limit too, from the same money."""
    budget = bounds.tightest_budget(store, task)
    ready = (
        one for assignee in store.queue.ready_assignees() for one in islice(store.queue.ready(assignee), max_spawn)
    )
    working = {one.id for one in [task, *store.queue.running(), *ready]}

    def split(usd: float, among: set[str]) -> float:
        return usd / max(1, min(len(among), max_spawn))

    limits = [split(left_today, working)]
    limits += [split(budget.left, working & bounds.family_of(store, budget.task_id))] if budget else []
    return max(0, min(limits))


def allowance(store: Store, task: Task, left_today: float) -> float:
    """What the task's next run may be billed."""
    budget = bounds.tightest_budget(store, task)
    return max(0, min(left_today, budget.left) if budget else left_today)


def _recent(store: Store, profile: str, lane: str) -> list[RunUsage]:
    return [run for run in store.usage.newest(_RECENT_RUNS) if (run.profile, run.lane) == (profile, lane)]


def _estimate(usage: RunUsage) -> float | None:
    """Some programs report no money, and some only at their end."""
    if not (usage.model and usage.input_tokens is not None):
        return None
    from orchestrator.llm.ledger import FLAT_RATE_TOKENS, price

    prompt = usage.input_tokens + (usage.cached_tokens or 0)
    # The tokens are the sum of many requests, which must not be priced as one very long prompt.
    calls = prompt // FLAT_RATE_TOKENS + 1
    return price(
        f"custom:{usage.model}", "ok", usage.created_at, prompt, usage.cached_tokens, usage.output_tokens, None, calls
    )
