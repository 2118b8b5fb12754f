"""A task as the card that a model plans: what the model is shown, whether that has changed, and what came of asking."""

import json
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from orchestrator.board.details import handoff, originals
from orchestrator.board.holds import hold_unplanned
from orchestrator.board.investigations import evidence_on, for_model
from orchestrator.board.outsiders import Reader, displayed, role_of_planner, source_of
from orchestrator.domain.digests import digest_of
from orchestrator.domain.plan import Lease, RetryState, StoredPlan
from orchestrator.domain.problem import Conflict, Problem, Remedy
from orchestrator.domain.task import Author, Comment, Move, Status, Task, next_steps
from orchestrator.home import Home
from orchestrator.store.store import Store
from prompts.outsiders import DERIVED, without_invisible

# Most commands read no card as a model would, and need not wait for these classes.
if TYPE_CHECKING:
    from specifier.card import Card, Prerequisite, Remark

# The author of the questions that planning and triage put on a card.
QUESTIONER = "planner"


class CardChanged(Conflict):
    pass


def plannable(store: Store, task_id: str, verb: str) -> Task:
    """The task, if it can be planned now. Otherwise raises Conflict."""
    task = store.tasks.get(task_id)
    if not is_plannable(store, task, verb):
        raise Conflict(f"task is not in triage (status='{task.status}')", *_way_back_to_triage(store, task))
    if unfinished := [subtask.id for subtask in store.parts.open_subtasks(task.id)]:
        raise Conflict(f"the card already has a live graph. Finish or archive {', '.join(unfinished)} first")
    return task


def is_plannable(store: Store, task: Task, verb: str) -> bool:
    """A card in triage can be planned. A subtask can also be split, until it starts."""
    if task.status == Status.TRIAGE:
        return True
    is_unstarted = task.status in (Status.TODO, Status.READY) and not (task.started_at or store.runs.of(task.id))
    return (
        verb == "decompose" and is_unstarted and bool(store.parts.root(task.id)) and not store.parts.subtasks(task.id)
    )


def valid_lease(store: Store, task_id: str) -> Lease | None:
    """The lease of a process that is asking a model about the card. A dead process's lease counts as free."""
    if not (lease := store.leases.find(task_id)) or lease.expires_at <= store.now():
        return None
    from orchestrator.processes import fingerprint

    return lease if lease.host != Home.locate().host or fingerprint(lease.pid) == lease.fingerprint else None


def how_to_keep(stored: StoredPlan) -> Remedy:
    return Remedy("revise", (stored.task_id,), f"--revision {stored.revision}", "To keep the plan, at no cost")


def how_to_go_on(store: Store, partial: StoredPlan) -> Problem:
    """What a person can do about a tree that was interrupted."""
    card, kept = (partial.task_id,), "and what was paid for is kept"
    if partial.basis == basis(read_card(store, store.tasks.get(partial.task_id))):
        go_on = Remedy("decompose", card, purpose="To go on")
        return Problem("unfinished_plan", f"its plan is unfinished, {kept}", (go_on,))
    anew = Remedy("reject", card, purpose="To drop it"), Remedy("decompose", card, purpose="Then, to pay for a new one")
    sentence = f"the card has changed since its planning began, {kept}"
    return Problem("outdated_plan", sentence, (how_to_keep(partial), *anew))


def proposal_over(store: Store, task_id: str) -> str | None:
    """The id of the task whose proposal may change this task: the task itself, or a root above it."""
    return next(filter(store.plans.proposal, store.parts.upwards(task_id)), None)


def read_card(store: Store, task: Task, without: Collection[str] = ()) -> "Card":
    """`without` holds the ids of prerequisites to leave out."""
    from specifier.card import Card

    cancelled = {*without, *cancelled_subtasks(store, task.id)}
    authors, wordings = store.authors.of(task), originals(store, task)
    return Card(
        without_invisible(task.title) if authors.title.role.is_marked else task.title,
        displayed(task.body or "", authors.body),
        tuple(map(remark_of, store.comments.without_notes(task.id))),
        tuple(_prerequisite(store, one) for one in store.links.prerequisites(task.id) if one.id not in cancelled),
        tuple(str(replace(one, body=displayed(one.body or "", one.author))) for one in wordings),
        attachments=tuple(attachment.label for attachment in store.tasks.attachments(task.id)),
        title_source=source_of(authors.title),
        body_source=source_of(authors.body),
        originals_source=next(filter(None, (source_of(one.author) for one in wordings)), None),
        investigation=for_model(Reader(store), evidence_on(store, task.id)),
    )


