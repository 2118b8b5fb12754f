"""A problem as data, for a program or the page, with a button for each remedy that the page can carry out."""

import re
from dataclasses import dataclass
from typing import Literal

from orchestrator.domain.problem import Problem, Remedy
from orchestrator.store.store import Store


@dataclass(frozen=True)
class Button:
    """What the page does with a remedy's card.

    It posts to the route `target`, asks a model through it, moves the card to that status, or opens that place.
    """

    label: str
    action: Literal["post", "ask", "move", "open", "hold", "unlink"]
    target: str = ""


@dataclass(frozen=True)
class ShownRemedy:
    """A step that helps. `command` is null for plain advice, which is then in `rest`."""

    verb: str
    subjects: tuple[str, ...]
    rest: str
    purpose: str
    command: str | None
    button: Button | None


@dataclass(frozen=True)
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
_PROFILES = Button("Open the profiles", "open", "settings")


def shown(problem: Problem) -> ShownProblem:
    return ShownProblem(problem.code, problem.sentence, problem.plain, tuple(map(_remedy, problem.remedies)))


def _remedy(remedy: Remedy) -> ShownRemedy:
    button = BUTTONS.get(f"{remedy.verb} {remedy.rest}".strip()) if remedy.subjects else None
    button = _PROFILES if remedy.verb == "profile show" else button
    return ShownRemedy(**vars(remedy), command=str(remedy) if remedy.verb else None, button=button)


_ID = r"t_[0-9a-f]{8}\b"
_SENTENCE_END = re.compile(r"(?<=[.!?]) +(?=[A-Z])")
# A command that acts on a card. One that sets Triago up has no button, so it stays.
_COMMAND = re.compile(rf"[:,]? *`?\btriago (?:--board \S+ )?[\w-]+ {_ID}.*")
_OUTCOME = re.compile(r", last as \w+(?=:)")


def plain(store: Store | None, message: str) -> str:
    """Only the first line is Triago's own. The rest is a program's output, and stays as it is."""
    first, newline, output = message.partition("\n")
    opening, *later = _SENTENCE_END.split(_OUTCOME.sub("", first))
    text = " ".join([_COMMAND.sub(".", opening), *(one for one in later if not _COMMAND.search(one))])
    if re.fullmatch(r"unknown task id.*", text):
        return "This board has no such card."
    return (with_titles(store, text) if store else text) + newline + output


def with_titles(store: Store, text: str) -> str:
    for task in filter(None, map(store.tasks.find, dict.fromkeys(re.findall(rf"\b{_ID}", text)))):
        title = f"“{task.title}”"
        text = text.replace(f"{task.title} ({task.id}, ", f"{title} (")
        for written in (f"{task.title} ({task.id})", f"{task.id} ({task.title})", task.id):
            text = text.replace(written, title)
    return text
