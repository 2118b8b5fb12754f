"""A backlog that arrives in several imports."""

import json
from itertools import permutations

import pytest

from tests.backlog.test_import import FIXTURES, bring, cards, links
from tests.support.release import Released


def issues(*entries, repository=None):
    """From (number, title, body)."""
    url = f"https://github.example/shop/{repository}/issues/"
    return json.dumps(
        [
            {"number": n, "title": t, "body": body} | ({"url": f"{url}{n}"} if repository else {})
            for n, t, body in entries
        ]
    )


@pytest.mark.parametrize(
    "body, waited_for",
    [
        ("Blocked by #6", ["Six"]),
        ("**Depends on:** #5, and #6.", ["Five", "Six"]),
        ("Blocked by:\n- shop/web#5\n- https://github.example/shop/web/issues/6", ["Five", "Six"]),
        ("Blocked by shop/other#6", []),
        ("No longer blocked by #6. See #5. It depends on third-party code.", []),
        ("~~Blocked by #5~~\n```\nblocked by #6\n```", []),
    ],
)
def test_a_dependency_that_the_text_states(triago, body, waited_for):
    bring(triago, issues((5, "Five", ""), (6, "Six", ""), (7, "Seven", body), repository="web"))
    assert links(triago) == {("Seven", title) for title in waited_for}


def test_a_cycle_in_the_text_is_reported_and_refuses_nothing(triago):
    assert "would be a cycle" in bring(triago, issues((1, "A", "Blocked by #2"), (2, "B", "Blocked by #1"))).err
    assert (list(cards(triago)), links(triago)) == (["A", "B"], set())


@pytest.mark.parametrize(
    "pieces",
    [
        *permutations([issues((7, "Ship", "Blocked by #6")), issues((6, "Build", ""))]),
        *permutations([issues((7, "Ship", ""), repository="web"), issues((6, "Build", "Blocks #7"), repository="web")]),
        *permutations(["Issue key,Summary\nAB-1,Ship\n", "Issue key,Summary,Parent\nAB-2,Build,AB-1\n"]),
    ],
)
def test_a_link_is_made_once_both_ends_exist_and_only_once(triago, pieces):
    bring(triago, pieces[0])
    assert "Linked across imports" in bring(triago, pieces[1]).err
    assert links(triago) == {("Ship", "Build")}
    triago("unlink", *(cards(triago)[title]["task"]["id"] for title in ("Build", "Ship")))
    for piece in pieces:
        bring(triago, piece)
    assert links(triago) == set()


def test_another_projects_number_makes_no_link(triago):
    bring(triago, issues((7, "Ship", "Blocked by #6"), repository="web"))
    bring(triago, issues((6, "Other repository", ""), repository="app"))
    bring(triago, issues((7, "Pack", "Blocked by #6")))
    bring(triago, issues((6, "Other tenant", "")), "--tenant", "other")
    assert "may be another project's" in bring(triago, issues((6, "Other six", ""), (7, "Other seven", ""))).err
    assert links(triago) == set()


def test_an_issue_is_not_taken_for_a_listed_idea_with_its_title(triago):
    bring(triago, "Export invoices\n")
    assert triago("import", FIXTURES / "github.tsv", "--json").json["imported"] == 1


def test_a_cycle_across_imports_is_reported(triago):
    bring(triago, issues((1, "A", "Blocked by #2")))
    assert "would close a cycle" in bring(triago, issues((2, "B", "Blocked by #1"))).err
    assert links(triago) == {("B", "A")}


@pytest.mark.sqlite_only
@pytest.mark.slow
def test_files_that_the_release_imported_are_recognised(triago, release, tmp_path):
    written = {
        "bugs.csv": "Bug ID,Summary,Status\n7,Totals are off,NEW\n",
        "guarded.csv": "ID,Team,Title,Completed,Canceled,Archived\nA-1,Web,'+1 button,,,\n",
        "ship.csv": "Issue key,Summary,Blocked by\nAB-2,Ship,AB-1\n",
        "build.csv": "Issue key,Summary\nAB-1,Build\n",
    }
    for name, text in written.items():
        (tmp_path / name).write_text(text)
    names = ["speckit-tasks.md", "kiro-tasks.md", "trello.json", "jira-french.csv", "backlog.md", "taskmaster.json"]
    paths = [*(FIXTURES / name for name in names), *(tmp_path / name for name in written)]
    for path in paths:
        Released(release, tmp_path)("import", path)
    added = [[task["title"] for path in paths for task in triago("import", path, "--json").json["tasks"]] for _ in "12"]
    # The release lost the first, and took the second for cancelled.
    assert added == [["1.2 Test the table", "2. Export invoices"], []]
    assert ("Ship", "Build") in links(triago)


def issue(state="OPEN", **more):
    return json.dumps(
        [{"number": 1, "url": "https://github.example/a/b/issues/1", "title": "Crash", "state": state} | more]
    )


def test_a_second_import_brings_the_files_changes_and_keeps_a_persons(triago):
    bring(triago, issue(body="First", labels=["bug"]))
    card = cards(triago)["Crash"]["task"]["id"]
    triago("edit", card, "--title", "My title")
    newer = issue(title="Crash!", body="Second", comments=[{"author": {"login": "ann"}, "body": "Me too"}])
    assert "Would update 1 card" in bring(triago, newer, "--dry-run").out
    assert card in bring(triago, newer).out
    assert "Updated" not in bring(triago, newer).out
    # This file has no column for the body.
    bring(triago, issue(title="Crash!"))
    shown = triago.show(card)
    assert (shown["task"]["title"], shown["task"]["body"]) == ("My title", "Second")
    assert [one["body"] for one in shown["comments"][1:]] == ["The title at the source is now:\n\nCrash!", "Me too"]


def test_a_second_import_closes_and_reopens_a_card_once(triago):
    bring(triago, issue())
    card = cards(triago)["Crash"]["task"]["id"]
    for state, status in (("CLOSED", "archived"), ("OPEN", "triage"), ("CLOSED", "archived")):
        bring(triago, issue(state))
        assert triago.status(card) == status
    triago("edit", card, "--status", "ready")
    bring(triago, issue("CLOSED"))
    assert triago.status(card) != "archived"


@pytest.mark.slow
@pytest.mark.sqlite_only
def test_a_card_that_a_release_imported_is_updated_with_no_words_lost(triago, release, repository, tmp_path):
    (file := tmp_path / "issues.json").write_text(issue(body="First"))
    (old := Released(release, repository))("import", str(file))
    old("edit", card := cards(triago)["Crash"]["task"]["id"], "--title", "My title")
    bring(triago, issue(body="Second"))
    assert [(one["title"], one["body"]) for one in triago("list", "--json").json] == [("My title", "Second")]
    assert triago.show(card)["comments"][-1]["body"].startswith("The body was:\n\nFirst")
