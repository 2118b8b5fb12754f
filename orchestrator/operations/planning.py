"""Asking a model to decompose, specify or replan cards, and how an operation gets its connection to one."""

import re
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from orchestrator import limits
from orchestrator.board.board import Board
from orchestrator.board.card import note_failure
from orchestrator.board.holds import hold_unplanned
from orchestrator.board.situation import Situation
from orchestrator.domain.problem import InvalidInput, Remedy, TriagoError, UsageError, problem_of
from orchestrator.domain.records import frozen
from orchestrator.domain.task import Actor, Author, Role, Status
from orchestrator.home import Home
from orchestrator.operations import tasks
from orchestrator.operations.permissions import (
    changing,
    masks_workers_text,
    require_current_run,
    require_own_name,
    require_own_or_added,
    require_person,
)
from orchestrator.planning import attempts
from orchestrator.planning.attempts import Outcome as Outcome
from orchestrator.planning.attempts import Verb as Verb
from orchestrator.planning.attempts import waiting_outcome as waiting_outcome
from orchestrator.store.tasks import TaskFilter
from prompts.overrides import HomeFileError

if TYPE_CHECKING:
    from orchestrator.config import Config, Slot
    from orchestrator.llm.connection import Connection
    from orchestrator.llm.transport import Progress

_KEEP_LOADED_SECONDS = 300


class Models:
    @contextmanager
    def connected(
        self, home: Home, config: "Config", slot: "Slot", override: str | None, progress: "Progress"
    ) -> Iterator["Connection"]:
        from orchestrator.llm.connection import connect

        with connect(home, config, slot, override) as connection:
            yield connection


class CachedModels(Models):
    """The embedded model is slow to load and fills the machine. So requests take turns with one, which stays loaded."""

    def __init__(self) -> None:
        self._embedded: Connection | None = None
        self._turn = threading.Lock()
        self._unloading: threading.Timer | None = None

    @contextmanager
    def connected(
        self, home: Home, config: "Config", slot: "Slot", override: str | None, progress: "Progress"
    ) -> Iterator["Connection"]:
        from orchestrator.llm.connection import connect

        connection = connect(home, config, slot, override)
        if connection.endpoint.api != "embedded":
            with connection:
                yield connection
            return
        progress.update("waiting for the embedded model")
        with self._turn:
            if self._embedded and self._embedded.endpoint.model == connection.endpoint.model:
                connection.transport = self._embedded.transport
            else:
                self.close()
            self._embedded = connection
            try:
                yield connection
            finally:
                self._unload_later()

    def close(self) -> None:
        if self._embedded:
            self._embedded.transport.close()

    def _unload_later(self) -> None:
        def unload() -> None:
            with self._turn:
                if self._unloading is threading.current_thread():
                    self.close()

        if self._unloading:
            self._unloading.cancel()
        self._unloading = threading.Timer(_KEEP_LOADED_SECONDS, unload)
        self._unloading.daemon = True
        self._unloading.start()


DOCUMENT_SUFFIX = re.compile(
    r"\.(md|markdown|mdx|txt|text|rst|adoc|org|html?|pdf|docx?|odt|rtf|pages|json|ya?ml|toml|csv|env|pem|key)\Z", re.I
)
# A slip of the finger in a document's suffix, as in PRD.mdd.
_MISTYPED_SUFFIX = re.compile(r"\w\.((md|txt|rst|pdf|docx)[\w.,~]|mmd|dm|tx|mkd)\Z", re.I)
# "docs/My PRD.md", but not "Fix docs/intro.md", "CI/CD for site.md" or "docs/a.md repeats b.md".
_PATH_WITH_SPACES = re.compile(r"(/|[a-z][\w-]*/)[^\s.]*( [^\s.]+){0,3} \S+\.(?i:md|markdown|txt|rst|pdf|docx?)")


@frozen
class PlanRequest:
    verb: Verb
    # PROVIDER:NAME, in place of the model that the config gives.
    model: str | None = None
    author: str | None = None
    # Whether to store the plan as a proposal, and not apply it.
    preview: bool = False
    feedback: str = ""
    # How many levels a decompose may plan. None for the default.
    depth: int | None = None
    # Whether a person has said yes in advance, as `plan --yes` does.
    confirmed: bool = False


def check_idea(actor: Actor, new: tasks.NewTask, request: PlanRequest) -> None:
    """Refuses what could not be planned, before it becomes a card."""
    _check_depth(actor, request)
    if not new.body and looks_like_file(new.title):
        raise InvalidInput(
            f"'{new.title.strip()}' looks like a file's name. Give the text itself, or the idea as a sentence.",
            Remedy("plan", rest="FILE", purpose="To have a file read, in a terminal"),
        )
    if request.model is not None:
        from orchestrator.llm.endpoint import parse_override

        parse_override(request.model)


def looks_like_file(idea: str) -> bool:
    """Whether an idea is only a file's name, of which a plan would be paid for and useless. No file is looked at."""
    name = idea.strip()
    if _PATH_WITH_SPACES.fullmatch(name):
        return True
    is_one_word, is_path = len(name.split()) == 1, name.startswith(("./", "../", "~/"))
    is_document = (
        bool(DOCUMENT_SUFFIX.search(name) or _MISTYPED_SUFFIX.search(name)) and "://" not in name and "\n" not in name
    )
    return (is_one_word and (is_path or is_document)) or (is_path and is_document)


