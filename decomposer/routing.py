"""Turns a model's draft into a plan in which every task has a real assignee."""

from collections.abc import Sequence

from decomposer import graph
from decomposer.coverage import with_quotes
from decomposer.matching import mentions, unknown_mentions
from decomposer.plan import Plan, PlanTask
from decomposer.schema import Draft, DraftTask, profile_name
from profiles.profile import Profile
from specifier.card import Card, Requirement
from specifier.requirements import listed, uncovered
from specifier.spec import Spec, acceptance_section

NAMED = "named on the card"


def routable(roster: Sequence[Profile]) -> list[str]:
    return [profile.name for profile in roster if profile.routable]


def route(draft: Draft, card: Card, roster: Sequence[Profile], *, owner: str | None, fallback: str) -> Plan:
    """Turn a draft into a plan, with notes on ignored mentions and uncovered requirements.

    `owner` is the card's own assignee. If the card is not split, the owner keeps it, unless a person gave feedback.
    """
    mentioned = mentions(card, routable(roster))
    plan = assigned(draft, routable(roster), fallback, requirements=card.requirements)
    tasks, notes = plan.tasks, [*_unusable_mentions(card, roster), *plan.notes]
    chosen = owner or _sole(draft.given_work(mentioned))
    if len(tasks) == 1 and chosen not in (None, tasks[0].assignee) and not card.feedback:
        notes = [
            *_unusable_mentions(card, roster),
            f"It goes to {chosen}, as the card says, not to {tasks[0].assignee}.",
        ]
        tasks = (tasks[0].model_copy(update={"assignee": chosen, "reason": NAMED}),)
    tasks = with_reasons(tasks, mentioned, roster)
    return plan.model_copy(update={"tasks": tasks, "notes": (*notes, *shortfalls(card, tasks, roster))})


def shortfalls(card: Card, tasks: Sequence[PlanTask], roster: Sequence[Profile]) -> list[str]:
    """Notes on what the card names and these tasks leave out."""
    return [*idle_mentions(card, roster, tasks), *_gaps(card, tasks)]


def idle_mentions(card: Card, roster: Sequence[Profile], tasks: Sequence[PlanTask]) -> list[str]:
    """A note for each profile that the card names, and that has no task. To judge an epic is not to do its work."""
    epics = graph.children(tasks)
    busy = {task.assignee for task in tasks if task.key not in epics}
    idle = [name for name in mentions(card, routable(roster)) if tasks and name not in busy]
    return [f"@{name} is named on the card, but has no task." for name in idle]


def assigned(
    draft: Draft,
    names: Sequence[str],
    fallback: str | None,
    earlier_keys: Sequence[str] = (),
    requirements: Sequence[Requirement] = (),
) -> Plan:
    """The draft as a plan, with the letter case of names and keys corrected.

    A task whose assignee is not among `names` goes to `fallback`.
    """
    keys = {key.casefold(): key for key in [*(task.key for task in draft.tasks), *earlier_keys]}
    keys |= {task.key.casefold(): task.key for task in draft.kept}
    by_id = {one.id.casefold(): one for one in requirements}
    fallback_reason = "takes what has no known assignee" if fallback else ""
    tasks, notes = [], []
    for task in draft.tasks:
        is_known = profile_name(task.assignee) in names
        if not is_known and fallback:
            problem = f"'{task.assignee}' is not a routable profile" if task.assignee else "no assignee was given"
            notes.append(f"'{task.title}' goes to {fallback}, because {problem}.")
        tasks.append(
            PlanTask(
                key=keys[task.key.casefold()],
                title=task.title,
                body=with_quotes(_body(task), [by_id[one] for one in dict.fromkeys(map(str.casefold, task.covers))]),
                assignee=profile_name(task.assignee) if is_known else fallback,
                needs=tuple(dict.fromkeys(keys[need.casefold()] for need in task.needs)),
                paths=tuple(task.paths),
                new_paths=tuple(task.new_paths),
                reason=task.reason if is_known else fallback_reason,
                risk=task.risk or "",
                epic=task.epic,
                part_of=task.part_of and keys[task.part_of.casefold()],
            )
        )
    for kept in draft.kept:
        links = {"needs": tuple(keys[need.casefold()] for need in kept.needs)}
        tasks.append(kept.model_copy(update=links | {"part_of": kept.part_of and keys[kept.part_of.casefold()]}))
    return Plan(
        rationale=draft.rationale,
        tasks=tuple(graph.in_tree_order(tasks)),
        set_aside=tuple(by_id[one.casefold()].quote for one in draft.set_aside),
        questions=tuple(draft.questions),
        notes=tuple(notes),
        is_risk_assessed=all(task.risk is not None for task in draft.tasks),
    )


def route_spec(spec: Spec, card: Card, roster: Sequence[Profile], *, owner: str | None) -> Plan:
    """A spec as a plan of one task. An unassigned card gets an assignee only if it mentions exactly one profile."""
    assignee = owner or _sole(mentions(card, routable(roster)))
    task = PlanTask(key="card", title=spec.title, body=spec.markdown(), assignee=assignee, risk=spec.risk or "")
    notes = (*_unusable_mentions(card, roster), *_gaps(card, [task]))
    return Plan(tasks=(task,), notes=notes, is_risk_assessed=spec.risk is not None)


def _sole(mentioned: Sequence[str]) -> str | None:
    return mentioned[0] if len(mentioned) == 1 else None


def _unusable_mentions(card: Card, roster: Sequence[Profile]) -> list[str]:
    barred = [profile.name for profile in roster if not profile.routable]
    notes = [f"@{name} was passed over, because it is not routable." for name in mentions(card, barred)]
    for name, closest in unknown_mentions(card, [profile.name for profile in roster]).items():
        hint = f" Did you mean @{closest}?" if closest else ""
        notes.append(f"@{name} was passed over, because there is no such profile.{hint}")
    return notes


def _gaps(card: Card, tasks: Sequence[PlanTask]) -> list[str]:
    # A document's gaps are known only once its epics are planned. coverage.py finds them.
    if card.requirements or not tasks:
        return []
    missed = uncovered(listed(card), [f"{task.title}\n{task.body}" for task in tasks])
    return [f"No task seems to cover: {requirement}" for requirement in missed]


def with_reasons(
    tasks: Sequence[PlanTask], mentioned: Sequence[str], roster: Sequence[Profile]
) -> tuple[PlanTask, ...]:
    return tuple(_with_reason(task, mentioned, roster) for task in tasks)


def _with_reason(task: PlanTask, mentioned: Sequence[str], roster: Sequence[Profile]) -> PlanTask:
    """If the model gave no reason for its choice of assignee, supply one from the card or the roster."""
    if task.reason:
        return task
    description = next((profile.description for profile in roster if profile.name == task.assignee), "")
    chosen = (
        f"the model's choice for: {' '.join(description.split())}" if description else "the model's choice, by name"
    )
    return task.model_copy(update={"reason": NAMED if task.assignee in mentioned else chosen})


def _body(task: DraftTask) -> str:
    return f"{task.body}\n\n{acceptance_section(task.acceptance)}" if task.acceptance else task.body
