"""Triaging a backlog: what bears on a card, assessing cards, and a person's decisions on what is suggested."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any

from orchestrator import limits
from orchestrator.backlog import decisions
from orchestrator.backlog.assessment import Assessed as Assessed
from orchestrator.backlog.assessment import Assessment, check_assessable, in_working_order, is_in_a_plan, standing
from orchestrator.backlog.decisions import Decided as Decided
from orchestrator.backlog.starting import Accepted as Accepted
from orchestrator.backlog.starting import in_starting_order, start_if_small, waits_for_start
from orchestrator.board import holds
from orchestrator.board.board import Board
from orchestrator.board.situation import Situation
from orchestrator.board.team import team
from orchestrator.domain.plan import AssessmentState, Call
from orchestrator.domain.problem import Conflict, InvalidInput, Problem, Remedy, TriagoError, UnknownTask
from orchestrator.domain.records import frozen
from orchestrator.domain.task import Actor, Status, Task
from orchestrator.llm import embeddings
from orchestrator.llm.transport import Progress, Silent
from orchestrator.operations.permissions import changing, require_no_agent, require_person
from orchestrator.operations.planning import Models
from orchestrator.operations.tasks import after_release
from orchestrator.search.cards import related_cards
from orchestrator.search.code import relevant_files
from orchestrator.store.store import Store
from orchestrator.store.tasks import TaskFilter

if TYPE_CHECKING:
    from orchestrator.config import Config
    from orchestrator.llm.connection import Connection

MAX_CARDS = 10_000
MAX_RELATED = 100
# Loading the encoder takes several times as long as the search. A larger board is ranked by words alone.
_MOST_WITH_ENCODER = 20_000


@frozen
class AssessRequest:
    # None stands for every card in triage that `wanted` matches.
    ids: Sequence[str] | None = None
    wanted: TaskFilter = field(default_factory=TaskFilter)
    # PROVIDER:NAME, in place of the model that the config gives.
    model: str | None = None
    use_model: bool = True
    # Whether to pay again for a card that has not changed.
    fresh: bool = False


@dataclass
class Triage:
    """The assessed cards, in the order in which to do the work."""

    cards: list[Assessed] = field(default_factory=list)
    # For each card that was named but not assessed: why.
    refused: dict[str, Problem] = field(default_factory=dict)
    # How many cards were left out because a person had accepted or dismissed their assessment.
    decided: int = 0
    model: str | None = None
    calls: list[Call] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.refused and not any(card.error for card in self.cards)

    def json(self) -> dict[str, Any]:
        from orchestrator.llm.ledger import spending

        cards = [card.json() for card in self.cards]
        left_out = {"refused": _printed(self.refused), "decided": self.decided}
        return {
            "ok": self.ok,
            "cards": cards,
            **left_out,
            "model": self.model,
            "spending": asdict(spending(self.calls)),
        }


@dataclass
class Decisions:
    done: list[Decided] = field(default_factory=list)
    refused: dict[str, Problem] = field(default_factory=dict)
    # Cards that accepting everything has left alone, because it would close them.
    to_name: list[str] = field(default_factory=list)
    # Cards that it has passed over, because the model gave no opinion on them.
    to_assess: list[str] = field(default_factory=list)

    def json(self) -> dict[str, Any]:
        done = [one.json() for one in self.done]
        left = {"to_name": self.to_name, "to_assess": self.to_assess}
        return {"ok": not self.refused, "cards": done, "refused": _printed(self.refused), **left}


def _printed(refused: dict[str, Problem]) -> dict[str, str]:
    return {task_id: str(problem) for task_id, problem in refused.items()}


def assess(
    board: Board, actor: Actor, request: AssessRequest, progress: Progress | None = None, models: Models | None = None
) -> Triage:
    """Stores suggestions for some cards, and changes none of them. An agent's request counts as automation."""
    from orchestrator import config
    from orchestrator.backlog.assessor import Assessor

    require_person(actor, "triage the backlog")
    result, shown = Triage(), progress or Silent()
    with board.read() as store:
        tasks = chosen_cards(store, request.ids, request.wanted, result.refused)
    if not tasks:
        return result
    settings = config.load(board.home)
    with ExitStack() as stack:
        connection = _connection(board, settings, actor, request, shown, models or Models(), stack)
        encoder = embeddings.similarity(shown, may_download=False)
        assessor = Assessor(
            board, settings.kanban, connection, encoder, shown, actor.name, actor.is_agent, request.fresh
        )
        assessor.run(tasks)
    with board.read() as store:
        rows = [standing(store, store.tasks.get(task.id), assessor.errors.get(task.id)) for task in tasks]
        listed = [row for row in rows if row and (request.ids or row.state == AssessmentState.SUGGESTED or row.error)]
        result.cards, result.decided = in_working_order(store, listed), len(rows) - len(listed)
    return replace(result, model=connection.endpoint.label if connection else None, calls=assessor.calls)


