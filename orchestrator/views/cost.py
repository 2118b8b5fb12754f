"""What the calls to models have cost, in all and by card, model and day."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any

from orchestrator.board.board import Board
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
    return total.json() | {
        "by_card": [{"task_id": one, **tally.json(), "title": titles.get(one)} for one, tally in cards.items()],
        "by_model": [{"model": model, **tally.json()} for model, tally in models.items()],
        "by_day": [{"day": day, **days[day].json()} for day in sorted(days)],
    }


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
