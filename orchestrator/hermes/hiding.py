"""Makes a Hermes that uses the same home respect holds, takeovers, proposals and the pause.

Hermes knows nothing of these, so it would start a held task. But it leaves a `scheduled` task alone. So Triago hides
such a task by storing it as `scheduled`, and keeps the real status in a table of its own.

Hermes's own emergency stop hides nothing. Hermes obeys it, and may lift it when no Triago runs to reveal the tasks.
"""

import os
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from functools import cache

from orchestrator.board.automation import own_pause
from orchestrator.board.board import Board
from orchestrator.domain.task import Status, Task
from orchestrator.domain.wait import Wait, WaitKind
from orchestrator.home import Home
from orchestrator.locks import is_held
from orchestrator.store import backend_of
from orchestrator.store.holds import HIDEABLE
from orchestrator.store.store import Store

# How often a parked card is looked at again. A person may answer its questions in Hermes, which Triago is not told of.
_LOOK_AGAIN_SECONDS = 30


class HermesState(Enum):
    ABSENT = auto()
    # The gateway asks Triago which cards to decompose. It still starts any task that is ready.
    ATTACHED = auto()
    UNATTACHED = auto()


def hermes_uses_home(home: Home) -> bool:
    """Whether Hermes has ever run on these boards. This must be cheap, because it is called at every commit."""
    return backend_of(home).hermes_can_open and any(os.access(path, os.F_OK) for path in home.traces_of_hermes)


def hermes_state(home: Home) -> HermesState:
    if not hermes_uses_home(home):
        return HermesState.ABSENT
    # A gateway that started before `attach` has not loaded the plugin.
    gateway_has_plugin = home.plugin_marker.exists() and (
        not is_held(home.gateway_lock) or is_held(home.plugin_lock, by_sharers=True)
    )
    return HermesState.ATTACHED if gateway_has_plugin else HermesState.UNATTACHED


def update_hidden(board: Board, store: Store, task_ids: Iterable[str]) -> None:
    """Hide these tasks and their subtasks from Hermes, or reveal them, inside the caller's transaction."""
    if store.hidden.is_empty() and not hermes_uses_home(board.home):
        return
    # Every write calls this, and most homes have no Hermes, so the rules are loaded only now.
    from orchestrator.board.situation import Situation
    from orchestrator.board.waits import BINDING, waits_of

    kinds = BINDING - {WaitKind.EMERGENCY_STOP}
    situation, hermes = Situation(board, store), cache(lambda: hermes_state(board.home))
    roots = {*task_ids, *store.hidden.expired()}
    for task_id in roots | {task.id for root in roots for task in store.parts.descendants(root)}:
        task = store.tasks.find(task_id)
        waits = list(waits_of(situation, task, kinds)) if task and task.status in HIDEABLE else []
        if task and waits and _would_take(hermes(), task.status) and (ends := list(_ends(board, store, task, waits))):
            store.hidden.hide(task, None if None in ends else max(filter(None, ends)))
        elif store.hidden.has(task_id):
            store.hidden.reveal(task_id)


def update_all_hidden(board: Board, store: Store) -> None:
    """Look again at every task that may need hiding, after a change to the pause, a takeover or Hermes's state."""
    with store.transaction():
        update_hidden(board, store, store.hidden.candidates())
    if own_pause(board.home) or store.takeovers.all():
        hide_in_sight(board, store, hermes_state(board.home))


def hide_in_sight(board: Board, store: Store, hermes: HermesState) -> None:
    """Look at every task that Hermes would take, including those that it has added since Triago last looked."""
    statuses = [status for status in HIDEABLE if _would_take(hermes, status)]
    if statuses and (task_ids := store.hidden.in_sight(statuses)):
        with store.transaction():
            update_hidden(board, store, task_ids)


def _would_take(hermes: HermesState, status: str) -> bool:
    return hermes is HermesState.UNATTACHED or (hermes is HermesState.ATTACHED and status != Status.TRIAGE)


def _ends(board: Board, store: Store, task: Task, waits: list[Wait]) -> Iterator[int | None]:
    """For each wait: when to look at the task again, or None for when it next changes."""
    home = board.home
    for wait in waits:
        if wait.kind in (WaitKind.QUESTIONS, WaitKind.PARKED):
            yield store.now() + _LOOK_AGAIN_SECONDS
        elif wait.kind != WaitKind.EDITING or is_held(home.daemon_lock, by_sharers=True):
            yield wait.until
        # Only a daemon would reveal the card when its edit window ends, so without one the card is not hidden. A
        # running gateway may then take the card, so close the window rather than promise what cannot be kept.
        elif is_held(home.gateway_lock):
            store.edit_windows.put(task.id, store.now())
