"""Assesses a backlog: gathers what the board says of each card, asks a model about several, and stores the result."""

import re
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from textwrap import shorten
from typing import TYPE_CHECKING

from decomposer.assess import Case, Opinion, SimilarCard, assess
from orchestrator.backlog.assessment import (
    Assessment,
    Verdict,
    basis_of,
    changes_since,
    closed_as,
    comments_on,
    is_topic,
    may_assign,
    may_link,
    record_assessment,
)
from orchestrator.backlog.cards import imported_as, tracker_id
from orchestrator.backlog.item import BLOCKS, DUPLICATES, WAITS_FOR, ids_in, statements
from orchestrator.backlog.records import is_cancelling_label, labelled_priority
from orchestrator.board.board import Board
from orchestrator.board.card import read_card
from orchestrator.board.editing import priority_is_set
from orchestrator.board.investigations import evidence_on, is_outdated
from orchestrator.board.outsiders import Reader, displayed, source_of
from orchestrator.board.team import team
from orchestrator.config import KanbanSettings
from orchestrator.domain.investigation import Finding
from orchestrator.domain.plan import AssessmentState, Call
from orchestrator.domain.problem import TriagoError
from orchestrator.domain.task import Author, Role, Status, Task
from orchestrator.llm.ledger import Ledger
from orchestrator.llm.transport import Failure, Progress
from orchestrator.planning import attempts
from orchestrator.planning.askers import Asker, Automation
from orchestrator.planning.context import Excerpts
from orchestrator.search.cards import Comparer
from orchestrator.search.tags import Tagger
from orchestrator.store.store import Store
from orchestrator.workspaces.outgoing import gate_for
from prompts.model import Similarity
from prompts.outsiders import DERIVED

if TYPE_CHECKING:
    from orchestrator.llm.connection import Connection

_PRECEDENTS = 5
_MOST_MENTIONED = 10
_NUMBERED = re.compile(r"(\D*)([0-9]{1,18})")
_EXCERPT_CHARACTERS = 300
_STANDINGS = {
    Role.PERSON: "a person of the project",
    Role.AGENT: "an agent",
    Role.OUTSIDER: "an outsider",
    Role.DERIVED: "an agent",
}


@dataclass(frozen=True)
class Evidence:
    task: Task
    basis: str
    # What people decided, such as the label `wontfix`, and the links that they state. It outranks a model's opinion.
    stated: Assessment
    # What follows from its words, and from the cards that resemble it. A model's opinion outranks it.
    inferred: Assessment
    # The cards that it names or resembles, each with whether it may be called a duplicate of that one.
    near: Sequence[tuple[Task, bool]]


@dataclass(frozen=True)
class Question(Evidence):
    # The card as a model is shown it.
    case: Case


def gather(store: Store, task: Task, comparer: Comparer, tagger: Tagger) -> Evidence:
    basis = basis_of(store, task)
    card = read_card(store, task)
    texts, tags = [f"{card.title}.\n{card.body}", *comments_on(store, task)], store.tasks.tags(task.id)
    said = dict.fromkeys(found for text in texts for found in statements(text))
    mentioned = list(dict.fromkeys(written for text in texts for written in ids_in(text)))[:_MOST_MENTIONED]
    named = _cards_named(store, task, [*(written for _, written in said), *mentioned])

    def stated_as(relation: str) -> list[str]:
        return [named[written].id for how, written in said if how == relation and written in named]

    related = comparer.related(task, _PRECEDENTS)
    near = {other.id: other for other in [*named.values(), *(one.task for one in related)]}
    originals = _possible_originals(store, task, near.values(), stated_as(DUPLICATES))
    likely = list(filter(is_topic, tagger.likely_tags(task)))
    inferred = replace(_as_investigated(store, task), tags=likely)
    claims = [(other, "It is said to be a duplicate of") for other in stated_as(DUPLICATES)]
    claims += [(one.task.id, "Its words are much like those of") for one in related if one.likely_duplicate]
    if claim := next((claim for claim in claims if claim[0] in originals), None):
        reason = f"{claim[1]} “{near[claim[0]].title}”."
        inferred = replace(inferred, verdict=Verdict.DUPLICATE, duplicate_of=claim[0], reason=reason, questions=())
    stated = Assessment(priority=labelled_priority(tags), waits_for=stated_as(WAITS_FOR), blocks=stated_as(BLOCKS))
    label = next(filter(is_cancelling_label, tags), "")
    if inferred.duplicate_of and "duplicate" in label.casefold():
        reason = f"It has the tag {label}. {inferred.reason}"
        stated = replace(stated, verdict=Verdict.DUPLICATE, duplicate_of=inferred.duplicate_of, reason=reason)
    elif label:
        stated = replace(stated, verdict=Verdict.DECLINE, reason=f"It has the tag {label}.")
    return Evidence(task, basis, stated, inferred, [(other, other.id in originals) for other in near.values()])


