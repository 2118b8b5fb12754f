"""The commands that Triago's plugin runs from inside Hermes: `due`, `attempt ID`, `complete ID` and `relay`.

Each prints lines of JSON for the plugin to read. Installed plugins run this module by its name.
"""

import json
import os
import sys
import threading
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict
from itertools import islice
from queue import SimpleQueue
from typing import TYPE_CHECKING

from orchestrator.board.automation import current_pause
from orchestrator.board.board import Board, all_boards
from orchestrator.domain.problem import TriagoError
from orchestrator.home import PYTHON, Home
from orchestrator.planning import attempts
from orchestrator.planning.attempts import Outcome
from orchestrator.store.subscriptions import Address
from prompts import overrides
from prompts.overrides import HomeFileError

if TYPE_CHECKING:
    from orchestrator.notify.digest import NewsSource

_MOST_DUE = 100


def due(board: Board) -> list[str]:
    with board.read() as store:
        # A pause keeps every card waiting, so there is no need to look at each.
        return [] if current_pause(board.home) else [task.id for task in islice(attempts.due(board, store), _MOST_DUE)]


def attempt(board: Board, task_id: str) -> Outcome:
    """Make one automatic attempt, under the same consent, pace, back-off and limits as Triago's own dispatcher."""
    from orchestrator import config
    from orchestrator.planning.auto import AutoDecomposer

    with closing(AutoDecomposer(board.home)) as auto, board.write() as store:
        launch = auto.launch({board: store}, config.load(board.home), only=task_id)
        auto.wait()
    if launch.started:
        return auto.finished.get()
    return Outcome("decompose", task_id, False, launch.notice or "it is not due")


def relay(home: Home, news: "NewsSource") -> None:
    """Send notifications through Hermes's gateway, until the gateway closes standard input.

    Each message is printed as a line. The gateway answers with `true` if it sent the message, and otherwise `false`.
    """
    from orchestrator.hermes.attaching import update_hidden_in_home
    from orchestrator.notify.addresses import NotSent
    from orchestrator.notify.messages import as_code
    from orchestrator.notify.notifier import Notifier

    answers: SimpleQueue[bool] = SimpleQueue()
    turn = threading.Lock()

    def send(address: Address, text: str) -> None:
        with turn:
            _print(asdict(address) | {"text": as_code(text)})
            if not answers.get():
                raise NotSent("Hermes's gateway could not send it")

    home.plugin_marker.touch()
    # One damaged board must not silence the others.
    with suppress(TriagoError):
        update_hidden_in_home(home)
    with Notifier(home, relay=send, news=news).running(), ExitStack() as opened:
        for board in all_boards(home):
            # Keep each board open, so that no Hermes process deletes its write-ahead log. See store/sqlite.py.
            with suppress(TriagoError):
                opened.enter_context(board.write())
        for line in sys.stdin:
            answers.put(json.loads(line))


def _print(value: object) -> None:
    print(json.dumps(value, default=str), flush=True)


def _main(verb: str, *ids: str) -> None:
    home = Home.locate()
    overrides.use(home.prompt_overrides)
    try:
        if verb == "relay":
            # A board's news comes from the views, which lie in a higher layer.
            os.execv(PYTHON[0], [*PYTHON, "orchestrator.workers.relay"])
        elif verb == "complete":
            # A report goes through the operations, which lie in a higher layer.
            os.execv(PYTHON[0], [*PYTHON, "orchestrator.workers.repeat_report", *ids])
        else:
            _print(due(Board.locate(home)) if verb == "due" else attempt(Board.locate(home), *ids).json())
    except (TriagoError, HomeFileError) as error:
        sys.exit(f"triago: {error}")


if __name__ == "__main__":
    _main(*sys.argv[1:])
