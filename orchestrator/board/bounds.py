"""Limits that make unattended work end: on a task's runs, on the cards that workers add, and on what agents spend.

A request is a card that a person made. A card that a worker adds descends from the request of that worker's task, one
generation further down. Work that passes a limit is held, and a person who releases it starts the count again.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import takewhile
from typing import TYPE_CHECKING

from orchestrator.board import holds
from orchestrator.board.holds import HoldCause, hold
from orchestrator.board.outsiders import reads_outsiders
from orchestrator.domain.problem import Conflict
from orchestrator.domain.records import frozen
from orchestrator.domain.run import RunOutcome, RunUsage
from orchestrator.domain.task import Author, Role, Task
from orchestrator.store.store import Store
from orchestrator.store.tasks import Descent

if TYPE_CHECKING:
    from orchestrator.config import KanbanSettings

LIMIT_REACHED = "limit_reached"
# Cards past the limit are kept, on hold. At this multiple of the limit they are refused, or a worker in a loop would
# fill the disk.
_REFUSED_AT = 10


@frozen
class Lineage:
    request_id: str
    generation: int


def limit_passed(store: Store, task: Task, settings: Callable[[], "KanbanSettings"]) -> str | None:
    """Why `hold_if_past_a_limit` would hold a task. It writes nothing, and loads the settings only if it must."""
    if creator_id := _unrecorded_creator(store, task):
        return _past_descent_limit(_descent_from(store, task, creator_id), settings())
    return _past_run_limit(store, task, settings()) if task.started_at else None


def hold_if_past_a_limit(store: Store, task: Task, settings: "KanbanSettings") -> bool:
    """Hold a task that automation is about to start or plan, if it has passed a limit. Returns whether it did."""
    if not (_unrecorded_creator(store, task) or _past_run_limit(store, task, settings)):
        return False
    with store.transaction():
        # Another dispatcher may have come first.
        creator_id = _unrecorded_creator(store, task)
        reason = _descend(store, task, creator_id, settings) if creator_id else _past_run_limit(store, task, settings)
        if reason:
            hold_at_limit(store, task, reason)
    return bool(reason)


def record_descent(store: Store, task: Task, creator_id: str, settings: "KanbanSettings") -> str | None:
    """Count a card that a worker has just added, in the same transaction. Returns why it is held, if it is."""
    request_id = lineage(store, creator_id).request_id
    if (count := store.descents.count(request_id)) >= _REFUSED_AT * max(1, settings.max_descendants):
        raise Conflict(
            f"Workers have added {count} cards for {request_id}, and kanban.max_descendants is "
            f"{settings.max_descendants}. Add no more. Say in your report what is left to do."
        )
    if reason := _descend(store, task, creator_id, settings):
        hold_at_limit(store, task, reason)
    return reason


def lineage(store: Store, task_id: str) -> Lineage:
    """A planned subtask has the lineage of its root. A card that a person released from a limit is a new request."""
    seen = set()
    while task_id not in seen:
        seen.add(task_id)
        if descent := store.descents.of(task_id):
            if store.cards.of(task_id).forgiven_runs is not None:
                break
            return Lineage(descent.request_id, descent.generation)
        if root := store.parts.root(task_id):
            task_id = root.id
    return Lineage(task_id, 0)


def added_below(store: Store, task_id: str) -> list[Task]:
    """The open cards that the workers of this task or its subtasks added, and those that descend from them.

    Subtasks are left out, because whatever holds their root holds them.
    """
    return [task for task in map(store.tasks.find, _family(store, task_id)[1]) if task and not task.closed]


def family_of(store: Store, task_id: str) -> set[str]:
    """The ids of a task, its subtasks, the cards that their workers added, and so on."""
    return _family(store, task_id)[0]


def ancestry_of(store: Store, task_id: str) -> list[str]:
    """The ids of the tasks whose family this task is in, itself first."""
    found = [task_id]
    for one in found:
        root, descent = store.parts.root(one), store.descents.of(one)
        above = [root.id if root else "", descent.by_task if descent else ""]
        found += [other for other in dict.fromkeys(above) if other and other not in found]
    return found


def _family(store: Store, task_id: str) -> tuple[set[str], list[str]]:
    """The whole family, and those of its cards that workers added outside a plan."""
    family, added = {task_id, *(task.id for task in store.parts.descendants(task_id))}, []
    for one in store.descents.under(lineage(store, task_id).request_id):
        if one.by_task in family and one.task_id not in family:
            family |= {one.task_id, *(task.id for task in store.parts.descendants(one.task_id))}
            added.append(one.task_id)
    return family, added


def _descent_from(store: Store, task: Task, creator_id: str) -> Descent:
    above = lineage(store, creator_id)
    number = store.descents.count(above.request_id) + 1
    return Descent(task.id, above.request_id, creator_id, above.generation + 1, number)


def _descend(store: Store, task: Task, creator_id: str, settings: "KanbanSettings") -> str | None:
    store.descents.add(new := _descent_from(store, task, creator_id))
    # Hermes's own tool stores no role for the cards that a worker adds.
    if (creator := store.tasks.find(creator_id)) and reads_outsiders(store, creator):
        author = Author(task.created_by or "", Role.DERIVED)
        store.authors.put(task.id, title=author, body=author)
    by = {"by_task": creator_id}
    store.events.add(task.id, "descended", {"request": new.request_id, "generation": new.generation} | by)
    store.events.add(new.request_id, "descendant_added", {"task": task.id, "number": new.number} | by)
    return _past_descent_limit(new, settings)


def _past_descent_limit(descent: Descent, settings: "KanbanSettings") -> str | None:
    request_id, generation, number = descent.request_id, descent.generation, descent.number
    if generation > settings.max_generations:
        limit = f"kanban.max_generations is {settings.max_generations}"
        return f"it is generation {generation} of the cards that workers added for {request_id}, and {limit}"
    if number > settings.max_descendants:
        limit = f"kanban.max_descendants is {settings.max_descendants}"
        return f"it is card {number} that workers added for {request_id}, and {limit}"
    return None


def _unrecorded_creator(store: Store, task: Task) -> str | None:
    """The task whose worker added this card through another program, if the card has not been counted yet.

    Hermes's own tool records only the worker's profile. So the creator is taken to be the task that this profile was
    running at that moment.
    """
    if task.started_at or not task.created_by or store.cards.of(task.id).outside_run or store.descents.of(task.id):
        return None
    created = store.events.creation(task.id)
    return store.runs.task_run_by(task.created_by, task.created_at) if created and not created.is_subtask else None


def _past_run_limit(store: Store, task: Task, settings: "KanbanSettings") -> str | None:
    # A person who allows more failures or more rounds of judging means those runs to happen.
    limit = max(settings.max_runs, task.max_retries or settings.failures_allowed, settings.max_judge_rounds + 1)
    if not task.started_at or len(runs := store.runs.of(task.id)) < limit:
        return None
    # A completion that was taken back, because its check had not run, leaves its run with another outcome.
    newest_first = reversed(runs[store.cards.of(task.id).forgiven_runs :])
    since = takewhile(lambda run: run.outcome != RunOutcome.COMPLETED, newest_first)
    counted = {run.id for run in since if not run.consequences.is_free or store.runs.facts(run.id).limit_is_guessed}
    count = len(counted & store.events.runs_unattended(task.id))
    if count < limit:
        return None
    last = f"The last run ended as {runs[-1].outcome}" + (f": {runs[-1].error}" if runs[-1].error else "")
    return f"it has run {count} times without finishing, and kanban.max_runs allows {limit}. {last.splitlines()[0]}"


def hold_at_limit(store: Store, task: Task, reason: str) -> None:
    hold(store, task.id, "triago", HoldCause.LIMIT, reason)
    store.events.add(task.id, LIMIT_REACHED, {"reason": reason})
    # The people who follow the request must hear of it too.
    store.tasks.copy_subscriptions(lineage(store, task.id).request_id, task.id)


# How many of the newest runs are searched for plans to compare with, and how many plans are taken.
_RECENT_RUNS, _SIMILAR_PLANS = 500, 5


@frozen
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


@frozen
class Budget:
    # The card that has the budget.
    task_id: str
    usd: float
    spent_usd: float

    @property
    def left(self) -> float:
        return round(self.usd - self.spent_usd, 8)


@frozen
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
    runs = {run.run_id: run for one in family_of(store, task_id) for run in store.usage.of_or_under(one)}
    return list(runs.values())


def record(store: Store, usage: RunUsage) -> None:
    root, earlier = store.parts.root(usage.task_id), store.usage.find(usage.run_id)
    store.usage.put(replace(usage, root_id=root.id if root else earlier.root_id if earlier else None))


def tightest_budget(store: Store, task: Task) -> Budget | None:
    """Of the budgets that cover a task, the one with the least left."""
    budgets = [
        Budget(owner, usd, AgentSpending.of(usage_of_plan(store, owner)).billed_usd or 0)
        for owner in (ancestry_of(store, task.id) if store.usage.has_budgets() else ())
        if (usd := store.usage.budget_of(owner)) is not None
    ]
    return min(budgets, key=lambda budget: budget.left, default=None)


def over_budget(budget: Budget) -> str:
    return f"agents have spent the budget of {budget.task_id}, {_dollars(budget.usd)}"


def hold_for_budget(store: Store, task: Task, owner_id: str, reason: str) -> None:
    with store.transaction():
        hold_at_limit(store, task, reason)
        store.holds.put(task.id, HoldCause.LIMIT, budget_of=owner_id)


def set_budget(store: Store, task: Task, usd: float | None, by: str) -> None:
    """Also releases the tasks that the old budget held. Call inside a transaction."""
    store.usage.set_budget(task.id, usd)
    for one in family_of(store, task.id):
        if (hold := store.holds.find(one)) and hold.budget_of:
            holds.release(store, one, by)


def similar_plans(store: Store, size: int) -> Comparison | None:
    """The recent finished plans nearest to this number of tasks, of those whose every run has a known price."""
    paid = dict.fromkeys(run.task_id for run in store.usage.newest(_RECENT_RUNS) if run.usd)
    tops = map(store.tasks.find, dict.fromkeys(map(store.parts.top, paid)))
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
