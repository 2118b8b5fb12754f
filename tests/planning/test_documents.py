"""`triago plan FILE`: which files are read, and what becomes of their requirements."""

import json

import pytest

from specifier.document import read_document
from tests.support.doors import Chat, Mcp, Refused
from tests.support.replies import error, plan, task
from tests.support.workers import COMPLETES

PRD = """\
# Invoice portal

## Overview
Customers ring us for copies of invoices. That takes hours.

## Accounts
- Sign in with an emailed link
- Lock the account after five
  failed attempts
- [x] Choose a domain

## Invoices
1. Export
   - Download invoices as CSV
   - Download invoices as PDF

Totals must be rounded to cents.

## Out of scope
- Card payments
"""


@pytest.fixture
def prd(tmp_path):
    (path := tmp_path / "PRD.md").write_text(PRD)
    return path


@pytest.mark.parametrize(
    "content", [PRD.encode(), PRD.replace("\n", "\r\n").encode("utf-8-sig")], ids=["lf", "windows"]
)
def test_the_card_holds_the_whole_document(triago, model, prd, content):
    prd.write_bytes(content)
    card = triago.task(triago("plan", "PRD.md", "--body", "Keep it small", "--json").json["task_id"])
    assert (card["title"], card["body"]) == ("Invoice portal", f"{PRD}\n\nKeep it small")
    assert PRD in model.last_turn


@pytest.mark.parametrize(
    ("name", "problem"),
    [
        ("missing.md", "There is no file"),
        ("./missing", "There is no file"),
        ("docs/my notes.txt", "There is no file"),
        ("specs/My PRD.md", "There is no file"),
        ("PRD.mdd", "There is no file"),
        ("missing.md ", "There is no file"),
        ("./docs", "is a folder"),
        (".env", "named like a secret"),
        ("secrets/PRD.md", "named like a secret"),
        ("to-env.md", "named like a secret"),
        ("through-secret.md", "named like a secret"),
        ("copied.txt", "holds a key"),
        ("empty.md", "is empty"),
        ("deploy.md", "holds a key"),
        ("utf16.md", "not UTF-8"),
        ("PRD.docx", "not plain text"),
    ],
)
def test_a_file_that_cannot_be_planned_costs_nothing(triago, model, tmp_path, prd, name, problem):
    (tmp_path / "docs").mkdir(), (tmp_path / "secrets").mkdir()
    texts = {".env": "A=1", "secrets/PRD.md": PRD, "copied.txt": "-----BEGIN X-----", "empty.md": "\n", "PRD.docx": "x"}
    texts["deploy.md"] = f"# Deploy\n\n-----BEGIN RSA PRIVATE KEY-----\n{'A' * 64}\n"
    for path, text in texts.items():
        (tmp_path / path).write_text(text)
    (tmp_path / "utf16.md").write_text(PRD, encoding="utf-16")
    for link, target in {"to-env.md": ".env", "through-secret.md": "prod.env", "prod.env": "PRD.md"}.items():
        (tmp_path / link).symlink_to(target)
    assert problem in triago("plan", name, status=1).err
    assert (model.requests, triago("list", "--json").json) == ([], [])


@pytest.mark.parametrize(
    "idea",
    ["Shorten PRD.md", "Fix docs/intro.md", "CI/CD for site.md", "src/a.md repeats b.md", "Node.js", "docs", "x" * 400],
)
def test_words_are_still_an_idea(triago, model, tmp_path, prd, idea):
    (tmp_path / "docs").mkdir()
    card = triago.task(triago("plan", idea, "--json").json["task_id"])
    assert (card["title"], card["body"]) == (idea, None)


def test_only_the_local_command_reads_a_file(triago, model, prd):
    for ask in (lambda: Chat(triago)._run("plan", str(prd)), lambda: Mcp().call("plan", idea=str(prd))):
        with pytest.raises(Refused, match="in a terminal"):
            ask()
    assert model.requests == []


