"""The guided strategy: small questions, whose answers are put together in code."""

from collections.abc import Sequence
from dataclasses import replace

from decomposer.bodies import bodies
from decomposer.jobs import fill_gaps, gaps_in, list_jobs
from decomposer.placing import Step, by_asking, by_meaning
from decomposer.schema import Draft, DraftTask
from decomposer.shortlist import shortlist, shortlist_notes
from profiles.profile import Profile
from prompts.model import Model
from specifier.card import MAX_TITLE_CHARACTERS, Card
from specifier.requirements import listed
from specifier.words import share_in, terms


def draft_guided(model: Model, card: Card, roster: Sequence[Profile], max_tasks: int) -> tuple[Draft, list[str]]:
    """The draft, and notes for the plan."""
    jobs, notes = list_jobs(model, card, max_tasks)
    jobs = fill_gaps(model, card, jobs, max_tasks)
    if model.small and (likeness := model.likeness()):
        steps = by_meaning(model, card, jobs, [profile for profile in roster if profile.routable], likeness)
    else:
        team = shortlist(model.likeness, card, roster)
        steps, notes = by_asking(model, card, jobs, team), [*notes, *shortlist_notes(team, roster)]
    steps = _merged(steps, are_details=_says_the_same(jobs[0], Card(card.title)) and not listed(Card(card.title)))
    if len(steps) == 1:
        title = jobs[0] if len(jobs) == 1 and _says_the_same(jobs[0], card) else card.title
        steps, texts = [replace(steps[0], title=title)], [card.text]
    else:
        texts = bodies(card, [step.title for step in steps])
        notes += [f"No task of its own covers this, so the bodies only quote it: {gap}" for gap in gaps_in(card, jobs)]
    tasks = [
        DraftTask(
            key=f"t{index + 1}",
            title=step.title,
            body=body,
            assignee=step.assignee,
            needs=[f"t{need + 1}" for need in step.needs],
            reason=step.reason,
            risk=step.risk,
        )
        for index, (step, body) in enumerate(zip(steps, texts, strict=True))
    ]
    return Draft(tasks=tasks), notes


def _merged(steps: Sequence[Step], *, are_details: bool) -> list[Step]:
    """Steps in a row for one agent are one task, unless they can run side by side.

    If the first step is the card's whole title, the others are its details.
    """
    tasks: list[Step] = []
    task_of: list[int] = []
    for step in steps:
        needs = [task_of[need] for need in step.needs]
        title = f"{tasks[-1].title.rstrip('.')}; {step.title}" if tasks else ""
        follows = len(tasks) - 1 in needs or (are_details and len(tasks) == 1)
        if follows and tasks[-1].assignee == step.assignee and len(title) <= MAX_TITLE_CHARACTERS:
            last = tasks.pop()
            step, needs = replace(last, title=title, risk=last.risk or step.risk), [*last.needs, *needs]
        task_of.append(len(tasks))
        tasks.append(replace(step, needs=tuple(sorted({need for need in needs if need < len(tasks)}))))
    return tasks


def _says_the_same(job: str, card: Card) -> bool:
    return share_in(job, terms(card.text)) >= 0.7 and share_in(card.title, terms(job)) >= 0.7
