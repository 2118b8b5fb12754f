"""Which task has each requirement of a document.

A task has a requirement if its body quotes it. So its worker is told in the author's own words, and the mapping follows
every edit of the plan without being stored apart.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from decomposer import graph
from decomposer.plan import Coverage, Plan, PlanTask
from specifier.asides import NUMBER
from specifier.card import Requirement
from specifier.document import Document
from specifier.requirements import terms

_HEADING = "## Requirements"
# A requirement's number opens it, but in a table's row it follows the name of its column.
_OWN_NUMBER = re.compile(rf"(?:[^:|]*: (?=[^|]*\|))??({NUMBER.pattern})")
_GRAMMAR = terms("must shall able")
_ENOUGH = 0.5
_TALLY = "Requirements:"
_GAP = "No task seems to cover:"
_SET_ASIDE = "The planner set these aside, as asking for no work:"
_PASSED_OVER = "Taken for background, "
_WITHDRAWN = "The document no longer asks for this:"


def with_quotes(body: str, requirements: Sequence[Requirement]) -> str:
    known = set(quoted_in(body, requirements))
    lines = "\n".join(f"- {one.quote}" for one in requirements if one not in known)
    if not lines:
        return body
    ends_with_quotes = f"\n{body}".rpartition("\n## ")[2].startswith(_HEADING.removeprefix("## "))
    return f"{body}\n{lines}" if ends_with_quotes else f"{body}\n\n{_HEADING}\n{lines}"


def quoted_in(text: str, requirements: Iterable[Requirement]) -> list[Requirement]:
    lines = _quotes(text)
    return [one for one in requirements if _is_among(one, lines)]


def _quotes(text: str) -> set[str]:
    return {line.strip().removeprefix("- ") for line in text.splitlines()}


def _is_among(one: Requirement, quotes: set[str]) -> bool:
    return one.quote in quotes or not quotes.isdisjoint(one.former_quotes)


def requoted(plan: Plan, document: Document) -> Plan:
    """The plan with the new words of each requirement that was reworded. A model tends to copy a body as it was."""

    def body(task: PlanTask) -> str:
        lines = task.body.split("\n")
        new = [document.withdrawn.get(line.removeprefix("- ")) for line in lines]
        kept = [f"- {now}" if now else line for line, now in zip(lines, new, strict=True) if f"- {now}" not in lines]
        return "\n".join(kept)

    tasks = tuple(task.model_copy(update={"body": body(task)}) for task in plan.tasks if document.withdrawn)
    return plan.model_copy(update={"tasks": tasks or plan.tasks})


def with_coverage(
    plan: Plan, document: Document, fixed: Sequence[PlanTask] = (), finished: Sequence[PlanTask] = ()
) -> Plan:
    """The plan with each requirement's tasks, and with notes on those that have none.

    `fixed` holds the tasks that stay beside the plan's own.
    """
    mapped = coverage(document.requirements, [*fixed, *plan.tasks], finished, plan.set_aside, document.edited)
    outdated = [
        f"{_WITHDRAWN} {quote}\nIt was given to '{task.title}', which {standing}."
        for tasks, standing in (([*finished, *fixed], "is done or under way"), (plan.tasks, "is still in the plan"))
        for task in tasks
        for quote in sorted(_quotes(task.body) & document.withdrawn.keys())
    ]
    notes = [*_notes(mapped, document.passed_over), *outdated]
    return plan.model_copy(update={"requirements": tuple(mapped)}).noting(*notes)


def is_coverage_note(note: str) -> bool:
    return note.startswith((_TALLY, _GAP, _SET_ASIDE, _PASSED_OVER, _WITHDRAWN))


def restates_coverage(note: str) -> bool:
    """Whether the note says only what the list of requirements and their tasks does."""
    return note.startswith((_TALLY, _GAP, _SET_ASIDE))


def coverage(
    requirements: Sequence[Requirement],
    tasks: Sequence[PlanTask],
    finished: Sequence[PlanTask],
    set_aside: Iterable[str],
    edited: Collection[str] = (),
) -> list[Coverage]:
    """What became of each requirement. An epic's requirements count only once its tasks have them.

    `finished` holds work from outside the plan. It may be about anything, so only its quotes count. The same goes for
    the `edited` requirements, since work on their earlier wording has most of their words.
    """
    epics = graph.children([*finished, *tasks])
    leaves = [task for task in tasks if task.key not in epics]
    quoting = _quoting([*(task for task in finished if task.key not in epics), *leaves], requirements)
    # A model may name no requirements, and nor need a person. Only words can be compared for such a task.
    named = {key for keys in quoting.values() for key in keys}
    alike = _alike([task for task in leaves if task.key not in named], requirements)
    given = _quoting([task for task in tasks if task.key in epics], requirements)
    reworded = set(edited)
    aside = set(set_aside).difference(one.quote for one in given)
    return [
        Coverage(id=one.id, text=one.quote, tasks=tuple(quoting[one]), status="quoted")
        if one in quoting
        else Coverage(id=one.id, text=one.quote, status="set_aside")
        if _is_among(one, aside)
        else Coverage(id=one.id, text=one.quote, tasks=(alike[one],), status="alike")
        if one in alike and not _is_among(one, reworded)
        else Coverage(id=one.id, text=one.quote, status="gap")
        for one in requirements
    ]


def _quoting(tasks: Sequence[PlanTask], requirements: Sequence[Requirement]) -> dict[Requirement, list[str]]:
    found: dict[Requirement, list[str]] = {}
    for task in tasks:
        for one in quoted_in(task.body, requirements):
            found.setdefault(one, []).append(task.key)
    return found


def _alike(tasks: Sequence[PlanTask], requirements: Sequence[Requirement]) -> dict[Requirement, str]:
    """For each requirement, the task that gives its number, or else has more than half of its words.

    A word weighs less the more requirements have it. Otherwise "export as CSV" would pass for "export as PDF".
    """
    written = {task.key: terms(f"{task.title}\n{task.body}") for task in tasks}
    numbered = {number: task.key for task in tasks for number in NUMBER.findall(f"{task.title}\n{task.body}")}
    wanted = {one: terms(one.text) - _GRAMMAR for one in requirements if written}
    spread = Counter(term for own in wanted.values() for term in own)

    def weight(words: Iterable[str]) -> float:
        return sum(1 / spread[word] for word in sorted(words))

    found = {}
    for one, own in wanted.items():
        shared = {key: weight(own & words) for key, words in written.items()}
        if (number := _OWN_NUMBER.match(one.text)) and number[1] in numbered:
            found[one] = numbered[number[1]]
        elif shared[best := max(shared, key=shared.__getitem__)] > _ENOUGH * weight(own):
            found[one] = best
    return found


def _notes(mapped: Sequence[Coverage], passed_over: Collection[str]) -> list[str]:
    counts = Counter[str](one.status for one in mapped)
    labels = {
        "quoted": "quoted in a task",
        "alike": "matched to a task by their words only",
        "set_aside": "set aside",
        "gap": "with no task",
    }
    parts = [f"{counts[status]} {label}" for status, label in labels.items() if status in counts]
    notes = [f"{_TALLY} {len(mapped)}, of which {', '.join(parts)}."] if mapped else []
    notes += [f"{_GAP} {one.text} ({one.id})" for one in mapped if one.status == "gap"]
    if aside := [f"\n- {one.text} ({one.id})" for one in mapped if one.status == "set_aside"]:
        notes.append(f"{_SET_ASIDE}{''.join(aside)}")
    if passed_over:
        listed = "".join(f"\n- {one}" for one in passed_over)
        notes.append(f"{_PASSED_OVER}metadata, or work that is not wanted now:{listed}")
    return notes