def gaps(proposal):
    return [one["text"] for one in proposal["requirements"] if one["status"] == "gap"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            PRD,
            [
                "Accounts: Sign in with an emailed link",
                "Accounts: Lock the account after five failed attempts",
                "Invoices > Export: Download invoices as CSV",
                "Invoices > Export: Download invoices as PDF",
                "Invoices: Totals must be rounded to cents.",
            ],
        ),
        ("| ID | Need |\n|---|:-:|\n| FR-1 | Search by name |", ["ID: FR-1 | Need: Search by name"]),
        ("| A | B | C |\n|-|-|-|\n| Search | | Soon |\n\n| Export |", ["A: Search | C: Soon", "Export"]),
        (
            "Shop\n====\nSearch\n------\nUsers search. Results are\npaged.",
            ["Search: Users search.", "Search: Results are paged."],
        ),
        ("## Stories\n### Reset a password\n### Log out\n```\n- code\n```", ["Reset a password", "Log out"]),
        ("---\nowner: Ann\n---\n<PRD>\n<!-- Fill\nthis in -->\nSettings:\n* `PORT`\n</PRD>", ["Settings: `PORT`"]),
        (
            "## 7. Future Work (v2)\n### Sync\n- Dropbox\n## Future payments\n- Schedule one",
            ["Future payments: Schedule one"],
        ),
        ("## Background\nIt is slow. It must stay free.", ["Background: It must stay free."]),
        ("Export CSV\nImport CSV\n\nNon-goals:\n- XML", ["Export CSV", "Import CSV"]),
    ],
)
def test_what_counts_as_a_requirement(text, expected):
    assert [one.quote for one in read_document(text).requirements] == expected


@pytest.mark.parametrize(
    ("aside", "told"),
    [
        ("**Created**: 2026-03-14\n**Status**: Draft\n\n> Version: 1.0", "Status: Draft (L4)"),
        ("- Feature Name: `search`\n- Start Date: 2021-01-07", "Feature Name: `search` (L3)"),
        ("作者：王伟\n日期：2026年3月14日", "作者：王伟 (L3)"),
        ("| Feld | Wert |\n|-|-|\n| Stand | 04.06.2026 |\n| Kunde | Muster AG |", "Muster AG (L6)"),
        ("[![CI](https://example.org/badge.svg)](https://example.org)", "(L3)"),
        ("March 14, 2026", "March 14, 2026 (L3)"),
        ("## Fiche\n- Version: 1.2\n- Le: 14/03/2026\n- Par: Anne", "Fiche (L4, L5, L6)"),
        ("## Verlauf\n| V | Am | Was |\n|-|-|-|\n| 0.1 | 2026-01-02 | Erste Fassung |", "Verlauf (L6)"),
        ("## Índice\n1. [Uno](#uno)\n2. [Dos](#dos)\n3. Needs", "Índice (L4, L5, L6)"),
        ("## Inhalt\n1. [Eins](#eins)\n   1. Zweck\n   2. Ziel", "Inhalt (L5, L6)"),
        ("## Appendix B: Glossary\n- **Cook**: a user", None),
        ("## Story\n**Why this priority**: It comes first.", "Why this priority (L4)"),
        ("## Scope\n- Not included:\n  - Sync", "Not included (L5)"),
    ],
)
def test_what_asks_for_nothing_is_passed_over_and_named(aside, told):
    document = read_document(f"# Recipes\n\n{aside}\n\n## Needs\n- Export a recipe\n")
    assert [one.quote for one in document.requirements] == ["Needs: Export a recipe"]
    assert (told or "Glossary (L4)") in "\n".join(document.passed_over)


