"""The description of a pull request: the request, the plan, the checks and the cost."""

import re
from collections.abc import Callable

from orchestrator.board import checks, details, reviews
from orchestrator.board.spending import AgentSpending, usage_of_plan
from orchestrator.domain.task import Task
from orchestrator.llm.ledger import spending
from orchestrator.store.store import Store
from orchestrator.workspaces.pull_request import BODY_CHARACTERS

_SUMMARY_CHARACTERS = 4000


def description(store: Store, task: Task, mask: Callable[[str], str]) -> str:
    """Markdown. What people and models wrote is in code blocks, so that it mentions nobody and closes no issue."""
    parts = store.parts.descendants(task.id)
    family, originals = [*parts, task], details.originals(store, task)
    request = str(originals[0]) if originals else "\n\n".join(filter(None, [task.title, task.body]))
    ran = [f"{one.title}: {result}" for one in family for result in checks.results_of(store, one)]
    ran += [f"{one.title}: a person skipped its check" for one in family if checks.was_skipped(store, one)]
    rest = {
        "Result": (store.runs.latest_summary(task.id) or task.result or "", _SUMMARY_CHARACTERS),
        "Plan": ("\n".join(_step(store, one) for one in parts if one.finished), BODY_CHARACTERS // 4),
        "Checks": ("\n".join(ran) or "No check was run.", BODY_CHARACTERS // 4),
    }
    ending = [f"## {name}\n\n{_block(mask(text), most)}" for name, (text, most) in rest.items() if text]
    ending += [f"## Cost\n\n{_cost(store, family)}", f"Triago task `{task.id}`"]
    return "\n\n".join([f"## Request\n\n{_block(mask(request), BODY_CHARACTERS // 4)}", *ending]) + "\n"


def _step(store: Store, task: Task) -> str:
    verdict = reviews.last_verdict(store, task)
    return f"- {task.title} ({task.assignee or 'by hand'}{f', verdict: {verdict}' if verdict else ''})"


def _cost(store: Store, family: list[Task]) -> str:
    spent = spending([call for task in family for call in store.calls.of(task.id)])
    amount = "unknown" if spent.cost_usd is None else f"${spent.cost_usd:,.4f}"
    unpriced = f", and {spent.unpriced_calls} with no known price" if spent.cost_usd and spent.unpriced_calls else ""
    agents = AgentSpending.of(usage_of_plan(store, family[-1].id))
    return f"Agents: {agents}.\n\nPlanning and judging: {amount}{unpriced}. Model calls: {spent.calls}."


def _block(text: str, most: int) -> str:
    if len(text) > most:
        text = f"{text[:most]}\n[{len(text) - most:,} more characters are on the card]"
    # Longer runs are broken up, so that a short fence is enough whatever the text.
    return "``````text\n" + re.sub("`{5}(?=`)", "````` ", text.strip()) + "\n``````"
