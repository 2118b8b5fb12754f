"""The figures of an evaluation: how close the plans came to the gold plans, and how well the shortlist did."""

from collections.abc import Mapping, Sequence
from statistics import fmean, median
from typing import TYPE_CHECKING, Any

from decomposer.matching import shortlist
from decomposer.scoring import Score, score, summary
from orchestrator.evaluation.cases import Case
from profiles.profile import Profile
from prompts.model import Similarity

if TYPE_CHECKING:
    from orchestrator.evaluation.runner import Result


def report(cases: Sequence[Case], results: Mapping[str, "Result"]) -> dict[str, Any]:
    """The figures of one run. Under `results`, each case's plan is shown beside its gold plan, worst first."""
    scores = {case.id: score(results[case.id].plan.tasks, case.gold) for case in cases}
    spent = [result.spending for result in results.values()]
    seconds = [result.seconds for result in results.values()]
    costs = [one.cost_usd for one in spent if one.cost_usd is not None]
    shares = {name: value and round(value, 4) for name, value in summary(list(scores.values())).items()}
    return {
        "cases": len(cases),
        **shares,
        "repairs": sum(result.repairs for result in results.values()),
        "calls": sum(one.calls for one in spent),
        "input_tokens": sum(one.input_tokens for one in spent),
        "output_tokens": sum(one.output_tokens for one in spent),
        "cost_usd": round(sum(costs), 8) if costs else None,
        "unpriced_calls": sum(one.unpriced_calls for one in spent),
        "seconds_per_card": round(fmean(seconds), 2),
        "median_seconds": round(median(seconds), 2),
        "results": [
            _row(case, results[case.id], scores[case.id])
            for case in sorted(cases, key=lambda case: scores[case.id].overall)
        ],
    }


def _row(case: Case, result: "Result", scored: Score) -> dict[str, Any]:
    return {
        "id": case.id,
        "title": case.card.title,
        "score": round(scored.overall, 4),
        "failure": result.failure or None,
        "seconds": round(result.seconds, 2),
        "tasks": [task.model_dump() for task in result.plan.tasks],
        "notes": result.plan.notes,
        "gold": [task.model_dump() for task in case.gold],
    }


def shortlist_report(cases: Sequence[Case], others: Sequence[Profile], similarity: Similarity | None) -> dict[str, Any]:
    """How often the shortlist keeps the profiles that a case needs. No model is asked.

    The profiles in `others` are added to each case's roster, to make it large enough to need a shortlist.
    """
    sizes, offered, found = [], [], []
    for case in cases:
        # Sorted by name, like a real roster.
        by_name = {profile.name: profile for profile in [*others, *case.roster] if profile.routable}
        roster = [by_name[name] for name in sorted(by_name)]
        names = {profile.name for profile in shortlist(lambda: similarity, case.card, roster)}
        sizes.append(len(roster))
        offered.append(len(names))
        found.append([name in names for name in {task.assignee for task in case.gold}])
    return {
        "matching": "words and meaning" if similarity else "words",
        "cases": len(cases),
        "profiles": round(fmean(sizes)),
        "offered": round(fmean(offered)),
        "assignees_kept": round(fmean(kept for case in found for kept in case), 4),
        "cases_with_all_kept": round(fmean(map(all, found)), 4),
    }
