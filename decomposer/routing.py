"""Turns a model's draft into a plan in which every task has a real assignee."""

from collections.abc import Sequence

from decomposer.mentions import mentions
from decomposer.plan import Plan, PlanTask
from decomposer.schema import Draft, DraftTask, profile_name
from profiles.profile import Profile
from specifier.card import Card
from specifier.spec import Spec, acceptance_section


def routable(roster: Sequence[Profile]) -> list[str]:
    return [profile.name for profile in roster if profile.routable]


def route(draft: Draft, card: Card, roster: Sequence[Profile], *, owner: str | None, fallback: str) -> Plan:
    """`owner` is the card's own assignee, who keeps a card that is not split."""
    names = routable(roster)
    mentioned = mentions(card, names)
    chosen_by_author = (owner or _sole(draft.given_work(mentioned))) if len(draft.tasks) == 1 else None
    keys = {task.key.casefold(): task.key for task in draft.tasks}
    notes = _barred_mentions(card, roster)
    tasks = []
    for task in draft.tasks:
        assignee, reason = profile_name(task.assignee), task.reason
        if chosen_by_author:
            if chosen_by_author != assignee:
                notes.append(
                    f"It goes to {chosen_by_author}, as the card says. The model chose {assignee or 'nobody'}."
                )
            assignee, reason = chosen_by_author, "named on the card"
        elif assignee not in names:
            problem = f"'{task.assignee}' is not a routable profile" if assignee else "no assignee was given"
            notes.append(f"'{task.title}' goes to {fallback}, because {problem}.")
            assignee, reason = fallback, "fallback"
        needs = tuple(dict.fromkeys(keys[need.casefold()] for need in task.needs))
        tasks.append(
            PlanTask(key=task.key, title=task.title, body=_body(task), assignee=assignee, needs=needs, reason=reason)
        )
    assigned = {task.assignee for task in tasks}
    notes += [f"@{name} is named on the card, but has no task." for name in mentioned if tasks and name not in assigned]
    return Plan(rationale=draft.rationale, tasks=tuple(tasks), questions=tuple(draft.questions), notes=tuple(notes))


def route_spec(spec: Spec, card: Card, roster: Sequence[Profile]) -> Plan:
    """A spec as a one-task plan. It is assigned only if the card names one profile."""
    assignee = _sole(mentions(card, routable(roster)))
    task = PlanTask(key="card", title=spec.title, body=spec.markdown(), assignee=assignee)
    return Plan(tasks=(task,), notes=tuple(_barred_mentions(card, roster)))


def _sole(mentioned: Sequence[str]) -> str | None:
    return mentioned[0] if len(mentioned) == 1 else None


def _barred_mentions(card: Card, roster: Sequence[Profile]) -> list[str]:
    barred = [profile.name for profile in roster if not profile.routable]
    return [f"@{name} was passed over, because it is not routable." for name in mentions(card, barred)]


def _body(task: DraftTask) -> str:
    return f"{task.body}\n\n{acceptance_section(task.acceptance)}" if task.acceptance else task.body
