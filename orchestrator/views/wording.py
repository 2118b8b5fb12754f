"""A problem as data, for a program or the page, and the page's words: its buttons, and the groups of Needs you."""

from typing import Literal

from orchestrator.domain.problem import Problem, Remedy
from orchestrator.domain.records import frozen


@frozen
class Button:
    """What the page does with a remedy's card.

    It posts to the route `target`, asks a model through it, moves the card to that status, or opens that place.
    """

    label: str
    action: Literal["post", "ask", "move", "open", "hold", "unlink"]
    target: str = ""


@frozen
class ShownRemedy:
    """A step that helps. `command` is null for plain advice, which is then in `rest`."""

    verb: str
    subjects: tuple[str, ...]
    rest: str
    purpose: str
    command: str | None
    button: Button | None


@frozen
class ShownProblem:
    """`code` is a stable name for the sentence in `detail`. `plain` is that sentence with titles for cards' ids."""

    code: str
    detail: str
    plain: str
    remedies: tuple[ShownRemedy, ...]


_UNBLOCK, _REVIEW = Button("Unblock", "post", "unblock"), Button("Review its changes", "open", "review")
# By the whole command less its cards, so that a button never does less than a flag asks for.
BUTTONS = {
    "approve": Button("Read the proposal", "open"),
    "archive": Button("Archive", "move", "archived"),
    "assign PROFILE": Button("Assign", "open", "assignee"),
    "claim": Button("Take it yourself", "move", "running"),
    "comment WORDS": Button("Comment", "open", "comments"),
    "complete": Button("Complete", "move", "done"),
    "decompose": Button("Plan it now", "ask", "decompose"),
    "diff": _REVIEW,
    "edit --body TEXT": Button("Edit", "open", "description"),
    "edit --mend": Button("Keep it as shown", "post", "mend"),
    "edit --priority N": Button("Set the priority", "open", "priority"),
    "edit --status ready": Button("Move to Ready", "move", "ready"),
    "edit --status triage": Button("Move to Triage", "move", "triage"),
    "edit --summary TEXT": Button("Edit the summary", "open", "summary"),
    "edit --title TEXT": Button("Edit the title", "open", "title"),
    "history": Button("See its plans", "open", "history"),
    "hold": Button("Hold", "hold"),
    "log": Button("Read the log", "open", "log"),
    "merge": _REVIEW,
    "merge --resolve": _REVIEW,
    "open": Button("Take it over", "post", "open"),
    "reassign PROFILE --reclaim": Button("Reassign", "open", "assignee"),
    "release": Button("Release", "post", "resume"),
    "replan": Button("Plan around it", "ask", "replan"),
    "request-changes WORDS": _REVIEW,
    "resume": Button("Release", "post", "resume"),
    "retry": Button("Try again", "post", "retry"),
    "show": Button("Open the card", "open"),
    "unblock": _UNBLOCK,
    "unblock --reason TEXT": _UNBLOCK,
    "unlink": Button("Stop waiting for it", "unlink"),
}
_HAND_BACK = Button("Hand back", "post", "resume")
_PROFILES = Button("Open the profiles", "open", "settings")


@frozen
class Look:
    """How the page shows one group of Needs you. `rank` is its part in `columns.order_of`."""

    rank: int
    heading: str
    badge: str
    # The word on an item's button.
    action: str
    icon: str
    tone: str = "warning"
    # Whether a tile shows the need's text too.
    is_quoted: bool = False


# The first five are for finished work. The others are by NeedKind.
LOOKS = {
    "merge": Look(0, "Ready to merge", "", "Review", "GitMerge", "success"),
    "unmergeable": Look(1, "Cannot be merged as it is", "", "Review", "GitMerge"),
    "set_aside": Look(2, "Set aside from a merge", "", "Review", "GitMerge"),
    "not_landed": Look(3, "Merges and pushes that failed", "", "Review", "CircleAlert", "danger"),
    "behind": Look(4, "To run again before a merge", "", "Look", "GitMerge"),
    "proposal": Look(5, "Proposals", "Plan to approve", "Review", "Workflow", "accent"),
    "question": Look(6, "Questions", "Has questions", "Answer", "CircleHelp", is_quoted=True),
    "review": Look(7, "Reviews", "Awaits review", "Review", "Eye", "accent"),
    "failure": Look(8, "Failures", "Failed", "Look", "CircleAlert", "danger", is_quoted=True),
    "blocked": Look(9, "Blocked", "Needs input", "Answer", "CircleSlash", is_quoted=True),
    "suggestion": Look(10, "To close, or keep", "Close it?", "Decide", "Pause"),
    "held": Look(11, "Held for you", "Held for you", "Look", "Pause"),
    "stuck": Look(12, "Cannot start", "Cannot start", "Look", "TriangleAlert", is_quoted=True),
    "assignee": Look(13, "Unassigned", "Needs an assignee", "Assign", "UserRound"),
}


def shown(problem: Problem) -> ShownProblem:
    remedies = tuple(_remedy(one, problem.code) for one in problem.remedies)
    return ShownProblem(problem.code, problem.sentence, problem.plain, remedies)


def _remedy(remedy: Remedy, code: str) -> ShownRemedy:
    button = BUTTONS.get(f"{remedy.verb} {remedy.rest}".strip()) if remedy.subjects else None
    button = _PROFILES if remedy.verb == "profile show" else button
    button = _HAND_BACK if (code, remedy.verb) == ("taken_over", "resume") else button
    return ShownRemedy(**vars(remedy), command=str(remedy) if remedy.verb else None, button=button)
