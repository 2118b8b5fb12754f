"""The guided strategy: it asks a model several small questions, and builds the plan from the answers.

1. The model lists the jobs that the card asks for.
2. It gives each job an assignee, prerequisites and a risk.
3. Consecutive jobs for the same profile are merged into one task.
4. Each task's body is quoted from the card, so that nothing is lost or invented.

small.py does the first two steps differently for a small model.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any

from pydantic import AfterValidator, Field, create_model

from decomposer.routing import shortlist, shortlist_notes
from decomposer.schema import Draft, DraftTask, profile_name
from profiles.profile import Profile
from prompts.model import Line, Model, Note, Prompt, Reply
from prompts.outsiders import fenced
from prompts.render import examples, render
from specifier.card import MAX_TITLE_CHARACTERS, Card
from specifier.markdown import code_blocks
from specifier.requirements import is_rule, labelled_statements, likeness, listed, repeats, share_in, terms, uncovered
from specifier.spec import Risk, Title, prompt_for

_ABOUT_ONE_TASK = 0.5


@dataclass(frozen=True)
class Step:
    title: str
    assignee: str
    reason: str
    # The indexes of the earlier steps that this one waits for.
    needs: tuple[int, ...] = ()
    risk: str | None = None


def draft_guided(model: Model, card: Card, roster: Sequence[Profile], max_tasks: int) -> tuple[Draft, list[str]]:
    """Returns the draft, and notes to show with the plan."""

    def list_jobs(about: Card, most: int) -> list[str]:
        return distinct(model.ask(jobs_prompt(about, most, small=False), jobs_schema(most)).jobs)

    jobs = fill_gaps(list_jobs, card, list_jobs(card, max_tasks), max_tasks)
    team = shortlist(model.similarity, card, roster)
    draft, notes = assemble(card, [_placed(model, card, jobs, index, team) for index in range(len(jobs))])
    return draft, [*shortlist_notes(team, roster), *notes]


class Jobs(Reply):
    jobs: list[Title]


def jobs_prompt(card: Card, most: int, *, small: bool, language: str = "") -> Prompt:
    def request(shown: Card, language: str) -> str:
        return render("jobs.request.md", card=shown, language=language, small=small)

    def example(case: dict[str, Any]) -> str:
        return request(Card(case["title"], case.get("body", "")), case.get("language", ""))

    system = render("jobs.system.md", small=small, max_tasks=most)
    return prompt_for(card, system, partial(request, language=language), examples("jobs.examples.toml", example))


def jobs_schema(most: int, bounds: Any = None) -> type[Jobs]:
    """`bounds` is added to the list's JSON schema. Hosted servers may refuse limits there."""

    def within_limits(jobs: list[str]) -> list[str]:
        if not 1 <= len(jobs) <= most:
            raise ValueError(f"give between 1 and {most}")
        return jobs

    checked = Annotated[list[Title], AfterValidator(within_limits)]
    return create_model("Jobs", __base__=Jobs, jobs=(checked, Field(json_schema_extra=bounds)))


def distinct(jobs: Sequence[str]) -> list[str]:
    return list({job.casefold(): job for job in jobs}.values())


def fill_gaps(list_jobs: Callable[[Card, int], list[str]], card: Card, jobs: Sequence[str], most: int) -> list[str]:
    """If the card lists something that no job covers, ask once more about just that.

    The model may add nothing, since a listed point can be a condition and not a job.
    """
    gaps = uncovered(listed(card), jobs)
    # A single job gets the whole card as its body, so it misses nothing. The exception is a title that lists parts,
    # such as "Export: API, button".
    if not gaps or len(jobs) >= most or (len(jobs) == 1 and not listed(Card(card.title))):
        return list(jobs)
    rest = Card(f"{card.title.partition(': ')[0]}:", "\n".join(f"- {gap}" for gap in gaps))
    rest = replace(rest, title_source=card.title_source, body_source=card.derived)
    added = [job for job in list_jobs(rest, most - len(jobs)) if len(uncovered(gaps, [job])) < len(gaps)]
    return distinct([*jobs, *added])


class Placement(Reply):
    reason: Note = Field(default_factory=str)
    assignee: Line
    needs: list[int] = Field(default_factory=list)
    risk: Risk = Field(default_factory=lambda: None)


def placement_prompt(card: Card, jobs: Sequence[str], index: int, team: Sequence[Profile]) -> Prompt:
    """Only the last line differs from job to job, so a server can cache the rest."""
    listing = [fenced(job, card.derived) for job in jobs]

    def request(shown: Card) -> str:
        return render("placement.request.md", roster=team, card=shown, jobs=listing, number=index + 1)

    return prompt_for(card, render("placement.system.md"), request)


def one_of(team: Sequence[Profile]) -> Any:
    """The field for an assignee. Any other name passes the check, because routing replaces it."""
    names: Any = [profile.name for profile in team]
    return Line, Field(json_schema_extra={"enum": names})