def cards_to_plan(board: Board, tenant: str | None, *, include_held: bool) -> tuple[list[str], Counter[str]]:
    """The cards that `--all` takes, and how many it passes over for each reason."""
    with board.read() as store:
        cards = store.tasks.matching(TaskFilter(status=Status.TRIAGE, tenant=tenant))
        situation = Situation(board, store)
        reasons = {card.id: attempts.reason_to_pass_over(situation, card, include_held) for card in cards}
    return [task_id for task_id, why in reasons.items() if not why], Counter(filter(None, reasons.values()))


def revision_request(board: Board, actor: Actor, task_id: str, feedback: str) -> PlanRequest:
    """The request that has the model change a card's proposal."""
    from orchestrator.planning.proposals import waiting

    require_person(actor, "revise a plan")
    limits.check_filled("feedback", feedback)
    with board.read() as store:
        return PlanRequest(cast("Verb", waiting(store, task_id).verb), preview=True, feedback=feedback)


def plan(
    board: Board,
    actor: Actor,
    task_id: str,
    request: PlanRequest,
    progress: "Progress | None" = None,
    models: Models | None = None,
) -> Outcome:
    """Plans one card. Every expected failure is an outcome."""
    try:
        return plan_each(board, actor, [task_id], request, progress, models)[0]
    except (TriagoError, HomeFileError) as error:
        return Outcome(request.verb, task_id, False, str(error), error=TriagoError(error, code=problem_of(error).code))


@masks_workers_text
def plan_each(
    board: Board,
    actor: Actor,
    ids: Sequence[str],
    request: PlanRequest,
    progress: "Progress | None" = None,
    models: Models | None = None,
    *,
    on_outcome: Callable[[Outcome], None] = lambda _: None,
) -> list[Outcome]:
    """Plans several cards at once. One card's failure is an outcome. A failure that stops them all is raised.

    An agent's request counts as automation, so it needs the same consent and keeps to the same daily limits.
    """
    limits.check_name("author", request.author)
    require_own_name(actor, request.author)
    limits.check_text("feedback", request.feedback)
    _check_depth(actor, request)
    outcomes: list[Outcome] = []

    def finish(outcome: Outcome) -> None:
        outcomes.append(outcome)
        on_outcome(outcome)

    with board.read() as store:
        require_current_run(store, actor)
        cards = list(filter(None, map(store.tasks.find, ids)))
        for card in cards:
            require_own_or_added(store, actor, card, request.verb)
    known = [card.id for card in cards]
    for task_id in set(ids).difference(known):
        finish(Outcome(request.verb, task_id, False, "unknown task id"))
    if not known:
        return outcomes
    # A sweep over many cards reserves none, since it would keep the later ones from automation for a long time.
    is_persons_card = len(known) == 1 and not actor.is_agent
    with attempts.reserved(
        board, known if is_persons_card else [], attempts.overrides_automation(request.verb, request.preview)
    ):
        if len(known) == 1 and (refusal := _wrong_state(board, known[0], request.verb)):
            finish(refusal)
            return outcomes
        try:
            _ask(board, actor, known, request, progress, models or Models(), finish)
        except (TriagoError, HomeFileError) as error:
            if is_persons_card and not (outcomes or isinstance(error, UsageError)):
                with suppress(TriagoError), board.write() as store, store.transaction():
                    note_failure(store, known[0], request.verb, problem_of(error), request.author, by_hand=True)
            raise
    return outcomes


def _check_depth(actor: Actor, request: PlanRequest) -> None:
    if request.depth is not None and not 1 <= request.depth <= limits.MAX_DEPTH:
        raise UsageError(f"The depth must be between 1 and {limits.MAX_DEPTH}.")
    if (request.depth or 1) > 1:
        require_person(actor, "plan more than one level")


def _wrong_state(board: Board, task_id: str, verb: Verb) -> Outcome | None:
    """Checked before a model is chosen, so that the answer does not depend on having one."""
    from orchestrator.planning.subject import read_subject

    try:
        with board.read() as store:
            read_subject(store, task_id, verb)
    except TriagoError as error:
        return Outcome(verb, task_id, False, error.problem.sentence, error=error)
    return None


def _ask(
    board: Board,
    actor: Actor,
    ids: Sequence[str],
    request: PlanRequest,
    progress: "Progress | None",
    models: Models,
    finish: Callable[[Outcome], None],
) -> None:
    from orchestrator import config
    from orchestrator.llm.connection import map_concurrently
    from orchestrator.llm.transport import Silent
    from orchestrator.planning.planner import SLOT_OF, Planner

    settings, shown = config.load(board.home), progress or Silent()
    with models.connected(board.home, settings, SLOT_OF[request.verb], request.model, shown) as connection:
        planner = Planner.of(board, settings, request.verb, connection, request.author, automatic=actor.is_agent)
        planner.asker.check_may_spend()
        by = Author(request.author or actor.name, Role.AGENT if actor.is_agent else Role.PERSON)
        planner = replace(planner, preview=request.preview, depth=request.depth)
        planner = replace(planner, feedback=request.feedback, feedback_by=by)
        planner = replace(planner, one_level=actor.is_worker, confirmed=request.confirmed and not actor.is_agent)
        for outcome in map_concurrently(connection, lambda task_id: planner.plan(task_id, shown), ids):
            finish(outcome)


def cancel(board: Board, actor: Actor, task_id: str) -> bool:
    """Gives up on the plan that is being made, in any process. It sends no more requests, and its reply is not used.

    False if none is being made.
    """
    require_person(actor, "cancel planning")
    with changing(board, actor, task_id) as (store, task):
        if current := store.leases.find(task.id):
            store.leases.release(task.id, current.token)
            store.planning.set_cancelled(task.id)
            store.events.add(task.id, "planning_cancelled", {"by": actor.name})
            hold_unplanned(store, task.id, actor.name)
    return current is not None
