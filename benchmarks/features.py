"""Each feature: what it needs beforehand, its step through each door that offers it, and how its result is checked."""

import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.doors import START, Take, Visit, filled
from benchmarks.model import SPEC_TITLE
from benchmarks.programs import Program
from benchmarks.site import Site, check
from benchmarks.table import duration

CARDS: tuple[int, ...] = (1000, 10_000)
# A feature whose rounds have taken less than this gets another, up to three.
_QUICK_SECONDS = 0.3
Given = Callable[[Site, str], dict[str, str]]


def prepare(site: Site) -> None:
    """A project with a backlog, of which three cards in ten are done."""
    if not site.program.is_hermes:
        site.clone(site.inputs.repositories[CARDS.index(site.size)])
        site.make_project()
    site.fill(site.size, done_in_ten=3)
    if not site.program.is_hermes:
        # This builds the indexes of the cards and the code, and has the server import the model's SDK.
        site.ask("POST", f"/tasks/{_card(site, 'First')['id']}/decompose")


def _nothing(site: Site, word: str) -> dict[str, str]:
    return {}


def _old_card(site: Site, word: str) -> dict[str, str]:
    return {"id": site.value("SELECT id FROM tasks WHERE status = 'triage' ORDER BY rowid LIMIT 1")}


def _card(site: Site, word: str, **fields: str) -> dict[str, str]:
    issue = site.inputs.issues[0]
    return {"id": site.add(f"{word} {issue['title']}"[:200], body=issue["body"], triage=True, priority=9, **fields)}


def _urgent(site: Site, word: str) -> dict[str, str]:
    return {"id": site.add(word, triage=True, priority=10)}


def _twins(site: Site, word: str) -> dict[str, str]:
    issue = site.inputs.issues[0]
    other, one = (site.add(f"{word} {end}", body=f"{word} {issue['title']}", triage=True) for end in ("twin", "card"))
    return {"id": one, "other": other}


def _proposal(site: Site, word: str) -> dict[str, str]:
    card = _card(site, word, workspace_kind="scratch")
    site.ask("POST", f"/tasks/{card['id']}/decompose", preview=True)
    return card


def _plan(site: Site, word: str) -> dict[str, str]:
    card = _proposal(site, word)
    site.ask("POST", f"/tasks/{card['id']}/approve")
    return card


def _assessed(site: Site, word: str) -> dict[str, str]:
    card = _card(site, word, workspace_kind="scratch")
    site.ask("POST", "/triage", ids=[card["id"]])
    return card


def _batch(site: Site, word: str) -> dict[str, str]:
    ids = [site.add(one["title"][:200], body=one["body"], triage=True, tenant=word) for one in site.inputs.issues[:5]]
    return {f"id{number}": one for number, one in enumerate(ids)}


def _ready(site: Site, word: str) -> dict[str, str]:
    return {"id": site.add(word, assignee="backend")}


def _two_ready(site: Site, word: str) -> dict[str, str]:
    return _ready(site, word) | {"other": site.add(f"First {word}", assignee="backend")}


def _edited(site: Site, word: str) -> dict[str, str]:
    task = _ready(site, word)
    site.ask("PATCH", f"/tasks/{task['id']}", status="running")
    Path(site.value("SELECT workspace_path FROM tasks WHERE id = :id", **task), f"{word}.txt").write_text(f"{word}\n")
    return task


def _finished(site: Site, word: str) -> dict[str, str]:
    task = _edited(site, word)
    site.ask("PATCH", f"/tasks/{task['id']}", status="done", summary="Done")
    return task


def _blocked(site: Site, word: str) -> dict[str, str]:
    task = _ready(site, word)
    site.ask("PATCH", f"/tasks/{task['id']}", status="blocked", block_reason="Which one?")
    return task


