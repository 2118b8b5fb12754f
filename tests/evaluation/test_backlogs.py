"""`triago eval` tells cases of duplicates, labels and files by their fields, and measures them with no model."""

import json

import pytest


@pytest.fixture
def cases(tmp_path):
    def write(*lines):
        (path := tmp_path / "cases.jsonl").write_text("\n".join(map(json.dumps, lines)))
        return str(path)

    return write


def case(number, title, *duplicates):
    return {"id": number, "title": title, "body": "", "duplicates": duplicates}


def test_duplicates(triago, cases, home):
    path = cases(
        case(1, "Export invoices as CSV"),
        case(2, "CSV export of the invoices", 1),
        case(3, "Login fails", 4),
        case(4, "Cannot authenticate", 3),
        case(5, "Rotate the keys", 99),
    )
    report = triago("eval", path, "--json").json
    assert report["runs"][0] == {
        "matching": "words",
        "cases": 5,
        "with_duplicate": 4,
        "in_first_five": 0.5,
        "flagged": 0.5,
        "flagged_rightly": 0.5,
        "without_duplicate": 1,
        "flagged_wrongly": 0,
    }
    assert "no such cases" in triago("eval", path, "--limit", "1").out
    assert not (home / "kanban.db").exists()


def test_labels_are_learnt_for_each_project_and_never_from_the_card_itself(triago, cases):
    lines = [
        {"project": project, "title": f"{title} {number}", "label": label}
        for project, labels in {"a": ("Bug", "docs"), "b": ("docs", "Bug")}.items()
        for title, label in zip(("It crashes", "Write a guide"), labels, strict=True)
        for number in range(4)
    ]
    path = cases(*lines, {"project": "c", "title": "Alone", "label": "bug"})
    run = triago("eval", path, "--json").json["runs"][0]
    assert (run["boards"], run["accuracy"], run["no_answer"]) == (3, round(16 / 17, 4), round(1 / 17, 4))


def test_mistakes_are_named(triago, cases):
    assert "line 2: the id '1' is used twice" in triago("eval", cases(case(1, "A"), case(1, "B")), status=1).err
    assert "line 2" in triago("eval", cases(case(1, "A"), {"id": 2, "title": "B"}), status=1).err
    assert "ask no model" in triago("eval", cases(case(1, "A")), "--model", "openai:x", status=2).err


@pytest.mark.one_quick_case
def test_files_are_looked_for_in_the_sources(triago, cases, repository):
    path = cases({"id": 1, "title": "hello", "repository": ".", "file": "README"})
    report = triago("eval", path, "--sources", str(repository), "--json").json
    assert (report["kind"], report["runs"][0]["in_first_five"]) == ("files", 1)
    assert "about files" in triago("eval", cases(case(1, "A")), "--sources", ".", status=2).err
