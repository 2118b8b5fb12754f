"""A card's pull request, from its opening until it is merged or closed, and the feedback that its agent was given."""

import re
from collections.abc import Collection
from enum import StrEnum
from typing import Any

from orchestrator.domain.records import frozen

MOST_ROUNDS = 3
# Earlier releases kept the address without its scheme.
_ON_GITHUB = r"(?a)(?:https?://)?(\w[\w.:-]*/[\w.-]+/[\w.-]+)/pull/(\d{1,18})"


class PullRequestState(StrEnum):
    # It waits for its checks, its reviewers or its merge.
    OPEN = "open"
    # Feedback has gone to its agent, and the fix has not been pushed yet.
    FIXING = "fixing"
    # The fix has been pushed, and the reviewers have yet to be answered.
    ANSWERING = "answering"
    # It has feedback that no round will be started for, until a person says so.
    STALLED = "stalled"
    # It was closed without being merged.
    CLOSED = "closed"
    # It was merged, and that is recorded as a landing.
    MERGED = "merged"


_OPEN, _FIXING, _ANSWERING, _STALLED, _CLOSED, _MERGED = PullRequestState
PULL_REQUEST_MOVES: dict[str, set[PullRequestState]] = {
    _OPEN: {_FIXING, _STALLED, _CLOSED, _MERGED},
    _FIXING: {_ANSWERING, _STALLED, _CLOSED, _MERGED},
    _ANSWERING: {_OPEN, _CLOSED, _MERGED},
    _STALLED: {_OPEN, _FIXING, _ANSWERING, _CLOSED, _MERGED},
    _CLOSED: {_OPEN, _FIXING, _ANSWERING, _MERGED},
    _MERGED: set(),
}


@frozen(slots=True)
class Pull:
    """A card has one pull request at a time, whichever version of its work was pushed last."""

    task_id: str
    url: str
    # A PullRequestState, and when it began.
    state: str = PullRequestState.OPEN
    since: int | None = None
    # The commit that its branch was last known to be at, what that commit's checks came to, and when either changed.
    head: str | None = None
    checks: str | None = None
    checks_since: int | None = None
    # How often feedback has gone to its agent, and how many of those rounds a person has forgiven with `retry`.
    rounds: int = 0
    forgiven_rounds: int = 0
    # The tip of the card's own branch when the last round began. None once that round has been answered.
    round_from: str | None = None
    # Whether the fix was made after reading someone without write access. Only a person pushes such a fix.
    heard_outsider: bool = False
    # What the last round is about, or why it has stalled. It quotes nobody.
    reason: str = ""
    # Whether it is merged and its folders have been seen to, so that nothing is left to follow.
    is_settled: bool = False
    # As it was last seen. Only GitHub is asked again after the push.
    is_draft: bool = False

    @property
    def repository(self) -> str | None:
        """As HOST/OWNER/NAME. None if it is not on GitHub, and so cannot be followed."""
        return found[1] if (found := re.fullmatch(_ON_GITHUB, self.url)) else None

    @property
    def number(self) -> int | None:
        return int(found[2]) if (found := re.fullmatch(_ON_GITHUB, self.url)) else None

    @property
    def is_open(self) -> bool:
        return self.state not in (_CLOSED, _MERGED)

    @property
    def rounds_left(self) -> int:
        return max(0, MOST_ROUNDS - self.rounds + self.forgiven_rounds)

    @property
    def standing(self) -> str:
        """Where it stands, in a few words."""
        words = {
            _OPEN: ("draft" if self.is_draft else "open") + (f", checks {self.checks}" if self.checks else ""),
            _FIXING: f"round {self.rounds}, for {self.reason}",
            _ANSWERING: "pushed, with reviewers still to answer",
            _STALLED: f"stalled: {self.reason}",
            _CLOSED: "closed without being merged",
        }
        return next((text for state, text in words.items() if state == self.state), str(self.state))

    def json(self) -> dict[str, Any]:
        names = ("url", "repository", "number", "state", "since", "head", "checks", "rounds", "rounds_left", "standing")
        return {name: getattr(self, name) for name in (*names, "is_draft", "reason")}


class FeedbackKind(StrEnum):
    CHECK = "check"
    CONFLICT = "conflict"
    REVIEW = "review"
    COMMENT = "comment"


@frozen(slots=True)
class Feedback:
    """One thing that a round was given. No later round is started for it."""

    task_id: str
    # A FeedbackKind, and what tells it from all others of its kind.
    kind: str
    item: str
    # 0 if the pull request stalled on it, so that no agent has seen it.
    round_number: int
    # For a comment, the thread in which it is answered.
    thread: str | None = None
    is_answered: bool = False


def described(feedback: Collection[Feedback]) -> str:
    """Such as "2 failed checks and a thread"."""
    nouns = {"check": "failed check", "conflict": "conflict", "review": "review", "comment": "thread"}
    counts = {
        noun: len({one.thread or one.item for one in feedback if one.kind == kind}) for kind, noun in nouns.items()
    }
    parts = [f"{count} {noun}s" if count > 1 else f"a {noun}" for noun, count in counts.items() if count]
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))