def _question(store: Store, evidence: Evidence) -> Question:
    task, precedents = evidence.task, tuple(_precedent(store, *near) for near in evidence.near)
    settings, commenters = _settings(store, task), _commenters(store, task)
    case = Case(task.id, read_card(store, task), settings, task.priority, precedents, commenters)
    return Question(**vars(evidence), case=case)


def _as_investigated(store: Store, task: Task) -> Assessment:
    if not (found := evidence_on(store, task.id)):
        return Assessment()
    if found.outcome == Finding.REPRODUCED:
        return Assessment(Verdict.READY, f"It is reproduced, by {', '.join(found.paths)}.")
    # A later comment may have answered the questions.
    if is_outdated(store, found):
        return Assessment()
    reason = f"It was not reproduced. {found.reason}"
    # An agent with no question may have found the bug fixed, so more information is not known to help.
    return Assessment(Verdict.NEEDS_INFORMATION, reason, list(found.questions)) if found.questions else Assessment()


def _commenters(store: Store, task: Task) -> tuple[str, ...]:
    """Each comment's author, by the role that was stored. A name proves nothing, and is shown inside the tags."""
    reporter = store.authors.of(task).body
    # An import gives one of these names to whoever it does not know.
    mark = "" if reporter.name in ("", "import") else ", who wrote the card"
    return tuple(
        _STANDINGS[one.role] + (mark if Author(one.author, one.role) == reporter else "")
        for one in store.comments.without_notes(task.id)
    )


def _cards_named(store: Store, task: Task, ids: Iterable[str]) -> dict[str, Task]:
    found = {one: store.tasks.find(one) or store.tasks.find(imported_as(store, task, one) or "") for one in ids}
    return {written: other for written, other in found.items() if other and other.id != task.id}


def _possible_originals(store: Store, task: Task, near: Iterable[Task], stated: Sequence[str]) -> set[str]:
    """The cards that this one may be called a duplicate of."""
    earlier = store.assessments.of(task.id)
    dismissed = {Assessment.of(one).duplicate_of for one in earlier if one.state == AssessmentState.DISMISSED}
    return {
        other.id
        for other in near
        if other.id not in dismissed
        and (other.id in stated or _came_first(store, other, task))
        and not ((closed := closed_as(store, other)) and closed.duplicate_of == task.id)
    }


def _came_first(store: Store, other: Task, task: Task) -> bool:
    """Of two cards that say the same, the one to keep is the one that is further along, or else the older."""
    if (other.status == Status.TRIAGE) != (task.status == Status.TRIAGE):
        return task.status == Status.TRIAGE
    # An export may have no dates, and list the newest first.
    theirs, ours = (_NUMBERED.fullmatch(tracker_id(store, one)) for one in (other, task))
    if theirs and ours and theirs[1] == ours[1] and theirs[2] != ours[2]:
        return int(theirs[2]) < int(ours[2])
    if other.created_at != task.created_at:
        return other.created_at < task.created_at
    return store.cards.was_made_before(other.id, task.id)


