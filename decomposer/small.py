"""Plans a card with a small model, which needs worked examples, plain schemas and one question at a time.

It cannot pick from a list of profiles, so the encoder routes its jobs. specifier/spec.py asks about their risk.

Asked what each job waits for, it is usually wrong. So the order is read from the card: first what that says outright,
as in "once the API is built", and then what its sequence suggests. Words alone never turn the model's list around.
For that, the model has to agree.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from textwrap import shorten
from typing import Any, Literal, TypeVar

from pydantic import Field, create_model
from pydantic.json_schema import SkipJsonSchema

from decomposer import graph, guided
from decomposer.guided import Placement, Step
from decomposer.routing import NAMED, Matcher, Precedent, mentions, routable, shortlist, shortlist_notes
from decomposer.schema import Draft, DraftTask, Offer, draft_schema, ignored_mentions, profile_name
from profiles.profile import DEFAULT, Profile, is_starter
from prompts.model import Line, Model, Prompt, Reply, Similarity
from prompts.outsiders import fenced
from prompts.render import examples, render
from specifier.card import Card
from specifier.requirements import (
    clauses,
    is_background,
    is_rule,
    likeness,
    listed,
    share_in,
    statements,
    terms,
    terms_in_order,
    uncovered,
)
from specifier.spec import RISK_OF, act_of, language_of, prompt_for, risk_of, written_by_people

T = TypeVar("T")

# Lays out the request for a card, a team and the name of the card's language.
PlanRequest = Callable[[Card, Sequence[Profile], str], str]

# A field that is left out of the schema, and ignored if it comes.
_Unasked = SkipJsonSchema[Any]

_FROM_THE_CARD = 0.4
# A small model can repeat itself without end inside one string.
_LONGEST_JOB = 200

# Weights in a profile's score. The job's own text has the weight 1.
_WEIGHT_OF_FIELD = 0.7
_WEIGHT_OF_VERB = 0.3
_NAMED_FOR_OTHER_WORK = 0.4
_WEIGHT_OF_PRECEDENT = 4
# A precedent counts by how far its similarity to the job is above this.
_UNRELATED = 0.5


def draft_guided(
    model: Model, card: Card, roster: Sequence[Profile], max_tasks: int, precedents: Sequence[Precedent]
) -> tuple[Draft, list[str]]:
    """Returns the draft, and notes to show with the plan."""
    kept, invented = _split_off_invented(card, _list_jobs(model, card, max_tasks))
    notes = [f"Left out, because the card does not ask for it: {'; '.join(invented)}"] if invented else []
    jobs = guided.fill_gaps(partial(_list_jobs, model), card, _without_heading(card, kept) or [card.title], max_tasks)
    acts = {job: act_of(model, job) for job in jobs}
    jobs = [job for job in jobs if not _is_remark(job, acts[job])] or jobs[:1]
    similarity = model.similarity()
    needs = ordered(model, card, jobs, similarity)
    jobs = list(needs)
    team = [profile for profile in roster if profile.routable]
    named = _named(card, jobs, team)
    if similarity:
        choose = _router(model, card, team, set(named.values()), precedents, similarity)
    else:
        offered = shortlist(model.similarity, card, roster)
        choose, notes = partial(_ask_for_assignee, model, card, jobs, offered), notes + shortlist_notes(offered, roster)
    steps = [
        Step(job, *((named[job], NAMED) if job in named else choose(job)), tuple(own), RISK_OF.get(acts[job], ""))
        for job, own in needs.items()
    ]
    draft, gaps = guided.assemble(card, steps)
    _mark_unlisted_risk(model, card, draft, jobs)
    return draft, [*notes, *gaps]


def _list_jobs(model: Model, card: Card, most: int) -> list[str]:
    bounds = {"minItems": 1, "maxItems": most, "items": {"type": "string", "maxLength": _LONGEST_JOB}}
    prompt = guided.jobs_prompt(card, most, small=True, language=language_of(card))
    return guided.distinct([_trim_runaway(job) for job in model.ask(prompt, guided.jobs_schema(most, bounds)).jobs])


def _trim_runaway(job: str) -> str:
    """Cut off a job that runs on.

    After a quotation, a small model may write the closing `]}` inside the string, and then ramble until the length
    limit.
    """
    meant = job.partition("]}")[0] or job
    return shorten(meant, _LONGEST_JOB - 10, placeholder="…") if " " in meant else meant


def _split_off_invented(card: Card, jobs: Sequence[str]) -> tuple[list[str], list[str]]:
    """Separate the jobs that the card asks for from those that a small model added.

    A real job is mostly made of the card's words. It uses one that no earlier job used, or is closer to a clause of the
    card than any earlier job is.
    """
    said = terms(card.all_words)
    if language_of(card) and all(share_in(job, said) < _FROM_THE_CARD for job in jobs):
        # The model translated the card, so its words cannot be compared with the card's.
        return list(jobs), []
    kept: list[str] = []
    invented, unused, parts = [], said, clauses(card.all_words)
    for job in jobs:
        has_own_clause = any(
            likeness(job, part) > max((likeness(other, part) for other in kept), default=0) for part in parts
        )
        if share_in(job, said) >= _FROM_THE_CARD and (terms(job) & unused or has_own_clause):
            kept.append(job)
            unused -= terms(job)
        else:
            invented.append(job)
    # With one job or none, the card is not split, so there is nothing to report.
    return kept, invented if len(kept) > 1 else []


def _is_remark(job: str, act: str) -> bool:
    """Whether a job is only a limit or a symptom, to be quoted in the bodies.

    That is for the model to say. It sometimes says so of real work, so the job has to read like one too.
    """
    return act == "remark" and (is_rule(job) or is_background(job))


def _without_heading(card: Card, jobs: list[str]) -> list[str]:
    """For a title such as "Export: API, button", drop the job "Export" if other jobs cover its parts."""
    parts, heading = listed(Card(card.title)), terms(card.title.partition(": ")[0])
    rest = [job for job in jobs if share_in(job, heading) < 0.7]
    return rest if parts and not uncovered(parts, rest) else jobs


def _mark_unlisted_risk(model: Model, card: Card, draft: Draft, titles: Sequence[str]) -> None:
    """Ask about the sentences that no title repeats. Workers read those too, so their risk marks every task."""
    if not any(task.risk for task in draft.tasks):
        rest = [said for said in written_by_people(card) if not terms(said) <= terms(" ".join(titles))]
        risk = risk_of(model, rest)
        for task in draft.tasks:
            task.risk = risk


class Specialism(Reply):
    # The length limit stops the model from rambling.
    field: Line = Field(json_schema_extra={"maxLength": 80})


def _router(
    model: Model,
    card: Card,
    team: Sequence[Profile],
    named: set[str],
    precedents: Sequence[Precedent],
    similarity: Similarity,
) -> Callable[[str], tuple[str, str]]:
    """A function that gives a job's assignee, and the reason. `named` are the profiles that the card gives other work.

    The model names the job's field, such as "databases". The encoder finds the profile that is closest to the job and
    its field, or that people chose for cards like the job.
    """
    team = [profile for profile in team if not _is_catch_all(profile)] or team
    matcher = Matcher(team, similarity)
    shown = examples("field.examples.toml", lambda case: render("field.request.md", job=case["job"]))

    def choose(job: str) -> tuple[str, str]:
        prompt = Prompt(render("field.system.md"), render("field.request.md", job=fenced(job, card.derived)), shown)
        field = model.ask(prompt, Specialism).field
        totals = {profile.name: -_NAMED_FOR_OTHER_WORK if profile.name in named else 0.0 for profile in team}
        for text, weight in ((job, 1), (field, _WEIGHT_OF_FIELD), (job.split()[0], _WEIGHT_OF_VERB)):
            for profile, score in zip(team, matcher.scores(text), strict=True):
                totals[profile.name] += weight * score
        closest = _closest_precedents(job, [one for one in precedents if one.assignee in totals], similarity)
        for name, (closeness, _) in closest.items():
            totals[name] += _WEIGHT_OF_PRECEDENT * (closeness - _UNRELATED)
        best, *others = sorted(totals, key=lambda name: -totals[name])
        if best in closest:
            return best, f'a person chose it for "{closest[best][1]}"'
        return best, f'closest to "{field}"' + (f", ahead of {others[0]}" if others else "")

    return choose


def _closest_precedents(
    job: str, precedents: Sequence[Precedent], similarity: Similarity
) -> dict[str, tuple[float, str]]:
    """For each profile that was given a card like this job, the closest such card's similarity and title."""
    scored = zip(similarity(job, [one.title for one in precedents]), precedents, strict=True)
    ascending = sorted(scored, key=lambda pair: pair[0])
    return {one.assignee: (closeness, one.title) for closeness, one in ascending if closeness > _UNRELATED}