def suggestions(board: Board, wanted: TaskFilter) -> Triage:
    """The assessments of cards in triage that wait for a decision. This asks no model."""
    with board.read() as store:
        rows = [standing(store, task) for task in _with_suggestion(store, wanted)]
        return Triage(in_working_order(store, list(filter(None, rows))))


def decide(
    board: Board,
    actor: Actor,
    ids: Sequence[str] | None,
    wanted: TaskFilter,
    *,
    accept: bool,
    shown: Mapping[str, str] | None = None,
    reason: str = "",
) -> Decisions:
    """Accepts or dismisses the suggestions for these cards, or with no ids for all that `wanted` matches.

    Only a person who names a card can close it. A card on which the model failed is accepted only if it is named.
    `shown` has the digest of each suggestion that the person read. A card that has another by now is refused.
    `reason` takes the place of the suggested one in the note on a card that is closed.
    """
    require_person(actor, "act on a suggestion")
    limits.check_text("reason", reason)

    def act(store: Store, task: Task) -> Decided | None:
        found = Assessment.of(decisions.suggestion(store, task))
        if shown and shown.get(task.id, found.digest) != found.digest:
            raise Conflict(task, " has a new suggestion. Read it first.")
        if found.closes:
            if ids is None and (accept or actor.is_agent):
                return None
            require_no_agent(actor, "decide whether to close a card")
        if not accept:
            return decisions.dismiss(store, task, actor.name)
        decided = decisions.accept(
            store, task, actor.name, team(board.home).find, by_person=not actor.is_agent, reason=reason.strip()
        )
        if start := start_if_small(Situation(board, store), store.tasks.get(task.id), actor.name):
            decided.has_started = start.has_started
            decided.changed.append(start.words)
        return decided

    with board.read() as store:
        chosen = [task.id for task in _with_suggestion(store, wanted)] if ids is None else ids
        found = {one: Assessment.of(last) for one in chosen if ids is None and (last := store.assessments.latest(one))}
    to_assess = {task_id: None for task_id, one in found.items() if accept and one.lacks_opinion and not one.closes}
    result = _each(board, actor, [one for one in chosen if one not in to_assess], act)
    return replace(result, to_assess=list(to_assess))


def accepted(board: Board, wanted: TaskFilter) -> list[Accepted]:
    """The cards that wait for `start`, in the order in which they would start."""
    with board.read() as store:
        return in_starting_order(Situation(board, store), wanted)


def start(board: Board, actor: Actor, ids: Sequence[str] | None, wanted: TaskFilter) -> Decisions:
    """Releases these accepted cards, or with no ids all that `wanted` matches. It asks no model."""
    require_no_agent(actor, "start accepted cards")

    def act(store: Store, task: Task) -> Decided:
        situation = Situation(board, store)
        if not waits_for_start(situation, task):
            why = Remedy("show", (task.id,), purpose="To see where it stands")
            raise Conflict(task, " is not an accepted card that waits to be started.", why)
        holds.release(store, task.id, actor.name)
        if (started := after_release(board, store, actor, task.id)) and started.has_started:
            return Decided(task, [started.words], has_started=True)
        planner = "auto-decompose" if situation.settings.auto_decompose else "you, since auto-decompose is off"
        return Decided(task, [started.words if started else "needs a plan first", f"is left to {planner}"])

    return _each(board, actor, [one.task.id for one in accepted(board, wanted)] if ids is None else ids, act)


def close(board: Board, actor: Actor, ids: Sequence[str], duplicate_of: str | None, reason: str = "") -> Decisions:
    """Archives each card as a duplicate of another, or else as declined, whatever was suggested."""
    require_no_agent(actor, "close a card")
    limits.check_text("reason", reason)
    return _each(
        board, actor, ids, lambda store, task: decisions.close(store, task, actor.name, duplicate_of, reason.strip())
    )


