"""The guided strategy: it asks a model several small questions, and builds the plan from the answers.

1. The model lists the jobs that the card asks for, and the list is checked against the card's words.
2. placement.py gives each job an assignee and prerequisites.
3. Consecutive jobs for the same profile are merged into one task.
4. Each task's body is quoted from the card, so that nothing is lost or invented.
"""

from collections.abc import Sequence
from dataclasses import replace
from textwrap import shorten
from typing import Annotated, Any

from pydantic import AfterValidator, Field, create_model

from decomposer.matching import shortlist, shortlist_notes
from decomposer.placement import Step, place_by_asking, place_by_similarity
from decomposer.schema import Draft, DraftTask
from profiles.profile import Profile
from prompts.model import Model, Reply
from prompts.render import examples, render
from specifier.card import MAX_TITLE_CHARACTERS, Card
from specifier.markdown import code_blocks
from specifier.prompt import language_of, prompt_for
from specifier.requirements import is_background, is_rule, listed, share_in, statements, terms, uncovered
from specifier.spec import Title

_FROM_THE_CARD = 0.4
# A small model can repeat itself without end inside one string.
_LONGEST_JOB = 200

_ABOUT_ONE_TASK = 0.5


def draft_guided(model: Model, card: Card, roster: Sequence[Profile], max_tasks: int) -> tuple[Draft, list[str]]:
    """Returns the draft, and notes to show with the plan."""
    jobs, notes = list_jobs(model, card, max_tasks)
    jobs = fill_gaps(model, card, jobs, max_tasks)
    if model.small and (similarity := model.similarity()):
        steps = place_by_similarity(model, card, jobs, [profile for profile in roster if profile.routable], similarity)
    else:
        team = shortlist(model.similarity, card, roster)
        steps, notes = place_by_asking(model, card, jobs, team), [*notes, *shortlist_notes(team, roster)]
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
            risk="none" if step.risk == "" else step.risk,
        )
        for index, (step, body) in enumerate(zip(steps, texts, strict=True))
    ]
    return Draft(tasks=tasks), notes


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


class Jobs(Reply):
    jobs: list[Title]


def list_jobs(model: Model, card: Card, most: int) -> tuple[list[str], list[str]]:
    """Ask which jobs the card holds. Returns them, with a note about any that the model invented."""
    jobs = _ask_for_jobs(model, card, most)
    if not model.small:
        return _distinct(jobs), []
    work = [job for position, job in enumerate(_distinct(jobs)) if not _is_only_context(card, job, position)]
    kept, invented = _split_off_invented(card, work)
    notes = [f"Left out, because the card does not ask for it: {'; '.join(invented)}"] if invented else []
    return _without_heading(card, kept) or [card.title], notes


def gaps_in(card: Card, jobs: Sequence[str]) -> list[str]:
    """The things that the card lists and no job covers. Rules, such as "No new dependencies", are not work."""
    return [gap for gap in uncovered(listed(card), jobs) if not is_rule(gap)]


def fill_gaps(model: Model, card: Card, jobs: Sequence[str], most: int) -> list[str]:
    """If the card lists something that no job covers, ask once more about just that.

    The model may add nothing, since a listed point can be a condition and not a job.
    """
    gaps = gaps_in(card, jobs)
    # A single job gets the whole card as its body, so it misses nothing. The exception is a title that lists parts,
    # such as "Export: API, button".
    if not gaps or len(jobs) >= most or (len(jobs) == 1 and not listed(Card(card.title))):
        return list(jobs)
    rest = Card(f"{card.title.partition(': ')[0]}:", "\n".join(f"- {gap}" for gap in gaps))
    added = [job for job in _ask_for_jobs(model, rest, most - len(jobs)) if len(uncovered(gaps, [job])) < len(gaps)]
    return _distinct([*jobs, *added])