@pytest.mark.parametrize(
    "wanted",
    [
        "- Database: PostgreSQL",
        "Date: 2026-03-14\nPlatform: runs on every phone sold since 2020",
        "Deadline: 2026-03-14",
        "FR-1: Offline mode",
        "## Limits\nUpload size: 10 MB",
        "## Roadmap\n| V | Due | What |\n|-|-|-|\n| 1.0 | 2026-06-01 | Sharing |",
        "## Goals and non-goals\n- Sharing",
        "## Non-functional requirements\n- Fast",
        "## What it must not do\n- Lose a recipe",
        "## Out of stock\n- Hide the item",
        "## Post editor\n- Autosave",
        "## Save for later\n- A second list",
    ],
)
def test_a_requirement_that_looks_like_an_aside_is_kept(wanted):
    assert len(read_document(f"# Recipes\n\n{wanted}\n\n## Needs\n- Export a recipe\n").requirements) == 2


@pytest.mark.parametrize(
    "heading",
    [
        "Explicit non-goals",
        "What we're not building",
        "What we won't do (yet)",
        "Not in this release",
        "Growth features (Post-MVP)",
        "9. Deferred to v2",
        "Ideas for later",
        "Phase 3: Future",
        "Parking lot",
        "Out of scope / future work",
        "Beyond the MVP",
        "Future work and extensions",
    ],
)
def test_a_heading_that_means_not_now(heading):
    document = read_document(f"# Recipes\n## Needs\n- Export\n## {heading}\n### Sync\n- It must sync\n")
    assert ([one.text for one in document.requirements], document.passed_over) == (["Export"], (f"{heading} (L6)",))


def test_a_line_of_background_that_holds_a_requirement_is_passed_over_only_in_part():
    document = read_document("# Clinic\n\n## Background\n\nClinics use paper today. Data must stay in the EU.\n")
    assert ([one.id for one in document.requirements], document.passed_over) == (["L5.2"], ("Background (part of L5)",))


def test_a_dated_foot_is_passed_over():
    document = read_document("# Recipes\n## Needs\n- Export\n\n---\n**Stand**: 2026-03-14\n**Von**: Anne")
    assert [one.text for one in document.requirements] == ["Export"]


def test_the_model_sets_aside_a_section_with_one_entry(triago, model, prd):
    prd.write_text("# Rezepte\n## Ziele\n- Suchen\n## Nicht-Ziele\n- Drucken\n### Später\n- Teilen\n- Kaufen\n")
    model.says(plan(task("a", covers=["L3"]), task("b", covers=["L8"]), set_aside=["S4"]))
    proposal = triago("plan", prd, "--preview", "--json").json["proposal"]
    assert "S4 # Nicht-Ziele\nL5 Drucken\nS6 ## Später" in model.last_turn
    assert [one["status"] for one in proposal["requirements"]] == ["quoted", "set_aside", "set_aside", "quoted"]
    assert "- Später: Teilen (L7)" in "".join(proposal["notes"])


@pytest.mark.parametrize("asker", ["automation", "decompose", "--all", "mcp"])
@pytest.mark.parametrize("has_epic", [True, False])
@pytest.mark.one_quick_case
def test_whoever_plans_a_document_gets_a_tree_that_waits(triago, crew, model, prd, asker, has_epic):
    model.says(error(400, "No"))
    root = triago("plan", prd, "--yes", "--json", status=1).json["task_id"]
    model.says(plan(task("auth", epic=has_epic), task("export")), plan(task("link"), task("lock")))
    if asker == "automation":
        crew.later(3600)
    elif asker == "mcp":
        Mcp().decompose(root)
    else:
        triago("decompose", root if asker == "decompose" else asker)
    assert (triago.status(root), len(triago.show(root)["proposal"]["tasks"])) == ("triage", 4 if has_epic else 2)


