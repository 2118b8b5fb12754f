"""The linked worktrees and the merges of the release that wrote format 7 lose nothing."""

import json

import pytest

from tests.support.git import KEEP_BOTH, files_on, folder_of, sh
from tests.support.release import FORMAT_7, WORK_IN_FORMAT_7, Released, unpack_release

COMMIT = "git add -A; git commit -qm Mine"
WORKTREE = ("--workspace", "worktree:.")


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return unpack_release(tmp_path_factory.mktemp("release"), FORMAT_7)


@pytest.fixture
def old(source, repository, team):
    return Released(source, repository, WORK_IN_FORMAT_7)


def ready(triago):
    return [line["task_id"] for line in triago("status", "--json").json["ready_to_merge"]]


@pytest.mark.parametrize("route", ["in place", "export"])
def test_a_card_on_work_that_the_release_squashed_lands_exactly(triago, old, repository, route):
    old.work(first := old.create(*WORKTREE), "echo debug > README; seq 50 > old; echo one > kept")
    old.work(second := old.create(*WORKTREE, "--parent", first), "echo hello > README; mv old new")
    old("merge", first, "--squash"), sh(repository, f"echo two > kept; {COMMIT}")
    exported = old("export", "-")
    assert json.loads(exported)["version"] == 7
    if route == "export":
        triago("boards", "create", "restored", "--switch"), triago("import", "-", stdin=exported.encode())
    assert (triago.show(first)["worktree"]["merged_into"], ready(triago)) == ("main", [second])
    assert bool(triago("merge", second, "--json").json["kept"]) == (route == "export")
    files = files_on(repository, "", "main")
    assert (files["README"], files["kept"], {"old", "new"} & files.keys()) == ("hello", "two", {"new"})
    assert len(sh(repository, "git worktree list").splitlines()) == (2 if route == "export" else 1)


@pytest.mark.parametrize("flags", [[], ["--squash"]])
def test_the_releases_record_of_a_merge_is_kept(triago, old, repository, flags):
    old.work(task_id := old.create(*WORKTREE), "touch new")
    old("merge", task_id, *flags), sh(repository, f"rm new; {COMMIT}"), triago.create()
    assert triago.show(task_id)["worktree"]["merged_into"] == "main"
    sh(repository, "git reset -q --hard HEAD~2")
    assert ready(triago) == [task_id]


def test_a_worktree_in_use_goes_on_with_its_files_commits_stash_and_conflict(triago, old, bench, repository):
    sides = [old.create(*WORKTREE) for _ in "ab"]
    for side in sides:
        old.work(side, f"echo {side} > README")
    stashed = old.create(*WORKTREE)
    old.work(stashed, f"touch committed; {COMMIT}; touch stashed; git stash -qu; touch draft", then="reclaim")
    old.work(conflicted := old.create(*WORKTREE, "--parent", sides[0], "--parent", sides[1]), ":", then="reclaim")
    sh(repository, "echo mine > README; git stash -q")
    bench.work("test -f .git", task_id=stashed, status=1)
    assert "git stash pop stash@{1}" in bench.told.err and bench.prepared.shares_refs
    sh(bench.prepared.path, "git stash pop -q stash@{1}"), bench.report(stashed)
    bench.work(KEEP_BOTH, task_id=conflicted)
    files = files_on(repository, bench.work("test -d .git", "--parent", stashed, "--parent", conflicted))
    assert ({"committed", "stashed", "draft"} <= files.keys(), files["README"].split()) == (True, sides)
    assert sh(repository, "git stash show --name-only") == "README"


def test_work_that_the_release_wrongly_called_merged_can_be_had_back(triago, old, repository):
    both = [old.create(*WORKTREE) for _ in "ab"]
    for task_id, number in zip(both, (3, 15), strict=True):
        old.work(task_id, f"sed -i 's/^line {number}$/@guard\\n&/' src/app")
    old("merge", both[0])
    assert "already" in old("merge", both[1])
    assert ready(triago) == [both[1]]
    triago("merge", both[1])
    assert files_on(repository, "", "main")["src/app"].count("@guard") == 2


def test_a_cancelled_task_of_the_releases_is_taken_out_whole(triago, old, bench, repository):
    old.work(kept := old.create(*WORKTREE), "touch kept")
    old.work(cancelled := old.create(*WORKTREE, "--parent", kept), f"touch one; {COMMIT}; touch two")
    old.work(last := old.create(*WORKTREE, "--parent", cancelled), "touch last")
    old("request-changes", cancelled, "No"), old("archive", cancelled), old("unlink", cancelled, last)
    triago("edit", last, "--status", "ready"), bench.work("true", task_id=last), triago("merge", last)
    assert {"kept", "one", "two", "last"} & files_on(repository, "", "main").keys() == {"kept", "last"}


@pytest.mark.parametrize("mishap", ["git worktree lock .", "rm -rf $PWD"])
@pytest.mark.one_quick_case
def test_a_locked_worktree_stays_and_a_deleted_one_is_made_again(triago, old, bench, repository, mishap):
    old.work(task_id := old.create(*WORKTREE), "touch one")
    sh(folder := folder_of(triago, task_id), mishap)
    triago("edit", task_id, "--status", "ready"), bench.work("test -e one; touch two", task_id=task_id)
    assert list(triago("merge", task_id, "--json").json["kept"]) == ([str(folder)] if "lock" in mishap else [])
