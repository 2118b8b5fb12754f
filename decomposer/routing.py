"""Turns a model's draft into a plan in which every task has a real assignee.

A card can name a profile with an @mention. Otherwise profiles are ranked by how similar their descriptions are to the
card. A roster that is too large for one prompt is cut down to a shortlist of the best matches.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from decomposer import graph
from decomposer.coverage import with_quotes
from decomposer.plan import Plan, PlanTask
from decomposer.schema import Draft, DraftTask, profile_name
from profiles.profile import Profile
from prompts.model import Similarity
from specifier.card import Card, Requirement
from specifier.markdown import without_code
from specifier.requirements import clauses, listed, terms, uncovered
from specifier.spec import Spec, acceptance_section

# Does not match an email address (me@backend), a package (@backend/api) or a domain (@backend.io).
_MENTION = re.compile(r"(?<![\w@+-])(?<!\.\w{3}/)@([a-z0-9][\w-]*+)(?![/.]\w|@)", re.ASCII | re.IGNORECASE)

_PHRASE_END = re.compile(r"[,.:;()]")
_WEIGHT_OF_WORDS = 0.1
_DUPLICATE_WORD_SHARE = 0.75
_DUPLICATE_SIMILARITY = 0.75

# About 1,400 tokens. With the instructions, the schema and a typical card, a prompt then stays under 2,500.
_ROSTER_BYTES = 5600
_MIN_PROFILES = 12
_MAX_CLAUSES = 40

NAMED = "named on the card"
OWN = "the card's own assignee"
EDITED = "chosen in an edit of the plan"


@dataclass(frozen=True)
class Precedent:
    """A related card, and the profile that a person gave it to."""

    title: str
    assignee: str


def mentions(card: Card, names: Collection[str]) -> list[str]:
    """Which of `names` the title or body mentions outside code, in order.

    Comments are conversation, so a mention in one is left to the model's judgement. An outsider routes no work.
    """
    return [name for name in _all_mentions(card) if name in names]


def _all_mentions(card: Card) -> list[str]:
    own = [text for text, source in ((card.title, card.title_source), (card.body, card.body_source)) if not source]
    texts = [without_code(text) for text in own if "@" in text]
    return list(dict.fromkeys(name.lower() for text in texts for name in _MENTION.findall(text)))


class Matcher:
    """Scores a text against each profile: by the words they share, and by meaning if an encoder is installed."""

    def __init__(self, profiles: Sequence[Profile], similarity: Similarity | None) -> None:
        self._profiles = profiles
        self._similarity = similarity
        self._terms = [terms(_described(profile)) for profile in profiles]
        profile_counts = Counter(term for own in self._terms for term in own)
        # A word that only one profile uses counts 1. A word that all of them use counts about 0.
        most = len(profiles) + 1
        self._rarity = {term: math.log(most / count, most) for term, count in profile_counts.items()}

    def scores(self, text: str) -> list[float]:
        own = terms(text)
        return [
            _WEIGHT_OF_WORDS * sum(self._rarity[term] for term in own & theirs) + self._meaning(text, profile)
            for profile, theirs in zip(self._profiles, self._terms, strict=True)
        ]

    def _meaning(self, text: str, profile: Profile) -> float:
        """Similarity to the whole description, plus similarity to its closest phrase.

        A description that lists many things is not very similar to any one of them, so phrases count too.
        """
        if self._similarity is None:
            return 0
        phrases = filter(None, map(str.strip, _PHRASE_END.split(_described(profile))))
        whole, *parts = self._similarity(text, [_described(profile), *phrases])
        return whole + max(parts)


def look_alikes(profiles: Sequence[Profile], similarity: Similarity | None) -> list[list[str]]:
    """Groups of profiles whose descriptions are nearly the same, so that routing cannot tell them apart."""

    def are_alike(one: str, other: str) -> bool:
        shared, either = own[one] & own[other], own[one] | own[other]
        if len(shared) >= _DUPLICATE_WORD_SHARE * len(either):
            return True
        return similarity is not None and similarity(one, [other])[0] >= _DUPLICATE_SIMILARITY

    own = {profile.description: terms(profile.description) for profile in profiles}
    groups: list[list[Profile]] = []
    for profile in profiles:
        if own[profile.description]:
            group = next((group for group in groups if are_alike(group[0].description, profile.description)), [])
            if not group:
                groups.append(group)
            group.append(profile)
    return [[profile.name for profile in group] for group in groups if len(group) > 1]


def _described(profile: Profile) -> str:
    return f"{re.sub('[-_]', ' ', profile.name)}: {profile.description}"


def shortlist(
    load_similarity: Callable[[], Similarity | None], card: Card, roster: Sequence[Profile], keep: Collection[str] = ()
) -> list[Profile]:
    """The routable profiles to offer the model, in the roster's order.

    Profiles in `keep`, and those that the card mentions, are always included.
    """
    team = [profile for profile in roster if profile.routable]
    if len(team) <= _MIN_PROFILES or sum(map(_size, team)) <= _ROSTER_BYTES:
        return team
    remarks = "\n".join([*card.feedback, *(comment.body for comment in card.comments if not comment.source)])
    names = [profile.name for profile in team]
    named = {*keep, *mentions(card, names), *mentions(Card("", remarks), names)}
    chosen = {profile for profile in team if profile.name in named}
    for profile in _ranked(Matcher(team, load_similarity()), team, f"{card.text}\n{remarks}"):
        if len(chosen) >= _MIN_PROFILES and sum(map(_size, chosen | {profile})) > _ROSTER_BYTES:
            break
        chosen.add(profile)
    return [profile for profile in team if profile in chosen]


def shortlist_notes(offered: Sequence[Profile], roster: Sequence[Profile]) -> list[str]:
    total = sum(profile.routable for profile in roster)
    note = f"The model chose among the {len(offered)} of {total} profiles closest to the card. @name adds another."
    return [note] if len(offered) < total else []


def _ranked(matcher: Matcher, team: Sequence[Profile], text: str) -> list[Profile]:
    """Rank the profiles: first the best match for each clause of the text, then each clause's second best, and so on.

    Ranking by the whole text alone would let its main topic crowd out the others.
    """
    best_rank = dict.fromkeys(team, len(team))
    for part in [text, *clauses(text)[:_MAX_CLAUSES]]:
        ranked = sorted(zip(matcher.scores(part), team, strict=True), key=lambda pair: -pair[0])
        for rank, (score, profile) in enumerate(ranked):
            if score > 0:
                best_rank[profile] = min(best_rank[profile], rank)
    return sorted(team, key=best_rank.__getitem__)


def _size(profile: Profile) -> int:
    # The name is sent twice: in the team, and in the schema.
    return len(f'- {profile.name}: {profile.description}\n"{profile.name}", '.encode())


def routable(roster: Sequence[Profile]) -> list[str]:
    return [profile.name for profile in roster if profile.routable]


def route(
    draft: Draft,
    card: Card,
    roster: Sequence[Profile],
    *,
    owner: str | None,
    fallback: str,
    earlier: Sequence[PlanTask] = (),
) -> Plan:
    """Turn a draft into a plan, with notes on ignored mentions and uncovered requirements.

    `owner` is the card's own assignee. If the card is not split, the owner keeps it, unless a person gave feedback.
    `earlier` holds the tasks of the proposal that is being revised.
    """
    mentioned = mentions(card, routable(roster))
    plan = assigned(draft, routable(roster), fallback, requirements=card.requirements)
    tasks, notes = plan.tasks, plan.notes
    chosen = owner or _sole(draft.given_work(mentioned))
    if len(tasks) == 1 and chosen not in (None, tasks[0].assignee) and not card.feedback:
        notes = (f"It goes to {chosen}, as the card says, not to {tasks[0].assignee}.",)
        tasks = (tasks[0].model_copy(update={"assignee": chosen, "reason": NAMED}),)
    # The model gets no credit for a choice that it has only repeated.
    given = {(task.key, task.assignee): EDITED for task in earlier if task.reason == EDITED}
    given |= {(tasks[0].key, owner): OWN} if len(tasks) == 1 else {}
    tasks = tuple(one.model_copy(update={"reason": given.get((one.key, one.assignee), one.reason)}) for one in tasks)
    tasks = with_reasons(tasks, mentioned, roster)
    notes = (*_unusable_mentions(card, roster), *notes, *shortfalls(card, tasks, roster))
    return plan.model_copy(update={"tasks": tasks, "notes": notes})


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
    names = [profile.name for profile in roster]
    for name in _all_mentions(card):
        if name not in names:
            closest = get_close_matches(name, names, cutoff=0.7)
            hint = f" Did you mean @{closest[0]}?" if closest else ""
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
    """If the model gave no reason for its choice of an assignee, supply one from the card or the roster."""
    described = {profile.name: " ".join(profile.description.split()) for profile in roster}

    def reason(assignee: str) -> str:
        if assignee in mentioned:
            return NAMED
        return f"the model's choice for: {text}" if (text := described.get(assignee)) else "the model's choice, by name"

    return tuple(task.model_copy(update={"reason": task.reason or reason(task.assignee or "")}) for task in tasks)


def with_edits_credited(old: Sequence[PlanTask], new: Sequence[PlanTask]) -> tuple[PlanTask, ...]:
    """The tasks of an edited plan. The model's reason for one assignee is no reason for another."""
    before = {task.key: task for task in old}

    def is_chosen(task: PlanTask) -> bool:
        was = before.get(task.key)
        is_new = was is None or was.assignee != task.assignee
        return bool(task.assignee) and is_new and task.reason in ("", was and was.reason)

    return tuple(task.model_copy(update={"reason": EDITED}) if is_chosen(task) else task for task in new)


def _body(task: DraftTask) -> str:
    return f"{task.body}\n\n{acceptance_section(task.acceptance)}" if task.acceptance else task.body