def undo(board: Board, actor: Actor, ids: Sequence[str]) -> Decisions:
    """Takes back the last decision on each card. Unlike the verb `undo`, it never touches a plan that came since."""
    require_person(actor, "take back a decision")

    def act(store: Store, task: Task) -> Decided:
        if not (decision := decisions.last_decision(store, task)):
            raise Conflict(task, " has no decision to take back, or has been planned since.")
        return decisions.undo(store, task, decision, actor.name)

    return _each(board, actor, ids, act)


def _each(board: Board, actor: Actor, ids: Sequence[str], act: Callable[[Store, Task], Decided | None]) -> Decisions:
    """Each card has a transaction of its own, so that a refusal stops no other. None leaves a card to be named."""
    if ids and not board.exists():
        raise UnknownTask(ids[0])
    result = Decisions()
    with board.kept_open() as board:
        for task_id in dict.fromkeys(ids):
            try:
                with changing(board, actor, task_id) as (store, task):
                    decided = act(store, task)
            except (UnknownTask, Conflict) as error:
                result.refused[task_id] = error.problem
                continue
            if decided:
                result.done.append(decided)
            else:
                result.to_name.append(task_id)
    return result


def chosen_cards(
    store: Store, ids: Sequence[str] | None, wanted: TaskFilter, refused: dict[str, Problem]
) -> list[Task]:
    """The named cards that can be triaged, or with no ids those in triage that `wanted` matches."""
    if ids is None:
        limit = min(wanted.limit or MAX_CARDS + 1, MAX_CARDS + 1)
        found = store.tasks.matching(replace(wanted, status=Status.TRIAGE, limit=limit))
        _check_count(len(found))
        return [task for task in found if not is_in_a_plan(store, task)]
    _check_count(len(ids))
    tasks = []
    for task_id in dict.fromkeys(ids):
        try:
            check_assessable(store, task := store.tasks.get(task_id))
            tasks.append(task)
        except TriagoError as error:
            refused[task_id] = error.problem
    return tasks


def _check_count(cards: int) -> None:
    if cards > MAX_CARDS:
        raise InvalidInput(f"Triage takes at most {MAX_CARDS:,} cards at once. Choose fewer, by tag or by words.")


def _with_suggestion(store: Store, wanted: TaskFilter) -> list[Task]:
    waiting = store.assessments.waiting()
    lines = store.tasks.lines(replace(wanted, status=Status.TRIAGE)) if waiting else []
    return list(store.tasks.among([line.id for line in lines if line.id in waiting]))


def _connection(
    board: Board,
    settings: "Config",
    actor: Actor,
    request: AssessRequest,
    progress: Progress,
    models: Models,
    stack: ExitStack,
) -> "Connection | None":
    """None if no model is wanted or set. The embedded model is not fetched for this unless someone chose it."""
    from orchestrator.credentials import Credentials
    from orchestrator.llm.endpoint import resolve
    from orchestrator.planning.daily_limits import check_agent_may_ask

    if not request.use_model:
        return None
    endpoint = resolve(settings, Credentials.load(board.home), "kanban_decomposer", request.model)
    if endpoint.is_last_resort:
        return None
    if actor.is_agent:
        check_agent_may_ask(board.home, settings.kanban, endpoint)
    return stack.enter_context(models.connected(board.home, settings, "kanban_decomposer", request.model, progress))


def related_json(board: Board, task_id: str, limit: int = 10) -> dict[str, Any]:
    """Both lists have the best first. No model is asked, and nothing is downloaded."""
    limits.check_number("limit", limit, 1)
    if limit > MAX_RELATED:
        raise InvalidInput(f"The limit is at most {MAX_RELATED}.")
    with board.read() as store:
        task = store.tasks.get(task_id)
        is_encoded = store.search.count() <= _MOST_WITH_ENCODER
        similarity = embeddings.similarity(Silent(), may_download=False) if is_encoded else None
        cards = related_cards(store, task, similarity=similarity, limit=limit)
        files = relevant_files(board, store, task, limit)
    return {
        "cards": [
            {
                "id": one.task.id,
                "title": one.task.title,
                "likely_duplicate": one.likely_duplicate,
                "status": one.task.status,
            }
            for one in cards
        ],
        "files": [{"path": path} for path in files],
    }
