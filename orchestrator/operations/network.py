"""Letting a card with an outsider's text start with an agent that cannot be kept off the network."""

from orchestrator.board.board import Board
from orchestrator.board.situation import Situation
from orchestrator.board.waits import is_kept_offline
from orchestrator.domain.task import Actor, Task
from orchestrator.domain.wait import WaitKind
from orchestrator.store.store import Store


def allow_network(board: Board, store: Store, actor: Actor, task: Task) -> list[str]:
    """For a person's release by name. Returns the ids of the task and its subtasks that no longer wait for that."""
    situation, allowed = Situation(board, store), []
    for card in () if actor.is_agent else (task, *store.parts.descendants(task.id)):
        if card.closed or not (card.assignee and is_kept_offline(store, card)):
            continue
        if _has_network_gap(situation, card):
            store.cards.update(card.id, may_have_network=True)
            store.events.add(card.id, "released", {"by": actor.name, "cause": WaitKind.OUTSIDERS_TEXT})
            allowed.append(card.id)
    return allowed


def _has_network_gap(situation: Situation, card: Task) -> bool:
    """A dispatcher has its own PATH and hosts, so what it has found counts too."""
    name, found = str(card.assignee).lower(), situation.finding(card)
    if found and found.kind == WaitKind.OUTSIDERS_TEXT:
        return True
    if situation.board.backend.spans_hosts:
        return any(runner.offers[name].network_gap for runner in situation.runners_for(card))
    # This loads the config and the agents, which a release of any other card need not wait for.
    from orchestrator.runs.confinement import network_gap

    return bool(network_gap(situation.home, name))
