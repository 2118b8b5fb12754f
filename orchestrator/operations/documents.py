"""Giving the board an idea or a document to plan. For an edited document, only the change is planned."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from orchestrator import config, limits
from orchestrator.board import holds
from orchestrator.board.board import Board
from orchestrator.board.card import set_preview, valid_lease
from orchestrator.board.create import check
from orchestrator.board.editing import comment
from orchestrator.board.outsiders import author_of, role_of
from orchestrator.board.situation import Situation
from orchestrator.board.waits import first_wait
from orchestrator.domain.problem import Conflict, Remedy, UsageError
from orchestrator.domain.records import frozen
from orchestrator.domain.task import Actor, Task
from orchestrator.domain.wait import WaitKind
from orchestrator.operations import tasks
from orchestrator.operations.permissions import changing, require_own_name
from orchestrator.operations.planning import Outcome, PlanRequest, Verb, check_idea
from orchestrator.planning import attempts, editions
from orchestrator.planning.documents import gap_count, gaps_of
from orchestrator.planning.editions import FROM_SCRATCH
from orchestrator.store.editions import Edition
from orchestrator.store.store import Store
from specifier.card import MAX_TITLE_CHARACTERS
from specifier.changes import Change, compare
from specifier.document import is_pasted_document, is_whole_document, title_of

# The settings of a new card, which an earlier card does not take with an edition.
_OPTIONS = """assignee parents priority workspace branch max_runtime_seconds max_retries skills tags hold check
              model_override budget_usd"""
# Characters of a change in a comment. The card has the whole text.
_MOST_TOLD = 20_000


@frozen
class Given:
    """How a document was given, beyond the card that it would make."""

    # The document's text, if the card's body has the person's own words after it.
    text: str | None = None
    # The file's real path, if it was read here.
    source: str | None = None
    # Whether to plan all of it, whatever was planned before.
    fresh: bool = False
    # The card that has its earlier edition. By default Triago looks for one.
    against: str | None = None


@frozen
class Submitted(tasks.Changed):
    """The card that has an idea or a document, which for an edited document may be an earlier one."""

    # What is left to ask of a model. None if nothing is.
    verb: Verb | None = "decompose"
    # For a document that the board has had before: what has changed, and what that affects.
    news: str = ""
    # Whether the plan is for a change, or for an earlier card. That always waits for approval.
    is_change: bool = False

    def request(self, asked: PlanRequest) -> PlanRequest:
        return replace(asked, verb=self.verb or asked.verb, preview=asked.preview or self.is_change)

    @property
    def unplanned(self) -> Outcome:
        """The outcome when nothing is left to ask."""
        return Outcome("decompose", self.task.id, True, "the document's requirements are the same")

    @property
    def news_json(self) -> dict[str, str]:
        return {"document": self.news} if self.news else {}


def submit_idea(
    board: Board, actor: Actor, idea: str, new: tasks.NewTask, request: PlanRequest, given: Given
) -> Submitted:
    """Saves a triage card that the caller is about to plan, so that no later failure loses the idea.

    `idea` is a file's text if `new` names a document. Otherwise its first line is the title. `new.body` follows it.
    """
    if new.document or is_whole_document(idea):
        heading = title_of(idea)
        title = heading if 0 < len(heading) <= MAX_TITLE_CHARACTERS else f"Carry out {new.document or 'a document'}"
        text, given = idea, replace(given, text=idea)
    else:
        title, _, text = idea.strip().partition("\n")
        text = text.lstrip("\n")
    new = replace(new, title=title, body="\n\n".join(filter(None, [text, new.body])) or None, triage=True)
    check_idea(actor, new, request)
    return submit(board, actor, new, given, preview=request.preview, reserve=True)


def submit(
    board: Board,
    actor: Actor,
    new: tasks.NewTask,
    given: Given,
    *,
    grace: bool = False,
    preview: bool = False,
    reserve: bool = False,
) -> Submitted:
    """Saves a card that may be a document, and says what is left to plan. The flags are those of `create`."""
    if not (new.document or given.text or given.against or is_pasted_document(new.body or "")):
        made = tasks.create(board, actor, new, grace=grace, preview=preview, reserve=reserve)
        return Submitted(made.task, made.warnings)
    require_own_name(actor, new.created_by)
    check(new)
    limits.check_name("document", new.document or None)
    if given.fresh and given.against:
        raise UsageError("A plan is either from scratch or against a card, not both.")
    if given.against:
        limits.check_filled("document", new.body or "")
    body = new.body or ""
    edition = Edition(new.document or "", given.text or body, given.source)
    words = body.removeprefix(edition.text).strip()

    def add(card: tasks.NewTask, *notes: str, is_change: bool = False) -> Submitted:
        card = replace(card, triage=True, document=new.document or "a pasted text")
        made = tasks.create(board, actor, card, grace=grace, preview=preview or is_change, reserve=reserve)
        return Submitted(made.task, made.warnings, news="\n".join(notes), is_change=is_change)

    with board.read() as store:
        is_repeat = new.idempotency_key and store.tasks.by_idempotency_key(new.idempotency_key)
        # A worker may not change other cards, or learn of them in this way.
        old = None if given.fresh or is_repeat or actor.is_worker else _earlier(store, edition, given, new.tenant)
        card = old and store.tasks.get(old.task_id)
        dropped = [_cancelled(store, card)] if card and editions.is_cancelled(card) else []
    # A worker's text is masked as the card's body, and the edition is then taken from that.
    if not (old and card) or dropped:
        return add(new if actor.is_worker else replace(new, edition=edition), *dropped)

    named = title_of(edition.text), edition.name, f"Carry out {edition.name}", card.title
    if new.title.strip() not in named and new.title.strip() not in edition.text:
        words = f"{new.title.strip()}\n\n{words}".strip()
    words = "" if words in (card.body or "") else words
    with changing(board, actor, card.id) as (store, card):
        if editions.last_edition(store, card.id).id != old.id:
            raise Conflict(card, " has just been given another edition. Try again.")
        store.editions.note_moved(old, edition.name, edition.source)
        edition = replace(edition, name=edition.name or old.name, source=edition.source or old.source)
        if old.text.strip() == edition.text.strip() and not words:
            same = _unchanged(board, store, card, edition)
            if same.verb == "decompose":
                _keep_for_caller(store, actor, card, grace=grace, reserve=reserve)
            return replace(same, warnings=_unused_options(new, card)) if same.verb else same
        change = compare(old.text, edition.text)
        if editions.verb_for(store, card) and (old.built_on is None or change.asks_for_work or words):
            taken = _edit_card(board, store, actor, card, old, edition, words)
            if taken.verb == "decompose":
                _keep_for_caller(store, actor, card, grace=grace, reserve=reserve)
            return replace(taken, warnings=_unused_options(new, card))
        news = _news(store, card, edition, change, words)
        if not (change.asks_for_work or words):
            return Submitted(card, verb=None, news=news)
        follower = _following(store, actor, card, new, replace(edition, built_on=old.text), words)
    return add(follower, news, "A new card asks for only this change, and builds on that one.", is_change=True)


def _earlier(store: Store, edition: Edition, given: Given, tenant: str | None) -> Edition | None:
    if given.against:
        return editions.last_edition(store, given.against)
    return editions.earlier_edition(store, edition, tenant)


def _cancelled(store: Store, card: Task) -> str:
    finished = "; ".join(f"{one.title} ({one.id})" for one in store.parts.descendants(card.id) if one.finished)
    left = f" Its finished tasks are no part of the new plan: {finished}." if finished else ""
    return f"{card.id} had this document, but was archived unfinished. So all of it is planned again.{left}"


def _unchanged(board: Board, store: Store, card: Task, edition: Edition) -> Submitted:
    name, verb = edition.name or "The text", editions.verb_for(store, card)
    if verb and store.editions.differences(card.id, only_unplanned=True):
        news = f"{card.id} has this edition already, but its change has no plan yet."
        return Submitted(card, verb=verb, news=news, is_change=True)
    if verb == "decompose" and not store.plans.proposal(card.id):
        # Asking again would pay for the same questions, or for a plan that is on its way.
        if wait := first_wait(Situation(board, store), card, {WaitKind.QUESTIONS, WaitKind.BEING_PLANNED}):
            why = (f"{name} is in triage already, as ", card, ": ", wait.problem, "\nNothing was planned.")
            raise Conflict(*why, FROM_SCRATCH)
        # The plan waits for approval, since that card may have other settings than were given now.
        news = f"{card.id} has this document already, and no plan yet."
        return Submitted(card, verb=verb, news=news, is_change=True)
    lines = [f"{name} has not changed since {card.id} was planned from it, so nothing was planned."]
    if store.plans.proposal(card.id):
        lines.append(f"Its proposal waits for you. {Remedy('show', (card.id,), purpose='To read it').advice}")
    elif gaps := gaps_of(store, card):
        lines.append(f"{gap_count(gaps)}. {Remedy('show', (card.id,), purpose='To list them').advice}")
    return Submitted(card, verb=None, news="\n".join([*lines, FROM_SCRATCH.advice]))


def _edit_card(
    board: Board, store: Store, actor: Actor, card: Task, old: Edition, edition: Edition, words: str
) -> Submitted:
    """An open card takes the edition itself, so that its plan can still drop or amend what has not started."""
    from orchestrator.planning.proposals import restore

    if valid_lease(store, card.id):
        raise Conflict(card, " has this document, and is being planned. Wait for that, and then try again.")
    edition = replace(edition, built_on=old.built_on)
    if old.built_on is not None and not (words or compare(old.built_on, edition.text).asks_for_work):
        drop = Remedy("archive", (card.id,), purpose="To drop that card")
        raise Conflict("The document no longer has the change that ", card, " asks for.", drop)
    body, proposal = editions.with_edition(card, old, edition, words), store.plans.proposal(card.id)
    change = editions.take_edition(store, card, old, edition, body, author_of(store, actor))
    verb = editions.verb_for(store, card)
    if verb == "replan" and (change.asks_for_work or change.new_asides or change.dropped_asides):
        # As a comment, it reaches the workers that are running, and no report of theirs is taken before they have it.
        told = "\n".join(f"- {line}" for line in replace(change, moved=(), lines=()).listed())[:_MOST_TOLD]
        text = f"The document has been edited. Where that touches your task, follow its new text.\n\n{told}"
        comment(store, card.id, "triago", text, role_of(store, actor))
    is_planned = (proposal or verb == "replan") and not (
        words or store.editions.differences(card.id, only_unplanned=True)
    )
    revised = ""
    if is_planned and proposal:
        settings, why = config.load(board.home).kanban, str(proposal.waits_because)
        again = restore(board.home, store, settings, card.id, actor.name, proposal.revision, why)
        revised = f"\nIts proposal has the same tasks, and is now revision {again.revision}."
    shown = change if old.built_on is None else compare(old.text, edition.text)
    kept = Remedy("show", (card.id,), "--original", "The card has the new text. To read the earlier one").advice
    news = f"{_news(store, card, edition, shown, '' if old.built_on is None else words)}\n{kept}{revised}"
    return Submitted(store.tasks.get(card.id), verb=None if is_planned else verb, news=news, is_change=True)


def _keep_for_caller(store: Store, actor: Actor, card: Task, *, grace: bool, reserve: bool) -> None:
    set_preview(store, card.id, actor.name)
    if reserve:
        attempts.reserve(store, card.id, automatic=actor.is_agent)
    if grace:
        holds.open_edit_window(store, card.id)


def _unused_options(new: tasks.NewTask, card: Task) -> Sequence[str]:
    given = [
        name for name in _OPTIONS.split() if getattr(new, name) and getattr(new, name) != getattr(card, name, None)
    ]
    return [f"{card.id} keeps its own settings, so these were not used: {', '.join(given)}."] if given else []


def _news(store: Store, card: Task, edition: Edition, change: Change, words: str) -> str:
    """The change, and the tasks that were given what it rewords or removes."""
    outdated = {*change.removed, *(old for old, _ in change.reworded)}
    affected = [
        f"Affects: {one.title} ({one.id}, {one.status})"
        for earlier in (_cards_so_far(store, card) if outdated else [])
        for one in store.parts.descendants(earlier.id)
        if not editions.is_cancelled(one) and any(line[2:] in outdated for line in (one.body or "").splitlines())
    ]
    lines = [*change.listed(), *([f"Your words: {words}"] if words else []), *affected]
    head = f"{edition.name or 'The text'} has been edited since it was given for {card.id} ({card.status})."
    if not (change.asks_for_work or words):
        unread = (
            " Its requirements are the same, so no model has read the edit. If it asks for work, add that with --body."
        )
        head += unread if change.has_unread_text else " It asks for nothing new."
    return "\n".join([head, *(f"- {line}" for line in lines)])


def _cards_so_far(store: Store, card: Task) -> list[Task]:
    """The card, after the cards whose document it changes."""
    is_change = store.editions.of(card.id)[-1].built_on is not None
    before = [one for one in store.links.prerequisites(card.id) if is_change and store.cards.of(one.id).document]
    return [*before, card]


def _following(
    store: Store, actor: Actor, card: Task, new: tasks.NewTask, edition: Edition, words: str
) -> tasks.NewTask:
    """A card for the change alone. It works where the earlier card did, unless it is told otherwise."""
    place = store.workspaces.of(card.id).repository if card.workspace_kind == "worktree" else card.workspace_path
    inherited: dict[str, Any] = {
        "assignee": card.assignee,
        "tenant": card.tenant,
        "priority": 0 if new.has_priority else card.priority,
        "skills": card.skills,
        "tags": store.tasks.tags(card.id),
        "workspace": f"{card.workspace_kind}:{place}" if place and card.workspace_kind != "scratch" else "",
    }
    if not actor.is_agent:
        inherited |= {"check": store.checks.of(card.id) or "", "model_override": card.model_override}
    return replace(
        new,
        title=f"Apply the edits to {title_of(edition.text) or edition.name or 'the document'}"[:MAX_TITLE_CHARACTERS],
        body="\n\n".join(filter(None, [editions.request_of(edition), words and f"## Also\n\n{words}"])),
        parents=[*(one.id for one in _cards_so_far(store, card)), *new.parents],
        edition=edition,
        **{name: getattr(new, name) or value for name, value in inherited.items()},
    )