def remark_of(comment: Comment) -> "Remark":
    from specifier.card import Remark

    author = Author(comment.author, comment.role)
    return Remark(comment.author, displayed(comment.body, author), source_of(author))


def _prerequisite(store: Store, task: Task) -> "Prerequisite":
    from specifier.card import Prerequisite

    authors = store.authors.of(task)
    source = source_of(authors.least_trusted) or (DERIVED if store.authors.marked_among([task.id]) else None)
    return Prerequisite(task.title, displayed(task.body or "", authors.body), handoff(store, task), source)


def cancelled_subtasks(store: Store, task_id: str) -> set[str]:
    """The ids of subtasks that were archived unfinished. They will never finish, so no new plan may wait for them."""
    return {task.id for task in store.parts.subtasks(task_id) if task.closed and not task.finished}


def basis(card: "Card") -> str:
    """A digest of the card's text. A plan is applied only while the card still has the digest that it was made for.

    The text itself is hashed, because another program may edit it without adding an event. Handoffs are left out, so a
    prerequisite that finishes does not outdate a plan. Its handoff reaches the workers anyway, as attachments do.
    """
    comments = [(comment.author, comment.body) for comment in card.comments]
    prerequisites = [(other.title, other.body) for other in card.prerequisites]
    return digest_of(json.dumps([card.title, card.body, comments, prerequisites]))


def current_retry_state(store: Store, task: Task) -> RetryState | None:
    """The card's retry state, unless its text has changed since."""
    retry_state = store.retry_states.find(task.id)
    return retry_state if retry_state and retry_state.basis == basis(read_card(store, task)) else None


def set_preview(store: Store, task_id: str, by: str, is_wanted: bool = True) -> None:
    """Record whether a person wants to see the plan first, even if automation makes it. Call inside a transaction."""
    if store.planning.set_preview(task_id, is_wanted):
        store.events.add(task_id, "preview_requested" if is_wanted else "preview_declined", {"by": by})


def ask_questions(store: Store, task_id: str, questions: Sequence[str], **origin: str) -> None:
    """Put questions on a card, and park it until they are answered. `origin` is added to the event.

    Any comment changes the card's digest, which frees it.
    """
    # This is an ordinary comment and not a note, so that the model later sees the questions beside their answers.
    role = role_of_planner(store, store.tasks.get(task_id))
    listed = "\n".join(f"- {question}" for question in questions)
    store.comments.add(task_id, QUESTIONER, f"Questions before this can be planned:\n{listed}", role)
    store.events.add(task_id, "questions_asked", {"questions": questions, **origin})
    store.planning.set_questions(task_id, questions)
    task = store.tasks.get(task_id)
    if task.status == Status.TRIAGE:
        reason = "the planner asked questions, and waits for a comment that answers them"
        store.retry_states.put(RetryState(task.id, basis(read_card(store, task)), 0, store.now(), None, reason))


def note_planned(store: Store, task_id: str) -> None:
    """A plan that is proposed or applied is newer than the card's failures, and than any decision on an assessment."""
    store.retry_states.clear(task_id)
    store.planning.forget_failure(task_id)
    store.assessments.mark_overtaken(task_id)


def note_failure(store: Store, task_id: str, verb: str, problem: Problem, by: str | None, *, by_hand: bool) -> None:
    """The card must say why it has no plan, after the page or terminal that asked has gone."""
    if verb == "specify" and by_hand:
        hold_unplanned(store, task_id, by or "user")
    store.events.add(store.tasks.get(task_id).id, f"{verb}_failed", {"reason": str(problem), "by": by})
    store.planning.set_failure(task_id, verb, problem)


def _way_back_to_triage(store: Store, task: Task) -> tuple[Remedy, ...]:
    if task.closed or task.status == Status.RUNNING:
        return next_steps(task, Move.RETHINK)
    if store.parts.open_subtasks(task.id):
        return Remedy("replan", (task.id,), "", "To change its plan"), Remedy("undo", (task.id,), "", "To start again")
    return (Remedy("edit", (task.id,), "--status triage", "To send it back there"),)
