"""What agents have spent on tasks and plans, and what is left of a card's budget."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from orchestrator.board import bounds, holds
from orchestrator.domain.run import RunUsage
from orchestrator.domain.task import Task
from orchestrator.store.store import Store

# How many of the newest runs are searched for plans to compare with, and how many plans are taken.
_RECENT_RUNS, _SIMILAR_PLANS = 500, 5


@dataclass(frozen=True)
class AgentSpending:
    runs: int
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    # None if no run that may have been billed has a known price. Those runs are counted in `unknown_runs`.
    billed_usd: float | None
    unknown_runs: int
    subscription_runs: int
    # What the use of subscriptions would have cost, as far as that is known.
    subscription_usd: float | None

    @classmethod
    def of(cls, usage: Iterable[RunUsage]) -> "AgentSpending":
        runs = list(usage)
        covered, billed = ([run.usd for run in runs if run.is_subscription is wanted] for wanted in (True, False))
        kinds = ("input_tokens", "cached_tokens", "output_tokens")
        fresh, cached, output = (sum(getattr(run, kind) or 0 for run in runs) for kind in kinds)
        return cls(len(runs), fresh, cached, output, _sum(billed), billed.count(None), len(covered), _sum(covered))

    def __str__(self) -> str:
        parts = (
            [f"{_dollars(self.billed_usd)} billed"] if self.runs > self.subscription_runs + self.unknown_runs else []
        )
        if self.subscription_runs:
            worth = f", worth {_dollars(self.subscription_usd)}" if self.subscription_usd else ""
            parts.append(f"{_runs(self.subscription_runs)} on a subscription{worth}")
        if self.unknown_runs:
            parts.append(f"{_runs(self.unknown_runs)} of unknown cost")
        return "; ".join(parts) or "no run"


@dataclass(frozen=True)
class Budget:
    # The card that has the budget.
    task_id: str
    usd: float
    spent_usd: float

    @property
    def left(self) -> float:
        return round(self.usd - self.spent_usd, 8)


@dataclass(frozen=True)
class Comparison:
    """What finished plans of about one size have cost in agents' work, subscriptions included."""

    plans: int
    fewest_tasks: int
    most_tasks: int
    least_usd: float
    most_usd: float
    includes_subscriptions: bool

    def __str__(self) -> str:
        size = " to ".join(dict.fromkeys(map(str, (self.fewest_tasks, self.most_tasks))))
        cost = " to ".join(dict.fromkeys(map(_dollars, (self.least_usd, self.most_usd))))
        plans = f"{self.plans} finished plan{'s' * (self.plans > 1)} of {size} task{'s' * (self.most_tasks > 1)}"
        covered = ", counting what subscriptions covered" if self.includes_subscriptions else ""
        return f"On this board, {plans} cost {cost} in agents' work{covered}."


def usage_of_plan(store: Store, task_id: str) -> list[RunUsage]:
    """The runs of a task, of its subtasks, and of the cards that their workers added."""
    runs = {run.run_id: run for one in bounds.family_of(store, task_id) for run in store.usage.of_or_under(one)}
    return list(runs.values())


def record(store: Store, usage: RunUsage) -> None:
    root, earlier = store.parts.root(usage.task_id), store.usage.find(usage.run_id)
    store.usage.put(replace(usage, root_id=root.id if root else earlier.root_id if earlier else None))


def tightest_budget(store: Store, task: Task) -> Budget | None:
    """Of the budgets that cover a task, the one with the least left."""
    budgets = [
        Budget(owner, usd, AgentSpending.of(usage_of_plan(store, owner)).billed_usd or 0)
        for owner in (bounds.ancestry_of(store, task.id) if store.usage.has_budgets() else ())
        if (usd := store.usage.budget_of(owner)) is not None
    ]
    return min(budgets, key=lambda budget: budget.left, default=None)


def over_budget(budget: Budget) -> str:
    return f"agents have spent the budget of {budget.task_id}, {_dollars(budget.usd)}"


def hold_for_budget(store: Store, task: Task, owner_id: str, reason: str) -> None:
    with store.transaction():
        bounds.hold_at_limit(store, task, reason)
        store.holds.put(task.id, holds.HoldCause.LIMIT, budget_of=owner_id)


def set_budget(store: Store, task: Task, usd: float | None, by: str) -> None:
    """Also releases the tasks that the old budget held. Call inside a transaction."""
    store.usage.set_budget(task.id, usd)
    for one in bounds.family_of(store, task.id):
        if (hold := store.holds.find(one)) and hold.budget_of:
            holds.release(store, one, by)


def similar_plans(store: Store, size: int) -> Comparison | None:
    """The recent finished plans nearest to this number of tasks, of those whose every run has a known price."""
    tops = dict.fromkeys(
        [store.tasks.find(task_id), *store.parts.ancestors(task_id)][-1]
        for task_id in dict.fromkeys(run.task_id for run in store.usage.newest(_RECENT_RUNS) if run.usd)
    )
    sizes = {top.id: len(store.parts.descendants(top.id)) or 1 for top in tops if top and top.finished}
    found: list[tuple[int, float, bool]] = []
    for top_id in sorted(sizes, key=lambda top_id: abs(sizes[top_id] - size)):
        is_near = size / 2 <= sizes[top_id] <= size * 2
        runs = usage_of_plan(store, top_id) if is_near and len(found) < _SIMILAR_PLANS else []
        if runs and all(run.usd is not None for run in runs):
            found.append((sizes[top_id], sum(run.usd or 0 for run in runs), any(run.is_subscription for run in runs)))
    if not found:
        return None
    counts, costs, covered = zip(*found, strict=True)
    return Comparison(len(found), min(counts), max(counts), min(costs), max(costs), any(covered))


def _sum(amounts: list[float | None]) -> float | None:
    known = [amount for amount in amounts if amount is not None]
    return None if amounts and not known else round(sum(known), 8)


def _dollars(usd: float | None) -> str:
    return f"${usd or 0:,.{4 if usd and usd < 0.1 else 2}f}"


def _runs(count: int) -> str:
    return f"{count:,} run{'s' * (count != 1)}"
