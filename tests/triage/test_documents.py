"""`triago plan FILE`: which files are read, and what becomes of their requirements."""

import pytest

from tests.support.doors import Chat, Mcp, Refused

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
        ("./docs", "is a folder"),
        (".env", "named like a secret"),
        ("secrets/PRD.md", "named like a secret"),
        ("to-env.md", "named like a secret"),
        ("through-secret.md", "named like a secret"),
        ("copied.txt", "holds a key"),
        ("empty.md", "is empty"),
        ("utf16.md", "not UTF-8"),
        ("PRD.docx", "not plain text"),
    ],
)
def test_a_file_that_cannot_be_planned_costs_nothing(triago, model, tmp_path, prd, name, problem):
    (tmp_path / "docs").mkdir(), (tmp_path / "secrets").mkdir()
    texts = {".env": "A=1", "secrets/PRD.md": PRD, "copied.txt": "-----BEGIN X-----", "empty.md": "\n", "PRD.docx": "x"}
    for path, text in texts.items():
        (tmp_path / path).write_text(text)
    (tmp_path / "utf16.md").write_text(PRD, encoding="utf-16")
    for link, target in {"to-env.md": ".env", "through-secret.md": "prod.env", "prod.env": "PRD.md"}.items():
        (tmp_path / link).symlink_to(target)
    assert problem in triago("plan", name, status=1).err
    assert (model.requests, triago("list", "--json").json) == ([], [])


@pytest.mark.parametrize("idea", ["Shorten PRD.md", "Next.js", "docs", "x" * 400])
def test_words_are_still_an_idea(triago, model, tmp_path, prd, idea):
    (tmp_path / "docs").mkdir()
    card = triago.task(triago("plan", idea, "--json").json["task_id"])
    assert (card["title"], card["body"]) == (idea, None)


def test_only_the_local_command_reads_a_file(triago, model, prd):
    for ask in (lambda: Chat(triago)._run("plan", str(prd)), lambda: Mcp().call("plan", idea=str(prd))):
        with pytest.raises(Refused, match="in a terminal"):
            ask()
    assert model.requests == []