def _precedent(store: Store, task: Task, may_be_original: bool) -> SimilarCard:
    fate = "done" if task.finished else "closed without being done" if task.closed else f"open, in {task.status}"
    reader, authors = Reader(store), store.authors.of(task)
    if closed := closed_as(store, task):
        # The reason may quote the title of the card that it duplicates.
        quoted = store.authors.marked_among([task.id, closed.duplicate_of or task.id])
        fate = f"closed by a person ({closed.label}): {reader.fence(closed.reason, DERIVED if quoted else None)}"
    elif (last := store.assessments.latest(task.id)) and last.state == AssessmentState.DISMISSED:
        found = Assessment.of(last)
        fate += f"; a person turned down the suggestion '{found.label}'" if found.verdict else ""
    parts = [
        fate,
        _settings(store, task),
        f"split into {len(tasks)} tasks" if (tasks := store.parts.subtasks(task.id)) else "",
    ]
    # The start of its text is for telling whether a card duplicates it. Otherwise its title is enough.
    start = displayed(task.body or "", authors.body)[: 4 * _EXCERPT_CHARACTERS] if may_be_original else ""
    excerpt = reader.fence(shorten(start, _EXCERPT_CHARACTERS, placeholder=" …"), source_of(authors.body))
    decision = "; ".join(filter(None, parts))
    return SimilarCard(task.id, reader.title(task), excerpt, decision, task.priority, may_be_original)


def _settings(store: Store, task: Task) -> str:
    values = {"tags": ", ".join(store.tasks.tags(task.id)), "priority": task.priority, "assignee": task.assignee}
    values["id in its tracker"] = tracker_id(store, task)
    return "; ".join(f"{name}: {value}" for name, value in values.items() if value)


# A commit waits for the disk, and other writers wait for its transaction.
_CARDS_IN_A_COMMIT = 50
_CARDS_IN_A_REQUEST = 8
_CHARACTERS_IN_A_REQUEST = 24_000
_TAGS_OFFERED = 100
_CODE_CHARACTERS = 10_000
# A small model reads slowly, and loses the card in more.
_CODE_CHARACTERS_IF_SMALL = 1500
# After one of these, the other cards would fail in the same way.
_HOPELESS = ("auth", "billing", "no_model", "unreachable")


