"""`project --land pr`, against GitHub on loopback."""

import sys

import pytest

from orchestrator.board.board import Board
from orchestrator.domain.task import Actor
from orchestrator.home import Home
from orchestrator.operations.tasks import release
from orchestrator.workspaces.ci_files import is_ci_file
from tests.landing.test_landing_by_itself import from_outsider, left_to_person, standing, tick
from tests.support.git import commit_files, sh

WORKFLOW = "mkdir -p .github/workflows; echo 'on: push' > .github/workflows/ci.yml"
COMMIT = "git add -A; git commit -qm Step"


@pytest.fixture
def hub(triago, project, github, monkeypatch):
    monkeypatch.setattr("orchestrator.forges.gh.WRITE_PAUSE_SECONDS", 0)
    github.repo.connect(project)
    triago("project", "--land", "pr")
    return github.repo


def retry_in(seconds, task_id):
    with Board.locate(Home.locate()).write() as store, store.transaction():
        store.merge_queue.update(store.merge_queue.find(task_id), retry_at=store.now() + seconds)


def branches(hub):
    return hub.git("branch", "--format=%(refname:short)").split()


def test_a_stack_is_opened_one_at_a_time(triago, project, bench, hub):
    first = bench.work("touch a")
    second = bench.work("touch b", "--parent", first)
    assert (tick(triago), tick(triago), len(hub.pulls)) == ({first: "pushed"}, {}, 1)
    assert (standing(triago, second)["code"], sh(project, "git rev-list --count main")) == ("stacked_for_now", "1")
    hub[1].merge("squash")
    sh(project, "git fetch -q")
    assert tick(triago) == {second: "pushed"}
    assert hub.git("diff", "--name-only", f"main...{hub[2].branch}") == "b"


def test_a_change_is_pushed_unless_the_pull_request_was_closed(triago, bench, hub):
    task_id = bench.work("touch a")
    tick(triago), triago("request-changes", task_id, "More"), bench.work("touch b", task_id=task_id)
    assert tick(triago) == {task_id: "pushed"}
    assert hub.git("diff", "--name-only", f"main...{hub[1].branch}").split() == ["a", "b"]
    pushed = hub.commit_of(hub[1].branch)
    triago("request-changes", task_id, "More"), bench.work("touch c", task_id=task_id), hub[1].close()
    assert (tick(triago), tick(triago)) == ({task_id: "left"}, {})
    assert (standing(triago, task_id)["code"], len(hub.pulls)) == ("pull_request_closed", 1)
    assert hub.commit_of(hub[1].branch) == pushed


@pytest.mark.parametrize("failing", ["github", "remote"])
def test_an_outage_only_delays(triago, project, bench, hub, github, tmp_path, failing):
    task_id = bench.work("touch a")
    if failing == "github":
        github.outage("POST .*/pulls")
    else:
        hub.path.rename(tmp_path / "away")
    assert (tick(triago), standing(triago, task_id)["needs_person"]) == ({task_id: "delayed"}, False)
    retry_in(3600, task_id)
    github.recover() if failing == "github" else (tmp_path / "away").rename(hub.path)
    assert tick(triago) == {}
    retry_in(-1, task_id)
    assert (tick(triago), len(hub.pulls)) == ({task_id: "pushed"}, 1)


def test_a_secret_holds_the_push_for_a_person(triago, bench, hub):
    task_id = bench.work(f"echo A=1 > .env; {COMMIT}; git rm -q .env; touch new")
    assert (left_to_person(triago, task_id), branches(hub)) == ("holds_secrets", ["main"])


def test_an_outsiders_card_is_pushed_once_a_person_has_released_it(triago, bench, hub):
    release(Board.locate(Home.locate()), Actor("agent", is_orchestrator=True), task_id := from_outsider(triago))
    bench.work("touch a", task_id=task_id)
    assert (left_to_person(triago, task_id), branches(hub)) == ("not_accepted", ["main"])
    triago("release", task_id)
    assert tick(triago) == {task_id: "pushed"}


@pytest.mark.parametrize(
    "script",
    [WORKFLOW, f"{WORKFLOW}; {COMMIT}; git rm -qr .github; touch a", "git mv .gitlab-ci.yml notes.txt"],
)
def test_an_outsiders_change_to_ci_is_never_pushed(triago, project, bench, hub, script):
    commit_files(project, {".gitlab-ci.yml": "test: {}\n"}), sh(project, "git push -q origin main")
    triago("release", task_id := from_outsider(triago))
    bench.work(script, task_id=task_id)
    assert (left_to_person(triago, task_id), branches(hub)) == ("changes_ci", ["main"])