def _ask_for_jobs(model: Model, card: Card, most: int) -> list[str]:
    def request(shown: Card, language: str) -> str:
        return render("jobs.request.md", card=shown, language=language, small=model.small)

    def example(case: dict[str, Any]) -> str:
        return request(Card(case["title"], case.get("body", "")), case.get("language", ""))

    def within_limits(jobs: list[str]) -> list[str]:
        if not 1 <= len(jobs) <= most:
            raise ValueError(f"give between 1 and {most}")
        return jobs

    language = language_of(card) if model.small else ""
    system = render("jobs.system.md", small=model.small, max_tasks=most)
    prompt = prompt_for(card, system, lambda shown: request(shown, language), examples("jobs.examples.toml", example))
    # Hosted servers may refuse these limits in a schema, so only the embedded model is sent them.
    bounds: Any = {"minItems": 1, "maxItems": most, "items": {"type": "string", "maxLength": _LONGEST_JOB}}
    limits = Field(json_schema_extra=bounds if model.small else None)
    schema = create_model("Jobs", __base__=Jobs, jobs=(Annotated[list[Title], AfterValidator(within_limits)], limits))
    jobs = model.ask(prompt, schema).jobs
    return list(map(_trim_runaway, jobs)) if model.small else jobs


def _trim_runaway(job: str) -> str:
    """Cut off a job that runs on.

    After a quotation, a small model may write the closing `]}` inside the string, and then ramble until the length
    limit.
    """
    meant = job.partition("]}")[0] or job
    return shorten(meant, _LONGEST_JOB - 10, placeholder="…") if " " in meant else meant


def _distinct(jobs: Sequence[str]) -> list[str]:
    return list({job.casefold(): job for job in jobs}.values())


def _is_only_context(card: Card, job: str, position: int) -> bool:
    """Whether a job only repeats a rule ("Keep the old URL") or a symptom ("The page is slow") from the card.

    Such a sentence is quoted in the tasks' bodies, and is not a task itself.
    """
    said = statements(card.text)
    source = max(said, key=lambda sentence: share_in(job, terms(sentence)), default="")
    if position == 0 or source == next(iter(said), ""):
        return is_rule(job) and not is_rule(source)
    is_symptom = is_background(source) and source not in listed(card) and not _has_verb_of(job, source)
    return is_rule(job) or is_symptom or (is_rule(source) and not _has_verb_of(job, source))


def _has_verb_of(job: str, sentence: str) -> bool:
    return terms(job.partition(" ")[0]) <= terms(sentence)


def _split_off_invented(card: Card, jobs: Sequence[str]) -> tuple[list[str], list[str]]:
    """Separate the jobs that the card asks for from those that a small model added.

    A real job is mostly made of the card's words, and uses at least one that no earlier job used.
    """
    said = terms(card.all_words)
    if language_of(card) and all(share_in(job, said) < _FROM_THE_CARD for job in jobs):
        # The model translated the card, so its words cannot be compared with the card's.
        return list(jobs), []
    kept, invented, unused = [], [], said
    for job in jobs:
        if share_in(job, said) >= _FROM_THE_CARD and terms(job) & unused:
            kept.append(job)
            unused -= terms(job)
        else:
            invented.append(job)
    # With one job or none, the card is not split, so there is nothing to report.
    return kept, invented if len(kept) > 1 else []


def _without_heading(card: Card, jobs: list[str]) -> list[str]:
    """For a title such as "Export: API, button", drop the job "Export" if other jobs cover its parts."""
    parts, heading = listed(Card(card.title)), terms(card.title.partition(": ")[0])
    rest = [job for job in jobs if share_in(job, heading) < 0.7]
    return rest if parts and not uncovered(parts, rest) else jobs


def bodies(card: Card, titles: Sequence[str]) -> list[str]:
    """Write each task's body from the card's sentences.

    A sentence goes to the tasks that it is about. A rule goes to every task, and so does a sentence that is about none
    of them.
    """
    quoted: list[list[str]] = [[] for _ in titles]
    for sentence in statements(card.body):
        about = [_are_related(sentence, title) for title in titles]
        for quotes, title, is_about in zip(quoted, titles, about, strict=True):
            adds_something = not terms(sentence) <= terms(title) and sentence != card.title
            if adds_something and (is_about or is_rule(sentence) or not any(about)):
                quotes.append(sentence)
    return [
        render("task_body.md", job=title, card=card, quotes=quotes, code=code_blocks(card.body))
        for title, quotes in zip(titles, quoted, strict=True)
    ]


def _are_related(sentence: str, title: str) -> bool:
    return max(share_in(title, terms(sentence)), share_in(sentence, terms(title))) >= _ABOUT_ONE_TASK
