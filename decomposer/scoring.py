"""Scores a plan against a gold plan, which is the one that counts as right.

Titles cannot be compared, so a node is a task's assignee, and an edge is the pair of assignees of a dependency. Both
are counted with repeats.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from decomposer.graph import Linked
from decomposer.plan import PlanTask

T = TypeVar("T")


class Routed(Linked, Protocol):
    @property
    def assignee(self) -> str | None: ...


@dataclass(frozen=True)
class Overlap:
    shared: int = 0
    planned: int = 0
    gold: int = 0

    def __add__(self, other: "Overlap") -> "Overlap":
        return Overlap(self.shared + other.shared, self.planned + other.planned, self.gold + other.gold)

    @property
    def f1(self) -> float | None:
        """None if both the plan and the gold plan are empty."""
        return 2 * self.shared / (self.planned + self.gold) if self.planned + self.gold else None


@dataclass(frozen=True)
class Score:
    nodes: Overlap
    edges: Overlap
    has_bad_body: bool

    @property
    def is_valid(self) -> bool:
        return self.nodes.planned > 0

    @property
    def is_split_right(self) -> bool:
        return self.is_valid and (self.nodes.planned > 1) == (self.nodes.gold > 1)

    @property
    def is_padded(self) -> bool:
        return self.nodes.planned > self.nodes.gold

    @property
    def overall(self) -> float:
        """F1 over nodes and edges together. Cases are ranked by it."""
        return (self.nodes + self.edges).f1 or 0


def score(planned: Sequence[PlanTask], gold: Sequence[Routed]) -> Score:
    """If planning failed, pass no tasks."""
    bodies = [" ".join(task.body.casefold().split()) for task in planned]
    return Score(
        _overlap(Counter(task.assignee for task in planned), Counter(task.assignee for task in gold)),
        _overlap(_edges(planned), _edges(gold)),
        has_bad_body=not all(bodies) or len(set(bodies)) < len(bodies),
    )


def summary(scores: Sequence[Score]) -> dict[str, float | None]:
    """The F1 scores are micro-averaged. Every other figure is a share of the cases."""
    return {
        "node_f1": sum((one.nodes for one in scores), Overlap()).f1,
        "edge_f1": sum((one.edges for one in scores), Overlap()).f1,
        "valid": sum(one.is_valid for one in scores) / len(scores),
        "split_accuracy": sum(one.is_split_right for one in scores) / len(scores),
        "padded": sum(one.is_padded for one in scores) / len(scores),
        "bad_bodies": sum(one.has_bad_body for one in scores) / len(scores),
    }


def _edges(tasks: Sequence[Routed]) -> Counter[tuple[str | None, str | None]]:
    assignees = {task.key: task.assignee for task in tasks}
    return Counter((assignees[need], task.assignee) for task in tasks for need in set(task.needs))


def _overlap(planned: Counter[T], gold: Counter[T]) -> Overlap:
    return Overlap((planned & gold).total(), planned.total(), gold.total())
