"""The jobs that a card asks for: listed by the model, then held against the card's own words."""

from collections.abc import Sequence
from textwrap import shorten
from typing import Annotated, Any

from pydantic import AfterValidator, Field, create_model

from prompts.model import Model, Reply
from prompts.render import examples, render
from specifier.card import Card
from specifier.language import language_of
from specifier.prompt import prompt_for
from specifier.requirements import is_background, is_rule, listed, statements, uncovered
from specifier.spec import Title
from specifier.words import share_in, terms

_FROM_THE_CARD = 0.4
# A small model can repeat itself without end inside one string.
_LONGEST_JOB = 200


class Jobs(Reply):
    jobs: list[Title]


def list_jobs(model: Model, card: Card, most: int) -> tuple[list[str], list[str]]:
    """The jobs, and notes on any that were dropped as invented."""
    jobs = _ask(model, card, most)
    if not model.small:
        return _distinct(jobs), []
    work = [job for position, job in enumerate(_distinct(jobs)) if not _is_only_context(card, job, position)]
    kept, invented = _asked_for(card, work)
    notes = [f"Left out, because the card does not ask for it: {'; '.join(invented)}"] if invented else []
    return _without_heading(card, kept) or [card.title], notes


def gaps_in(card: Card, jobs: Sequence[str]) -> list[str]:
    return [gap for gap in uncovered(listed(card), jobs) if not is_rule(gap)]


def fill_gaps(model: Model, card: Card, jobs: Sequence[str], most: int) -> list[str]:
    """One more request, if the card lists something that no job covers. It may only be a condition."""
    gaps = gaps_in(card, jobs)
    # A single job keeps the whole card, so it can miss nothing, unless the title lists parts.
    if not gaps or len(jobs) >= most or (len(jobs) == 1 and not listed(Card(card.title))):
        return list(jobs)
    rest = Card(f"{card.title.partition(': ')[0]}:", "\n".join(f"- {gap}" for gap in gaps))
    added = [job for job in _ask(model, rest, most - len(jobs)) if len(uncovered(gaps, [job])) < len(gaps)]
    return _distinct([*jobs, *added])


def _ask(model: Model, card: Card, most: int) -> list[str]:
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
    # Only the embedded model's grammar can be relied on to take these limits.
    bounds: Any = {"minItems": 1, "maxItems": most, "items": {"type": "string", "maxLength": _LONGEST_JOB}}
    limits = Field(json_schema_extra=bounds if model.small else None)
    schema = create_model("Jobs", __base__=Jobs, jobs=(Annotated[list[Title], AfterValidator(within_limits)], limits))
    jobs = model.ask(prompt, schema).jobs
    return list(map(_without_runaway, jobs)) if model.small else jobs


def _without_runaway(job: str) -> str:
    """After a quotation, a small model may close its reply inside the string, and ramble until the grammar stops it."""
    meant = job.partition("]}")[0] or job
    return shorten(meant, _LONGEST_JOB - 10, placeholder="…") if " " in meant else meant


def _distinct(jobs: Sequence[str]) -> list[str]:
    return list({job.casefold(): job for job in jobs}.values())


def _is_only_context(card: Card, job: str, position: int) -> bool:
    """Whether it restates a limit or a symptom, which then goes into the bodies instead."""
    said = statements(card.text)
    source = max(said, key=lambda sentence: share_in(job, terms(sentence)), default="")
    if position == 0 or source == next(iter(said), ""):
        return is_rule(job) and not is_rule(source)
    is_symptom = is_background(source) and source not in listed(card) and not _has_verb_of(job, source)
    return is_rule(job) or is_symptom or (is_rule(source) and not _has_verb_of(job, source))


def _has_verb_of(job: str, sentence: str) -> bool:
    return terms(job.partition(" ")[0]) <= terms(sentence)


def _asked_for(card: Card, jobs: Sequence[str]) -> tuple[list[str], list[str]]:
    """A small model pads. A real job is mostly the card's words, and uses some that no earlier job did."""
    said = terms(card.all_words)
    if language_of(card) and all(share_in(job, said) < _FROM_THE_CARD for job in jobs):
        # It translated the card, so words cannot be compared.
        return list(jobs), []
    kept, invented, unused = [], [], said
    for job in jobs:
        if share_in(job, said) >= _FROM_THE_CARD and terms(job) & unused:
            kept.append(job)
            unused -= terms(job)
        else:
            invented.append(job)
    # A card that stays whole loses nothing.
    return kept, invented if len(kept) > 1 else []


def _without_heading(card: Card, jobs: list[str]) -> list[str]:
    """In "Whole: part, part", the whole is no job beside its parts."""
    parts, heading = listed(Card(card.title)), terms(card.title.partition(": ")[0])
    rest = [job for job in jobs if share_in(job, heading) < 0.7]
    return rest if parts and not uncovered(parts, rest) else jobs
