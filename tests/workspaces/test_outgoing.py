"""The secrets that a push would publish."""

import subprocess

import pytest

from orchestrator.secrecy.gate import Gate
from orchestrator.secrecy.shapes import Kind
from orchestrator.workspaces.git import Git
from orchestrator.workspaces.outgoing import secrets_added
from tests.support.git import commit_files, sh
from tests.support.secrets import private_key, token

KNOWN = "known-to-the-home"


def publish(repository):
    sh(repository, "git update-ref refs/remotes/origin/main HEAD")


@pytest.fixture
def found(repository):
    publish(repository)
    return lambda: secrets_added(Git.at(repository), ["HEAD", "--not", "--remotes"], Gate({KNOWN: "SHOP_KEY"}))


def places(findings):
    return [(finding.path, finding.line, finding.kind) for finding in findings]


@pytest.mark.one_quick_case
def test_each_kind_is_found_with_its_place_and_without_its_value(repository, found):
    files = {".env": "", "a b\né.py": f"\n\nuse('{token()}')", "cassette": KNOWN, "deploy": private_key()}
    commit_files(repository, files | {".env.example": "A=1", "test.py": 'password = "hunter22"\nkey = keys[i]'})
    findings = found()
    assert places(findings) == [
        (".env", None, Kind.FILE),
        ("a b\né.py", 3, Kind.TOKEN),
        ("cassette", 1, Kind.KNOWN),
        ("deploy", 2, Kind.PRIVATE_KEY),
    ]
    assert str(findings[2]).endswith("cassette, line 1: a known secret (SHOP_KEY)")
    assert not any(value in repr(findings) for value in (token(), KNOWN))


def test_nothing_new_has_no_findings(repository, found):
    assert found() == []
    sh(
        repository,
        "git update-index --add --cacheinfo 160000,$(git rev-parse HEAD | tr 0-9 1-9a),sub; git commit -qm Sub",
    )
    sh(repository, "git commit -q --allow-empty -m Nothing")
    assert found() == []


def test_a_secret_that_a_later_commit_removes_is_found_where_it_came_in(repository, found):
    commit_files(repository, {"conf": token()})
    added = sh(repository, "git rev-parse HEAD")
    commit_files(repository, {"conf": f"more\n{token()}"})
    sh(repository, "git revert --no-edit HEAD; git rm -q conf; git commit -qm Remove")
    assert [finding.commit for finding in found()] == [added]


def test_a_message_is_searched(repository, found):
    sh(repository, f"git commit -q --allow-empty -m Fix -m 'Tested with {token()}'")
    assert places(found()) == [(None, 3, Kind.TOKEN)]


def test_what_a_merge_itself_adds_is_found_and_what_it_brings_from_the_remote_is_not(repository, found):
    commit_files(repository, {"theirs": token(1)})
    publish(repository)
    sh(
        repository,
        "git checkout -qb work HEAD~; touch mine; git add mine; git commit -qm Mine; git merge --no-commit main",
    )
    commit_files(repository, {"README": token(2), "new": token(3)})
    assert places(found()) == [("README", 1, Kind.TOKEN), ("new", 1, Kind.TOKEN)]


def test_no_attribute_or_replacement_hides_a_secret(repository, found):
    commit_files(repository, {".gitattributes": "*.txt binary\n", "a.txt": token(1), "b.db": f"\0\0{token(2)}\0"})
    sh(repository, "git replace HEAD $(git commit-tree -p HEAD~ -m Harmless HEAD~^{tree})")
    assert [finding.path for finding in found()] == ["a.txt", "b.db"]


def test_a_first_commit_is_searched(repository, found):
    sh(repository, "git checkout -q --orphan new; git config log.showRoot false")
    commit_files(repository, {"conf": token()})
    assert places(found()) == [("conf", 1, Kind.TOKEN)]


def test_a_published_secret_may_move_but_a_new_key_between_the_same_lines_is_found(repository, found):
    commit_files(repository, {"old.py": f"a\n{token()}\n", "test.pem": private_key(1), "deploy": private_key(2)})
    publish(repository)
    sh(repository, "git mv test.pem moved.pem")
    commit_files(repository, {"old.py": "a\n"})
    commit_files(repository, {"new.py": f"b\n{token()}\n"})
    assert found() == []
    commit_files(repository, {"deploy": private_key(3)})
    assert places(found()) == [("deploy", 2, Kind.PRIVATE_KEY)]


def test_an_id_outlasts_a_rewrite_and_stands_for_one_value(repository, found):
    commit_files(repository, {"conf": token(1)})
    (before,) = found()
    sh(repository, "git reset -q --hard HEAD~")
    commit_files(repository, {"conf": f"{token(2)}\n{token(1)}"})
    assert [finding.id == before.id for finding in found()] == [False, True]


def test_more_commits_take_no_more_calls_of_git(repository, found, monkeypatch):
    calls, run, counts = [], subprocess.run, []
    monkeypatch.setattr(subprocess, "run", lambda argv, **options: calls.append(argv) or run(argv, **options))
    for first, last in ((0, 1), (1, 20)):
        for number in range(first, last):
            commit_files(repository, {f"file{number}": token(number)})
        calls.clear()
        assert len(found()) == last
        counts.append(len(calls))
    assert counts[0] == counts[1]
