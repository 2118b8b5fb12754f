"""A graph as text, Mermaid or DOT. Titles stay text in each."""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise

from orchestrator.cli.output import one_line
from orchestrator.cli.plan_view import stage_heading
from orchestrator.views.graph import Graph, Node

_FILLS = {"done": "#c8e6c9", "running": "#bbdefb", "ready": "#fff9c4", "blocked": "#ffcdd2", "archived": "#e0e0e0"}


def _facts(node: Node) -> str:
    return f"{node.assignee or 'unassigned'}, {node.status}"


def _edges(graph: Graph) -> Iterator[tuple[str, str, bool]]:
    """(from, to, whether it is on the critical path), with nodes named by their number."""
    names, critical = (
        {node.id: f"n{number}" for number, node in enumerate(graph.nodes)},
        set(pairwise(graph.critical_path)),
    )
    for node in graph.nodes:
        for need in node.needs:
            yield names[need], names[node.id], (need, node.id) in critical


def text(graph: Graph) -> str:
    nodes, lines = {node.id: node for node in graph.nodes}, []
    for number, group in enumerate(graph.stages, 1):
        lines.append(stage_heading(number, len(group)))
        for node in map(nodes.__getitem__, group):
            lines.append(
                f"{'*' if node.id in graph.critical_path else ' '} {node.id}  {one_line(node.title)}  [{_facts(node)}]"
            )
            lines += [f"      waits for: {one_line(nodes[need].title)}" for need in node.needs]
    if graph.critical_path:
        lines.append(
            f"\n* Critical path: {' -> '.join(one_line(nodes[node_id].title) for node_id in graph.critical_path)}"
        )
    return "\n".join(lines)


def mermaid(graph: Graph) -> str:
    def quoted(words: str) -> str:
        return re.sub(r"[^\w ,.]", lambda match: f"#{ord(match[0])};", one_line(words))

    lines = ["flowchart LR"]
    for number, node in enumerate(graph.nodes):
        lines.append(f'  n{number}["{quoted(node.title)}<br>{quoted(_facts(node))}"]')
        width = 3 if node.id in graph.critical_path else 1
        lines.append(
            f"  style n{number} fill:{_FILLS.get(node.status, '#ffffff')},color:#000000,stroke-width:{width}px"
        )
    return "\n".join(
        [*lines, *(f"  {start} {'==>' if critical else '-->'} {end}" for start, end, critical in _edges(graph))]
    )


def dot(graph: Graph) -> str:
    def quoted(words: str) -> str:
        return one_line(words).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")

    lines = ["digraph plan {", "  rankdir=LR;", "  node [shape=box, style=filled];"]
    for number, node in enumerate(graph.nodes):
        look = (
            f'fillcolor="{_FILLS.get(node.status, "#ffffff")}", penwidth={3 if node.id in graph.critical_path else 1}'
        )
        lines.append(f'  n{number} [label="{quoted(node.title)}\\n{quoted(_facts(node))}", {look}];')
    lines += [f"  {start} -> {end}{' [penwidth=3]' * critical};" for start, end, critical in _edges(graph)]
    return "\n".join([*lines, "}"])


DRAWINGS: dict[str, Callable[[Graph], str]] = {"text": text, "mermaid": mermaid, "dot": dot}
