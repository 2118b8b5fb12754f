"""What Triago's calls to models and its agents' runs have cost, in all and by card, model and day."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import Any

from orchestrator.board.board import Board
from orchestrator.board.spending import AgentSpending
from orchestrator.domain.run import RunUsage
from orchestrator.llm.ledger import Tally
from orchestrator.llm.prices import price
from orchestrator.store.plans import Charge

# Every time zone's midnight falls on a quarter hour.
_QUARTER_HOUR = 900


def cost_report(boards: Sequence[Board], since: int) -> dict[str, Any]:
    own: list[Charge] = []
    restored: list[list[tuple[Charge, str | None]]] = []
    titles: dict[str | None, str] = {}
    for board in boards:
        with board.read() as store:
            own += store.calls.charges(since)
            restored.append(store.calls.restored_charges(since))
            titles.update(store.calls.titles(since))
    charges = sorted([*own, *_without_copies(own, restored)], key=lambda one: one[0]) if any(restored) else own

    @cache
    def day_of(quarter: int) -> str:
        return time.strftime("%Y-%m-%d", time.localtime(quarter * _QUARTER_HOUR))

    cards: defaultdict[str | None, Tally] = defaultdict(Tally)
    model_days: defaultdict[tuple[str, str], Tally] = defaultdict(Tally)
    for at, task_id, model, _, _, outcome, prompt, cached, output, billed in charges:
        amount = price(model, outcome, at, prompt, cached, output, billed)
        cards[task_id].add(amount, prompt, output)
        model_days[model, day_of(at // _QUARTER_HOUR)].add(amount, prompt, output)
    total = Tally()
    models: defaultdict[str, Tally] = defaultdict(Tally)
    days: defaultdict[str, Tally] = defaultdict(Tally)
    for (model, day), part in model_days.items():
        for tally in (total, models[model], days[day]):
            tally.include(part)
    agents = _agents_report(boards, since)
    return total.json() | {
        "agents": agents,
        # All that is known to have been billed.
        "total_usd": round(total.known_usd + (agents["billed_usd"] or 0), 8),
        "by_card": [{"task_id": one, **tally.json(), "title": titles.get(one)} for one, tally in cards.items()],
        "by_model": [{"model": model, **tally.json()} for model, tally in models.items()],
        "by_day": [{"day": day, **days[day].json()} for day in sorted(days)],
    }


def _agents_report(boards: Sequence[Board], since: int) -> dict[str, Any]:
    """A plan's figure includes its subtasks'. A run that a restore copied is counted once."""
    runs: list[RunUsage] = []
    restored: list[list[RunUsage]] = []
    roots: dict[str, str] = {}
    titles: dict[str, str] = {}
    for board in boards:
        with board.read() as store:
            own = store.usage.since(since)
            runs += [run for run in own if not run.restored]
            restored.append([run for run in own if run.restored])
            roots |= {run.task_id: run.root_id for run in own if run.root_id} | (store.parts.all_roots() if own else {})
            ids = {one for run in own for one in (run.task_id, _top(roots, run.task_id))}
            titles |= store.tasks.titles_of(ids)
    counted = Counter(map(_likeness, runs))
    for copies in restored:
        here: Counter[tuple[object, ...]] = Counter()
        for run in copies:
            here[key := _likeness(run)] += 1
            if here[key] > counted[key]:
                counted[key] += 1
                runs.append(run)

    def grouped(name: str, key_of: Callable[[RunUsage], str | None]) -> list[dict[str, Any]]:
        groups = defaultdict(list)
        for run in runs:
            groups[key_of(run)].append(run)
        rows = [{name: key, **vars(AgentSpending.of(group))} for key, group in groups.items() if key]
        return [row | {"title": titles.get(row[name])} for row in rows] if name == "task_id" else rows

    plans = set(roots.values())
    return vars(AgentSpending.of(runs)) | {
        "by_card": grouped("task_id", lambda run: run.task_id),
        "by_plan": grouped("task_id", lambda run: top if (top := _top(roots, run.task_id)) in plans else None),
        "by_model": grouped("model", lambda run: ":".join(filter(None, [run.lane, run.model]))),
        "by_day": grouped("day", lambda run: time.strftime("%Y-%m-%d", time.localtime(run.created_at))),
    }


def _top(roots: dict[str, str], task_id: str) -> str:
    seen = {task_id}
    while (root_id := roots.get(task_id)) and root_id not in seen:
        seen.add(task_id := root_id)
    return task_id


def _likeness(run: RunUsage) -> tuple[object, ...]:
    """What a copy has in common with its run. A restore may give the task and the run new ids."""
    return run.created_at, run.profile, run.conversation, run.input_tokens, run.output_tokens, run.usd


def _without_copies(own: list[Charge], restored: Iterable[list[tuple[Charge, str | None]]]) -> Iterator[Charge]:
    """The restored calls that are counted nowhere else: neither where they were made, nor on an earlier board.

    A call is recognised by what is recorded as it begins, because an export may catch it before its reply. Several
    calls may be alike in that, so they are counted.
    """
    counted = Counter(charge[:5] for charge in own)
    for board in restored:
        here: Counter[tuple[Any, ...]] = Counter()
        for charge, exported_task_id in board:
            key = (charge[0], exported_task_id, *charge[2:5])
            here[key] = number = here.get(key, 0) + 1
            if number > counted.get(key, 0):
                counted[key] = number
                yield charge