def _backlog(site: Site, word: str) -> dict[str, str]:
    count = site.size // 10
    path = site.inputs.write_backlog(site.folder / f"{word}.csv", count, key=word.upper())
    return {"file": str(path), "total": str(site.value("SELECT COUNT(*) FROM tasks") + count)}


@dataclass(frozen=True)
class Feature:
    """In its texts, {word} is a word that is new in each round. The other names come from `given`."""

    name: str
    label: str
    given: Given = _nothing
    cli: Any = None
    rest: Any = None
    mcp: Any = None
    page: Any = None
    # A text in the answer, an SQL condition on the board afterwards, and a file in the project afterwards.
    says: str = ""
    leaves: str = "1"
    writes: str = "."
    # The doors through which Hermes offers it too.
    hermes: tuple[str, ...] = ()
    # Such a feature is timed after the others have been through every door.
    grows_the_board: bool = False
    # The fewest.
    rounds: int = 1
    is_default = True

    @property
    def lines(self) -> tuple[str]:
        return (self.label,)

    def is_offered(self, program: Program, door: str) -> bool:
        return bool(getattr(self, door)) and (door in self.hermes or not program.is_hermes)

    def figures(self, site: Site, door: str, take: Take, rounds: int) -> list[str]:
        started, times = time.monotonic(), list[float]()
        while len(times) < max(rounds, self.rounds) or (len(times) < 3 and time.monotonic() - started < _QUICK_SECONDS):
            times.append(self._once(site, door, take))
        return [duration(min(times))]

    def _once(self, site: Site, door: str, take: Take) -> float:
        word = "".join(secrets.choice("bcdfghjklmnpqrtvwxz") for _ in range(9))
        values = {"word": word} | self.given(site, word)
        seconds, answer = take(getattr(self, door), values)
        check(door == "page" or filled(self.says, values) in answer, f"The answer lacks {self.says}: {answer[:600]}")
        check(site.value(f"SELECT {self.leaves}", **values), f"This does not hold: {self.leaves}. {answer[:600]}")
        check((site.folder / filled(self.writes, values)).exists(), f"{self.writes} is missing.")
        return seconds


def _task(condition: str) -> str:
    return f"EXISTS (SELECT 1 FROM tasks WHERE id = :id AND {condition})"


def _click(name: str, within: str = "") -> tuple[str, str]:
    return f"{within} button:text-matches('^\\\\s*{name}'):enabled".strip(), "click"


def _move(status: str) -> tuple[str, dict[str, str]]:
    return "PATCH /tasks/{id}", {"status": status}


_ID = {"task_id": "{id}"}
_DRAWER = "task={id}"
_REVIEW = "view=review&of={id}"
_BATCH = [f"{{id{number}}}" for number in range(5)]
_IS_SPLIT = "(SELECT COUNT(*) FROM task_links WHERE child_id = :id) = 3"
_BOTH = ("cli", "rest")

