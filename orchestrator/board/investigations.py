"""What investigating a card has found, how that is told, and which work has to pass its test.

An investigation's run belongs to a card of its own, so the report keeps its status, its words and its count of
failures. That card is made already claimed, and any end of its run archives it. So no dispatcher ever starts it.
"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from orchestrator.board.board import Board, folder_name
from orchestrator.board.outsiders import Reader, reads_outsiders
from orchestrator.domain.digests import digest_of
from orchestrator.domain.investigation import Doubt, Finding, Investigation, described
from orchestrator.domain.problem import Conflict
from orchestrator.domain.task import Actor, Role, Task
from orchestrator.store.authors import OWN_NAMES
from orchestrator.store.store import Store
from prompts.outsiders import DERIVED

# A model is shown this much of each long part. The fixer has the whole test in its folder.
_CHARACTERS_FOR_A_MODEL = 3000


def basis_of_report(store: Store, task: Task) -> str:
    """A digest of the card's words. Triago's own questions on it are no news."""
    comments = store.comments.without_notes(task.id)
    said = [one.body for one in comments if one.author not in OWN_NAMES or one.role == Role.OUTSIDER]
    return digest_of(json.dumps([task.title, task.body or "", said]))


def lock_of(board: Board, task_id: str) -> Path:
    """The lock that is held while a process investigates the card."""
    return board.home.board_folder(board.slug) / "investigations" / f"{folder_name(task_id)}.lock"


def is_under_way(board: Board, store: Store, task_id: str) -> bool:
    return store.investigations.is_open(task_id) and board.backend.is_taken(lock_of(board, task_id))


def standing(store: Store, task_id: str) -> Investigation | None:
    """The card's last investigation. One that found nothing out does not take the place of one that did."""
    found = store.investigations.of(task_id)
    return next((one for one in found if one.is_conclusive or one.doubt == Doubt.DROPPED), found[0] if found else None)


def evidence_on(store: Store, task_id: str) -> Investigation | None:
    return found if (found := standing(store, task_id)) and found.is_conclusive else None


def reproduction_of(store: Store, task: Task) -> Investigation | None:
    """The investigation whose test the card's own work has to pass."""
    if task.workspace_kind != "worktree" or not (found := standing(store, task.id)):
        return None
    # If a person has replaced all the outsider's words, the card's runs have the network, and must not run that test.
    is_safe = not found.is_derived or store.authors.marked_among([task.id])
    is_bound = found.outcome == Finding.REPRODUCED and is_safe and store.project.of(store.workspaces.of(task.id))
    return found if is_bound else None


def reproduction_above(store: Store, task: Task) -> Investigation | None:
    """For a subtask: that of a root above it, which answers for the test."""
    return next(filter(None, (reproduction_of(store, root) for root in store.parts.ancestors(task.id))), None)


def begin(store: Store, task: Task, base_commit: str, profile: str, author: str) -> Investigation:
    """Call inside a transaction."""
    store.events.add(task.id, "investigation_started", {"by": author, "profile": profile})
    words = {"basis": basis_of_report(store, task), "is_derived": reads_outsiders(store, task)}
    return store.investigations.add(task.id, base_commit=base_commit, profile=profile, author=author, **words)


def conclude(store: Store, investigation: Investigation, **found: Any) -> Investigation:
    with store.transaction():
        ended = store.investigations.update(investigation, **found)
        store.events.add(ended.task_id, "investigated", {"outcome": ended.outcome, "doubt": ended.doubt})
    return ended


def unknown(doubt: Doubt, reason: str, **more: Any) -> dict[str, Any]:
    return {"outcome": Finding.UNKNOWN, "doubt": doubt, "reason": reason, **more}


def drop_test(store: Store, task: Task, by: str) -> Investigation:
    if not ((found := standing(store, task.id)) and found.outcome == Finding.REPRODUCED):
        raise Conflict(task, " has no test that reproduces it.")
    return conclude(store, found, **unknown(Doubt.DROPPED, f"{by} dropped its test, so no work has to pass it."))


def check_is_no_investigator(store: Store, actor: Actor) -> None:
    """For a change to any card but the actor's own."""
    if actor.task_id and store.investigations.run_by(actor.task_id):
        raise Conflict("An investigation adds no card, and changes no other. Say it in your report.")


def for_model(reader: Reader, found: Investigation | None) -> str:
    if found is None:
        return ""
    return reader.fence(described(found, _CHARACTERS_FOR_A_MODEL), DERIVED if found.is_derived else None)


def paths_for_model(reader: Reader, found: Investigation) -> str:
    """An agent chose these names too."""
    return reader.fence(", ".join(found.paths), DERIVED if found.is_derived else None)


def is_outdated(store: Store, found: Investigation) -> bool:
    return found.basis != basis_of_report(store, store.tasks.get(found.task_id))


def investigation_json(found: Investigation, *, is_outdated: bool) -> dict[str, Any]:
    facts = {name: value for name, value in asdict(found).items() if name not in ("id", "basis", "by_task")}
    tests = [{"file": one.path, "is_new": one.before is None, "text": one.added} for one in found.tests]
    suspects = [{"file": one.path, "line": one.line, "text": one.text} for one in found.suspects]
    return facts | {"tests": tests, "suspects": suspects, "run_card": found.by_task, "is_outdated": is_outdated}
