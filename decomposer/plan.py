"""A checked and routed plan, its editable form, and how two plans compare."""

import difflib
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Literal, Protocol, TypeVar

from pydantic import BaseModel, ConfigDict

from decomposer.graph import Linked


class PlanTask(BaseModel):
    model_config = ConfigDict(frozen=True)

    key: str
    title: str
    body: str
    assignee: str | None
    needs: tuple[str, ...] = ()
    # The files or folders that the task will change, and those that it will create.
    paths: tuple[str, ...] = ()
    new_paths: tuple[str, ...] = ()
    reason: str = ""
    # Why the task cannot be undone, such as "deploys". Empty if it can be.
    risk: str = ""
    # Whether the model found it too large for one agent. It may have no tasks of its own all the same.
    epic: bool = False
    # The key of the epic that it belongs to. Empty at the top.
    part_of: str = ""


class Coverage(BaseModel):
    """What became of one requirement of a document."""

    model_config = ConfigDict(frozen=True)

    id: str
    text: str
    status: Literal["quoted", "alike", "set_aside", "gap"]
    # The keys of the tasks that have it.
    tasks: tuple[str, ...] = ()


class Plan(BaseModel):
    """Several tasks are a graph, one task rewrites the card itself, and none means questions."""

    model_config = ConfigDict(frozen=True)

    rationale: str = ""
    tasks: tuple[PlanTask, ...] = ()
    questions: tuple[str, ...] = ()
    # For the reader: where routing departed from the card or the model, and likely duplicates.
    notes: tuple[str, ...] = ()
    # What approving it would cancel or unblock. It is shown with the notes, but only while the plan waits.
    side_effects: tuple[str, ...] = ()
    feedback: tuple[str, ...] = ()
    # The card's own assignee at the time of planning.
    owner: str | None = None
    # Whether the model gave every task a risk, if only "none".
    is_risk_assessed: bool = False
    # How many levels were asked for.
    depth: int = 1
    requirements: tuple[Coverage, ...] = ()
    # The lines of the document that the model found to ask for no work.
    set_aside: tuple[str, ...] = ()
    # For a replan: the titles of the tasks that stay beside its own, by key.
    fixed_titles: dict[str, str] = {}

    @property
    def is_tree(self) -> bool:
        return any(task.part_of for task in self.tasks)

    @property
    def fans_out(self) -> bool:
        return len(self.tasks) > 1

    def noting(self, *notes: str) -> "Plan":
        return self.model_copy(update={"notes": (*self.notes, *notes)})


def as_document(plan: Plan) -> dict[str, Any]:
    """The plan for a person to edit. It has the shape of a model's reply, so that it can pass the same checks."""

    epics = {task.part_of for task in plan.tasks}

    def fields(task: PlanTask) -> dict[str, Any]:
        always = {"key": task.key, "title": task.title, "assignee": task.assignee, "needs": list(task.needs)}
        always |= {name: list(value) for name in ("paths", "new_paths") if (value := getattr(task, name))}
        epic = {"epic": True} if task.epic or task.key in epics else {}
        optional = ("part_of", "risk", "reason", "body")
        return always | epic | {name: value for name in optional if (value := getattr(task, name))}

    return {"rationale": plan.rationale, "tasks": [fields(task) for task in plan.tasks]}


def as_text(plan: Plan) -> str:
    return json.dumps(as_document(plan), ensure_ascii=False)


def difference(old: Sequence[PlanTask], new: Sequence[PlanTask], *, by_key_only: bool = False) -> list[str]:
    """Describe the changes: + starts the line of a new task, - of a dropped one, and ~ of a changed one."""
    earlier = _paired(old, new, [("key",)] if by_key_only else [("title", "part_of"), ("title",), ("key",)])
    titles = {id(tasks): {task.key: task.title for task in tasks} for tasks in (old, new)}
    lines = []
    for task in new:
        before = earlier.get(task.key)
        if before is None:
            within = f" in {titles[id(new)].get(task.part_of, task.part_of)}" if task.part_of else ""
            lines.append(f"+ {task.title} [{task.assignee or 'unassigned'}]{within}")
            continue
        waits = [
            sorted(titles[id(tasks)].get(key, key) for key in one.needs) for tasks, one in ((old, before), (new, task))
        ]
        pairs = {"title": (before.title, task.title), "assignee": (before.assignee, task.assignee)}
        pairs |= {"risk": (before.risk, task.risk), "waits for": ("; ".join(waits[0]), "; ".join(waits[1]))}
        pairs["paths"] = (", ".join(before.paths + before.new_paths), ", ".join(task.paths + task.new_paths))
        epics = [titles[id(tasks)].get(one.part_of, one.part_of) for tasks, one in ((old, before), (new, task))]
        pairs |= {"part of": (epics[0], epics[1])} if before.part_of != task.part_of else {}
        changes = [
            f"    {name}: {was or 'none'} -> {now or 'none'}" for name, (was, now) in pairs.items() if was != now
        ]
        edits = difflib.unified_diff(before.body.splitlines(), task.body.splitlines(), n=0, lineterm="")
        changes += [f"    {line}" for line in list(edits)[2:] if not line.startswith("@@")]
        if changes:
            lines += [f"~ {task.title}", *changes]
    return lines + [f"- {task.title}" for task in old if task not in earlier.values()]


def _paired(old: Sequence[PlanTask], new: Sequence[PlanTask], fields: Sequence[tuple[str, ...]]) -> dict[str, PlanTask]:
    """Map each new task's key to its earlier version. Tasks are matched by each of `fields` in turn."""
    left, paired = list(old), dict[str, PlanTask]()
    for values_of in (attrgetter(*names) for names in fields):
        for task in new:
            match = next((one for one in left if values_of(one) == values_of(task)), None)
            if match and task.key not in paired:
                left.remove(match)
                paired[task.key] = match
    return paired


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
    """Score a plan against a gold plan, which is the one that counts as right. If planning failed, pass no tasks.

    Titles cannot be compared, so a node is a task's assignee, and an edge is the pair of assignees of a dependency.
    Both are counted with repeats.
    """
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