def _ask_for_assignee(
    model: Model, card: Card, jobs: Sequence[str], team: Sequence[Profile], job: str
) -> tuple[str, str]:
    """Without the encoder, the model has to choose. It is offered no other field, since it would guess at those."""
    hidden: Any = dict.fromkeys(("reason", "needs", "risk"), (_Unasked, None))
    schema = create_model("Placement", __base__=Placement, assignee=guided.one_of(team), **hidden)
    return profile_name(model.ask(guided.placement_prompt(card, jobs, jobs.index(job), team), schema).assignee), ""


def _is_catch_all(profile: Profile) -> bool:
    return profile.name == DEFAULT and (not profile.description or is_starter(profile))


def _named(card: Card, jobs: Sequence[str], team: Sequence[Profile]) -> dict[str, str]:
    """Map jobs to the profiles mentioned for them. Each @name gets the job that is most like its clause."""
    named: dict[str, str] = {}
    for name in mentions(card, [profile.name for profile in team]):
        said = terms(" ".join(clause for clause in clauses(card.text) if mentions(Card(clause), [name])))
        if shared := {job: len(terms(job) & said) for job in jobs if job not in named and terms(job) & said}:
            named[max(shared, key=shared.__getitem__)] = name
    return named


def draft_direct(model: Model, card: Card, roster: Sequence[Profile], max_tasks: int, request: PlanRequest) -> Draft:
    """Ask for the whole plan in one request. It has one level, and no questions."""

    def example(case: dict[str, Any]) -> str:
        team = [Profile(name, description) for name, description in case["team"].items()]
        return request(Card(case["title"], case.get("body", "")), team, case.get("language", ""))

    names, language = routable(roster), language_of(card)
    system = render("decompose.system.md", max_tasks=max_tasks, max_questions=0, small=True)
    shown = examples("decompose.examples.toml", example)
    prompt = prompt_for(card, system, lambda one: request(one, roster, language), shown)
    draft = model.ask(prompt, draft_schema(_NumberedOffer(names, max_tasks)))
    # Feedback is newer than the card, so it may overrule the card's @mentions.
    mentioned = [] if card.feedback else mentions(card, names)
    # A small model that is told it ignored a mention just repeats its plan. So it is asked a separate question: which
    # of these tasks is meant for that profile?
    for name in ignored_mentions(draft, mentioned):
        if free := {task.title: task for task in draft.tasks if not _is_only_task_of(task, draft, mentioned)}:
            titles = [fenced(title, card.derived) for title in free]
            question = render("mention.request.md", card=card.fenced, titles=titles, name=name)
            _pick(model, Prompt(render("mention.system.md"), question), "Choice", "task", free).assignee = name
    for task in draft.tasks:
        task.risk = risk_of(model, [task.title])
    _mark_unlisted_risk(model, card, draft, [task.title for task in draft.tasks])
    return draft


