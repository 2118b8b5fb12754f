"""Automation lands no work whose issue has changed under it. GitHub on loopback is the oracle."""

import pytest

from tests.landing.test_landing_by_itself import left_to_person, tick
from tests.landing.test_pushing_by_itself import branches, hub  # noqa: F401
from tests.support.git import sh
from tests.support.github.state import MAINTAINER


@pytest.fixture
def repo(hub):  # noqa: F811
    return hub


@pytest.fixture
def finished(triago, bench, repo):
    triago("project", "--tracker", "github")
    issue = repo.file_issue("Crash", "First")
    (card,) = triago("sync", "--json").json["added"]
    triago("release", card), triago("edit", card, "--status", "ready"), bench.work("touch a", task_id=card)
    return issue, card


def needs(triago):
    return [(one["code"], one["command"].split()[1]) for one in triago("status", "--json").json["needs_you"]]


CHANGES = {
    "source_edited": lambda issue: issue.edit(body="Second", by=MAINTAINER),
    "source_commented": lambda issue: issue.comment("Second", by=MAINTAINER),
    "outsiders_edit": lambda issue: issue.edit(body="Second"),
}


@pytest.mark.parametrize("code", CHANGES)
def test_a_change_that_no_sync_has_read_stops_the_push(triago, repo, finished, code):
    issue, card = finished
    CHANGES[code](issue)
    tick(triago)
    assert (left_to_person(triago, card), branches(repo), needs(triago)) == (code, ["main"], [(code, "show")])
    assert "Second" in triago("show", card).out
    triago("pr", card)
    assert (len(repo.pulls), needs(triago)) == (1, [])


def test_another_run_answers_the_change(triago, bench, repo, finished):
    issue, card = finished
    issue.edit(body="Second", by=MAINTAINER), triago("sync")
    triago("request-changes", card, "See the issue"), bench.work("touch b", task_id=card)
    assert tick(triago) == {card: "pushed"}


def test_nothing_is_pushed_while_issues_cannot_be_read(triago, repo, github, finished):
    github.outage("GET .*/issues")
    assert (tick(triago), branches(repo)) == ({finished[1]: "delayed"}, ["main"])


@pytest.mark.parametrize("is_merged", [False, True])
def test_a_closing_under_an_open_pull_request_needs_a_person(triago, repo, finished, is_merged):
    issue, card = finished
    assert tick(triago) == {card: "pushed"}
    repo[2].merge() if is_merged else issue.close("not_planned")
    triago("sync")
    assert needs(triago) == ([] if is_merged else [("source_closed", "show")])


def test_an_outsiders_edit_in_mid_run_is_named_until_a_person_pushes(triago, bench, repo):
    triago("project", "--tracker", "github")
    issue = repo.file_issue("Crash", "First")
    (card,) = triago("sync", "--json").json["added"]
    triago("release", card), triago("edit", card, "--status", "ready")
    path = bench.start(card).path
    issue.edit(body="Second"), triago("sync")
    sh(path, "touch a"), bench.report(card)
    assert (left_to_person(triago, card), needs(triago)) == ("outsiders_edit", [("outsiders_edit", "show")])
    triago("pr", card, "--draft")
    assert "/pull/2" in triago("status", "--json").json["ready_to_merge"][0]["detail"]
