"""A plan as text: in steps, as a proposal, drawn as a graph, or as YAML for a person to edit."""

import io
import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from graphlib import CycleError
from itertools import pairwise
from pathlib import Path
from textwrap import fill, indent
from typing import Any

from decomposer.graph import children, stages
from orchestrator.board.details import Detail, Step, plan_json
from orchestrator.cli.output import counted, named, one_line
from orchestrator.domain.plan import PlanState, StoredPlan
from orchestrator.domain.problem import InvalidInput
from orchestrator.domain.task import Task
from orchestrator.domain.wait import Wait
from orchestrator.views.graph import Graph, Node

_DETAILS = " " * 6
_FILLS = {"done": "#c8e6c9", "running": "#bbdefb", "ready": "#fff9c4", "blocked": "#ffcdd2", "archived": "#e0e0e0"}
_CUT_AT_A_HASH = r"""(?m)^[ -]{0,6}(title|body|rationale): +(?:[^"'|>\s].* )?#\S"""
_LISTS = ("needs", "paths", "new_paths")
_HEADER = "# Retitle, reassign, add or remove tasks. `needs` lists the keys that a task waits for.\n"
_TREE_HEADER = "# `part_of` is the key of a task's epic. A task also waits for what its epic needs.\n"


def named_with_status(task: Task) -> str:
    status = "archived unfinished" if task.closed and not task.finished else task.status
    return f"{one_line(task.title)} ({task.id}, {status})"


def headline(task: Task, standing: str = "") -> str:
    return f"{task.id}  {one_line(task.title)}  [{task.assignee or 'unassigned'}, {standing or task.status}]"


def wrapped(text: str, margin: str) -> str:
    width = min(shutil.get_terminal_size().columns, 100)
    lines = (
        fill(line, max(width - len(margin), 1), break_long_words=False, break_on_hyphens=False)
        if len(line) < 2000
        else line
        for line in text.split("\n")
    )
    return indent("\n".join(lines), margin)


def stage_heading(number: int, tasks: int) -> str:
    return f"Step {number}" + (f", {tasks} tasks in parallel" if tasks > 1 else "")


def graph(detail: Detail, *, with_bodies: bool) -> str:
    steps, epics = {step.task.id: step for step in detail.tree}, children(detail.tree)

    def text_of(task_id: str, margin: str) -> str:
        return _step(steps[task_id], epics.get(task_id, []), margin, with_bodies)

    blocks = _in_stages({epic: {one.key: one.needs for one in level} for epic, level in epics.items()}, text_of)
    if not detail.task.closed:
        blocks.append(f"Then {detail.task.id} returns to {detail.task.assignee}, who judges the whole.")
    return ("\n\n" if with_bodies else "\n").join(blocks)


def _in_stages(
    levels: Mapping[str, Mapping[str, Sequence[str]]],
    text_of: Callable[[str, str], str],
    epic: str = "",
    margin: str = "",
) -> list[str]:
    """A block for each stage of an epic or of the top. `levels` has the needs of each one's tasks."""
    try:
        groups = stages(levels.get(epic, {}))
    except CycleError:
        # Triago refuses cycles, but another program may have written one.
        groups = [[key] for key in levels[epic]]
    blocks = []
    for number, group in enumerate(groups, 1):
        lines = [margin + stage_heading(number, len(group))]
        for key in group:
            lines += [text_of(key, margin), *_in_stages(levels, text_of, key, margin + _DETAILS)]
        blocks.append("\n".join(lines))
    return blocks


def planned(detail: Detail, waits: Sequence[Wait]) -> str:
    """What `plan`, `decompose` and `specify` print about a card that they have just planned."""
    task = detail.task
    blocks = ["\n".join(filter(None, [headline(task), wrapped(detail.rationale, "")]))]
    if waits_for := [named_with_status(other) for other in detail.external_prerequisites if not other.finished]:
        blocks.append(f"Starts after: {'; '.join(waits_for)}")
    blocks.append(graph(detail, with_bodies=True) if detail.steps else wrapped(task.body or "", "  "))
    if not detail.steps and detail.originals:
        blocks.append(f"Your original words are kept: triago show {task.id} --original")
    blocks += [f"Nothing starts yet: {wait.problem}" for wait in waits]
    return "\n\n".join(blocks)


