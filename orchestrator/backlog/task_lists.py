"""Reads the tasks.md of Spec Kit and of Kiro. Only the checkboxes are cards, and the file's order becomes links."""

import json
import re
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from pathlib import PurePath

from orchestrator.backlog.cards import identity
from orchestrator.backlog.item import BLOCKS, WAITS_FOR, Item, Reference, is_denied, without_struck
from orchestrator.backlog.lists import Card, cards_of, keep_prose, read_list
from orchestrator.domain.task import Status
from specifier.card import MAX_TITLE_CHARACTERS
from specifier.markdown import Line, code_blocks, parse_lines

_CHECKBOX = re.compile(r"\s*(?:[-*+•]\s+|\d+[.)]\s+)?\[(?P<mark>[\sxX/~-]?)\](?P<star>\\?\*)?\s+(?P<title>.*)")
_IDS = {
    "speckit": re.compile(r"[*\[]{0,3}(T\d{2,6}[a-z]?(?:\.\d+)?)\b[*\]:]{0,4}"),
    "kiro": re.compile(r"\*{0,2}(\d+(?:\.\d+)+|\d+(?=\.))\.?(?=\s)"),
}
_SIGN_OF_KIRO = re.compile(r"#\sImplementation\sPlan|_Requirements:")
_STRUCK_TASK = re.compile(r"(?P<number>(?:T?\d[\d.]*[a-z]?\s+(?:\[\w+\]\s*)*)?)~~(?P<words>[^~]+)~~")
_MARKERS = re.compile(r"(?:\s*\[(?:P|US\d+)\])*")
_DEPENDS = re.compile(
    r"\b(?:depends(?: on)?|blocked by|requires|after)[\s:*_]{1,6}(?P<word>tasks? )?"
    r"(?P<ids>(?:T?\d[\d.]*[a-z]?\b(?:[\s,&+\u2013-]|and\b){0,8})+)",
    re.IGNORECASE,
)
_BLOCKS = re.compile(r"blocks (?:T\d+(?:[\s,&]|and\b)*)+")
_RANGE = re.compile(r"T(\d{2,6}) ?[-\u2013] ?T(\d{2,6})")
# Two groups of parallel tasks need a link for every pair. These two limits keep the links in proportion to the tasks.
_LARGEST_GROUP = 25
_LONGEST_RANGE = 50


@dataclass(slots=True)
class _Task:
    item: Item
    section: str
    parallel: bool


def task_list_format(text: str, file_name: str) -> str | None:
    """The tool that wrote this list, going by how its checkboxes are numbered."""
    boxes = list(filter(None, map(_CHECKBOX.match, text.splitlines())))
    numbered = {format: sum(bool(ids.match(box["title"])) for box in boxes) for format, ids in _IDS.items()}
    outermost = sum(not box[0][0].isspace() for box in boxes)
    if numbered["speckit"] > 2 or numbered["speckit"] * 2 > outermost:
        return "speckit"
    is_plan = file_name.lower() == "tasks.md" or _SIGN_OF_KIRO.search(text)
    return "kiro" if any(box["star"] for box in boxes) or (is_plan and numbered["kiro"] * 2 > outermost) else None


def read_task_list(text: str, format: str, path: PurePath, notes: list[str]) -> list[Item]:
    lines, optional = parse_lines(text), set()
    for line in lines:
        if line.kind in ("item", "text") and (box := _CHECKBOX.match(line.source)):
            # Kiro marks a task in progress with [-], and a queued one with [~]. Both are open.
            line.kind, line.checkbox, line.text = "item", "x" if box["mark"] in ("x", "X") else " ", box["title"]
            if box["star"]:
                optional.add(line.number)
    _unmark_checklists(lines, format, notes)
    cards, prose = cards_of(lines, only_checkboxes=True)
    named = _name_in_text(lines, cards, format)
    scope = f"specs/{path.parent.name}" if path.parent.parent.name == "specs" else named
    former = _former_identities(text)
    tasks = [_task(card, format, scope, card.line.number in optional, notes) for card in cards]
    by_id = {task.item.label: task for task in tasks if task.item.has_id}
    for task in tasks:
        item = task.item
        item.former_identities = [*former.get(item.where, []), identity(replace(item, scope=named), None)]
        # Kiro often writes 2.1 without indenting it under 2.
        if item.parent is None and item.has_id and (parent := by_id.get(item.label.rpartition(".")[0])):
            item.parent = parent.item.where
    if format == "speckit":
        _read_stated_dependencies([line for _, line in prose], by_id)
        _order_in_steps(_steps(tasks), notes)
    else:
        _order_kiro(tasks, [[by_id[name] for name in wave if name in by_id] for wave in _waves(text)], notes)
    items = [task.item for task in tasks]
    keep_prose(items, prose, notes, as_notes=True)
    return items


def _name_in_text(lines: list[Line], cards: list[Card], format: str) -> str:
    """What tells this feature from others when its folder is not known. Their tasks often share numbers and titles."""
    heading = next((line.text for line in lines if line.heading_level == 1), "")
    if cards and format == "kiro" and heading.strip().casefold() in ("", "implementation plan"):
        return f"{cards[0].item.title}\n{cards[0].item.description}"
    return heading or format


