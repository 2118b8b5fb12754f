"""How often the shortlist keeps the profiles that a case needs. No model is asked."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from decomposer.matching import shortlist
from orchestrator.evaluation.cases import Case
from profiles.profile import Profile
from prompts.model import Similarity


def shortlist_report(cases: Sequence[Case], others: Sequence[Profile], similarity: Similarity | None) -> dict[str, Any]:
    """`others` join each case's own roster."""
    sizes, offered, found = [], [], []
    for case in cases:
        # In a home, too, profiles come in order of name.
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