def proposal(stored: StoredPlan, *, with_bodies: bool = True, notes_first: bool = False) -> str:
    """Where a prompt for approval follows, the notes come last, since the end is what stays on the screen."""
    plan = plan_json(stored)
    tasks = {task["key"]: task for task in plan["tasks"]}
    titles = plan.get("fixed_titles", {}) | {key: task["title"] for key, task in tasks.items()}
    waits = f", waits because {stored.waits_because}" if stored.state == PlanState.WAITING else f", {stored.state}"
    heading = f"Revision {stored.revision}, by {stored.model}{waits}."
    blocks = ["\n".join(filter(None, [heading, wrapped(plan["rationale"], "")]))]
    levels: dict[str, dict[str, list[str]]] = {}
    for key, task in tasks.items():
        # A replan may give tasks to an epic that is under way, and so is not in the plan itself.
        levels.setdefault(task["part_of"] if task.get("part_of") in tasks else "", {})[key] = task["needs"]

    def text_of(key: str, margin: str) -> str:
        task = tasks[key]
        epic = f", judges this epic of {counted(len(levels[key]), 'task')}" if key in levels else ""
        facts = [f"why {task['assignee']}: {one_line(task['reason'])}"] if task.get("reason") else []
        if (whole := task.get("part_of")) and whole not in tasks:
            facts.append(f"part of: {titles.get(whole, whole)}")
        facts += [f"waits for: {titles.get(need, need)}" for need in task["needs"]]
        paths = [*task.get("paths", ()), *(f"{path} (new)" for path in task.get("new_paths", ()))]
        facts += [f"touches: {', '.join(paths)}"] if paths else []
        facts += [f"CANNOT BE TAKEN BACK: {task['risk'].replace('_', ' ')}"] if task.get("risk") else []
        head = f"{margin}  {one_line(task['title'])}  [{task['assignee'] or 'unassigned'}{epic}]"
        body = [wrapped(task["body"], margin + _DETAILS)] if with_bodies else []
        return "\n".join([head, *body, *(margin + _DETAILS + one for one in facts)])

    if len(tasks) == 1 and stored.verb != "replan":
        blocks.append(f"The card becomes\n{text_of(next(iter(tasks)), '')}")
    else:
        blocks += _in_stages(levels, text_of)
    remarks = [*(f"Question: {text}" for text in plan["questions"]), *(f"Note: {text}" for text in plan["notes"])]
    blocks.insert(1 if notes_first else len(blocks), "\n".join(remarks))
    return "\n\n".join(filter(None, blocks))


def next_steps(stored: StoredPlan) -> str:
    task_id = stored.task_id
    return (
        f"Nothing starts until: triago approve {task_id} --revision {stored.revision}\n"
        f'Or: triago revise {task_id} "what to change", triago revise {task_id} --edit, triago reject {task_id}'
    )


def as_text(graph: Graph) -> str:
    nodes, lines = {node.id: node for node in graph.nodes}, []
    for number, group in enumerate(graph.stages, 1):
        lines.append(stage_heading(number, len(group)))
        for node in map(nodes.__getitem__, group):
            lines.append(
                f"{'*' if node.id in graph.critical_path else ' '} {node.id}  {one_line(node.title)}  [{_facts(node)}]"
            )
            lines += [f"      part of: {one_line(nodes[node.part_of].title)}"] if node.part_of else []
            lines += [f"      waits for: {one_line(nodes[need].title)}" for need in node.needs]
    if graph.critical_path:
        lines.append(
            f"\n* Critical path: {' -> '.join(one_line(nodes[node_id].title) for node_id in graph.critical_path)}"
        )
    return "\n".join(lines)


def as_mermaid(graph: Graph) -> str:
    def quoted(words: str) -> str:
        return re.sub(r"[^\w ,.]", lambda match: f"#{ord(match[0])};", one_line(words))

    lines = ["flowchart LR"]
    for number, node in enumerate(graph.nodes):
        lines.append(f'  n{number}["{quoted(node.title)}<br>{quoted(_facts(node))}"]')
        width = 3 if node.id in graph.critical_path else 1
        lines.append(
            f"  style n{number} fill:{_FILLS.get(node.status, '#ffffff')},color:#000000,stroke-width:{width}px"
        )
    lines += _boxes(graph, lambda number, epic: f'subgraph epic{number}["{quoted(epic.title)}"]', "end")
    return "\n".join(
        [*lines, *(f"  {start} {'==>' if critical else '-->'} {end}" for start, end, critical in _edges(graph))]
    )


