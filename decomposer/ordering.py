"""Orders a small model's jobs.

Asked what each job waits for, a small model is usually wrong. So the order is read from the card: first what it says
outright, as in "once the API is built", and then what its sequence suggests. Words alone never turn the model's list
around. For that, the model has to agree.
"""

import re
from collections.abc import Iterator, Sequence
from graphlib import CycleError
from typing import Any, Literal

from pydantic import create_model

from decomposer.graph import stages
from prompts.model import Model, Prompt, Reply, Similarity
from prompts.render import examples, render
from specifier.card import Card
from specifier.requirements import likeness, listed, share_in, statements, terms, terms_in_order

_CONDITION = re.compile(
    r"\b(?P<word>before|once|after|when|until|as soon as|but first|which needs|depends on)\b(?P<clause>[^,;.]*)", re.I
)
_FOLLOWS = re.compile(r"\b(?:then|after\w*|once|finally|lastly|based on|accordingly|to match|if (?!any|you))\b", re.I)
_POINTS_BACK = re.compile(
    r"\b(?:it|its|them|their|these|those|(?:of|about|by|to|with|from|for|on) that|the (?:\w{3,}ed|chosen|best one))\b",
    re.I,
)
_APART = re.compile(r"\b(?:also|separately|meanwhile|unrelated|in parallel|independently)\b", re.I)
_NUMBERED = re.compile(r"^\s*2[.)]\s", re.MULTILINE)
_NAMES_THE_JOB = 0.5
_SAME_SUBJECT = 0.4
# When two earlier jobs are about equally similar, the later one is more likely to be the prerequisite.
_RECENCY = 0.1


def ordered(model: Model, card: Card, jobs: Sequence[str], similarity: Similarity | None) -> dict[str, list[int]]:
    """The jobs in the order of the work, each with the indexes of the earlier jobs that it waits for."""
    stated: dict[str, list[str]] = {job: [] for job in jobs}
    # Pairs on whose direction the card's words and the model differ. Neither job is made to wait for the other.
    disputed = []
    for first, then in dict.fromkeys(_stated_pairs(card, jobs)):
        is_agreed = jobs.index(first) < jobs.index(then) or _comes_first(model, card, then, first) == first
        if is_agreed and not _has_cycle(stated | {then: [*stated[then], first]}):
            stated[then].append(first)
        else:
            disputed.append({first, then})
    order: list[str] = []

    def place(job: str) -> None:
        for need in stated[job]:
            if need not in order:
                place(need)
        if job not in order:
            order.append(job)

    for job in jobs:
        place(job)
    return {
        job: [order.index(need) for need in stated[job]]
        or [need for need in _suggested(card, order[:index], job, similarity) if {order[need], job} not in disputed]
        for index, job in enumerate(order)
    }


def _has_cycle(needs: dict[str, list[str]]) -> bool:
    try:
        stages(needs)
    except CycleError:
        return True
    return False


def _stated_pairs(card: Card, jobs: Sequence[str]) -> Iterator[tuple[str, str]]:
    """The pairs of jobs, prerequisite first, that a sentence seems to put in order."""
    for sentence in statements(card.text):
        for match in _CONDITION.finditer(sentence):
            word, clause = match["word"].lower(), match["clause"]
            rest = f"{sentence[: match.start()]} {sentence[match.end() :]}"
            main = _job_in(rest, jobs)
            other = _job_in(clause, [job for job in jobs if job != main])
            # "Before that, ..." and "But first ..." point at the job that the card gave last.
            if word == "before" and main and not terms(clause):
                other = _previous(main, jobs)
            if word == "but first" and other and not terms(rest):
                main = _previous(other, jobs)
            if main and other:
                yield (main, other) if word == "before" else (other, main)


def _job_in(text: str, jobs: Sequence[str]) -> str | None:
    named = [job for job in jobs if terms(text) and share_in(text, terms(job)) >= _NAMES_THE_JOB]
    return max(named, key=lambda job: (likeness(text, job), -len(job)), default=None)


def _previous(job: str, jobs: Sequence[str]) -> str | None:
    return jobs[jobs.index(job) - 1] if job != jobs[0] else None


class First(Reply):
    first: str


def _comes_first(model: Model, card: Card, *jobs: str) -> str:
    shown = examples(
        "first.examples.toml", lambda case: render("first.request.md", text=case["card"], jobs=case["jobs"])
    )
    # A job that still holds its condition names both jobs, and the model takes it for either.
    bare = {_CONDITION.sub("", job).strip(" ,") or job: job for job in jobs}
    prompt = Prompt(render("first.system.md"), render("first.request.md", text=card.text, jobs=list(bare)), shown)
    either: Any = Literal[tuple(bare)]
    return bare[model.ask(prompt, create_model("First", __base__=First, first=(either, ...))).first]


def _suggested(card: Card, earlier: Sequence[str], job: str, similarity: Similarity | None) -> list[int]:
    """The index of the earlier job that this one seems to wait for, if there is one.

    A job waits for the most similar earlier job, unless the card says "separately" or the like. Without a similar job,
    it waits for the previous one only if the card says "then", refers back with "it", or lists its steps in order.
    """
    if not earlier:
        return []
    closeness = similarity(job, earlier) if similarity else [0.0] * len(earlier)
    lead = _introducing_words(card, earlier[-1], job)
    related = [i for i, other in enumerate(earlier) if closeness[i] >= _SAME_SUBJECT or _subject(other) & _subject(job)]
    related = [i for i in related if not _are_siblings(earlier[i], job)]
    is_sequence = listed(Card(card.title)) or _NUMBERED.search(card.body)
    follows = is_sequence or _FOLLOWS.search(lead) or _POINTS_BACK.search(job)
    if related and (follows or not _APART.search(lead)):
        return [max(related, key=lambda i: closeness[i] + _RECENCY * i)]
    return [len(earlier) - 1] if follows else []


def _are_siblings(one: str, other: str) -> bool:
    """Whether two jobs do the same to different things of a kind, as "Fix the cart test" and "Fix the map test" do."""
    first, second = terms_in_order(one), terms_in_order(other)
    return len(first) == len(second) == 3 and first[::2] == second[::2]


def _subject(job: str) -> frozenset[str]:
    # The first word is the verb. "Write the API" and "Write the docs" do not share a subject.
    return terms(job.partition(" ")[2])


def _introducing_words(card: Card, previous: str, job: str) -> str:
    """The words with which the card leads from the previous job to this one, such as "and then write the docs"."""
    sentence = max(statements(card.text) or [card.text], key=lambda text: share_in(job, terms(text)))
    parts = re.split(r"(?<=[,;])\s|\s(?=and\s)", sentence)
    own = max(range(len(parts)), key=lambda i: share_in(job, terms(parts[i])))
    start = max((i + 1 for i in range(own) if share_in(previous, terms(parts[i])) >= 0.5), default=0)
    return " ".join(parts[start : own + 1])
