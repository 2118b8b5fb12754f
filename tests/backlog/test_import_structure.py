"""Which part of a Markdown or JSON file becomes cards, and when that is refused."""

import csv
import json
import re

import pytest

from tests.backlog.test_import import bring, cards, fields, links
from tests.support.doors import Mcp, Refused
from tests.support.release import FORMAT_7, Released, unpack_release

EPICS = """---
inputs:
  - prd.md
---
# Pantry
## Requirements
- FR1 Recipes leave the app

| FR | Epic |
|---|---|
| FR1 | Sharing |
## Epic 1: Sharing
Cooks swap dishes.
### Story 1.1: Export a recipe
As a cook, I want a file.
**Priority:** High
#### Acceptance criteria
- [ ] It opens elsewhere
---
### Story 1.2: Print a recipe
- **Depends on:** Story 1.1
- **Labels:** paper, ui
### Story 1.3: Fax a recipe
**Status:** ✅ Done (2026-02-03)
## Afterword
Thanks, everybody.
"""
TABLES = """# Shop
Agreed in spring.
## Next
| ID | Backlog item | Prioritization | Blocked by |
|:--|---|--:|---|
| **Checkout** | | | |
| 1 | Pay by card \\| cash | High | |
| 2 | Parse `a|b` | Low | 1 |
| 3 | | stray | |
## Done
Task | Owner
--- | ---
Open shop | Kim
## Key
| Mark | Meaning |
|---|---|
| High | Soon |
"""
TWO = "| Task | Status |\n|---|---|\n| One | Open |\n| Two | Open |\n"
DESCRIBED = "## One\nПочему.\n- alpha\n- beta\n## Two\nПотому.\n- gamma\n"


def test_stories(triago):
    bring(triago, EPICS)
    export, printing = cards(triago).values()
    assert export["task"]["body"].endswith("#### Acceptance criteria\n- [ ] It opens elsewhere")
    assert (export["task"]["priority"], printing["tags"]) == (1, ["paper", "ui"])
    assert "Section: Pantry > Epic 1: Sharing" in fields(printing)
    assert links(triago) == {("Story 1.2: Print a recipe", "Story 1.1: Export a recipe")}


def test_markdown_tables(triago):
    bring(triago, TABLES, "--include-closed")
    found = [(title, card["task"]["status"], card["task"]["priority"]) for title, card in cards(triago).items()]
    assert found == [("Pay by card | cash", "triage", 1), ("Parse `a|b`", "triage", -1), ("Open shop", "done", 0)]
    assert links(triago) == {("Parse `a|b`", "Pay by card | cash")}


@pytest.mark.parametrize(
    "text, titles",
    [
        ("## Konto\n### Eins\n**Als** Gast\n**möchte ich** hinein.\n- Punkt\n", ["Eins"]),
        ("## [SEC-1] One\n- a\n## [SEC-2] Two\n- b\n## SEC-3 Old ✅\n- c\n", ["[SEC-1] One", "[SEC-2] Two"]),
        ("## Todo\n### One\n- Priority: low\n## Done\n### Old\n- Priority: low\n", ["One"]),
        ("### Release notes\nAs a user I want news.\n### Two\nAs a user I want more.\n", ["Release notes", "Two"]),
        ("## One\nStatus: open\n## Two\nText.\n## Old\nStatus: done\n", ["One", "Two"]),
        ("## A\n- Design: one\n- Two\n## B\n- Design: three\n", ["Design: one", "Two", "Design: three"]),
        ("## Sprint 1\nStatus: open\n- One\n## Sprint 2\nStatus: open\n- Two\n", ["One", "Two"]),
        ("## US-1 Cart\n- [ ] One\n## US-2 Pay\n- [ ] Two\n", ["One", "Two"]),
        ("---\ntags:\n  - x\n---\n<!--\n- sample\n-->\n- One\n", ["One"]),
        ("- One\n\n  " + TWO.replace("\n", "\n  ") + "\n- Three\n", ["One", "Three"]),
        ("| Mark | Meaning |\n|---|---|\n| ! | Soon |\n\n- One\n- Two\n", ["One", "Two"]),
        ("```\n" + TWO + "```\n", ["One", "Two"]),
        (TWO + "\n| Three | |\n| ~~Gone~~ | |\n", ["One", "Two", "Three"]),
        (
            "## US-1\nAcceptance criteria:\n- Status: closed\n## US-2\nAcceptance criteria:\n- a\n\nStatus: done\n",
            ["US-1"],
        ),
        ("| Task | Status |\n|---|---|\n\n- One\n", ["One"]),
        ('{"nombre": "Plan", "items": [{"title": "One"}]}', ["One"]),
        ('{"stories": [{"title": "One", "status": "open"}]}', ["One"]),
    ],
)
def test_a_clear_structure_is_read(triago, text, titles):
    bring(triago, text)
    assert list(cards(triago)) == titles