FEATURES = [
    Feature("start", "Start the server; first cards on the page", rest=START, mcp=START, page=START, rounds=3),
    Feature(
        "list",
        "List the board",
        _urgent,
        "list",
        "GET /columns",
        ("list", {}),
        says="{id}",
        hermes=("cli",),
    ),
    Feature("board", "Every card in full", _old_card, "list --json", "GET /board", says="{id}", hermes=_BOTH),
    Feature(
        "show",
        "Show a card",
        _card,
        "show {id}",
        "GET /tasks/{id}",
        ("show", _ID),
        Visit(_DRAWER, (".drawer", "{word}")),
        says="{word}",
        hermes=_BOTH,
    ),
    Feature(
        "create",
        "Add a card",
        _nothing,
        "create {word} --triage",
        ("POST /tasks", {"title": "{word}", "triage": True}),
        ("create", {"title": "{word}", "triage": True}),
        Visit("q={word}", ("li.card", "{word}"), (("#idea", "fill", "{word}"), _click("Add to triage"))),
        leaves="EXISTS (SELECT 1 FROM tasks WHERE title = :word)",
        hermes=_BOTH,
    ),
    Feature(
        "edit",
        "Edit a card",
        _card,
        "edit {id} --priority 3",
        ("PATCH /tasks/{id}", {"priority": 3}),
        ("edit", _ID | {"priority": 3}),
        leaves=_task("priority = 3"),
    ),
    Feature(
        "comment",
        "Comment",
        _card,
        "comment {id} {word}!",
        ("POST /tasks/{id}/comments", {"body": "{word}!"}),
        ("comment", _ID | {"body": "{word}!"}),
        Visit(
            _DRAWER,
            (".comment", "{word}!"),
            (("[aria-label='Write a comment']", "fill", "{word}!"), _click("Comment\\\\s*$", ".drawer form")),
        ),
        leaves="EXISTS (SELECT 1 FROM task_comments WHERE task_id = :id)",
        hermes=_BOTH,
    ),
    Feature(
        "link",
        "Link two tasks",
        _two_ready,
        "link {other} {id}",
        ("POST /links", {"parent_id": "{other}", "child_id": "{id}"}),
        ("link", {"parent_id": "{other}", "child_id": "{id}"}),
        leaves=_task("status = 'todo'"),
        hermes=_BOTH,
    ),
    Feature(
        "search",
        "Search",
        _twins,
        "list --search {word}",
        "GET /columns?q={word}",
        ("list", {"search": "{word}"}),
        Visit("q=qqqq", ("li.card", "{word}"), (("[type=search]", "fill", "{word}"),)),
        says="{id}",
    ),
    Feature(
        "related",
        "Related cards and files",
        _twins,
        "related {id}",
        "GET /tasks/{id}/related",
        ("related", _ID),
        Visit(_DRAWER, (".drawer", "{word} twin")),
        says="{other}",
    ),
    Feature(
        "plan",
        "Plan a card",
        _card,
        "decompose {id}",
        ("POST /tasks/{id}/decompose", {}),
        ("decompose", _ID),
        Visit(_DRAWER, (".drawer", "Do the button"), (_click("Decompose", ".drawer"),)),
        leaves=f"{_IS_SPLIT} OR EXISTS (SELECT 1 FROM triago_plans WHERE task_id = :id)",
        # An MCP server's first plan imports the model's SDK.
        rounds=2,
    ),
    Feature(
        "specify",
        "Specify a card",
        _card,
        "specify {id}",
        ("POST /tasks/{id}/specify", {}),
        ("specify", _ID),
        leaves=_task(f"title = '{SPEC_TITLE}'"),
    ),
    Feature(
        "revise",
        "Revise a plan",
        _proposal,
        "revise {id} {word}",
        ("POST /tasks/{id}/revise", {"feedback": "{word}"}),
        leaves="(SELECT COUNT(*) FROM triago_calls WHERE task_id = :id AND outcome = 'ok') = 2",
    ),
    Feature(
        "approve",
        "Approve a plan",
        _proposal,
        "approve {id}",
        ("POST /tasks/{id}/approve", {}),
        page=Visit(_DRAWER, (".drawer", "Stop the plan"), (_click("Approve", ".drawer"),)),
        leaves=_IS_SPLIT,
    ),
    Feature(
        "graph",
        "Draw a plan",
        _plan,
        "graph {id}",
        "GET /tasks/{id}/graph",
        page=Visit(_DRAWER, (".drawer", "Do the button")),
        says="Do the button",
    ),
    Feature(
        "undo", "Undo a plan", _plan, "undo {id}", ("POST /tasks/{id}/undo", {}), leaves=_task("status = 'triage'")
    ),
    Feature(
        "triage",
        "Triage five cards with a model",
        _batch,
        f"triage {' '.join(_BATCH)}",
        ("POST /triage", {"ids": _BATCH}),
        ("triage", {"task_ids": _BATCH}),
        Visit(
            "view=triage&tenant={word}",
            ("[aria-label=Suggestion]", "It is clear."),
            (_click("Ask the model"), _click("Ask", "dialog")),
        ),
        says="It is clear.",
    ),
    Feature(
        "accept",
        "Accept a suggestion",
        _assessed,
        "triage {id} --accept",
        ("POST /triage/accept", {"ids": ["{id}"]}),
        ("triage", {"task_ids": ["{id}"], "action": "accept"}),
        Visit(
            "view=triage&q={word}", (".backlog-foot", "{word}"), (_click("Accept", ".backlog-card:has-text('{word}')"),)
        ),
        leaves=_task("assignee = 'backend'"),
    ),
    Feature(
        "claim",
        "Claim a task, and make its worktree",
        _ready,
        "claim {id}",
        _move("running"),
        ("claim", _ID),
        leaves=_task("status = 'running' AND workspace_path LIKE '%' || :id"),
    ),
    Feature(
        "complete",
        "Complete it: commit and check",
        _edited,
        "complete {id} --summary Done",
        _move("done"),
        ("complete", _ID | {"summary": "Done"}),
        leaves=_task("status = 'done'"),
    ),
    Feature(
        "diff",
        "Review its changes",
        _finished,
        "diff {id}",
        "GET /tasks/{id}/diff",
        ("diff", _ID),
        Visit(_REVIEW, (".diff", "{word}")),
        says="{word}.txt",
    ),
    Feature(
        "request-changes",
        "Send it back",
        _finished,
        "request-changes {id} More",
        ("POST /tasks/{id}/request-changes", {"body": "More"}),
        ("request_changes", _ID | {"body": "More"}),
        leaves=_task("status = 'ready'"),
    ),
    Feature(
        "merge",
        "Merge it",
        _finished,
        "merge {id}",
        ("POST /tasks/{id}/merge", {}),
        page=Visit(_REVIEW, ("[aria-label=Decision]", "Merged"), (_click("Merge"), _click("Merge", "dialog"))),
        writes="{word}.txt",
    ),
    Feature(
        "stop",
        "Stop a task",
        _ready,
        "stop {id}",
        ("POST /tasks/{id}/stop", {}),
        ("stop", _ID),
        leaves="EXISTS (SELECT 1 FROM task_events WHERE task_id = :id AND kind IN ('stopped', 'held'))",
    ),
    Feature(
        "unblock",
        "Unblock a task",
        _blocked,
        "unblock {id}",
        ("POST /tasks/{id}/unblock", {}),
        ("unblock", _ID),
        leaves=_task("status = 'ready'"),
    ),
    Feature(
        "status",
        "What needs you",
        _blocked,
        "status --json",
        "GET /report",
        ("status", {}),
        Visit("view=inbox", (".inbox-row", "{word}")),
        says="{id}",
    ),
    Feature(
        "cost",
        "Cost",
        _proposal,
        "cost --json",
        "GET /cost",
        page=Visit("view=settings", ("table", "scripted")),
        says="scripted",
    ),
    Feature(
        "chat",
        "Answer a chat's command",
        _card,
        "slash '/kanban show {id}'",
        ("POST /chat", {"text": "/kanban show {id}"}),
        says="{word}",
    ),
    Feature("export", "Export the board", _old_card, "export", "GET /export", says="{id}"),
    Feature(
        "import",
        "Import 100 / 1,000 issues",
        _backlog,
        "import {file}",
        ("POST /import?name={word}.csv", "{file}"),
        ("import", {"path": "{word}.csv"}),
        Visit(
            "view=transfer",
            ("main", "Imported "),
            (("main [type=file]", "set_input_files", "{file}"), _click("Import \\\\d")),
        ),
        leaves="(SELECT COUNT(*) FROM tasks) = CAST(:total AS INTEGER)",
        grows_the_board=True,
    ),
]
