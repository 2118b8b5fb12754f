"""Why a task does not start, or a card in triage is not planned. The rules that find these are in board/waits.py."""

from enum import StrEnum
from typing import Any

from orchestrator.domain.problem import Problem
from orchestrator.domain.records import frozen


class Ender(StrEnum):
    """Who or what can end a wait."""

    PERSON = "person"
    TIME = "time"
    WORK = "work"


class NeedKind(StrEnum):
    """A group in Needs you."""

    PROPOSAL = "proposal"
    QUESTION = "question"
    REVIEW = "review"
    FAILURE = "failure"
    BLOCKED = "blocked"
    ASSIGNEE = "assignee"
    HELD = "held"
    SUGGESTION = "suggestion"
    STUCK = "stuck"


_PERSON, _TIME, _WORK = Ender


class WaitKind(StrEnum):
    ended_by: Ender
    # A sentence for docs/reference/states.md.
    meaning: str
    # Its group in Needs you. A wait that a person chose, or that ends by itself, has none.
    need: NeedKind | None

    def __new__(
        cls, name: str, ended_by: Ender = _PERSON, meaning: str = "", need: NeedKind | None = None
    ) -> "WaitKind":
        kind = str.__new__(cls, name)
        kind._value_, kind.ended_by, kind.meaning, kind.need = name, ended_by, meaning, need
        return kind

    TAKEN_OVER = "taken_over", _PERSON, "A person has it open, or work that it builds on or shares.", NeedKind.HELD
    PULL_STALLED = "pull_request_stalled", _PERSON, "Its pull request gets no further round of fixes.", NeedKind.HELD
    PULL_CLOSED = "pull_request_closed", _PERSON, "Its pull request was closed without being merged.", NeedKind.HELD
    FIX_TO_PUSH = "fix_to_push", _PERSON, "A fix for its pull request waits for `pr`.", NeedKind.HELD
    NO_CHANGE = "no_change", _PERSON, "It finished with no change, and its issue is still open.", NeedKind.HELD
    WORKER_ENDED = "worker_ended", _PERSON, "Its worker has exited, and no daemon runs to settle the run."
    PROPOSAL = "proposal", _PERSON, "Its plan, or a change to its root's plan, awaits approval.", NeedKind.PROPOSAL
    GAVE_UP = "gave_up", _PERSON, "It is blocked, because it failed too often.", NeedKind.FAILURE
    ASKED = "asked", _PERSON, "Its worker blocked it with a question.", NeedKind.QUESTION
    BLOCKED = "blocked", _PERSON, "It is blocked for another reason.", NeedKind.BLOCKED
    REVIEW = "review", _PERSON, "Its worker asked for a review.", NeedKind.REVIEW
    SUGGESTION = "suggestion", _PERSON, "Triage would close it.", NeedKind.SUGGESTION
    BEING_PLANNED = "being_planned", _WORK, "A model is being asked about it."
    REASSESSMENT = "reassessment", _WORK, "Its reporter has answered, and the daemon assesses it again first."
    BEING_INVESTIGATED = "being_investigated", _WORK, "An agent is trying to reproduce its bug."
    INVESTIGATION_OVER = (
        "investigation_over",
        _PERSON,
        "It only held an investigation's run, and was reopened.",
        NeedKind.STUCK,
    )
    UNFINISHED_PLAN = "unfinished_plan", _PERSON, "Its planning was interrupted, and a part is kept.", NeedKind.FAILURE
    UNPLANNED_EDIT = "unplanned_edit", _PERSON, "Its document has an edit with no plan yet.", NeedKind.FAILURE
    QUESTIONS = "questions", _PERSON, "The planner asked questions.", NeedKind.QUESTION
    PARKED = "parked", _PERSON, "Auto-decompose failed on it too often.", NeedKind.FAILURE
    BACKING_OFF = "backing_off", _TIME, "Auto-decompose failed on it, and tries again later."
    HELD = "held", _PERSON, "A person holds it, or its root."
    SET_ASIDE = "set_aside", _PERSON, "It is held until a person next moves or plans it."
    STOPPED = "stopped", _PERSON, "A person stopped it, or its root.", NeedKind.HELD
    APPROVAL = "approval", _PERSON, "A judge added it, or an outsider edited its issue.", NeedKind.HELD
    RED_BASE = "red_base", _PERSON, "The project's check fails on its base, until that changes.", NeedKind.HELD
    LIMIT = "limit", _PERSON, "It is held at a limit on runs, or on the cards that workers add.", NeedKind.HELD
    BUDGET = "budget", _PERSON, "It is held, because a card's budget is spent.", NeedKind.HELD
    EDITING = "editing", _TIME, "A person is writing it."
    OPEN_PLAN = "open_plan", _WORK, "It is back in triage, and its plan has unfinished subtasks."
    OTHER_STATUS = "other_status", _PERSON, "It has a status that the dispatcher leaves alone, such as `scheduled`."
    NO_ASSIGNEE = "no_assignee", _PERSON, "It has no assignee.", NeedKind.ASSIGNEE
    STRANDED = "stranded", _PERSON, "A prerequisite was archived unfinished.", NeedKind.STUCK
    PREREQUISITES = "prerequisites", _WORK, "A prerequisite or a subtask is unfinished."
    MERGE_QUEUE = "merge_queue", _WORK, "The merge queue has not yet tried the work that it builds on."
    NO_PROFILE = "no_profile", _PERSON, "Its assignee is not a profile.", NeedKind.STUCK
    NO_LANE = "no_lane", _PERSON, "The dispatcher found no agent or host that can run it.", NeedKind.STUCK
    OUTSIDERS_TEXT = (
        "outsiders_text",
        _PERSON,
        "It has an outsider's text, and its agent cannot be kept off the network.",
        NeedKind.STUCK,
    )
    SANDBOX_REFUSES = "sandbox_refuses", _PERSON, "Set-up or the check passes only outside the sandbox.", NeedKind.STUCK
    PAUSED = "paused", _PERSON, "Automation is paused."
    EMERGENCY_STOP = "emergency_stop", _PERSON, "Hermes's emergency stop is on."
    BROKEN_CONFIG = "broken_config", _PERSON, "The daemon cannot read the config."
    NO_PLANNER = "no_planner", _PERSON, "Auto-decompose is off, at a daily limit, or without a model that answers."
    PROFILE_PAUSED = "profile_paused", _TIME, "Its profile met a usage limit, or has no credit or login."
    DAILY_LIMIT = "daily_limit", _TIME, "Agents have been billed `daily_agent_usd` today."
    DISK_FULL = "disk_full", _PERSON, "A SQLite board's disk has under 1 MB free."
    NO_WORKERS = "no_workers", _PERSON, "`max_spawn` is 0."
    NO_ROOM = "no_room", _WORK, "`max_spawn` workers are alive, or every runner with its profile is full."
    BOARD_FULL = "board_full", _WORK, "`max_in_progress` tasks are running."
    PROFILE_FULL = "profile_full", _WORK, "Its profile has `max_in_progress_per_profile` workers."
    HOST_BUSY = "host_busy", _WORK, "The host that it needs has no free place, or runs the embedded model already."
    WORKER_ALIVE = "worker_alive", _WORK, "Its last worker, or that of a task that it builds on, has not exited."
    FOLDER_BUSY = "folder_busy", _WORK, "Another task is working in its folder, or on its branch."
    GUARDED = "guarded", _TIME, "A respawn guard delays it."
    AT_LIMIT = "at_limit", _PERSON, "It has passed a limit, and the next tick holds it."
    OUT_OF_BUDGET = "out_of_budget", _PERSON, "A card's budget is spent, and the next tick holds it."
    OUT_OF_ROUNDS = "out_of_rounds", _PERSON, "Its judge has used `max_judge_rounds`, and the next tick blocks it."
    NO_DISPATCHER = "no_dispatcher", _PERSON, "No daemon runs, or a Hermes gateway dispatches in its place."


@frozen
class Wait:
    kind: WaitKind
    # The sentence, and the remedies with the most useful first.
    problem: Problem
    # The card on which a person ends the wait, if that is not the task itself: a root that is held, for example.
    card_id: str | None = None
    since: int | None = None
    # When it ends by itself, if that is known.
    until: int | None = None
    # A worker's or a model's own words, such as its questions.
    words: str = ""

    @property
    def ended_by(self) -> Ender:
        return self.kind.ended_by

    @property
    def need(self) -> NeedKind | None:
        """A wait that belongs to a root is listed once, on the root."""
        return None if self.card_id else self.kind.need

    def json(self) -> dict[str, Any]:
        facts = {"kind": self.kind, "ended_by": self.ended_by, "card_id": self.card_id, "until": self.until}
        return facts | {"detail": self.problem.sentence, "remedies": list(map(str, self.problem.remedies))}