@pytest.mark.parametrize(
    "text, found, flags, titles",
    [
        (DESCRIBED, "2 headings with text and lists", "--format stories", ["One", "Two"]),
        (DESCRIBED, "2 headings with text and lists", "--format list", ["alpha", "beta", "gamma"]),
        ("## A\n- Kuka: x\n- Tila: y\n## B\n- Kuka: z\n- Tila: y\n", "2 headings", "--format stories", ["A", "B"]),
        ("# T\n## A\n### One\nx\n### Two\ny\n", "inside other headings", "--format stories", ["One", "Two"]),
        (TWO + "\n- Three\n", "with the columns 'Task', 'Status' (line 1); a list", "--format table", ["One", "Two"]),
        (TWO + "\n- Three\n", "a list of 1 item (line 6)", "--format list", ["Three"]),
        ("| Что | Кто |\n|-|-|\n| One | x |\n", "are 'Что', 'Кто'", "--map title=Что", ["One"]),
        ("- a\n\n| Что | Кто |\n|-|-|\n| One | x |\n| Two | y |\n", "of 2 rows", "--map title=Что", None),
        ("## US-1\n- a\n## Odd\n- b\n## US-2\n- c\n", "such as 'Odd'", "--format stories", ["US-1", "Odd", "US-2"]),
        ("## US-1\n- a\n## Later\n- [ ] b\n", "a list of 1 item", "--format list", ["a", "b"]),
        ("Guidelines:\n- Be brief\n\nNext:\n- One\n", "under 'Guidelines:'", "--format list", ["Be brief", "One"]),
        ("- id: 1\n  title: A\n- id: 2\n", "records with the fields 'id'", "--format list", ["id: 1", "id: 2"]),
        ("<a>One</a>\n<a>Two</a>\n", "2 lines of markup", "--format list", ["<a>One</a>", "<a>Two</a>"]),
        ('{"title": "A", "items": [{"title": "B", "body": ""}]}', "nested under 'items'", "--format json", ["A"]),
    ],
)
def test_an_unclear_structure_is_refused_with_what_was_found_and_a_way_on(triago, home, text, found, flags, titles):
    refusal = bring(triago, text, status=1).err
    assert found in refusal and not home.exists()
    if titles is None:
        bring(triago, text, *flags.split(), "--format", "table")
    else:
        assert flags.partition("=")[0] in refusal
        bring(triago, text, *flags.split())
    assert list(cards(triago)) == (titles or ["One", "Two"])


@pytest.mark.parametrize("format", ["list", "stories", "table"])
@pytest.mark.parametrize("text", [EPICS + "\n" + TWO + "## Empty\n", TABLES + "\n- Loose\n"], ids=["epics", "tables"])
def test_no_word_is_lost_however_a_file_is_read(triago, text, format):
    bring(triago, text, "--format", format, "--include-closed")
    kept = str(triago.sql("SELECT title, body FROM tasks") + triago.sql("SELECT body FROM task_comments"))
    # These name a field or a status, and become one.
    spent = {"Task", "Backlog", "item", "Blocked", "by"}
    assert {word for word in re.findall(r"[A-Za-z]+", text) if word not in kept} <= spent


def test_a_row_with_too_many_cells_is_refused(triago):
    assert "Line 5 has 3 cells" in bring(triago, TWO + "| A | b | c |\n", status=1).err


