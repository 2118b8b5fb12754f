"""A card's plan as nodes and edges, with its critical path."""

import json
from dataclasses import replace
from graphlib import CycleError

from decomposer.graph import ancestors, children, inherited_needs, stages
from orchestrator.board import details
from orchestrator.board.situation import Situation
from orchestrator.board.waits import standing
from orchestrator.domain.plan import StoredPlan
from orchestrator.domain.records import frozen
from orchestrator.domain.task import Task


@frozen
class Node:
    id: str
    title: str
    assignee: str | None
    # A task's status, or "proposed".
    status: str
    needs: tuple[str, ...]
    # The id of its epic. Empty at the top.
    part_of: str = ""
    # Its status, or in its place a wait that only a person can end, such as "stopped".
    standing: str = ""

    @property
    def key(self) -> str:
        return self.id


@frozen
class Graph:
    # The root comes last, and needs the tasks that nothing else needs.
    nodes: list[Node]
    stages: list[list[str]]
    # The longest chain of unfinished tasks.
    critical_path: list[str]


def graph_of(situation: Situation, task_id: str) -> Graph:
    """The graph of a card's plan or proposal. For a subtask with no tasks, that of the whole plan that it is in."""
    store = situation.store
    root = store.tasks.get(task_id)
    proposal = store.plans.proposal(root.id)
    if not (proposal or store.parts.subtasks(root.id)):
        root = store.tasks.get(store.parts.top(root.id))
    nodes = [
        replace(_node(step.task, step.needs, step.part_of), standing=standing(situation, step.task))
        for step in details.tree_of(store, root.id)
    ]
    if proposal and proposal.verb != "replan":
        nodes = proposed_nodes(proposal)
    return leading_to(root, nodes, standing(situation, root))


def proposed_nodes(proposal: StoredPlan) -> list[Node]:
    return [
        Node(task["key"], task["title"], task["assignee"], "proposed", tuple(task["needs"]), task.get("part_of", ""))
        for task in json.loads(proposal.content)["tasks"]
    ]


def leading_to(root: Task, parts: list[Node], roots_standing: str = "") -> Graph:
    """A graph of `parts`, with the root added as the last node.

    An epic comes after its last tasks, as the root does. What the epic needs comes before its first ones.
    """
    levels, above, inherited = children(parts), ancestors(parts), inherited_needs(parts)

    def last_of(epic: str) -> tuple[str, ...]:
        needed = {need for node in levels.get(epic, ()) for need in node.needs}
        return tuple(node.id for node in levels.get(epic, ()) if node.id not in needed)

    def needs_of(node: Node) -> tuple[str, ...]:
        # A task of the same epic has already waited for whatever the epic needs.
        is_first = all(node.part_of not in above.get(need, ()) for need in node.needs)
        return last_of(node.id) or (tuple(inherited[node.id]) if is_first else node.needs)

    top = replace(_node(root, list(last_of("")), ""), standing=roots_standing)
    nodes = [*(replace(node, needs=needs_of(node)) for node in parts), top]
    try:
        grouped = stages({node.id: node.needs for node in nodes})
    except CycleError:
        # Triago refuses cycles, but another program may have written one.
        return Graph(nodes, [[node.id] for node in nodes], [])
    return Graph(nodes, grouped, _critical_path({node.id: node for node in nodes}, grouped))


def _node(task: Task, needs: list[str], part_of: str) -> Node:
    return Node(task.id, task.title, task.assignee, task.status, tuple(needs), part_of)


def _critical_path(nodes: dict[str, Node], grouped: list[list[str]]) -> list[str]:
    longest: dict[str, list[str]] = {}
    for node in (nodes[node_id] for group in grouped for node_id in group):
        before = max((longest[need] for need in node.needs), key=len, default=[])
        longest[node.id] = before if node.status in ("done", "archived") else [*before, node.id]
    return max(longest.values(), key=len)