def as_dot(graph: Graph) -> str:
    def quoted(words: str) -> str:
        return one_line(words).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")

    lines = ["digraph plan {", "  rankdir=LR;", "  node [shape=box, style=filled];"]
    for number, node in enumerate(graph.nodes):
        look = (
            f'fillcolor="{_FILLS.get(node.status, "#ffffff")}", penwidth={3 if node.id in graph.critical_path else 1}'
        )
        lines.append(f'  n{number} [label="{quoted(node.title)}\\n{quoted(_facts(node))}", {look}];')
    lines += _boxes(graph, lambda number, epic: f'subgraph cluster{number} {{ label="{quoted(epic.title)}";', "}")
    lines += [f"  {start} -> {end}{' [penwidth=3]' if critical else ''};" for start, end, critical in _edges(graph)]
    return "\n".join([*lines, "}"])


DRAWINGS: dict[str, Callable[[Graph], str]] = {"text": as_text, "mermaid": as_mermaid, "dot": as_dot}


def _step(step: Step, parts: list[Step], margin: str, with_body: bool) -> str:
    progress = f"  {sum(part.task.finished for part in parts)} of {len(parts)} done" if parts else ""
    lines, margin = [f"{margin}  {headline(step.task, step.standing)}{progress}"], margin + _DETAILS
    if with_body and step.task.body:
        lines.append(wrapped(step.task.body, margin))
    if with_body and step.reason:
        lines.append(f"{margin}why {step.task.assignee}: {one_line(step.reason)}")
    lines += [f"{margin}waits for: {named(task)}" for task in step.waits_for]
    return "\n".join(lines)


def _boxes(graph: Graph, opening: Callable[[int, Node], str], closing: str) -> list[str]:
    """Lines that put each epic in a box with its tasks. `opening` is given the epic's number among the nodes."""
    numbers, levels = {node.id: number for number, node in enumerate(graph.nodes)}, children(graph.nodes)

    def box(node: Node) -> list[str]:
        if node.id not in levels:
            return [f"  n{numbers[node.id]}"]
        inside = [f"  n{numbers[node.id]}", *(line for part in levels[node.id] for line in box(part))]
        return [f"  {opening(numbers[node.id], node)}", *(f"  {line}" for line in inside), f"  {closing}"]

    return [line for node in levels[""] if node.id in levels for line in box(node)]


def _facts(node: Node) -> str:
    return f"{node.assignee or 'unassigned'}, {node.standing or node.status}"


def _edges(graph: Graph) -> Iterator[tuple[str, str, bool]]:
    """Yields (from, to, is on the critical path) for each edge. Nodes are named n0, n1 and so on."""
    names = {node.id: f"n{number}" for number, node in enumerate(graph.nodes)}
    critical = set(pairwise(graph.critical_path))
    for node in graph.nodes:
        for need in node.needs:
            yield names[need], names[node.id], (need, node.id) in critical


def as_yaml(stored: StoredPlan) -> str:
    from ruamel.yaml import YAML
    from ruamel.yaml.scalarstring import walk_tree

    from decomposer.plan import Plan, as_document

    document, out, yaml = as_document(Plan.model_validate_json(stored.content)), io.StringIO(), YAML()
    yaml.width = 1 << 20
    # Bodies of several lines are written as blocks.
    walk_tree(document)
    yaml.dump(document, out)
    return _HEADER + (_TREE_HEADER if any("part_of" in task for task in document["tasks"]) else "") + out.getvalue()


def from_yaml(text: str, source: str) -> Any:
    """Every value is read as text, so that `key: 1` or `title: 1.10` means what was typed. JSON is YAML too."""
    from ruamel.yaml import YAML

    from profiles import yaml_file

    yaml_file.parse(text, Path(source))
    if cut := re.search(_CUT_AT_A_HASH, text):
        line = text.count("\n", 0, cut.start()) + 1
        raise InvalidInput(f"{source}, line {line}: YAML would drop the words from # on. Put the text in quotes.")
    document = YAML(typ="base").load(text) or {}
    tasks = document.get("tasks")
    for task in tasks if isinstance(tasks, list) else ():
        if isinstance(task, dict):
            blank = [
                name
                for name in ("assignee", "risk", "acceptance", "epic", "part_of", *_LISTS)
                if task.get(name) in ("", "null", "~")
            ]
            task.update(dict.fromkeys(blank))
            for name in _LISTS:
                if isinstance(task.get(name), str):
                    task[name] = [entry.strip() for entry in task[name].split(",")]
    return document