def _placed(model: Model, card: Card, jobs: Sequence[str], index: int, team: Sequence[Profile]) -> Step:
    def only_earlier(numbers: list[int]) -> list[int]:
        if any(not 1 <= number <= index for number in numbers):
            raise ValueError(f"may hold only the numbers of jobs before job {index + 1}")
        return numbers

    checked: Any = (Annotated[list[int], AfterValidator(only_earlier)], Field(default_factory=list))
    schema = create_model("Placement", __base__=Placement, assignee=one_of(team), needs=checked)
    reply = model.ask(placement_prompt(card, jobs, index, team), schema)
    needs = tuple(dict.fromkeys(number - 1 for number in reply.needs))
    return Step(jobs[index], profile_name(reply.assignee), reply.reason, needs, reply.risk)


def assemble(card: Card, steps: Sequence[Step]) -> tuple[Draft, list[str]]:
    """Make tasks of the steps. Returns the draft, and a note on any sentence of the card that no step covers."""
    jobs, notes = [step.title for step in steps], []
    steps = _merged(steps, are_details=_says_the_same(jobs[0], Card(card.title)) and not listed(Card(card.title)))
    if len(steps) == 1:
        title = jobs[0] if len(jobs) == 1 and _says_the_same(jobs[0], card) else card.title
        steps, texts = [replace(steps[0], title=title)], [card.text]
    else:
        texts = _bodies(card, [step.title for step in steps])
        if gaps := uncovered_sentences(card, jobs):
            notes.append(f"No task of its own covers this, so the bodies only quote it: {' | '.join(gaps)}")
    tasks = [
        DraftTask(
            key=f"t{index + 1}",
            title=step.title,
            body=body,
            assignee=step.assignee,
            needs=[f"t{need + 1}" for need in step.needs],
            reason=step.reason,
            risk="none" if step.risk == "" else step.risk,
        )
        for index, (step, body) in enumerate(zip(steps, texts, strict=True))
    ]
    return Draft(tasks=tasks), notes


def uncovered_sentences(card: Card, jobs: Sequence[str]) -> list[str]:
    """What the card says or lists, and no job is about. A title above a body only names the whole."""
    said = labelled_statements(card.text)
    if card.body.strip():
        said.pop(card.title, None)
    best = {job: max((likeness(job, sentence) for sentence in said), default=0) for job in jobs}

    def covers(job: str, sentence: str) -> bool:
        # "Add a cart" is related to "Add a map", but does not cover it if the card asks for both.
        return repeats(job, sentence) or (_are_related(sentence, job) and likeness(job, sentence) == best[job])

    left = [shown for sentence, shown in said.items() if not any(covers(job, sentence) for job in jobs)]
    return [*uncovered(listed(Card(card.title)), jobs), *left]


def _merged(steps: Sequence[Step], *, are_details: bool) -> list[Step]:
    """Merge a step into the one before it, if both have the same assignee and the second waits for the first.

    `are_details` means that the first step repeats the card's title. Later steps for the same assignee are then details
    of it, and are merged even if they do not wait for it.
    """
    tasks: list[Step] = []
    task_of: list[int] = []
    for step in steps:
        needs = [task_of[need] for need in step.needs]
        title = f"{tasks[-1].title.rstrip('.')}; {step.title}" if tasks else ""
        follows = len(tasks) - 1 in needs or (are_details and len(tasks) == 1)
        if follows and tasks[-1].assignee == step.assignee and len(title) <= MAX_TITLE_CHARACTERS:
            last = tasks.pop()
            risk = last.risk or step.risk or (None if None in (last.risk, step.risk) else "")
            step, needs = replace(last, title=title, risk=risk), [*last.needs, *needs]
        task_of.append(len(tasks))
        tasks.append(replace(step, needs=tuple(sorted({need for need in needs if need < len(tasks)}))))
    return tasks


def _says_the_same(job: str, card: Card) -> bool:
    return share_in(job, terms(card.text)) >= 0.7 and share_in(card.title, terms(job)) >= 0.7


def _bodies(card: Card, titles: Sequence[str]) -> list[str]:
    """Write each task's body from the card's sentences.

    A sentence goes to the tasks that it is about. A rule goes to every task, and so does a sentence that is about none
    of them.
    """
    quoted: list[list[str]] = [[] for _ in titles]
    for sentence, shown in labelled_statements(card.body).items():
        about = [_are_related(sentence, title) for title in titles]
        for quotes, title, is_about in zip(quoted, titles, about, strict=True):
            adds_something = not repeats(title, shown) and sentence != card.title
            if adds_something and (is_about or is_rule(sentence) or not any(about)):
                quotes.append(shown)
    return [
        render("task_body.md", job=title, card=card, quotes=quotes, code=code_blocks(card.body))
        for title, quotes in zip(titles, quoted, strict=True)
    ]


def _are_related(sentence: str, title: str) -> bool:
    return max(share_in(title, terms(sentence)), share_in(sentence, terms(title))) >= _ABOUT_ONE_TASK