def test_automation_goes_on_with_its_own_tree_after_an_epic_has_failed(triago, crew, model, prd):
    model.says(error(400, "No"))
    root = triago("plan", prd, "--yes", "--json", status=1).json["task_id"]
    model.says(plan(task("auth", epic=True), task("export")), error(400, "No"))
    crew.later(3600)
    assert "auto-decompose tries again" in triago.show(root)["not_running"]
    model.says(plan(task("link"), task("lock"))), model.requests.clear()
    crew.later(61)
    assert (len(triago.show(root)["proposal"]["tasks"]), len(model.requests)) == (4, 1)


def test_a_person_may_say_yes_to_a_flat_plan_in_advance(triago, model, prd):
    assert "for a document" in triago("plan", prd, "--json").json["reason"]
    assert triago("plan", prd, "--fresh", "--yes", "--json").json["child_ids"]


def test_each_requirement_reaches_a_task_in_its_authors_words_or_is_a_gap(triago, model, prd):
    model.says(
        plan(task("auth", covers=["L7"]), task("export", epic=True, covers=["L14", "L15"]), set_aside=["L17"]),
        plan(task("csv", covers=["L99"]), task("menu")),
        plan(task("csv", covers=["l14"]), task("menu")),
    )
    outcome = triago("plan", prd, "--json").json
    root, proposal = outcome["task_id"], outcome["proposal"]
    assert "unknown requirement ids L99" in model.last_turn
    offered = model.requests[1]["messages"][-1]["content"].partition("<requirements>")[2]
    assert [one in offered for one in ("L7 ", "L8 ", "L14 ", "L17 ")] == [False, True, True, False]
    assert [(one["status"], one["tasks"]) for one in proposal["requirements"]] == [
        ("quoted", ["auth"]),
        ("gap", []),
        ("quoted", ["csv"]),
        ("gap", []),
        ("set_aside", []),
    ]
    assert proposal["tasks"][2]["body"].endswith("## Requirements\n- Invoices > Export: Download invoices as CSV")
    shown = triago("show", root).out.partition("\nProposal\n")[2]
    assert all(
        text in shown for text in ("as PDF (L15)", "rounded to cents. (L17)", "Overview (L4)", "Out of scope (L20)")
    )

    edited = plan(
        task("lock", body="Lock an account once five attempts have failed."), proposal["tasks"][2] | {"part_of": ""}
    )
    again = triago("revise", root, "--file", "-", "--json", stdin=json.dumps(edited).encode()).json["proposal"]
    assert gaps(again) == ["Accounts: Sign in with an emailed link", "Invoices > Export: Download invoices as PDF"]


def test_words_are_compared_if_the_model_names_no_requirement(triago, model, prd):
    bodies = ["Sign in by an emailed link, and lock it after five failed attempts.", "Download the invoices as CSV."]
    model.says(plan(*(task(f"k{number}", body=body) for number, body in enumerate(bodies))))
    proposal = triago("plan", prd, "--preview", "--json").json["proposal"]
    assert gaps(proposal) == [
        "Invoices > Export: Download invoices as PDF",
        "Invoices: Totals must be rounded to cents.",
    ]


def test_a_later_split_or_replan_shows_the_requirement_that_it_drops(triago, model, prd):
    model.says(plan(task("auth", covers=["L7", "L8"]), task("export", covers=["L14", "L15", "L17"])))
    outcome = triago("plan", prd, "--yes", "--json").json
    root, (auth, _) = outcome["task_id"], outcome["child_ids"]
    model.says(plan(task("link", covers=["L7"]), task("page")))
    lost = ["Accounts: Lock the account after five failed attempts"]
    assert gaps(triago("decompose", auth, "--preview", "--json").json["proposal"]) == lost
    triago("reject", auth)
    model.says(plan(task("auth", covers=["L7"]), task("export", covers=["L14", "L15", "L17"])))
    assert gaps(triago("replan", root, "--json").json["proposal"]) == lost


PDF = "Invoices > Export: Download invoices as PDF"
ALL_BUT_PDF = plan(task("auth", covers=["L7", "L8"]), task("export", covers=["L14"]), set_aside=["L17"])