def test_only_a_fixs_own_change_to_ci_holds_it(triago, bench, hub):
    triago("release", task_id := from_outsider(triago))
    triago("pr", bench.work(WORKFLOW, task_id=task_id))
    for script, outcome in (("touch a", "pushed"), ("echo 'on: fork' > .github/workflows/ci.yml", "left")):
        triago("request-changes", task_id, "More"), bench.work(script, task_id=task_id)
        assert tick(triago) == {task_id: outcome}
    assert hub.git("show", f"{hub[1].branch}:.github/workflows/ci.yml") == "on: push"


def test_what_a_person_has_pushed_no_longer_needs_them(triago, bench, hub):
    triago("release", task_id := from_outsider(triago))
    bench.work(WORKFLOW, task_id=task_id)
    assert tick(triago) == {task_id: "left"}
    triago("pr", task_id, "--squash")
    assert (triago("status", "--json").json["needs_you"], tick(triago)) == ([], {})


def test_a_persons_own_change_to_ci_is_pushed(triago, bench, hub):
    task_id = bench.work(WORKFLOW)
    assert tick(triago) == {task_id: "pushed"}


def clashing(triago, project, bench, hub):
    """A pushed card, whose next version conflicts with a reviewer's commit."""
    task_id = bench.work("echo one > new", "--assignee", "backend")
    tick(triago), triago("request-changes", task_id, "More"), bench.work("echo ours > new", task_id=task_id)
    hub[1].push({"new": "theirs\n"})
    return task_id


@pytest.mark.parametrize("by", ["automation", "person"])
def test_a_clash_with_a_reviewer_reaches_the_agent_as_no_persons_words(triago, project, bench, hub, by):
    task_id = clashing(triago, project, bench, hub)
    tick(triago) if by == "automation" else triago("pr", task_id)
    (said,) = (one for one in triago.show(task_id)["comments"] if "could not be pushed" in one["body"])
    assert (said["author"], said["role"], triago.task(task_id)["status"]) == ("triago", "agent", "ready")


@pytest.mark.parametrize("why", ["risky", "three tries"])
def test_a_clash_starts_no_run_that_needs_a_person(triago, project, bench, hub, why):
    task_id = clashing(triago, project, bench, hub)
    with Board.locate(Home.locate()).write() as store, store.transaction():
        if why == "risky":
            store.progress.record(task_id, needed_approval=True)
        else:
            store.merge_queue.update(store.merge_queue.find(task_id), rounds=3)
    assert (tick(triago), triago.task(task_id)["status"]) == ({task_id: "left"}, "done")
    tick(triago)
    assert (standing(triago, task_id)["code"], tick(triago)) == ("clashes_with_pushed", {})


def test_a_hold_while_github_is_asked_stops_the_push(triago, home, project, bench, hub, github):
    task_id = bench.work("touch a")
    hold = f"HERMES_HOME={home} {sys.executable} -Pm orchestrator --board {project.name} hold {task_id}"
    github.before("GET .*/pulls", lambda *_: sh(project, hold))
    assert (tick(triago), branches(hub), standing(triago, task_id)["code"]) == ({}, ["main"], "held")


def test_work_whose_issue_was_closed_meanwhile_is_not_pushed(triago, bench, hub):
    triago("project", "--tracker", "github")
    issue = hub.file_issue("Crash")
    (task_id,) = triago("sync", "--json").json["added"]
    triago("release", task_id), triago("edit", task_id, "--status", "ready"), bench.work("touch a", task_id=task_id)
    issue.close(), triago("sync")
    assert (left_to_person(triago, task_id), branches(hub)) == ("source_closed", ["main"])


CI = """.github/workflows/ci.yaml .github/actions/x/run.sh .github .GitHub/Workflows/a.yml tools/build/action.yml
    .gitlab-ci.yml sub/deploy.gitlab-ci.yml .gitlab/ci/a.yml .circleci/config.yml Jenkinsfile svc/Jenkinsfile.release
    azure-pipelines.yml bitbucket-pipelines.yml .travis.yml .drone.yml .buildkite/pipeline.yml appveyor.yml
    .woodpecker/a.yml .forgejo/workflows/a.yml cloudbuild.yaml buildspec.yml .cirrus.yml ci/test.sh"""
OTHER = "README.md src/action.py docs/github.md .gitignore city/a.yml src/ci/a.py transaction.yml"


def test_cis_files_are_known_by_their_paths():
    assert [path for path in f"{CI} {OTHER}".split() if is_ci_file(path)] == CI.split()