def _unmark_checklists(lines: list[Line], format: str, notes: list[str]) -> None:
    """Checkboxes under a heading that has no numbered task, such as "Validation Checklist", are not tasks."""
    sections: list[list[Line]] = [[]]
    for line in lines:
        if line.kind == "heading":
            sections.append([])
        elif line.checkbox is not None:
            sections[-1].append(line)
    checklists = [boxes for boxes in sections if not any(_IDS[format].match(line.text.lstrip("~")) for line in boxes)]
    if len(checklists) < len(sections):
        for boxes in filter(None, checklists):
            notes.append(f"The checkboxes from line {boxes[0].number} have no task numbers, so they are not cards.")
            for line in boxes:
                line.checkbox = None


def _former_identities(text: str) -> dict[str, list[list[str]]]:
    """By line. Format 6 read these files as plain lists."""
    items = {item.where: item for item in read_list(text, [])}
    return {where: [identity(item, items.get(item.parent or ""))] for where, item in items.items()}


def _task(card: Card, format: str, scope: str, optional: bool, notes: list[str]) -> _Task:
    item, markers = card.item, []
    item.scope, item.title, item.is_optional = scope, item.title.strip(), optional
    if struck := _STRUCK_TASK.fullmatch(item.title):
        item.title = struck["number"] + struck["words"]
        item.status = item.status if item.closed else Status.ARCHIVED
    if number := _IDS[format].match(item.title):
        item.keys.insert(0, number[1])
        if format == "speckit" and (marked := _MARKERS.match(item.title, number.end())):
            markers = re.findall(r"\w+", marked[0])
            item.title = f"{number[1]} {item.title[marked.end() :].strip()}".strip()
    item.tags = [marker for marker in markers if marker != "P"] + ["optional"] * optional
    item.mentions = list(_dependencies(f"{item.title}\n{item.description}", format))
    if len(item.title) > MAX_TITLE_CHARACTERS:
        item.description = f"{item.title}\n\n{item.description}".strip()
        item.title = textwrap.shorten(item.title, 120, placeholder="…")
        notes.append(f"{item.place} is too long for a title, so its whole text starts the body.")
    return _Task(item, dict(item.details).get("Section", ""), "P" in markers)


def _dependencies(text: str, format: str) -> Iterator[Reference]:
    for statement in _DEPENDS.finditer(without_struck(text)):
        if is_denied(statement):
            continue
        ids = statement["ids"]
        if format == "speckit":
            names = re.findall(r"T\d+[a-z]?(?:\.\d+)?", ids)
            for first, last in _RANGE.findall(ids):
                names += [f"T{n:0{len(first)}}" for n in range(int(first), int(last))[:_LONGEST_RANGE]]
        else:
            # "After 3 seconds" names no task.
            is_clear = statement["word"] or statement[0].lower().startswith(("depends", "blocked"))
            names = re.findall(r"\d+(?:\.\d+)*", ids) if is_clear else []
        yield from (Reference(WAITS_FOR, name) for name in dict.fromkeys(names))


def _read_stated_dependencies(prose: list[Line], by_id: dict[str, _Task]) -> None:
    """Lines such as "T012 depends on T010" or "T010 blocks T012", which Spec Kit puts below the tasks."""
    for line in prose:
        if (number := _IDS["speckit"].match(line.text)) and number[1] in by_id:
            rest = line.text[number.end() :].lstrip()
            if statement := _DEPENDS.match(rest):
                by_id[number[1]].item.mentions += _dependencies(statement[0], "speckit")
            elif statement := _BLOCKS.match(rest):
                by_id[number[1]].item.mentions += [Reference(BLOCKS, one) for one in re.findall(r"T\d+", statement[0])]


def _steps(tasks: list[_Task]) -> list[list[_Task]]:
    """Neighbours marked [P] under one heading share a step. Any other task is a step of its own."""
    outermost = (task for task in tasks if task.item.parent is None)
    return [list(step) for _, step in groupby(outermost, lambda t: (t.section, t.parallel or t.item.where))]


def _order_in_steps(steps: list[list[_Task]], notes: list[str]) -> None:
    open_steps = ([task.item for task in step if not task.item.closed] for step in steps)
    for earlier, later in pairwise(filter(None, open_steps)):
        if min(len(earlier), len(later)) > _LARGEST_GROUP:
            later[0].follows += [item.where for item in earlier]
            earlier, later = later[:1], later[1:]
            notes.append(f"{len(later):,} parallel tasks wait for {earlier[0].label}, in place of the group before it.")
        for item in later:
            item.follows += [other.where for other in earlier]


def _order_kiro(tasks: list[_Task], waves: list[list[_Task]], notes: list[str]) -> None:
    """A task follows the last required one above it, unless the file's dependency graph puts it in a wave."""
    _order_in_steps(waves, notes)
    in_waves = {task.item.where for wave in waves for task in wave}
    parents = {task.item.parent for task in tasks if not (task.item.closed or task.item.is_optional)}
    last: Item | None = None
    # The tasks whose parts are being passed, outermost first. Each is finished after its parts.
    enclosing: list[_Task] = []
    for task in tasks:
        item = task.item
        while enclosing and enclosing[-1].item.where != item.parent:
            if (left := enclosing.pop()).item.status == Status.TRIAGE and not left.item.is_optional:
                if last and left.item.where in parents and not waves:
                    left.item.follows.append(last.where)
                last = left.item
        if last and not item.closed and item.where not in parents and item.where not in in_waves:
            item.follows.append(last.where)
        enclosing.append(task)


def _waves(text: str) -> list[list[str]]:
    for block in code_blocks(text) if '"waves"' in text else ():
        # A block of any other shape stays text on a card, and the tasks keep the file's order.
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            graph = json.loads(block.partition("\n")[2].rpartition("\n")[0])
            return [[str(name) for name in wave["tasks"]] for wave in graph["waves"]]
    return []