@dataclass
class Assessor:
    """One run over some cards. Without a connection, it uses the evidence alone."""

    board: Board
    settings: KanbanSettings
    connection: "Connection | None"
    similarity: Similarity | None
    progress: Progress
    author: str
    # Whether an agent asks, so that the calls count as automation's.
    automatic: bool = False
    # Whether to assess again a card that has not changed.
    fresh: bool = False
    calls: list[Call] = field(default_factory=list)
    # For each card that the model gave no opinion on: why.
    errors: dict[str, str] = field(default_factory=dict)
    _hopeless: str = ""
    _searching: threading.Lock = field(default_factory=threading.Lock)

    def run(self, tasks: Sequence[Task]) -> None:
        unasked = []
        with self.board.write() as store:
            comparer = Comparer(store, self.similarity)
            evidence = partial(gather, store, comparer=comparer, tagger=Tagger(comparer))
            for start in range(0, len(tasks), _CARDS_IN_A_COMMIT):
                writes: list[Callable[[], None]] = []
                for number, task in enumerate(tasks[start : start + _CARDS_IN_A_COMMIT], start + 1):
                    self.progress.update(f"comparing card {number:,} of {len(tasks):,} with the board")
                    if card := self._assess_freely(store, task, evidence, writes):
                        unasked.append(card)
                with store.transaction():
                    for write in writes:
                        write()
        if not (self.connection and unasked):
            return
        # It imports the providers' SDKs, which triage with no model has no use for.
        from orchestrator.llm.connection import map_concurrently

        batches = list(_batches(unasked, 1 if self.connection.endpoint.small else _CARDS_IN_A_REQUEST))
        label = self.connection.endpoint.label
        if len(batches) > 1:
            self.progress.notice(f"Asking {label} about {len(unasked):,} cards, in {len(batches):,} requests.")
        assess_batch = partial(self._assess_batch, self.connection, Excerpts(self.board))
        list(map_concurrently(self.connection, assess_batch, batches))
        self._asker(self.connection).note_calls(self.calls)

    def _asker(self, connection: "Connection") -> Asker:
        return (Automation if self.automatic else Asker)(self.board, self.settings, connection.endpoint)

    def _assess_freely(
        self, store: Store, task: Task, evidence: Callable[[Task], Evidence], writes: list[Callable[[], None]]
    ) -> Question | None:
        """Add to `writes` what can be said at no cost. Returns the card if a model's opinion of it is still wanted."""
        last = store.assessments.latest(task.id)
        changed = changes_since(store, task, last) if last else {"words"}
        is_decided = last and last.state != AssessmentState.SUGGESTED and changed <= {"original"}
        # A new tag is weighed against the opinion that is already paid for.
        current = last if is_decided or changed <= {"labels"} else None
        wants_opinion = self.connection and (self.fresh or not (current and current.model))
        if is_decided and not (self.fresh or wants_opinion):
            return None
        card = evidence(task)
        if self.fresh or not is_decided:
            paid = Assessment.of(current) if current else Assessment()
            opinion = Opinion.model_validate(paid.opinion) if paid.opinion else None
            model, lacks_opinion = current.model if current else None, bool(wants_opinion and not opinion)

            def write() -> None:
                # Meanwhile a person may have decided on the card, or another command have paid for it.
                if store.assessments.latest(task.id) == last:
                    self._store(store, card, opinion, model, paid.by_small_model, lacks_opinion)

            writes.append(write)
        return _question(store, card) if wants_opinion else None

    def _assess_batch(self, connection: "Connection", excerpts: Excerpts, cards: list[Question]) -> None:
        with self.board.write() as store, ExitStack() as releases:
            if not self._hopeless:
                room = _CODE_CHARACTERS_IF_SMALL if connection.endpoint.small else _CODE_CHARACTERS
                with self._searching:
                    cards = [
                        replace(card, case=replace(card.case, code=excerpts.of(store, card.task, room)))
                        for card in cards
                    ]
            leases = {}
            for card in cards:
                try:
                    with store.transaction():
                        held = self._asker(connection).lease(store, card.task.id)
                except attempts.CardBusy:
                    self.errors[card.task.id] = f"Another process is asking a model about {card.task.id}."
                else:
                    releases.callback(held.release)
                    leases[card.task.id] = held

            def renew() -> None:
                for one in leases.values():
                    one.renew()

            # Another command may have paid for a card since this one began.
            if wanted := [card for card in cards if card.task.id in leases and not self._is_paid_for(store, card)]:
                self._ask(connection, store, wanted, renew)

    def _is_paid_for(self, store: Store, card: Evidence) -> bool:
        last = store.assessments.latest(card.task.id)
        return bool(last and last.model and last.basis == card.basis and not self.fresh)

    def _ask(self, connection: "Connection", store: Store, cards: list[Question], renew: Callable[[], None]) -> None:
        task_id = None if cards[1:] else cards[0].task.id
        guard = partial(self._asker(connection).check_calls, store)
        ledger = Ledger(store, "triage", task_id, guard=guard, automatic=self.automatic, renew=renew)
        tags = list(filter(is_topic, store.assessments.common_tags(_TAGS_OFFERED)))
        near = (other.id for card in cards for other in card.case.precedents)
        tags += sorted({tag for other in near for tag in store.tasks.tags(other) if is_topic(tag)}.difference(tags))
        try:
            if self._hopeless:
                raise TriagoError(self._hopeless)
            self._asker(connection).check_may_spend()
            model = connection.model(ledger, gate_for(self.board, store), self.progress)
            cases = [card.case for card in cards]
            opinions = assess(model, cases, team(self.board.home).all(), tags, self.board.house_rules())
        except TriagoError as error:
            kind = error.kind if isinstance(error, Failure) else None
            if kind == "too_long" and cards[1:]:
                for half in (cards[: len(cards) // 2], cards[len(cards) // 2 :]):
                    self._ask(connection, store, half, renew)
                return
            if kind in _HOPELESS:
                self._hopeless = str(error)
            self.errors |= {card.task.id: str(error) for card in cards}
        else:
            for card in cards:
                self._store(store, card, opinions[card.task.id], connection.endpoint.label, model.small)
        finally:
            self.calls += ledger.calls

    def _store(
        self,
        store: Store,
        card: Evidence,
        opinion: Opinion | None,
        model: str | None,
        is_small: bool,
        lacks_opinion: bool = False,
    ) -> None:
        with store.transaction():
            task = store.tasks.get(card.task.id)
            found = _only_news(store, task, _weighed(card, opinion))
            found = replace(found, by_small_model=is_small, lacks_opinion=lacks_opinion)
            record_assessment(store, task, found, card.basis, model, self.author)


def _batches(cards: Sequence[Question], most: int) -> Iterator[list[Question]]:
    """A long card gets a request to itself, since no card is cut."""
    batch: list[Question] = []
    for card in _related_together(cards):
        characters = sum(len(one.case.card.all_words) for one in [*batch, card])
        if batch and (len(batch) == most or characters > _CHARACTERS_IN_A_REQUEST):
            yield batch
            batch = []
        batch.append(card)
    yield batch


def _related_together(cards: Sequence[Question]) -> Iterator[Question]:
    """Each card is followed by its near cards. In one request, they need not be described a second time."""
    left = {card.task.id: card for card in cards}
    for card in cards:
        if card.task.id in left:
            group = [card.task.id, *(one.id for one in card.case.precedents)]
            yield from (left.pop(task_id) for task_id in group if task_id in left)


def _weighed(evidence: Evidence, opinion: Opinion | None) -> Assessment:
    """What people stated comes first, then the model's opinion, then what similar cards suggest."""
    stated, found = evidence.stated, evidence.inferred
    if opinion:
        verdict = Verdict(opinion.verdict)
        found = Assessment(
            verdict,
            opinion.reason,
            opinion.questions if verdict == Verdict.NEEDS_INFORMATION else (),
            opinion.duplicate_of if verdict == Verdict.DUPLICATE else None,
            opinion.priority,
            opinion.size,
            opinion.split,
            opinion.tags,
            opinion.assignee or None,
            opinion.waits_for,
            risk=opinion.risk,
            is_bug=opinion.is_bug,
            citations=opinion.citations,
            opinion=opinion.model_dump(),
        )
    if stated.verdict:
        found = replace(found, verdict=stated.verdict, reason=stated.reason, duplicate_of=stated.duplicate_of)
        found = replace(found, questions=(), citations=())
    priority = found.priority if stated.priority is None else stated.priority
    return replace(found, priority=priority, waits_for=[*stated.waits_for, *found.waits_for], blocks=stated.blocks)


def _only_news(store: Store, task: Task, found: Assessment) -> Assessment:
    """Leave out what the card has already, and what would overrule a person, such as a link that they removed."""
    if found.closes:
        kept = ("verdict", "reason", "duplicate_of", "citations", "is_bug", "opinion")
        return Assessment(**{name: getattr(found, name) for name in kept})
    return replace(
        found,
        priority=None if priority_is_set(store, task) or found.priority == task.priority else found.priority,
        assignee=found.assignee if may_assign(store, task) else None,
        tags=[tag for tag in dict.fromkeys(found.tags) if not store.tasks.has_tag(task.id, tag)],
        waits_for=[other for other in dict.fromkeys(found.waits_for) if may_link(store, other, task.id)],
        blocks=[other for other in dict.fromkeys(found.blocks) if may_link(store, task.id, other)],
    )
