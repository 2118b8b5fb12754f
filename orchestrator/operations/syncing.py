"""`sync`: bringing a project's board up to date with what has happened elsewhere. A daemon does the same by itself."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from orchestrator.board.automation import current_pause
from orchestrator.board.board import Board
from orchestrator.dispatch.polling import Hubs, Poll, Visit, run_now
from orchestrator.domain.problem import Conflict, Problem, Remedy, TriagoError
from orchestrator.domain.task import Actor
from orchestrator.operations.carrying import CARRYING
from orchestrator.operations.following import ASSESSING, READING
from orchestrator.operations.permissions import require_person
from orchestrator.operations.projects import project_of

# `sync` does them in this order.
POLLS: tuple[Poll, ...] = (CARRYING, READING, ASSESSING)


@dataclass
class Synced:
    news: list[str] = field(default_factory=list)
    # What could not be done. The rest was done all the same.
    problems: list[Problem] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)

    def json(self) -> dict[str, Any]:
        return {"ok": not self.problems, **self.facts, "news": self.news, "problems": list(map(str, self.problems))}


def sync(
    board: Board, actor: Actor, *, thorough: bool = False, progress: Callable[[str], None] = lambda _: None
) -> Synced:
    require_person(actor, "sync")
    project = project_of(board)
    wanted = [poll for poll in POLLS if project and poll.is_wanted(project) and not poll.is_daemons]
    wanted = [poll for poll in wanted if poll.has_work(board)]
    if not (project and wanted):
        follow = Remedy("project", rest="--tracker github", purpose="In its repository, run")
        why = "has no open pull request" if project else "has no project whose pull requests it could follow"
        raise Conflict(f"The board {board.slug} follows no tracker, and {why}.", follow)
    done = Synced()
    visit = Visit(board, project, actor, Hubs(board), done.news.append, progress, thorough, done.facts)
    for poll in wanted:
        if poll.obeys_pause and current_pause(board.home):
            done.news.append(f"Automation is paused, so {poll.name} waits.")
            continue
        try:
            run_now(poll, visit)
        except TriagoError as error:
            done.problems.append(error.problem)
    return done
