"""What the tests' own GitHub does beyond the client's calls, since other tests rely on it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from orchestrator.forges.remotes import github_address
from tests.support.git import sh
from tests.support.github import shapes
from tests.support.github.state import Refusal


def api(path, body=None, method=None):
    flags = [*(["--input=-"] if body else []), *([f"--method={method}"] if method else [])]
    done = subprocess.run(["gh", "api", path, *flags], input=json.dumps(body).encode(), capture_output=True, check=True)
    return json.loads(done.stdout)


@pytest.mark.parametrize(("method", "commits"), [("merge", 5), ("squash", 3), ("rebase", 4)])
def test_a_pushed_branch_is_merged_and_closes_the_issues_that_it_names(github, repository, method, commits):
    (repo := github.repo).connect(repository)
    assert str(github_address(repository, "origin", os.environ)) == "github.localhost/acme/app"
    issues = [repo.file_issue() for _ in range(4)]
    sh(repository, "git checkout -qb fix; touch a; git add a; git commit -qm 'Closes #2'; git push -q origin fix")
    pull = repo.open_pull_request("fix", body="Fixes #1, and see #3\n```\nFixes #4\n```")
    pull.push({"b": ""}), repo.push("main", {"c": ""}), pull.merge(method)
    assert [one.state for one in issues] == ["closed", "closed", "open", "open"]
    assert sh(repository, "git checkout -q main; git pull -q; ls a b c >/dev/null; git rev-list --count @") == str(
        commits
    )


def test_conflicts_forced_pushes_and_other_bases_are_noticed(github, repository):
    (repo := github.repo).connect(repository)
    issue = repo.file_issue()
    for branch in ("one", "two", "three"):
        repo.push(branch, {"new" if branch == "three" else "README": branch})
    repo.open_pull_request("three", body="Fixes #1", base="one").merge()
    assert issue.state == "open"
    with pytest.raises(Refusal):
        (pull := repo.open_pull_request("two", base="one")).merge()
    assert not pull.was_forced
    sh(repository, "git commit -q --allow-empty -m Other; git push -qf origin @:two")
    repo.notice_pushes()
    assert pull.was_forced


@pytest.mark.usefixtures("either_gh")
def test_the_calls_that_only_people_make(github):
    (repo := github.repo).push("main", {"a": "1"}), repo.push("fix", {"a": "2"})
    api("repos/acme/app/issues", {"title": "A bug"}), repo[1].label("bug"), repo[1].edit(body="More", by="ann")
    assert api("repos/acme/app/issues/1/labels/bug", method="DELETE") == []
    (thread,) = repo.open_pull_request("fix", body="Fixes #1").review(comments=[("a", 1, "Why?")]).threads
    mutation = """mutation($id: ID!) {
      addPullRequestReviewThreadReply(input: {pullRequestReviewThreadId: $id, body: "Because"}) { comment { body } }
      resolveReviewThread(input: {threadId: $id}) { thread { isResolved } }
    }"""
    api("graphql", {"query": mutation, "variables": {"id": f"PRRT_{thread.id}"}})
    assert (thread.is_resolved, thread.comments[-1].body) == (True, "Because")
    query = """{ repository(owner: "acme", name: "app") { pullRequest(number: 2) {
      closingIssuesReferences(first: 5) { nodes { editor { login } } } } } }"""
    assert "ann" in str(api("graphql", {"query": query}))
    for state in ("closed", "open"):
        assert api("repos/acme/app/pulls/2", {"state": state}, "PATCH")["state"] == state
    assert api("repos/acme/app/pulls/2/merge", {"merge_method": "squash"}, "PUT")["sha"] == repo.commit_of("main")


@pytest.mark.gh
def test_what_breaks_the_published_schemas_is_noticed(github, monkeypatch):
    github.repo.file_issue()
    api("repos/acme/app/issues/1?colour=red", {"state_reason": "boring", "staet": "closed"}, "PATCH")
    monkeypatch.setattr(shapes, "profile", shapes.user)
    api("user")
    with pytest.raises(subprocess.CalledProcessError):
        api("graphql", {"query": "{ viewer { nickname } }"})
    faults, github.faults = "\n".join(github.faults), []
    assert [word for word in ("colour", "boring", "staet", "GET /user", "nickname") if word not in faults] == []


@pytest.mark.gh
def test_it_runs_by_itself_and_is_driven_from_a_shell(tmp_path, repository):
    command, root = [sys.executable, "-m", "tests.support.github"], Path(__file__).parents[2]
    serve, do = [*command, "serve", tmp_path / "hub", repository], f"{' '.join(command)} do {tmp_path}/hub"
    with subprocess.Popen(serve, cwd=root, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert "Serving" in server.stdout.readline()
            sh(
                root,
                f"""{do} repo file_issue Crash by=ann 'labels=["bug"]'
                {do} 1 comment Hi; {do} 1.comments.0 edit Bye""",
            )
            assert sh(repository, ". ../hub/env; gh api repos/acme/app/issues/1/comments -q '.[].body'") == "Bye"
        finally:
            server.terminate()
    assert server.returncode == 0
