"""A card's plan as nodes and edges, with its critical path."""

import json
from dataclasses import dataclass
from graphlib import CycleError

from decomposer.graph import stages
from orchestrator.board import details
from orchestrator.domain import Task
from orchestrator.store.store import Store


@dataclass(frozen=True)
class Node:
    id: str
    title: str
    assignee: str | None
    # A task's status, or "proposed".
    status: str
    needs: tuple[str, ...]


@dataclass(frozen=True)
class Graph:
    # The root comes last, and needs the tasks that nothing else needs.
    nodes: list[Node]
    stages: list[list[str]]
    # The longest chain of unfinished tasks.
    critical_path: list[str]


def graph_of(store: Store, task_id: str) -> Graph:
    """The graph of a card's plan or proposal. For a subtask, the graph of the plan that it is part of."""
    root = store.tasks.get(task_id)
    proposal = store.plans.in_state(root.id, "waiting")
    if not (proposal or store.parts.subtasks(root.id)):
        root = store.parts.root(root.id) or root
    nodes = [_node(step.task, [task.id for task in step.waits_for]) for step in details.steps(store, root.id)]
    if proposal and proposal.verb != "replan":
        planned = json.loads(proposal.content)["tasks"]
        nodes = [
            Node(task["key"], task["title"], task["assignee"], "proposed", tuple(task["needs"])) for task in planned
        ]
    return leading_to(root, nodes)


def leading_to(root: Task, parts: list[Node]) -> Graph:
    """A graph of `parts`, with the root added as the last node."""
    nodes = list(parts)
    needed = {need for node in nodes for need in node.needs}
    nodes.append(_node(root, [node.id for node in nodes if node.id not in needed]))
    try:
        grouped = stages({node.id: node.needs for node in nodes})
    except CycleError:
        # Triago refuses cycles, but another program may have written one.
        return Graph(nodes, [[node.id] for node in nodes], [])
    return Graph(nodes, grouped, _critical_path({node.id: node for node in nodes}, grouped))


def _node(task: Task, needs: list[str]) -> Node:
    return Node(task.id, task.title, task.assignee, task.status, tuple(needs))


def _critical_path(nodes: dict[str, Node], grouped: list[list[str]]) -> list[str]:
    longest: dict[str, list[str]] = {}
    for node in (nodes[node_id] for group in grouped for node_id in group):
        before = max((longest[need] for need in node.needs), key=len, default=[])
        longest[node.id] = before if node.status in ("done", "archived") else [*before, node.id]
    return max(longest.values(), key=len)