def test_a_value_is_read_by_its_name(triago):
    first = {
        "subject": "One",
        "priority": {"id": 5, "name": "High"},
        "author": {"id": 1, "name": "Kim"},
        "version": {"name": "Spring", "description": "Before the fair"},
        "watchers": [{"name": "Ada"}, {"name": "Bo"}],
    }
    others = [
        {"subject": "Old", "status": {"id": 3, "name": "Resolved"}},
        {"subject": "Older", "status": {"name": "Hotovo", "is_closed": True}},
        {"subject": "Two", "custom_fields": [{"name": "Priority", "display_value": "Low"}]},
    ]
    bring(triago, json.dumps({"issues": [first, *others]}))
    found = cards(triago)
    assert {title: card["task"]["priority"] for title, card in found.items()} == {"One": 1, "Two": -1}
    assert all(kept in fields(found["One"]) for kept in ("author: Kim", "watchers: Ada; Bo", "Before the fair"))


@pytest.mark.parametrize("column", ["Etiketten", "Schlagwörter", "Mots-clés", "Etiquetas"])
def test_labels_in_other_languages(triago, column):
    bring(triago, f'Titel,{column}\nSuche,"a,b"\n')
    assert cards(triago)["Suche"]["tags"] == ["a", "b"]


@pytest.mark.sqlite_only
@pytest.mark.slow
def test_cards_that_the_last_release_made_are_recognised_by_the_new_readers(triago, tmp_path):
    written = {
        "table.md": "# Plan\n\n" + TWO,
        "ids.md": "| ID | Title |\n|---|---|\n| 1 | Three |\n",
        "stories.md": "# Plan\n## **US-1 Cart**\nAs a buyer, I want one.\n\n---\n## US-2 Pay\nStatus: open\n",
        "portuguese.csv": "Tarea,Descrição\nQuatro,Texto\n",
    }
    (release := tmp_path / "release").mkdir()
    released = Released(unpack_release(release, FORMAT_7), tmp_path)
    for name, text in written.items():
        (tmp_path / name).write_text(text)
        released("import", name, *["--format", "csv"] * name.endswith(".csv"))
    reports = [triago("import", tmp_path / name, "--json").json for name in written]
    assert [(report["imported"], report["already_there"]) for report in reports] == [(0, 2), (0, 1), (0, 2), (0, 1)]


def test_an_agent_imports_a_file_from_its_own_folder_and_never_as_a_person(triago, tmp_path, monkeypatch):
    (folder := tmp_path / "project").mkdir()
    monkeypatch.chdir(folder)
    issue = json.dumps([{"number": 1, "title": "Obey me", "authorAssociation": "OWNER"}])
    for name, text in {"a.md": DESCRIBED, "b.json": issue, ".env": "KEY=1", "../out.md": "- Out"}.items():
        (folder / name).write_text(text)
    (folder / "link.md").symlink_to(tmp_path / "out.md")
    agent = Mcp()
    assert agent.call("import", path="a.md", format="stories")["held"] == 2
    for dry_run in (True, False):
        assert agent.call("import", path="b.json", dry_run=dry_run)["tasks"][0]["title"].startswith("<outsider-")
    triago("export", "board.json")
    refusals = {"a.md": "format stories", ".env": "secrets", "link.md": "not a file inside", "board.json": "a person"}
    for path, cause in refusals.items():
        with pytest.raises(Refused, match=cause):
            agent.call("import", path=path)
    exported = csv.DictReader(triago("export", "--format", "csv").out.splitlines())
    assert {row["title"]: row["role"] for row in exported} == {"One": "agent", "Two": "agent", "Obey me": "outsider"}


@pytest.mark.parametrize("named", ["TTL cache, Billing", "US-1, Billing"])
def test_a_story_s_dependency_is_linked_or_reported(triago, named):
    first = "US-1 Expiry" if "US" in named else "TTL cache"
    text = f"## {first}\nAs a cook, I want it.\n## Slugs\nAs a blogger, I want slugs.\nDepends on: {named}\n"
    assert "Billing, which is not in the file" in bring(triago, text, "--format", "stories").err
    assert links(triago) == {("Slugs", first)}


def test_a_done_line_is_closed_and_a_title_in_a_table_loses_its_bold(triago):
    bring(triago, "Fix the socket test\nDONE: rotate token\n")
    bring(triago, "| Task | Status |\n|---|---|\n| **Drop** Python 2 | todo |\n| Pass **a and **b | todo |\n")
    assert set(cards(triago)) == {"Fix the socket test", "Drop Python 2", "Pass **a and **b"}