class _NumberedOffer(Offer):
    """The plan's schema, restricted so that a small model cannot go wrong.

    It fills in every field that it is offered, so it gets no optional ones. It does not learn from being told of a
    fault, so its keys are numbered and can depend only on earlier keys, which rules out cycles.
    """

    def adapt(self, plan: dict[str, Any], task: dict[str, Any]) -> None:
        super().adapt(plan, task)
        keys = [f"t{number}" for number in range(1, self.max_tasks + 1)]
        tasks = []
        for index, key in enumerate(keys):
            needs = {"type": "array", "items": {"enum": keys[:index] or keys}, "maxItems": index}
            fields = {"key": {"enum": [key]}} | {name: task[name] for name in ("title", "body", "assignee")}
            tasks.append({"type": "object", "properties": fields | {"needs": needs}})
        for name in plan.keys() - {"rationale", "tasks"}:
            del plan[name]
        plan["tasks"] = {"type": "array", "prefixItems": tasks, "minItems": 1, "maxItems": self.max_tasks}


def _is_only_task_of(task: DraftTask, draft: Draft, mentioned: Sequence[str]) -> bool:
    return task.assignee in mentioned and sum(other.assignee == task.assignee for other in draft.tasks) == 1


def _pick(model: Model, prompt: Prompt, schema_name: str, field: str, options: Mapping[str, T]) -> T:
    """Have the model pick one of the options by its text."""
    fields: Any = {field: (Literal[tuple(options)], ...)}
    return options[getattr(model.ask(prompt, create_model(schema_name, __base__=Reply, **fields)), field)]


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
        if is_agreed and not graph.cycle(stated | {then: [*stated[then], first]}):
            stated[then].append(first)
        else:
            disputed.append({first, then})
    order = graph.needs_first(stated)
    return {
        job: [order.index(need) for need in stated[job]]
        or [need for need in _suggested(card, order[:index], job, similarity) if {order[need], job} not in disputed]
        for index, job in enumerate(order)
    }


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


def _comes_first(model: Model, card: Card, *jobs: str) -> str:
    shown = examples(
        "first.examples.toml", lambda case: render("first.request.md", text=case["card"], jobs=case["jobs"])
    )
    # A job that still holds its condition names both jobs, and the model takes it for either.
    bare = {_CONDITION.sub("", job).strip(" ,") or job: job for job in jobs}
    request = render("first.request.md", text=card.fenced.text, jobs=[fenced(job, card.derived) for job in bare])
    prompt = Prompt(render("first.system.md"), request, shown)
    return _pick(model, prompt, "First", "first", bare)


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
