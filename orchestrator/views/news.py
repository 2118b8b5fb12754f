"""What the subscribers to a board can be told: the lines of `status` that wait for a person, and what has landed."""

import re
from collections.abc import Iterator

from orchestrator.board.automation import paused_profiles
from orchestrator.board.board import Board
from orchestrator.domain.landing import Land
from orchestrator.domain.wait import NeedKind
from orchestrator.notify.digest import READY_TO_MERGE, News, key_of
from orchestrator.store.store import Store
from orchestrator.views.report import Line, needs_of

# With the page's limit, an old card would look new when it came back into the list.
_MOST_PER_KIND = 10_000
# These quote a worker or a model, so other words are another occasion.
_QUOTING = (NeedKind.QUESTION, NeedKind.BLOCKED, NeedKind.REVIEW)


def news_of(board: Board, store: Store) -> list[News]:
    report, project = needs_of(board, store, _MOST_PER_KIND), store.project.get()
    pauses = [str(pause.problem) for pause in paused_profiles(board.home, store.clock()).values()]
    news = [News(key_of(_subject(notice)), notice) for notice in [*pauses, *report.notices]]
    news += [_of_line(line, _occasion(line)) for line in report.needs_you]
    for line in report.ready_to_merge:
        if pull := store.pulls.url_of(line.task_id):
            news.append(News(key_of(line.task_id, pull), line.detail, line.task_id, line.title))
        # Where automation lands work, it needs a person only for what is under Needs you.
        elif not project or project.land == Land.MANUAL:
            key, detail = key_of(line.task_id, READY_TO_MERGE, line.since), f"It is ready to merge: {line.detail}"
            news.append(News(key, detail, line.task_id, line.title, line.command, READY_TO_MERGE))
    return [*news, *_landed(store)]


def _subject(notice: str) -> str:
    """Its figures and the error that it quotes may change, and it is still the same trouble."""
    return re.sub(r"\b\d+\b", "", notice.partition(": ")[0])


def _of_line(line: Line, key: str) -> News:
    return News(key, line.detail, line.task_id, line.title, line.command, line.code)


def _occasion(line: Line) -> str:
    # A diagnostic is dated by its card's last event, which any comment moves.
    since = None if " diagnostics " in line.command else line.since
    return key_of(line.task_id, line.kind, line.code, since, line.detail if line.kind in _QUOTING else "")


def _landed(store: Store) -> Iterator[News]:
    for task_id, title, base in store.board_subscriptions.landed():
        detail = f"It is merged into {base}." if base else ""
        yield News(key_of(task_id, "landed"), detail, task_id, title, has_landed=True)
