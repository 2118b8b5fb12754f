"""What the page says at the top of a card: what it needs or waits for, and what is wrong with it, each told once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from orchestrator.board.waits import HOLDS
from orchestrator.domain.problem import Problem, Remedy
from orchestrator.domain.task import Status
from orchestrator.domain.wait import Ender, NeedKind, Wait, WaitKind
from orchestrator.views.columns import Mention, Need, Tile
from orchestrator.views.diagnostics import Diagnostic
from orchestrator.views.wording import Button, ShownRemedy, shown

# The drawer has a panel or a countdown for each of these, or the board has a banner.
_TOLD_ELSEWHERE = {WaitKind.SUGGESTION, WaitKind.BEING_PLANNED, WaitKind.EDITING, WaitKind.NO_PLANNER}
# The waits and the diagnostics that tell of one trouble. Any other is a topic by itself.
_TOPICS = {
    code: codes[0]
    for codes in (
        (*HOLDS, "limit_reached", "needs_approval"),
        (WaitKind.GAVE_UP, "repeated_failures", "repeated_crashes", "workspace_failed", "work_not_collected"),
        (WaitKind.PARKED, WaitKind.QUESTIONS, "stuck_in_triage"),
        (WaitKind.STRANDED, "stranded_dependant"),
        (WaitKind.PREREQUISITES, "subtask_gave_up"),
    )
    for code in codes
}


@dataclass(frozen=True)
class Reply:
    """A field for a person's words. They become a comment, and then the card is unblocked or planned."""

    then: Literal["unblock", "decompose"]
    label: str
    action: str


@dataclass
class Notice:
    text: str
    remedies: list[ShownRemedy]
    icon: str = "TriangleAlert"
    tone: str = ""
    title: str = ""
    # Other cards to look at.
    cards: list[Mention] = field(default_factory=list)
    reply: Reply | None = None


def notices(tile: Tile, need: Need | None, waits: Sequence[Wait], diagnostics: Sequence[Diagnostic]) -> list[Notice]:
    """A diagnostic that tells of the same trouble as an earlier notice only adds its remedies to that."""
    by_topic: dict[str, Notice] = {}
    for code, notice in _of_waits(tile, need, waits):
        by_topic.setdefault(_TOPICS.get(code, code), notice)
    for one in diagnostics:
        notice = by_topic.setdefault(_TOPICS.get(one.code, one.code), Notice(one.plain, []))
        notice.remedies += shown(one).remedies
        notice.tone = notice.tone or ("warning" if one.severity == "warning" else "danger")
    for notice in by_topic.values():
        notice.remedies = _offered(notice, tile)
    return list(by_topic.values())


def _of_waits(tile: Tile, need: Need | None, waits: Sequence[Wait]) -> Iterator[tuple[str, Notice]]:
    """What the card needs, or else its first wait. A hold is told in any case, since nothing else would end it."""
    if need and need.kind not in (NeedKind.PROPOSAL, NeedKind.SUGGESTION):
        yield WaitKind.PARKED if need.verb else need.problem.code, _of_need(tile, need, waits)
    for wait in waits:
        if wait.kind in HOLDS or (wait is waits[0] and not need and not _is_evident(tile, wait)):
            icon = "Pause" if wait.ended_by is Ender.PERSON else "Clock"
            stuck = tile.stuck_subtasks if wait.kind == WaitKind.PREREQUISITES else []
            remedies = list(shown(wait.problem).remedies)
            yield wait.kind, Notice(wait.problem.plain, remedies, icon, "danger" if stuck else "", cards=stuck)


def _is_evident(tile: Tile, wait: Wait) -> bool:
    if wait.kind == WaitKind.PREREQUISITES:
        return tile.is_root and not tile.stuck_subtasks
    return wait.kind in _TOLD_ELSEWHERE or (wait.kind, tile.status) == (WaitKind.NO_DISPATCHER, Status.TRIAGE)


def _of_need(tile: Tile, need: Need, waits: Sequence[Wait]) -> Notice:
    look, is_blocked = need.look, tile.status == Status.BLOCKED
    notice = Notice(need.text, list(need.problem.remedies), look.icon, look.tone, look.badge)
    if is_blocked:
        label = "Your answer" if need.kind == NeedKind.QUESTION else "A note for the next attempt"
        notice.reply = Reply("unblock", label, "Send back" if need.kind == NeedKind.REVIEW else "Unblock")
    match need.kind:
        case NeedKind.QUESTION:
            notice.title = "Its worker asks" if is_blocked else "The planner asks"
            notice.reply = notice.reply or Reply("decompose", "Your answers", "Answer and plan")
        case NeedKind.FAILURE:
            notice.title = "The work failed" if is_blocked else "Planning failed"
        case NeedKind.REVIEW:
            notice.remedies.insert(0, _button("complete", tile, Button("Accept", "move", Status.DONE)))
    if need.verb:
        notice.remedies.insert(0, _button(need.verb, tile, Button("Try again", "ask", need.verb)))
    is_retried = all(wait.ended_by is not Ender.PERSON for wait in waits) and tile.status == Status.TRIAGE
    if need.verb == "decompose" and is_retried:
        notice.text += "\nIn Auto mode, Triago tries again by itself."
    return notice


def _button(verb: str, tile: Tile, button: Button) -> ShownRemedy:
    return replace(shown(Problem("", "", (Remedy(verb, (tile.id,)),))).remedies[0], button=button)


def _offered(notice: Notice, tile: Tile) -> list[ShownRemedy]:
    """Each button once. The card is open already, and a reply or a request for a plan stands for some verbs."""
    covered = ["show", *(["unblock", "comment", "request-changes"] if notice.reply else [])]
    covered += ["retry"] if tile.status == Status.TRIAGE and notice.title else []
    offered: dict[object, ShownRemedy] = {}
    for one in notice.remedies:
        if one.verb not in covered or one.subjects != (tile.id,):
            does = (one.button.action, one.button.target, one.subjects) if one.button else one
            offered.setdefault(does, one)
    return list(offered.values())