def test_a_gap_reaches_the_judge_and_whoever_merges(triago, model, crew, prd, repository):
    model.says(ALL_BUT_PDF)
    root = triago(
        "plan", prd, "--workspace", f"worktree:{repository}", "--assignee", "backend", "--yes", "--json"
    ).json["task_id"]
    assert f"- {PDF}" in triago("context", root).out.partition("## Requirements that no task has")[2]
    assert f"no task: {PDF} (L15)" in triago("show", root).out
    crew.hire(f'echo work > "$HERMES_KANBAN_TASK"; {COMPLETES}')
    for _ in range(3):
        if triago.status(root) != "done":
            crew.run()
    assert "1 requirement has no task" in triago("status", "--json").json["ready_to_merge"][0]["detail"]
    assert all("1 requirement has no task" in text for text in (triago("status").out, triago("diff", root).err))
    assert PDF in triago("merge", root).out


def test_coverage_follows_the_card_and_its_tasks(triago, model, prd):
    model.says(ALL_BUT_PDF)
    outcome = triago("plan", prd, "--yes", "--json").json
    root, added = outcome["task_id"], "FR-9: Sessions must expire"
    triago("edit", root, "--body", PRD.replace("- [x]", f"- {added}\n- [x]"))
    assert gaps(triago.show(root)) == [f"Accounts: {added}", PDF]
    triago.create("More", "--part-of", root, "--body", f"- {PDF}\n- Accounts: {added}")
    assert "that no task has" not in triago("context", root).out
    triago("archive", outcome["child_ids"][1])
    assert gaps(triago.show(root)) == ["Invoices > Export: Download invoices as CSV"]


def test_finished_work_that_undo_kept_still_covers(triago, model, prd):
    model.says(ALL_BUT_PDF)
    outcome = triago("plan", prd, "--yes", "--json").json
    root = outcome["task_id"]
    triago("complete", outcome["child_ids"][0]), triago("undo", root, "--force")
    model.says(plan(task("csv", covers=["L14"]), task("totals", covers=["L17"])))
    assert gaps(triago("decompose", root, "--preview", "--json").json["proposal"]) == [PDF]
    triago("approve", root)
    assert gaps(triago.show(root)) == [PDF]


def test_a_space_after_the_name_is_forgiven(triago, model, prd):
    assert triago.task(triago("plan", "PRD.md ", "--json").json["task_id"])["body"] == PRD


def test_a_document_that_is_half_planned_is_named_and_not_paid_for_again(triago, model, prd):
    model.says(plan(task("auth", epic=True), task("export")), error(400, "No"))
    root = triago("plan", prd, "--body", "Keep it small", "--json", status=1).json["task_id"]
    model.requests.clear()
    resume = f"triago decompose {root}"
    assert resume in triago("approve", root, status=1).err
    assert [one["command"] for one in triago("status", "--json").json["needs_you"]] == [resume]
    triago.sql("DELETE FROM task_events WHERE kind = 'decompose_failed'")
    assert resume in triago("status").out, "Ctrl-C leaves no failure"
    model.says(plan(task("login"), task("logout")))
    assert triago("plan", prd, "--json").json["task_id"] == root
    assert (len(model.requests), len(triago("list", "--json").json)) == (1, 1)


def test_a_proposal_is_kept_for_a_changed_document_with_its_gaps_renewed(triago, model, prd):
    model.says(ALL_BUT_PDF)
    root = triago("plan", prd, "--preview", "--json").json["task_id"]
    triago("edit", root, "--body", PRD.replace("as PDF", "as XML"))
    assert f"triago revise {root} --revision 1" in triago("approve", root, status=1).err
    kept = triago("revise", root, "--revision", "1", "--json").json["proposal"]
    assert (gaps(kept), "PDF" in str(kept["notes"])) == ([PDF.replace("PDF", "XML")], False)
    triago("approve", root)
    assert len(model.requests) == 1
