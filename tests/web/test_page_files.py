"""Import, export and dropped documents on the page."""

import json

import pytest
from playwright.sync_api import expect

from tests.backlog.test_import_structure import DESCRIBED
from tests.backlog.test_import_workbooks import TASKS, workbook
from tests.support.page import button, card, check_looks, drop
from tests.support.replies import plan, task

pytestmark = pytest.mark.browser

TICKETS = "Riepilogo,Stato,Chi\nFix <b>login</b>,open,Ada\nAdd dark mode,open,Bo\nOld news,closed,Ada\n"


def test_a_table_is_mapped_previewed_imported_and_exported(triago, visit):
    page = visit()
    page.get_by_role("link", name="Import and export").click()
    check_looks(page, "transfer", ".dropzone")
    drop(page.locator(".dropzone"), "tickets.csv", TICKETS)
    expect(page.get_by_role("alert")).to_contain_text("The columns found are 'Riepilogo', 'Stato', 'Chi'")
    expect(page.get_by_role("alert")).not_to_contain_text("--")
    page.locator("summary").click()
    page.get_by_label("Title").fill("Riepilogo")
    page.get_by_label("Status").fill("Stato")
    expect(page.get_by_role("group", name="Preview")).to_contain_text("Closed, and left out: 1")
    expect(page.locator(".previewed li")).to_have_text(["Fix <b>login</b>", "Add dark mode"])
    check_looks(page, "preview", ".previewed")
    assert triago("list", "--json").json == []
    button(page, "Import 2 cards").click()
    expect(page.get_by_text("Imported 2 cards")).to_be_visible()

    with page.expect_download() as download:
        button(page, "Download JSON").click()
    assert download.value.suggested_filename == "default.json"
    assert "Add dark mode" in download.value.path().read_text()
    page.get_by_role("link", name="See the board").click()
    expect(card(page, "Add dark mode", "triage")).to_contain_text("Held")


def test_a_pasted_list_outlasts_a_reload_and_warns_before_automation_gets_it(visit):
    page = visit("?view=transfer")
    page.get_by_label("Paste a list").fill("".join(f"Idea {number}\n" for number in range(120)))
    page.reload()
    page.get_by_label("Let automation plan them").check()
    expect(page.get_by_text("Automation may plan or run 120 cards")).to_be_visible()
    expect(button(page, "Show more: 70 left")).to_be_visible()


def test_a_dropped_document_becomes_the_cards_text_unless_it_is_a_secret(triago, visit):
    document = "# Billing, second version\n\nInvoices need a due date.\n"
    page = visit()
    for name, text, refusal in (
        (".env", "KEY=1", "named like a file of secrets"),
        ("notes.txt", "-----BEGIN CERTIFICATE-----", "holds a key"),
        ("a.docx", "P\0", "not a text file"),
    ):
        drop(page.locator(".idea"), name, text)
        expect(page.get_by_text(refusal)).to_be_visible()
    drop(page.locator(".idea"), "PRD.md", document)
    expect(page.get_by_label("Documents").get_by_role("listitem")).to_have_count(1)
    page.reload()
    check_looks(page, "document", ".documents")
    button(page, "Add to triage").click()
    expect(card(page, "Billing, second version")).to_be_visible()
    expect(page.get_by_label("Documents")).to_have_count(0)
    (made,) = triago("list", "--json").json
    assert made["body"].strip() == document.strip()
    assert "PRD.md" in str(triago.events(made["id"], "created"))


def test_an_edited_document_is_planned_against_its_card(triago, visit, serve, tmp_path):
    replies = [plan(task("export"), task("search"))]
    serve(lambda _: json.dumps(replies[-1]))
    (path := tmp_path / "PRD.md").write_text(text := "# Recipes\n\n## Needs\n- Export as PDF\n- Search by name\n")
    # In a process of its own, because the browser's event loop runs in this thread.
    assert triago.start("plan", str(path), "--yes").wait() == 0
    (root,) = (one["id"] for one in triago("list", "--json").json if one["title"] == "Recipes")
    replies.append(plan(task("export"), task("search"), task("print")))
    page = visit()
    drop(page.locator(".idea"), "PRD.md", f"{text}- Print a list\n")
    expect(page.get_by_label("Plan from scratch")).not_to_be_checked()
    button(page, "Plan it").click()
    expect(page.get_by_text("has been edited since")).to_contain_text("Added: Needs: Print a list")
    expect(page.get_by_text("Do print").first).to_be_visible()
    assert [one["key"] for one in triago.show(root)["proposal"]["tasks"]] == ["export", "search", "print"]


def test_a_workbook_and_an_unclear_file_are_imported_once_a_person_has_chosen(visit):
    page = visit("?view=transfer")
    page.get_by_label("Paste a list").fill(DESCRIBED)
    expect(page.get_by_role("alert")).to_contain_text("“Read as: Stories” for a card from each heading")
    page.get_by_label("Read as").select_option("stories")
    expect(page.locator(".previewed li")).to_have_text(["One", "Two"])

    data = workbook(Plan=TASKS, Sprint=[*TASKS, ["Three"]])
    page.locator("input[type=file]").set_input_files({"name": "plan.xlsx", "mimeType": "", "buffer": data})
    expect(page.get_by_role("alert")).to_contain_text("Name each under “Sheets”")
    page.get_by_label("Sheets").fill("Sprint")
    check_looks(page, "workbook", ".previewed")
    button(page, "Import 3 cards").click()
    expect(page.get_by_text("Imported 3 cards")).to_be_visible()
